//! Turning what the program says of a launch into the store's documents.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use super::images::{LoadedImage, parse_code_space, parse_memory_map};
use super::protocol::{Argument, Caller, Launch, Origin};
use crate::error::{Error, Result};
use crate::image::{ImageKind, VariableClass};
use crate::model::{AddrRange, Convention, DeviceAddr, Geometry, Value, ValueType};
use crate::openmp::{Captured, HostThread};
use crate::recording::OpenMpSettings;
use crate::recording::native::{Tree, Writer, schema};

/// All state of a launch.
pub(super) struct Snapshot {
    launch: Launch,
    /// For each image, its data without a name.
    data: Vec<Vec<AddrRange>>,
    /// The image, the name and the memory of each.
    globals: Vec<(usize, String, AddrRange)>,
    allocations: Vec<AddrRange>,
}

impl Snapshot {
    pub(super) fn plan(mut launch: Launch, images: &[LoadedImage]) -> Result<Self> {
        // On a GPU, another image matters only through its globals.
        let mut is_first = true;
        launch.images.retain(|image| {
            std::mem::take(&mut is_first)
                || launch.thread.is_some()
                || !image.globals.is_empty()
                || images.get(image.number).is_some_and(LoadedImage::has_state)
        });
        let (mut data, mut globals) = (Vec::new(), Vec::new());
        for (index, image) in launch.images.iter().enumerate() {
            let symbols = &images
                .get(image.number)
                .ok_or_else(|| Error::invalid("the program named an image that it never loaded"))?
                .symbols;
            let mut unnamed = symbols.unnamed_data.clone();
            unnamed.sort_unstable();
            data.push(unnamed);
            let in_file =
                symbols.variables.iter().filter(|variable| variable.class == VariableClass::State);
            globals.extend(in_file.map(|variable| (index, variable.name.clone(), variable.range)));
            // Each source file that declares a global lists it.
            let mut registered: BTreeMap<_, _> = image.globals.iter().cloned().collect();
            for variable in &symbols.variables {
                registered.remove(&variable.name);
            }
            for (name, span) in registered {
                globals.push((index, name, span.range()?));
            }
        }
        let allocations =
            launch.allocations.iter().map(|span| span.range()).collect::<Result<_>>()?;
        Ok(Self { launch, data, globals, allocations })
    }

    pub(super) fn allocated_bytes(&self) -> u64 {
        self.allocations.iter().map(|range| range.len()).fold(0, u64::saturating_add)
    }

    /// In the order in which an output lists them.
    pub(super) fn ranges(&self) -> Vec<AddrRange> {
        let globals = self.globals.iter().map(|(.., range)| range);
        self.data.iter().flatten().chain(globals).chain(&self.allocations).copied().collect()
    }

    /// `contents` has the content of each of the [`ranges`](Self::ranges).
    pub(super) fn describe(
        self,
        writer: &mut Writer,
        loaded: &mut [LoadedImage],
        contents: Vec<Tree>,
    ) -> Result<schema::Input> {
        let (notes, mut contents) = (self.notes(loaded), contents.into_iter());
        let Self { launch, data, globals, allocations } = self;
        let (mut images, mut libraries) = (Vec::new(), Vec::new());
        for (image, data) in launch.images.iter().zip(data) {
            let image = &mut loaded[image.number];
            let data = data.into_iter().zip(&mut contents);
            images.push(schema::Image {
                content: image.store(writer)?,
                loaded_at: image.symbols.extent.map(Into::into),
                data: data
                    .map(|(range, before)| schema::Region {
                        addr: range.start(),
                        before,
                        allocations: Vec::new(),
                    })
                    .collect(),
                external_pointers: image.symbols.external_pointers.clone(),
            });
            libraries.extend(image.libraries.iter().cloned());
        }
        libraries.sort();
        libraries.dedup();
        let globals = globals.into_iter().zip(&mut contents);
        let globals = globals
            .map(|((image, name, range), before)| schema::Global {
                name,
                image,
                addr: Some(range.start()),
                before,
            })
            .collect();
        let regions = allocations.into_iter().zip(contents).map(|(range, before)| {
            let name = launch.args.iter().find_map(|argument| name_for(range, argument));
            let whole = schema::Allocation {
                offset: 0,
                length: range.len(),
                name,
                element_type: ValueType::Raw,
            };
            schema::Region { addr: range.start(), before, allocations: vec![whole] }
        });
        let clause = |sizes: [i32; 3]| sizes[0].try_into().ok().and_then(NonZeroU32::new);
        let kind =
            launch.images.first().map_or(ImageKind::Unknown, |image| loaded[image.number].kind);
        let code_space =
            if kind == ImageKind::Cuda { parse_code_space(&launch.memory_map) } else { Vec::new() };
        Ok(schema::Input {
            launch: writer.next_launch()?,
            convention: Convention::OpenMp,
            args: launch.args.iter().map(value_of).collect(),
            includes_hidden_arg: false,
            geometry: Geometry::Clauses {
                num_teams: clause(launch.shape.teams),
                thread_limit: clause(launch.shape.threads),
            },
            device: device(kind, launch.device),
            images,
            globals,
            regions: regions.collect(),
            address_space: parse_memory_map(&launch.memory_map)
                .into_iter()
                .map(Into::into)
                .collect(),
            code_space: code_space.into_iter().map(Into::into).collect(),
            lacks: Vec::new(),
            notes,
            trace: None,
            openmp: settings(&launch, libraries),
            kernel: launch.kernel,
        })
    }

    /// The host plugin lets a kernel follow a pointer that is not mapped, and so do some GPUs.
    fn notes(&self, loaded: &[LoadedImage]) -> Vec<String> {
        let extents =
            self.launch.images.iter().filter_map(|image| loaded[image.number].symbols.extent);
        let known: Vec<AddrRange> = self.ranges().into_iter().chain(extents).collect();
        let unmapped = self.launch.args.iter().enumerate().filter_map(|(index, argument)| {
            let addr = DeviceAddr::new(argument.word as u64);
            let is_lost = argument.origin == Origin::Unmapped && argument.word != 0 && !known.iter().any(|range| range.offset_of(addr).is_some());
            let name = source_name(argument).map(|name| format!(" (`{name}`)")).unwrap_or_default();
            is_lost.then(|| format!("Argument {index}{name} points to {addr}, host memory that is not mapped and so not recorded. If the kernel uses it, map it."))
        });
        unmapped.collect()
    }
}

fn value_of(argument: &Argument) -> Value {
    let value_type =
        if argument.origin == Origin::Literal { ValueType::Raw } else { ValueType::Ptr };
    Value::from_bits(value_type, argument.word as u64)
}

/// With debug information, the compiler describes each argument as `;a[0:n];file;line;column;;`.
fn source_name(argument: &Argument) -> Option<&str> {
    let name = argument.name.split(';').nth(1)?.split('[').next()?;
    (!["", "unknown"].contains(&name)).then_some(name)
}

fn section_of(argument: &Argument) -> Option<DeviceAddr> {
    let Origin::Mapped { begin } = argument.origin else { return None };
    Some(DeviceAddr::new(begin as u64))
}

fn name_for(allocation: AddrRange, argument: &Argument) -> Option<String> {
    allocation.offset_of(section_of(argument)?).filter(|&offset| offset < allocation.len())?;
    source_name(argument).map(str::to_owned)
}

fn device(kind: ImageKind, number: u32) -> schema::Device {
    let name = match kind {
        ImageKind::X86_64 | ImageKind::Aarch64 => "host".to_owned(),
        ImageKind::Cuda => format!("cuda:{number}"),
        ImageKind::AmdGpu => format!("hip:{number}"),
        ImageKind::Bitcode | ImageKind::Unknown => format!("offload:{number}"),
    };
    schema::Device {
        name: Some(name),
        index: number,
        description: Some(format!("OpenMP's device {number}")),
    }
}

fn settings(launch: &Launch, libraries: Vec<String>) -> OpenMpSettings {
    let settings = OpenMpSettings::from_variables(launch.environment.iter().cloned());
    let captured = Captured {
        runtime: launch.runtime.clone(),
        libraries,
        teams: launch.shape.teams,
        threads: launch.shape.threads,
        dynamic_memory: launch.shape.dynamic_memory,
        flags: launch.flags,
        sections: launch.args.iter().map(section_of).collect(),
        host_thread: launch.thread.as_ref().map(|thread| host_thread(thread, &settings)),
    };
    OpenMpSettings {
        trip_count: Some(launch.trip_count).filter(|&count| count > 0),
        captured: Some(captured),
        ..settings
    }
}

fn host_thread(thread: &Caller, settings: &OpenMpSettings) -> HostThread {
    // libomp has no query for its two limits, so they are derived as it derives them.
    let first_number = |name| {
        settings
            .environment
            .get(name)?
            .split(',')
            .next()?
            .trim()
            .parse()
            .ok()
            .filter(|&number| number > 0)
    };
    HostThread {
        processors: thread.processors,
        team_limit: first_number("OMP_NUM_THREADS").unwrap_or(thread.processors),
        league_limit: first_number("KMP_TEAMS_THREAD_LIMIT")
            .unwrap_or(thread.configured_processors),
        max_threads: thread.max_threads,
        max_teams: thread.max_teams,
        teams_thread_limit: thread.teams_thread_limit,
        max_active_levels: thread.max_active_levels,
        dynamic: thread.dynamic,
        thread_limit: thread.thread_limit,
        default_device: thread.default_device,
        stack_limit: thread.stack_limit,
        schedule: thread.schedule,
        ancestry: thread.ancestry.clone(),
        floating_point_mode: thread.floating_point_mode,
    }
}
