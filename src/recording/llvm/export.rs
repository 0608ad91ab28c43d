//! Writing launches in the layout of LLVM 18, which the tool of LLVM 19 replays, or in that of LLVM 23.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde_json::json;

use super::export_23;
use super::files::{NEW_NAMES, OLD_NAMES};
use crate::error::{Error, Result, Setting};
use crate::image::{GpuImage, ImageKind};
use crate::model::{AddrRange, Convention, DeviceAddr, Geometry, Value};
use crate::openmp::{Generation, KernelEnvironment};
use crate::recording::{Content, Format, Global, Launch, Region, Snapshot};
use crate::shared::openmp_abi::NO_TEAMS;
use crate::support::bytes::for_each_window;

/// LLVM's arena starts where a GPU's allocations do, and rounds each block up to 16 bytes.
const BASE_ALIGNMENT: u64 = 256;
const BLOCK_ALIGNMENT: u64 = 16;

/// The gaps between regions become zeros in a file, and in the memory of LLVM's tool.
const MAX_GAPS: u64 = 4 << 30;

/// Returns what LLVM's tool will not do for these launches. The directory is empty.
pub(in crate::recording) fn write_launches(
    launches: impl IntoIterator<Item = Result<Launch>>,
    format: Format,
    directory: &Path,
) -> Result<Vec<String>> {
    let files = Files { directory };
    let mut notes = Vec::new();
    for (position, launch) in launches.into_iter().enumerate() {
        let launch = launch?;
        let export = Export::plan(&launch, format, position)?;
        notes.extend(
            export.notes()?.into_iter().map(|note| format!("launch {}: {note}", launch.index())),
        );
        export.write_data(&files)?;
        let (name, text) = (format!("{}.json", export.stem), export.descriptor());
        files.create(&name, |file, path| append(file, path, text.as_bytes()))?;
    }
    Ok(notes)
}

/// The files of one conversion.
struct Files<'a> {
    directory: &'a Path,
}

impl Files<'_> {
    fn create(&self, name: &str, write: impl FnOnce(&File, &Path) -> Result<()>) -> Result<()> {
        let path = self.directory.join(name);
        let file = File::create_new(&path).map_err(Error::io("create", &path))?;
        write(&file, &path)
    }

    fn has(&self, name: &str) -> bool {
        self.directory.join(name).exists()
    }
}

struct Export<'a> {
    launch: &'a Launch,
    image: Vec<u8>,
    /// Those that go into the file.
    globals: Vec<&'a Global>,
    arena: AddrRange,
    slots: Vec<u64>,
    teams: u32,
    threads: u32,
    /// For LLVM 23. The other layout has none.
    shared_memory: u32,
    format: Format,
    /// The files' name without the extension.
    stem: String,
}

impl<'a> Export<'a> {
    /// `position` counts the launches that go into the same directory.
    fn plan(launch: &'a Launch, format: Format, position: usize) -> Result<Self> {
        launch.check_complete()?;
        launch.check_args_are_in_order()?;
        let image = launch.images()[0].content.to_vec()?;
        let is_23 = format == Format::Llvm23;
        let planned = || {
            check_state(launch, format)?;
            let (teams, threads, shared_memory) = sizes(launch, format)?;
            let (teams, threads) = if is_23 {
                export_23::exact_sizes(launch, &image, teams, threads)?
            } else {
                (teams, threads)
            };
            let slots =
                if is_23 { export_23::slots(launch, &image) } else { slots(launch, &image) }?;
            let arena = arena(launch, if is_23 { export_23::PAGE } else { BASE_ALIGNMENT })?;
            Ok((arena, slots, teams, threads, shared_memory))
        };
        let (arena, slots, teams, threads, shared_memory) =
            planned().map_err(|reason| inexpressible(launch, format, reason, None))?;
        let stem = if is_23 { format!("launch_{position:06}") } else { launch.entry().to_owned() };
        let globals =
            if is_23 { findable_globals(launch, &image) } else { launch.globals.iter().collect() };
        Ok(Self {
            launch,
            image,
            globals,
            arena,
            slots,
            teams,
            threads,
            shared_memory,
            format,
            stem,
        })
    }

    fn is_23(&self) -> bool {
        self.format == Format::Llvm23
    }

    fn notes(&self) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        if ImageKind::of(&self.image) == ImageKind::NATIVE {
            notes.push("Its image is for the host, where LLVM's tool cannot replay.".to_owned());
        }
        if self.is_23() && !matches!(self.launch.geometry(), Geometry::Grid(_)) {
            notes.push(format!("These files have exact sizes, which the runtime had chosen. They say num_teams({}) and thread_limit({}).", self.teams, self.threads));
        }
        let parsed = GpuImage::parse(&self.image).ok();
        let written: HashSet<&str> = self.globals.iter().map(|global| global.name()).collect();
        for global in
            self.launch.globals.iter().filter(|global| !global.name.starts_with("__omp_rtl_"))
        {
            let (before, name) = (&global.snapshot.before, &global.name);
            let is_initial = match parsed
                .as_ref()
                .and_then(|image| image.value_of(name))
                .filter(|value| !value.is_empty())
            {
                Some(initial) => before.equals(&Content::in_memory(initial.to_vec()))?,
                None => before.is_zero()?,
            };
            let obstacle = match (self.is_23(), written.contains(&**name)) {
                (false, _) => Some("restores no globals"),
                (true, false) => Some("cannot find a static variable"),
                (true, true) => None,
            };
            notes.extend(obstacle.filter(|_| !is_initial).map(|obstacle| {
                format!("`{name}` did not have its initial value, and LLVM's tool {obstacle}.")
            }));
            notes.extend(global.snapshot.has_changed()?.then(|| {
                format!("The kernel changes `{name}`, and these files keep no result for globals.")
            }));
        }
        Ok(notes)
    }

    /// Writes all but the descriptor.
    fn write_data(&self, files: &Files<'_>) -> Result<()> {
        let name = |extension| format!("{}.{extension}", self.stem);
        let [input, output] = if self.is_23() { NEW_NAMES } else { OLD_NAMES };
        if files.has(&name("image")) {
            return Err(inexpressible(
                self.launch,
                self.format,
                "its files are named after the kernel, which an earlier launch has too; choose one",
                Some(Setting::Launch),
            ));
        }
        files.create(&name("image"), |file, path| append(file, path, &self.image))?;
        files.create(&name("globals"), |file, path| self.write_globals(file, path))?;
        files.create(&name(input), |file, path| {
            self.write_memory(file, path, |snapshot| Some(snapshot.before()))
        })?;
        if self.launch.has_output() {
            files.create(&name(output), |file, path| {
                self.write_memory(file, path, Snapshot::after)
            })?;
        }
        Ok(())
    }

    fn descriptor(&self) -> String {
        let launch = self.launch;
        // LLVM reads addresses as signed numbers, and aborts on any other.
        let mut descriptor = json!({
            "ArgOffsets": vec![0; self.slots.len()],
            "ArgPtrs": self.slots.iter().map(|slot| slot.cast_signed()).collect::<Vec<_>>(),
            "DeviceId": launch.device_index(),
            "LoopTripCount": launch.openmp.trip_count.unwrap_or(0),
            "Name": launch.entry(),
            "NumArgs": self.slots.len(),
        });
        let start = self.arena.start().get().cast_signed();
        let own_keys = if self.is_23() {
            let limits = |range: Option<RangeInclusive<u32>>| {
                range.map_or([0, 0], |it| [*it.start(), *it.end()])
            };
            vec![
                ("NumTeams", self.teams.into()),
                ("NumThreads", self.threads.into()),
                ("SharedMemorySize", self.shared_memory.into()),
                ("TeamsLimits", json!(limits(launch.openmp.teams_limits()))),
                ("ThreadsLimits", json!(limits(launch.openmp.threads_limits()))),
                // The tool wants an arena even for no memory.
                ("VAllocAddr", if start == 0 { export_23::USUAL_BASE } else { start }.into()),
                ("VAllocSize", self.arena.len().max(1).next_multiple_of(export_23::PAGE).into()),
            ]
        } else {
            vec![
                ("BumpAllocVAStart", start.into()),
                ("DeviceMemorySize", self.arena.len().into()),
                ("NumTeamsClause", self.teams.into()),
                ("ThreadLimitClause", self.threads.into()),
            ]
        };
        for (key, value) in own_keys {
            descriptor[key] = value;
        }
        descriptor.to_string()
    }

    fn write_globals(&self, file: &File, path: &Path) -> Result<()> {
        // `check_state` has made sure that the count and the names' lengths are small.
        let short = |number: usize| u32::try_from(number).unwrap_or(u32::MAX).to_le_bytes();
        if self.is_23() {
            append(file, path, &short(self.globals.len()))?;
        }
        self.globals.iter().try_for_each(|global| {
            let (content, name) =
                (&global.snapshot.before, [global.name.as_bytes(), &[0]].concat());
            let header = if self.is_23() {
                [&short(name.len())[..], &content.len().to_le_bytes(), &name].concat()
            } else {
                let size = u32::try_from(content.len()).map_err(|_| {
                    inexpressible(self.launch, self.format, "a global has 4 GiB or more", None)
                })?;
                [&name[..], &size.to_le_bytes()].concat()
            };
            append(file, path, &header)?;
            for_each_window(content.len(), |offset, window| {
                content.read(offset, window).and_then(|()| append(file, path, window))
            })
        })
    }

    fn write_memory(
        &self,
        file: &File,
        path: &Path,
        side: impl Fn(&Snapshot) -> Option<&Content>,
    ) -> Result<()> {
        file.set_len(self.arena.len()).map_err(Error::io("write", path))?;
        for region in &self.launch.regions {
            let start = region.addr.and_then(|addr| self.arena.offset_of(addr)).unwrap_or(0);
            let content = side(&region.snapshot).unwrap_or(&region.snapshot.before);
            content.for_each_stored(|offset, window| {
                file.write_all_at(window, start + offset).map_err(Error::io("write", path))
            })?;
        }
        Ok(())
    }
}

fn append(mut file: &File, path: &Path, bytes: &[u8]) -> Result<()> {
    file.write_all(bytes).map_err(Error::io("write", path))
}

fn inexpressible(launch: &Launch, format: Format, reason: &str, setting: Option<Setting>) -> Error {
    let (index, format) = (
        launch.index(),
        format!("LLVM {}'s layout", if format == Format::Llvm23 { 23 } else { 18 }),
    );
    Error::Inexpressible { index, format, reason: reason.to_owned(), setting }
}

/// The tool of LLVM 23 looks each global up, and AMD's runtime finds only those that are exported.
fn findable_globals<'a>(launch: &'a Launch, image: &[u8]) -> Vec<&'a Global> {
    let Some(code_object) = GpuImage::parse(image).ok().filter(GpuImage::is_code_object) else {
        return launch.globals.iter().collect();
    };
    let variables = code_object.variables().into_iter();
    let exported: HashSet<&str> = variables.filter(|it| it.is_exported).map(|it| it.name).collect();
    launch.globals.iter().filter(|global| exported.contains(global.name())).collect()
}

fn check_state(launch: &Launch, format: Format) -> Result<(), &'static str> {
    let name = launch.entry();
    let points_outside = |(_, _, arg): (_, _, Value)| {
        let addr = DeviceAddr::new(arg.to_bits());
        launch.is_recorded(addr)
            && !launch
                .regions
                .iter()
                .filter_map(Region::range)
                .any(|range| range.offset_of(addr).is_some())
    };
    let obstacles = [
        (
            format == Format::Llvm18
                && (Path::new(name).file_name() != Some(name.as_ref())
                    || name.contains('\0')
                    || name.len() > 200
                    || name.trim() != name
                    || name.starts_with("._")),
            "its files would be named after the kernel, whose name is no file name",
        ),
        (
            !super::globals::can_hold(&launch.globals),
            "it has too many globals, or one with a name that cannot be written; use the native format",
        ),
        (
            launch.images().len() > 1,
            "it has several images, and that layout has one; use the native format",
        ),
        (
            launch.current_parameters().possible_pointers().any(points_outside),
            "an argument points to a global, whose address that layout does not keep; use the native format",
        ),
    ];
    obstacles.into_iter().find(|&(applies, _)| applies).map_or(Ok(()), |(_, reason)| Err(reason))
}

/// The teams, the threads and the dynamic shared memory.
fn sizes(launch: &Launch, format: Format) -> Result<(u32, u32, u32), &'static str> {
    let (further_axes, shared_memory) = match (launch.geometry(), launch.call.request()) {
        (Geometry::Grid(grid), _) => (
            [grid.teams(), grid.threads()].iter().any(|size| (size.y, size.z) != (1, 1)),
            grid.shared_memory(),
        ),
        (_, Some(captured)) => (
            captured.teams[1..].iter().chain(&captured.threads[1..]).any(|&size| size > 1),
            captured.dynamic_memory,
        ),
        _ => (false, 0),
    };
    let (mut teams, threads) = launch.geometry().counts();
    if launch.call.request().is_some_and(|it| it.teams[0] == NO_TEAMS) {
        teams = Some(1);
    }
    match (further_axes, shared_memory) {
        (true, _) => {
            Err("its grid has a y or z axis, and that layout has only x; use the native format")
        }
        (_, 1..) if format == Format::Llvm18 => Err(
            "it has dynamic shared memory, which that layout does not keep; use the native format",
        ),
        // LLVM's tool takes them for clauses, and 0 for none.
        _ => Ok((teams.unwrap_or(0), threads.unwrap_or(0), shared_memory)),
    }
}

fn arena(launch: &Launch, base_alignment: u64) -> Result<AddrRange, &'static str> {
    let ranges = || launch.regions.iter().filter_map(Region::range);
    let (Some(first), Some(last)) = (ranges().next(), ranges().next_back()) else {
        return Ok(AddrRange::default());
    };
    // Memory that came from LLVM's own arena keeps its bounds.
    let alignment = if launch.regions[0].allocations.is_empty() { 1 } else { base_alignment };
    let start = first.start().get() / alignment * alignment;
    let len = (last.end().get() - start).checked_next_multiple_of(alignment.min(BLOCK_ALIGNMENT));
    let arena = len.and_then(|len| AddrRange::new(DeviceAddr::new(start), len));
    arena.filter(|arena| arena.len() - ranges().map(AddrRange::len).sum::<u64>() <= MAX_GAPS)
        .ok_or("its allocations lie more than 4 GiB apart, and that layout has one range of memory; use the native format")
}

fn slots(launch: &Launch, image: &[u8]) -> Result<Vec<u64>, &'static str> {
    let words = launch.current_parameters().words();
    match launch.convention() {
        Convention::OpenMp if launch.generation_of(image) == Some(Generation::Clang23) => {
            Err("its kernel is from clang 23, which the tool of LLVM 19 cannot run; use llvm23")
        }
        Convention::OpenMp if launch.includes_hidden_arg() => Ok(words.collect()),
        Convention::OpenMp => match KernelEnvironment::read(image, launch.entry()).ok().flatten() {
            Some(environment) if environment.reduction_size > 0 => Err(
                "its reduction across teams needs memory of the runtime's, which was not recorded; use the native format",
            ),
            _ => Ok(launch.call.request().map(|_| u64::MAX).into_iter().chain(words).collect()),
        },
        Convention::Grid if launch.attributes().is_some() => Err(
            "it is from a CUDA program, whose attributes and parameters that layout cannot hold; use the native format",
        ),
        Convention::Grid if ImageKind::of(image) == ImageKind::NATIVE => Err(
            "its kernel is called once for each thread on the host, which that layout cannot say; record it on a GPU",
        ),
        // A driver takes the slots as one structure, and checks its size.
        Convention::Grid => match launch.current_parameters().as_bytes().as_chunks() {
            (slots, []) => Ok(slots.iter().copied().map(u64::from_le_bytes).collect()),
            _ => Err(
                "its arguments do not fill whole 8-byte slots; make the last one a 64-bit value",
            ),
        },
    }
}
