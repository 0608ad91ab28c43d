//! Pairing each piece of recorded state with the device memory that it belongs in.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::global_margins::GlobalMargins;
use super::global_results::is_of_runtime;
use super::packed_pointers::PackedPointers;
use super::rebuilt_state::{Builds, moved_fixtures, moved_literals};
use super::regions::Regions;
use super::relocation::Relocation;
use crate::device::{Memory, Program};
use crate::error::{Error, Result};
use crate::image::is_literal;
use crate::model::{AddrRange, DeviceAddr, ExternalPointer};
use crate::recording::{Content, Global, Image, Launch, Region, Snapshot};
use crate::support::bytes::{self, to_usize};
use crate::verify::{Binding, Part, Place};

/// All that a replay restores.
#[derive(Debug, Default)]
pub(super) struct Bindings {
    pub(super) recorded: Vec<Binding<Memory>>,
    /// How many of them lie in regions. Those come first.
    pub(super) in_regions: usize,
    /// State that the recording lacks, as the image had it when it was loaded. It is restored too,
    /// or one repetition would start from the result of the last.
    pub(super) unrecorded: Vec<Unrecorded>,
    pub(super) margins: GlobalMargins,
    pub(super) relocation: Relocation,
    packed_pointers: PackedPointers,
    pub(super) notes: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Unrecorded {
    /// `None` for data without a symbol.
    pub(super) name: Option<String>,
    pub(super) memory: Memory,
    pub(super) initial: Vec<u8>,
}

impl Bindings {
    /// There is one program for each of the launch's images, whose unrecorded state is as it was loaded.
    pub(super) fn new(launch: &Launch, regions: &Regions, programs: &[Program]) -> Result<Self> {
        let mut bindings = Self::default();
        regions.add_moves_to(&mut bindings.relocation);
        for (region, (recorded, memory)) in launch.regions().iter().zip(regions.all()) {
            bindings.add_region(region, *recorded, memory)?;
        }
        bindings.in_regions = bindings.recorded.len();
        for (index, (image, program)) in launch.images().iter().zip(programs).enumerate() {
            let globals = launch.globals().iter().filter(|global| global.image_index() == index);
            let replaced = if image.is_replacement { launch.recorded_image()? } else { None };
            let rebuilt = image.is_replacement.then(|| {
                Builds::of(replaced.as_deref().unwrap_or_default(), globals.clone(), program)
            });
            let first = bindings.recorded.len();
            let mut globals_now = bindings.add_globals(globals, program, rebuilt.as_ref())?;
            bindings.margins.add(&bindings.recorded[first..], program, image.is_replacement)?;
            if image.is_replacement {
                if let Some(replaced) = &replaced {
                    globals_now.extend(moved_fixtures(replaced, image.extent, program)?);
                    globals_now.extend(moved_literals(replaced, &image.external_pointers, program));
                }
                bindings.add_data_of_replacement(image, program)?;
                // Those of the recorded image are among the launch's gaps.
                bindings.notes.extend(program.unreachable_variables().iter().map(|name| {
                    format!("The driver does not find `{name}` in this image, so it starts afresh and is not compared; do not make it `static`.")
                }));
            } else {
                bindings.add_image_data(image, program)?;
            }
            bindings.add_moves(image, program, globals_now);
            bindings.notes.extend_from_slice(program.caveats());
        }
        bindings.packed_pointers =
            PackedPointers::find(launch, &bindings.recorded, &bindings.relocation)?;
        Ok(bindings)
    }

    /// The memory of a recorded global, which a rebuilt image may have under another name.
    pub(super) fn global(&self, name: &str, image_index: usize) -> Option<&Memory> {
        let place = Place::Global { name: name.to_owned(), image_index };
        let found =
            self.recorded[self.in_regions..].iter().find(|binding| binding.part.place == place);
        found.map(|binding| &binding.memory)
    }

    /// Makes the pointers in a binding's recorded bytes from `offset` on follow what has moved, and returns their number.
    pub(super) fn move_pointers(
        &self,
        Binding { part, memory }: &Binding<Memory>,
        offset: u64,
        bytes: &mut [u8],
    ) -> Result<u64> {
        if !part.value_type().may_hold_pointers() {
            return Ok(0);
        }
        let addr = memory.range_at(offset, 0)?.start();
        Ok(self.relocation.apply(addr, bytes)? + self.packed_pointers.apply(addr, bytes))
    }

    /// Sets each pointer in a binding's `expected` bytes from `offset` on to the actual one, where that is the same pointer, moved.
    pub(super) fn excuse_moved_pointers(
        &self,
        Binding { part, memory }: &Binding<Memory>,
        offset: u64,
        expected: &mut [u8],
        actual: &[u8],
    ) {
        if part.value_type().may_hold_pointers() {
            let addr = DeviceAddr::new(memory.addr().get() + offset);
            self.relocation.excuse(addr, expected, actual);
            self.packed_pointers.excuse(addr, expected, actual);
        }
    }

    /// Gives the state that the recording lacks the values that it had when its image was loaded.
    pub(super) fn reset_unrecorded(&self) -> Result<()> {
        self.unrecorded
            .iter()
            .try_for_each(|it| it.memory.device().shared()?.write(&it.memory, 0, &it.initial))
    }

    /// The recorded image moves as a whole where its addresses are known, and else global by global.
    fn add_moves(
        &mut self,
        image: &Image,
        program: &Program,
        globals_now: Vec<(AddrRange, DeviceAddr)>,
    ) {
        let mut moves = match (image.extent, program.extent()) {
            (Some(recorded), Some(current)) if !image.is_replacement => {
                vec![(recorded, current.start())]
            }
            (Some(recorded), _) => {
                self.relocation.add_replaced(recorded);
                globals_now
            }
            (None, _) => globals_now,
        };
        let now: HashMap<&str, &ExternalPointer> =
            program.known_pointers().map(|pointer| (pointer.source.as_str(), pointer)).collect();
        for pointer in &image.external_pointers {
            let Some(recorded) = pointer.range() else { continue };
            let counterpart = now.get(pointer.source.as_str()).filter(|now| {
                // An offset into one image says nothing about another, and nor does a literal's number.
                let is_of_one_build =
                    pointer.source.starts_with('+') || pointer.constant().is_some_and(is_literal);
                now.length == pointer.length && !(image.is_replacement && is_of_one_build)
            });
            match counterpart {
                Some(now) => moves.push((recorded, now.addr)),
                None if pointer.length.is_some() => self.relocation.add_replaced(recorded),
                None => {}
            }
        }
        for (recorded, addr) in moves
            .into_iter()
            .filter(|(recorded, addr)| image.is_replacement || recorded.start() != *addr)
        {
            self.relocation.add_move(recorded, addr);
        }
    }

    /// Data without a name cannot be found in another image. That matters unless it is padding.
    fn add_data_of_replacement(&mut self, image: &Image, program: &Program) -> Result<()> {
        let mut holds_values = false;
        for region in image.data() {
            if region.snapshot().has_changed()? {
                return Err(Error::bad_image(
                    "the recorded kernel changed a static variable whose symbol was stripped, so that it cannot be found in \
                     another image; record again with an image that has its symbols",
                ));
            }
            holds_values |= !region.snapshot().before().is_zero()?;
        }
        if holds_values {
            self.notes.push("The recorded image has static data without symbols, which is not restored in another image.".to_owned());
        }
        program.unnamed_data().try_for_each(|memory| self.add_unrecorded(None, memory))
    }

    fn add_region(&mut self, region: &Region, recorded: AddrRange, memory: &Memory) -> Result<()> {
        for part in Part::in_region(region)? {
            let offset = part.addr.and_then(|addr| recorded.offset_of(addr)).unwrap_or(0);
            self.recorded.push(Binding { memory: memory.slice(offset, part.len())?, part });
        }
        Ok(())
    }

    /// Matches globals by name. Returns where each was, if that is known, and where it is now.
    fn add_globals<'a>(
        &mut self,
        globals: impl Iterator<Item = &'a Global>,
        program: &Program,
        rebuilt: Option<&Builds>,
    ) -> Result<Vec<(AddrRange, DeviceAddr)>> {
        let mut by_name: BTreeMap<&str, Vec<&Global>> = BTreeMap::new();
        for global in globals {
            by_name.entry(global.name()).or_default().push(global);
        }
        let mut variables: BTreeMap<&str, Memory> = program.state().collect();

        let (mut moved, mut skipped) = (Vec::new(), Vec::new());
        for (name, namesakes) in by_name {
            let counterpart = rebuilt.map_or(Ok(Some(name)), |it| it.counterpart(name))?;
            let found = counterpart.and_then(|counterpart| variables.remove_entry(counterpart));
            let Some((new_name, memory)) = found else {
                check_may_be_skipped(namesakes[0])?;
                skipped.extend((!is_of_runtime(name)).then_some(name));
                continue;
            };
            let global = self.choose(&namesakes, memory.len())?;
            moved.extend(
                global
                    .addr()
                    .and_then(|addr| AddrRange::new(addr, memory.len()))
                    .map(|was| (was, memory.addr())),
            );
            let mut part = Part::of_global(global);
            if rebuilt.map_or(Ok(false), |values| values.supersede(global, new_name))? {
                self.notes.push(format!(
                    "`{name}` has another initial value in this image, and keeps that, as it still had the old one at the launch."
                ));
                // The recorded kernel left it alone, and so must this one.
                let before = Content::in_memory(read_all(&memory)?);
                part.snapshot =
                    Snapshot { after: part.snapshot.after().map(|_| before.clone()), before };
            }
            self.recorded.push(Binding { part, memory });
        }
        if !skipped.is_empty() {
            let names = skipped.join("`, `");
            self.notes.push(format!("These globals are constant or absent in the image, and are not restored: `{names}`."));
        }
        for (name, memory) in variables {
            self.add_unrecorded(Some(name), memory)?;
        }
        Ok(moved)
    }

    /// LLVM lists the globals of all images together, so a name may appear more than once.
    fn choose<'a>(&mut self, namesakes: &[&'a Global], size: u64) -> Result<&'a Global> {
        let name = namesakes[0].name();
        let mut fitting = namesakes.iter().filter(|global| global.snapshot().len() == size);
        let first = fitting
            .next()
            .ok_or_else(|| Error::resized_global(name, size, namesakes[0].snapshot().len()))?;
        for other in fitting {
            if !other.snapshot().before().equals(first.snapshot().before())? {
                self.notes.push(format!(
                    "Several images had a global `{name}`, and the recording does not say which value is this one's. The first is used."
                ));
                break;
            }
        }
        Ok(first)
    }

    /// Matches unnamed data by its distance from the start of the image.
    fn add_image_data(&mut self, image: &Image, program: &Program) -> Result<()> {
        let mut unnamed: Vec<Memory> = program.unnamed_data().collect();
        unnamed.sort_by_key(Memory::addr);
        let mut covered = BTreeSet::new();
        for region in image.data() {
            let found = region.addr().and_then(|addr| {
                let now = program.extent()?.slice(image.extent?.offset_of(addr)?, region.len())?;
                let memory = unnamed
                    [..unnamed.partition_point(|memory| memory.addr() <= now.start())]
                    .last()?;
                memory.slice(memory.range().offset_of(now.start())?, now.len()).ok()
            });
            let memory = found.ok_or_else(|| {
                Error::bad_image("its writable data is not where the recording has it")
            })?;
            covered.insert(memory.range());
            self.recorded.push(Binding { part: Part::of_image_data(region), memory });
        }
        unnamed
            .into_iter()
            .filter(|memory| !covered.contains(&memory.range()))
            .try_for_each(|memory| self.add_unrecorded(None, memory))
    }

    fn add_unrecorded(&mut self, name: Option<&str>, memory: Memory) -> Result<()> {
        let initial = read_all(&memory)?;
        self.unrecorded.push(Unrecorded { name: name.map(str::to_owned), memory, initial });
        Ok(())
    }
}

pub(super) fn read_all(memory: &Memory) -> Result<Vec<u8>> {
    let mut content = bytes::zeroed_vec(to_usize(memory.len()))?;
    memory.device().shared()?.read(memory, 0, &mut content).map(|()| content)
}

/// A global that the kernel changed is part of its result, which a replay must not lose sight of.
fn check_may_be_skipped(global: &Global) -> Result<()> {
    if !global.snapshot().has_changed()? {
        return Ok(());
    }
    Err(Error::bad_image(format!(
        "the recorded kernel changed the global `{}`, and this image has no such variable",
        global.name()
    )))
}
