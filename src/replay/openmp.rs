//! What LLVM's OpenMP runtime adds to a launch: its sizes, and the hidden argument.

use crate::backend::{GpuProperties, Properties};
use crate::device::{Buffer, DEVICE_ENVIRONMENT, Device, Kernel, Program};
use crate::error::{Error, Result};
use crate::image::ImageKind;
use crate::model::{Convention, DeviceAddr, Geometry, Grid, Value};
use crate::openmp::{ExecutionMode, Generation, KernelEnvironment};
use crate::recording::Launch;
use crate::support::bytes;
use crate::verify::{Target, Tolerance};

/// The most teams that LLVM starts on an NVIDIA GPU when no clause says otherwise.
const DEFAULT_TEAMS: u64 = 3200;

/// The words before a reduction's buffer, which hold the launch environment: zeros and one pointer.
const HEADER_LEN: usize = 32;

/// The grid that launches `geometry` on `device`.
pub(super) fn grid(
    device: &Device,
    launch: &Launch,
    kernel: &Kernel,
    geometry: Geometry,
) -> Result<Grid> {
    if launch.is_captured() {
        return overrides(launch.geometry(), geometry);
    }
    let (properties, environment) = (device.properties(), kernel.environment());
    let grid = match (geometry, properties.gpu) {
        (_, None) if launch.convention() == Convention::OpenMp => {
            return grid_on_host(launch, geometry);
        }
        (Geometry::Grid(grid), _) => grid,
        (Geometry::Clauses { .. }, Some(gpu)) => {
            derive(geometry, launch.openmp().trip_count(), environment, properties, gpu)
        }
        (Geometry::Clauses { .. }, None) => {
            return Err(device.unsupported("derive a grid from OpenMP clauses; set the grid"));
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

/// libomptarget derives the grid, so it gets only the sizes that differ from the recorded ones.
fn overrides(recorded: Geometry, wanted: Geometry) -> Result<Grid> {
    if matches!(wanted, Geometry::Grid(_)) {
        return Err(Error::bad_geometry(
            "the runtime derives the grid of a captured launch; change its own geometry with `with_teams` and `with_threads`",
        ));
    }
    let (recorded, wanted) = (recorded.counts(), wanted.counts());
    let changed =
        |recorded, wanted: Option<u32>| wanted.filter(|_| wanted != recorded).unwrap_or(0);
    Ok(Grid::new(changed(recorded.0, wanted.0), changed(recorded.1, wanted.1)))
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
pub(super) fn add_hidden_arg(
    device: &Device,
    launch: &Launch,
    kernel: &Kernel,
    grid: Grid,
    args: &mut Vec<Value>,
) -> Result<Option<Buffer<u64>>> {
    let Some(environment) =
        kernel.environment().filter(|_| !launch.includes_hidden_arg() && !launch.is_captured())
    else {
        return Ok(None);
    };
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
    Ok(scratch)
}

/// Ignores the launch environment and the buffer of a reduction across teams, if LLVM has recorded them.
/// What teams leave there depends on their order.
pub(super) fn scratch_memory(launch: &Launch, kernel: &Kernel) -> Result<Vec<Tolerance>> {
    let generation = kernel.environment().map(|environment| environment.generation);
    let is_last = generation == Some(Generation::Clang23);
    let hidden = if is_last { launch.args.last() } else { launch.args.first() };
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
pub(super) fn restore_environment(launch: &Launch, program: &Program) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    if launch.is_captured() {
        return Ok(notes);
    }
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
