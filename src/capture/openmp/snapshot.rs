//! Turning what the program says of a launch into a draft for the store.

use std::collections::{BTreeMap, BTreeSet};

use super::catalogue::Catalogue;
use super::declared;
use super::naming::variable_of;
use crate::capture::conversation::Conversation;
use crate::capture::images::LoadedImage;
use crate::capture::mappings::Mappings;
use crate::error::{Error, Result};
use crate::image::{ImageKind, VariableClass};
use crate::model::{AddrRange, DeviceAddr, Value, ValueType};
use crate::openmp::{HostThread, MapName, TargetRequest};
use crate::recording::native::Writer;
use crate::recording::{
    Call, Draft, GlobalDraft, ImageDraft, OpenMpSettings, RecordedDevice, RegionDraft,
};
use crate::shared::protocol::{Allocation, Argument, ArgumentKind, Caller, Launch, Span};

/// All state of a launch.
pub(in crate::capture) struct LaunchState {
    launch: Launch,
    /// For each image, its data without a name.
    data: Vec<Vec<AddrRange>>,
    /// The image, the name and the memory of each.
    globals: Vec<(usize, String, AddrRange)>,
    allocations: Vec<AddrRange>,
}

impl LaunchState {
    pub(in crate::capture) fn plan(mut launch: Launch, images: &[LoadedImage]) -> Result<Self> {
        // On a GPU, another image matters only through its globals.
        let mut is_first = true;
        launch.images.retain(|image| {
            std::mem::take(&mut is_first)
                || launch.thread.is_some()
                || !image.globals.is_empty()
                || images.get(image.number).is_some_and(LoadedImage::has_state)
        });
        if launch.images.is_empty() {
            return Err(Error::invalid("the program named no image for a launch"));
        }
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
        // A global's own address may have been associated with other memory of the host.
        let is_in_global = |span: Span| {
            span.range()
                .is_ok_and(|range| globals.iter().any(|(.., global)| global.overlaps(range)))
        };
        launch.allocations.retain(|it| !(it.is_foreign && is_in_global(it.span)));
        let allocations =
            launch.allocations.iter().map(|it| it.span.range()).collect::<Result<_>>()?;
        Ok(Self { launch, data, globals, allocations })
    }

    pub(in crate::capture) fn allocated_bytes(&self) -> u64 {
        self.allocations.iter().map(|range| range.len()).fold(0, u64::saturating_add)
    }

    /// Stores the images that are not in the recording yet.
    pub(in crate::capture) fn into_draft(
        self,
        writer: &mut Writer,
        loaded: &mut [LoadedImage],
        catalogue: &mut Catalogue,
        mappings: Mappings,
        conversation: &mut Conversation<'_>,
    ) -> Result<Draft<AddrRange>> {
        let mut notes = self.notes(loaded);
        let Self { launch, data, globals, .. } = self;
        let region = |range: AddrRange, allocations| RegionDraft {
            addr: range.start(),
            memory: range,
            allocations,
        };
        let (mut images, mut libraries) = (Vec::new(), BTreeSet::new());
        for (named, data) in launch.images.iter().zip(data) {
            let image = &mut loaded[named.number];
            image.read_declarations(named);
            images.push(ImageDraft {
                file: image.store(writer)?,
                kind: image.kind,
                extent: image.symbols.extent,
                data: data.into_iter().map(|range| region(range, Vec::new())).collect(),
                external_pointers: image.symbols.external_pointers.clone(),
                libraries: image.own_libraries.clone(),
            });
            libraries.extend(image.libraries.iter().cloned());
        }
        let declarations_of = |index: usize| &loaded[launch.images[index].number].declarations;
        let globals: Vec<_> = globals
            .into_iter()
            .map(|(image, name, range)| GlobalDraft {
                layout: declarations_of(image).layout_of_global(&name, range.len()),
                name,
                image,
                addr: Some(range.start()),
                memory: range,
            })
            .collect();
        let typed: Vec<_> = globals
            .iter()
            .filter_map(|it| Some((it.name.as_str(), it.memory, it.layout.clone()?)))
            .collect();
        let declaration = declared::declaration(&launch, declarations_of(0));
        let leads = declared::leads(&launch, &declaration, declarations_of(0));
        notes.extend(declared::note(&launch, declarations_of(0)));
        let allocations = catalogue.describe(
            &launch.allocations,
            leads,
            &typed,
            declarations_of(0),
            conversation,
        )?;
        let regions =
            allocations.into_iter().map(|allocation| region(allocation.range, vec![allocation]));
        let kind =
            launch.images.first().map_or(ImageKind::Unknown, |image| loaded[image.number].kind);
        let openmp = OpenMpSettings {
            trip_count: Some(launch.trip_count).filter(|&count| count > 0),
            ..OpenMpSettings::from_variables(launch.environment.iter().cloned())
        };
        Ok(Draft {
            call: Call::Libomptarget(request(&launch, &openmp, Vec::from_iter(libraries)).into()),
            declaration: Some(declaration),
            parameters: launch.args.iter().map(value_of).collect(),
            openmp,
            device: device(kind, launch.device),
            images,
            globals,
            regions: regions.collect(),
            address_space: mappings.address_space,
            code_space: if kind == ImageKind::Cuda { mappings.code_space } else { Vec::new() },
            reservations: Vec::new(),
            missing: Vec::new(),
            notes,
            occurrence: None,
            history: None,
            buffer_args: Vec::new(),
            kernel: launch.kernel.symbol,
        })
    }

    /// The host plugin lets a kernel follow a pointer that is not mapped, and so do some GPUs.
    fn notes(&self, loaded: &[LoadedImage]) -> Vec<String> {
        let extents =
            self.launch.images.iter().filter_map(|image| loaded[image.number].symbols.extent);
        let globals = self.globals.iter().map(|(.., range)| range);
        let known: Vec<AddrRange> =
            globals.chain(&self.allocations).copied().chain(extents).collect();
        let unmapped = self.launch.args.iter().enumerate().filter_map(|(index, argument)| {
            let addr = DeviceAddr::new(argument.word as u64);
            let is_lost = argument.origin == ArgumentKind::Unmapped && argument.word != 0 && !known.iter().any(|range| range.offset_of(addr).is_some());
            let name = MapName::parse(&argument.name).map(|it| format!(" (`{}`)", variable_of(it.expression))).unwrap_or_default();
            is_lost.then(|| format!("Argument {index}{name} points to {addr}, host memory that is not mapped and so not recorded. If the kernel uses it, map it."))
        });
        unmapped.collect()
    }
}

fn value_of(argument: &Argument) -> Value {
    let value_type =
        if argument.origin == ArgumentKind::Literal { ValueType::Raw } else { ValueType::Ptr };
    Value::from_bits(value_type, (argument.word & argument.used_bits) as u64)
}

fn section_of(argument: &Argument) -> Option<DeviceAddr> {
    let ArgumentKind::Mapped { begin } = argument.origin else { return None };
    Some(DeviceAddr::new(begin as u64))
}

fn bases_of(allocation: &Allocation) -> impl Iterator<Item = (DeviceAddr, DeviceAddr)> {
    let addr = |addr: usize| DeviceAddr::new(addr as u64);
    allocation.bases.iter().map(move |&base| (addr(base), addr(allocation.span.addr)))
}

fn device(kind: ImageKind, number: u32) -> RecordedDevice {
    let name = match kind {
        ImageKind::X86_64 | ImageKind::Aarch64 => "host".to_owned(),
        ImageKind::Cuda | ImageKind::Ptx => format!("cuda:{number}"),
        ImageKind::AmdGpu => format!("hip:{number}"),
        ImageKind::Bitcode | ImageKind::Unknown => format!("offload:{number}"),
    };
    RecordedDevice {
        name: Some(name),
        index: number,
        description: Some(format!("OpenMP's device {number}")),
    }
}

fn request(launch: &Launch, settings: &OpenMpSettings, libraries: Vec<String>) -> TargetRequest {
    TargetRequest {
        runtime: launch.runtime.clone(),
        libraries,
        teams: launch.shape.teams,
        threads: launch.shape.threads,
        dynamic_memory: launch.shape.dynamic_memory,
        version: launch.version,
        flags: launch.flags,
        sections: launch.args.iter().map(section_of).collect(),
        bases: Some(launch.allocations.iter().flat_map(bases_of).collect()),
        host_thread: launch.thread.as_ref().map(|thread| host_thread(thread, settings)),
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
