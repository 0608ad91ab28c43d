//! Carrying recorded state over to an image that has been built again.

use std::collections::{BTreeSet, HashMap};

use crate::device::{Memory, Program};
use crate::error::{Error, Result};
use crate::image::{GpuImage, InitialValue, SharedObject, stable_name};
use crate::model::{AddrRange, DeviceAddr, ExternalPointer};
use crate::recording::Global;

/// What the variables start as in the recorded image, and in the one that replaces it.
pub(super) struct Initialisers {
    old: HashMap<String, InitialValue>,
    new: HashMap<String, InitialValue>,
}

impl Initialisers {
    pub(super) fn of(recorded: &[u8], program: &Program) -> Self {
        Self { old: InitialValue::all_in(recorded), new: InitialValue::all_in(program.image()) }
    }

    /// Whether the variable keeps the new image's initial value, because restoring the recorded one would
    /// undo an edit. The optimiser can change an initial value too, as when it stores a flag inverted.
    pub(super) fn supersede(&self, global: &Global, new_name: &str) -> Result<bool> {
        let (name, snapshot) = (global.name(), global.snapshot());
        let both = self.old.get(name).zip(self.new.get(new_name));
        let Some((old, _)) = both.filter(|(old, new)| !old.is_like(new)) else { return Ok(false) };
        if !snapshot.has_changed()? && old.is(&snapshot.before().to_vec()?) {
            return Ok(true);
        }
        Err(Error::bad_image(format!(
            "its variable `{name}` starts with another value than in the recorded image, and holds pointers or \
             has been written to, so the recorded values do not apply; record the rebuilt program. If the source \
             is the same, the optimiser has re-encoded the variable, which `volatile` prevents"
        )))
    }
}

/// The variable that a rebuilt image has in place of one whose `name` it lacks.
pub(super) fn take_namesake<'a>(
    variables: &mut HashMap<&'a str, Memory>,
    name: &str,
    recorded: &BTreeSet<&str>,
) -> Result<Option<(&'a str, Memory)>> {
    let stable = stable_name(name);
    let mut candidates: Vec<&str> = variables
        .keys()
        .copied()
        .filter(|other| !recorded.contains(other) && stable_name(other) == stable)
        .collect();
    candidates.sort_unstable();
    match candidates[..] {
        [] => Ok(None),
        [only] if recorded.iter().all(|other| *other == name || stable_name(other) != stable) => {
            Ok(variables.remove_entry(only))
        }
        _ => Err(Error::bad_image(format!(
            "the recorded variable `{name}` has namesakes, and cannot be told among `{}`; give them different names, and record again",
            candidates.join("`, `")
        ))),
    }
}

/// Where each function and constant of the recorded image was, and where a rebuilt one has it.
pub(super) fn moved_fixtures(
    recorded: &[u8],
    extent: Option<AddrRange>,
    program: &Program,
) -> Result<Vec<(AddrRange, DeviceAddr)>> {
    let (Some(was), Some(now)) = (extent, program.extent()) else { return Ok(Vec::new()) };
    let (old, new) = (SharedObject::parse(recorded)?, SharedObject::parse(program.image())?);
    let new = new.fixtures(now.start())?;
    // Only the start of a function has a counterpart, and so does all of a constant of the same size.
    let moved = old.fixtures(was.start())?.into_iter().filter_map(|(name, old)| {
        let new = new.get(name)?;
        Some((old.slice(0, if old.len() == new.len() { old.len() } else { 0 })?, new.start()))
    });
    Ok(moved.collect())
}

/// Where each literal of a recorded GPU image was, and where a rebuilt one has the same content.
pub(super) fn moved_literals(
    recorded: &[u8],
    pointers: &[ExternalPointer],
    program: &Program,
) -> Vec<(AddrRange, DeviceAddr)> {
    let (Ok(old), Ok(new)) = (GpuImage::parse(recorded), GpuImage::parse(program.image())) else {
        return Vec::new();
    };
    let (old, new): (HashMap<_, _>, HashMap<_, _>) =
        (old.literals().collect(), new.literals().collect());
    let now = program.external_pointers().iter();
    let now: HashMap<&[u8], DeviceAddr> =
        now.filter_map(|pointer| Some((*new.get(pointer.constant()?)?, pointer.addr))).collect();
    let moved = |it: &ExternalPointer| Some((it.range()?, *now.get(old.get(it.constant()?)?)?));
    pointers.iter().filter_map(moved).collect()
}
