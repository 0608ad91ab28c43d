//! Launching an OpenMP kernel without LLVM's runtime, and so adding what that would: the grid, the
//! hidden argument and the device environment.

use std::time::Duration;

use super::{Launcher, Run, SetUp, run_on_grid};
use crate::backend::{GpuProperties, Properties};
use crate::device::{Buffer, DEVICE_ENVIRONMENT, Device, Kernel, Program, Queue};
use crate::error::{Error, Result};
use crate::image::ImageKind;
use crate::model::{DeviceAddr, Geometry, Grid, Parameters, Value};
use crate::openmp::{ExecutionMode, Generation, KernelEnvironment};
use crate::recording::{Call, Launch};
use crate::support::bytes;
use crate::verify::{Target, Tolerance};

/// The most teams that LLVM starts on an NVIDIA GPU when no clause says otherwise.
const DEFAULT_TEAMS: u64 = 3200;

/// The words before a reduction's buffer, which hold the launch environment: zeros and one pointer.
const HEADER_LEN: usize = 32;

pub(super) struct OpenMp(pub(super) Device);

impl Launcher for OpenMp {
    fn device(&self) -> &Device {
        &self.0
    }

    fn can_run(&self, next: &Launch) -> bool {
        matches!(next.call, Call::OpenMp { .. })
    }

    fn set_up(&self, launch: &Launch, kernel: &Kernel) -> Result<SetUp> {
        Ok(SetUp {
            notes: restore_environment(launch, kernel.program())?,
            ignored: scratch_memory(launch, kernel)?,
        })
    }

    fn check_geometry(&self, run: &Run<'_>) -> Result<()> {
        run.kernel.check_grid(grid(self.0.properties(), run)?)
    }

    unsafe fn run(
        &self,
        queue: &Queue,
        run: &Run<'_>,
        mut parameters: Parameters,
    ) -> Result<Duration> {
        let grid = grid(self.0.properties(), run)?;
        let _scratch = add_hidden_arg(&self.0, run, grid, &mut parameters)?;
        // SAFETY: the caller vouches for the kernel, and what the hidden argument points to outlives the run.
        unsafe { run_on_grid(queue, run.kernel, grid, parameters) }
    }
}

fn grid(properties: &Properties, &Run { launch, kernel, geometry, .. }: &Run<'_>) -> Result<Grid> {
    let environment = kernel.environment();
    let grid = match (geometry, properties.gpu) {
        (_, None) => return grid_on_host(launch, geometry),
        (Geometry::Grid(grid), _) => grid,
        (Geometry::Clauses { .. }, Some(gpu)) => {
            derive(geometry, launch.openmp().trip_count(), environment, properties, gpu)
        }
    };
    let has_slot_per_team =
        environment.is_some_and(|it| it.generation == Generation::Clang23 && it.reduction_size > 0);
    if let (true, Geometry::Grid(recorded)) =
        (has_slot_per_team && launch.includes_hidden_arg(), launch.geometry())
        && grid.teams().x > recorded.teams().x
    {
        let teams = recorded.teams().x;
        return Err(Error::bad_geometry(format!(
            "the recorded buffer of the kernel's reduction has room for {teams} teams; use no more"
        )));
    }
    // LLVM 22 does not record the shared memory of a launch, but it does record this.
    let dynamic_memory = recorded_environment(launch)?.map_or(0, |words| (words[1] >> 32) as u32);
    Ok(grid.with_shared_memory(grid.shared_memory().max(dynamic_memory)))
}

fn grid_on_host(launch: &Launch, geometry: Geometry) -> Result<Grid> {
    if geometry != launch.geometry() {
        return Err(Error::bad_geometry(
            "on the host, an OpenMP kernel starts its own teams, so changing their number or size would have no effect; \
             keep the recorded geometry",
        ));
    }
    Ok(Grid::new(1, 1))
}

/// The sizes that LLVM 16 derives from a launch's clauses.
fn derive(
    clauses: Geometry,
    trip_count: Option<u64>,
    environment: Option<KernelEnvironment>,
    properties: &Properties,
    gpu: GpuProperties,
) -> Grid {
    let (num_teams, thread_limit) = clauses.counts();
    let mode = environment.map_or(ExecutionMode::Spmd, |environment| environment.mode);
    let main_warp = if mode == ExecutionMode::Generic { gpu.warp_size } else { 0 };
    let default_threads = if properties.image_kind == ImageKind::AmdGpu { 256 } else { 128 };
    let threads = thread_limit
        .map_or(default_threads, |limit| limit.saturating_add(main_warp))
        .min(properties.limits.threads.x)
        .min(environment.and_then(|environment| environment.max_threads).unwrap_or(u32::MAX))
        .max(1);
    let for_loop = trip_count.map(|count| {
        if mode == ExecutionMode::Spmd { count.div_ceil(threads.into()) } else { count }
    });
    let teams =
        num_teams.map_or_else(|| for_loop.unwrap_or(DEFAULT_TEAMS).min(DEFAULT_TEAMS), u64::from);
    Grid::new(u32::try_from(teams).unwrap_or(u32::MAX).min(properties.limits.teams.x), threads)
}

/// Adds the hidden argument if the kernel takes one and the recording has none, as when LLVM 16's is
/// replayed with a newer image. The buffer has to outlive the launch.
fn add_hidden_arg(
    device: &Device,
    run: &Run<'_>,
    grid: Grid,
    parameters: &mut Parameters,
) -> Result<Option<Buffer<u64>>> {
    let Some(environment) = run.kernel.environment().filter(|_| !run.launch.includes_hidden_arg())
    else {
        return Ok(None);
    };
    let mut args = parameters.values().to_vec();
    // The position of the argument, and the word of the launch environment that points to the buffer.
    let (position, buffer_word, slots) = match environment.generation {
        Generation::Clang16 => return Ok(None),
        Generation::Clang18 { reduction_slots } => (0, 1, reduction_slots),
        Generation::Clang23 => (args.len(), 0, grid.teams().x.into()),
    };
    let buffer_len = bytes::to_usize((environment.reduction_size * slots).div_ceil(8));
    let scratch =
        (buffer_len > 0).then(|| device.alloc::<u64>(HEADER_LEN + buffer_len)).transpose()?;
    if let Some(scratch) = &scratch {
        scratch.write(buffer_word, &[scratch.ptr().wrapping_add(HEADER_LEN).addr().get()])?;
    }
    args.insert(
        position,
        Value::Raw(scratch.as_ref().map_or(u64::MAX, |scratch| scratch.addr().get())),
    );
    *parameters = args.into_iter().collect();
    Ok(scratch)
}

/// Ignores the launch environment and the buffer of a reduction across teams, if LLVM has recorded them.
/// What teams leave there depends on their order.
fn scratch_memory(launch: &Launch, kernel: &Kernel) -> Result<Vec<Tolerance>> {
    let generation = kernel.environment().map(|environment| environment.generation);
    let is_last = generation == Some(Generation::Clang23);
    let args = launch.current_parameters().values();
    let hidden = if is_last { args.last() } else { args.first() };
    let hidden =
        hidden.filter(|_| launch.includes_hidden_arg() && generation != Some(Generation::Clang16));
    // The content and the number of bytes from an address to the end of memory without allocations.
    let rest_from = |addr: DeviceAddr| {
        launch.regions().iter().filter(|region| region.allocations().is_empty()).find_map(
            |region| {
                let offset =
                    region.range()?.offset_of(addr).filter(|&offset| offset < region.len())?;
                region.snapshot().before().slice(offset, region.len() - offset).ok()
            },
        )
    };
    let Some(block) = hidden.map(|arg| DeviceAddr::new(arg.to_bits())) else {
        return Ok(Vec::new());
    };
    let Some(content) = rest_from(block).filter(|content| content.len() >= 16) else {
        return Ok(Vec::new());
    };
    let mut words = [0_u64; 2];
    content.read(0, bytemuck::bytes_of_mut(&mut words))?;
    let buffer = DeviceAddr::new(words[usize::from(!is_last)]);
    let Some(rest) = rest_from(buffer) else { return Ok(Vec::new()) };

    let slots = match generation {
        Some(Generation::Clang18 { reduction_slots }) => reduction_slots,
        _ => launch.geometry().counts().0.unwrap_or(0).into(),
    };
    let len = match kernel.environment().map(|environment| environment.reduction_size * slots) {
        Some(len @ 1..) => len.min(rest.len()),
        // An image for the host does not tell. The two are the last that the runtime has allocated.
        _ if buffer.get() == block.get() + 16 => rest.len(),
        _ => return Ok(Vec::new()),
    };
    Ok([(block, 16), (buffer, len)]
        .map(|(addr, len)| Tolerance::ignore(Target::from(addr).bytes(0..len)))
        .into())
}

/// Gives the image the device numbers and settings that it had, and says what it cannot have.
fn restore_environment(launch: &Launch, program: &Program) -> Result<Vec<String>> {
    let mut notes = Vec::new();

    if let (Some(recorded), Ok(variable)) =
        (recorded_environment(launch)?, program.global::<u64>(DEVICE_ENVIRONMENT))
    {
        variable.write(0, &recorded[..variable.len().min(2)])?;
        if recorded[4] != 0 {
            notes.push("The program had `indirect` functions, whose table is not recorded: a call through one will fail.".to_owned());
        }
    }
    if program.global::<u8>("__omp_rtl_device_memory_pool").is_ok() {
        notes
            .push("The device heap is not set up, so `malloc` in the kernel will fail.".to_owned());
    }
    Ok(notes)
}

/// The device environment, which LLVM lists among the globals from 22 on.
fn recorded_environment(launch: &Launch) -> Result<Option<[u64; 6]>> {
    let mut words = [0; 6];
    let mut candidates =
        launch.globals().iter().filter(|global| global.name() == DEVICE_ENVIRONMENT);
    let Some(global) =
        candidates.find(|global| global.snapshot().len() == size_of_val(&words) as u64)
    else {
        return Ok(None);
    };
    global.snapshot().before().read(0, bytemuck::bytes_of_mut(&mut words)).map(|()| Some(words))
}
