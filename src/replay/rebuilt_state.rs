//! Carrying recorded state over to an image that has been built again.

use std::collections::{BTreeSet, HashMap};

use super::session::Session;
use crate::device::{Buffer, Program};
use crate::error::{Error, Result};
use crate::image::{
    GpuImage, ImageKind, InitialValue, SharedObject, is_literal, stable_name, without_rust_hash,
};
use crate::model::{AddrRange, DeviceAddr, ExternalPointer, Parameters, Value};
use crate::rebuild::kernel::is_same_file;
use crate::recording::{Argument, Global, Launch, Piece};
use crate::support::bytes::{self, to_usize};

/// The variables of the recorded image, and of the one that replaces it.
pub(super) struct Builds {
    old: HashMap<String, InitialValue>,
    new: HashMap<String, InitialValue>,
    /// The names of the new image's state, by what is left of them without the parts that change.
    namesakes: HashMap<String, Vec<String>>,
    /// The same for the variables that were recorded.
    recorded_namesakes: HashMap<String, Vec<String>>,
    /// The source file of each static variable, as far as the old and the new image tell.
    files: [HashMap<String, String>; 2],
}

impl Builds {
    pub(super) fn of<'a>(
        recorded: &[u8],
        globals: impl Iterator<Item = &'a Global>,
        program: &Program,
    ) -> Self {
        let namesakes = by_stable_name(program.state().map(|(name, _)| name));
        let recorded_namesakes = by_stable_name(globals.map(Global::name));
        let files = [recorded, program.image()].map(|image| {
            SharedObject::parse_any(image).map(|it| it.files_of_variables()).unwrap_or_default()
        });
        Self {
            old: InitialValue::all_in(recorded),
            new: InitialValue::all_in(program.image()),
            namesakes,
            recorded_namesakes,
            files,
        }
    }

    /// The new image's name for the variable `name`, which is one of those that were recorded.
    ///
    /// Statics that share a name get numbers by the order of linking, so they go by their files.
    pub(super) fn counterpart(&self, name: &str) -> Result<Option<&str>> {
        let stable = stable_name(name);
        let Some(candidates) = self.namesakes.get(&stable) else { return Ok(None) };
        let siblings = &self.recorded_namesakes[&stable];
        if let ([only], [_]) = (&candidates[..], &siblings[..]) {
            return Ok(Some(only));
        }
        // rustc's hash tells namesakes apart, and stays the same while the profile does.
        if without_rust_hash(name).is_some()
            && let Some(same) = candidates.iter().find(|it| *it == name)
        {
            return Ok(Some(same));
        }
        let [old_files, new_files] = &self.files;
        let file = old_files.get(name);
        let is_in = |files: &HashMap<String, String>, name: &str| match (file, files.get(name)) {
            (Some(ours), Some(its)) => is_same_file(ours, its),
            (ours, its) => ours == its,
        };
        let ours: Vec<&str> =
            siblings.iter().map(String::as_str).filter(|it| is_in(old_files, it)).collect();
        let theirs: Vec<&str> =
            candidates.iter().map(String::as_str).filter(|it| is_in(new_files, it)).collect();
        match theirs[..] {
            [only] if ours.len() == 1 => Ok(Some(only)),
            _ => Err(Error::bad_image(format!(
                "the recorded variable `{name}` has namesakes, and cannot be told among `{}`; give them different names, and record again",
                candidates.join("`, `")
            ))),
        }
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

fn by_stable_name<'a>(names: impl Iterator<Item = &'a str>) -> HashMap<String, Vec<String>> {
    let mut namesakes = HashMap::<_, Vec<_>>::new();
    for name in names.collect::<BTreeSet<_>>() {
        namesakes.entry(stable_name(name)).or_default().push(name.to_owned());
    }
    namesakes
}

/// Where each function and constant of the recorded image was, and where a rebuilt one has it.
pub(super) fn moved_fixtures(
    recorded: &[u8],
    extent: Option<AddrRange>,
    program: &Program,
) -> Result<Vec<(AddrRange, DeviceAddr)>> {
    let (Some(was), Some(now)) = (extent, program.extent()) else { return Ok(Vec::new()) };
    let (old, new) =
        (SharedObject::parse_any(recorded)?, SharedObject::parse_any(program.image())?);
    let new = new.fixtures(now.start())?;
    let is_for_host = ImageKind::of(recorded) == ImageKind::NATIVE;
    // Only the start of a function has a counterpart, and so does all of a constant of the same size.
    let moved = old.fixtures(was.start())?.into_iter().filter_map(|(name, old)| {
        // A GPU's literals follow by their content.
        let new = new.get(name).filter(|_| is_for_host || !is_literal(name))?;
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

/// What the kernel's parameters get, and the memory that has to live while it runs.
pub(super) struct Arguments {
    pub(super) parameters: Parameters,
    pub(super) closures: Vec<Buffer<u8>>,
}

impl Arguments {
    /// `recorded` are the launch's arguments in their recorded order, with their pointers moved.
    pub(super) fn arrange(
        launch: &Launch,
        session: &Session,
        recorded: Parameters,
    ) -> Result<Self> {
        let Some(order) = launch.arg_order() else {
            return Ok(Self { parameters: recorded, closures: Vec::new() });
        };
        let mut parameters = Parameters::default();
        let mut closures = Vec::new();
        for argument in order {
            parameters.push(match argument {
                Argument::Recorded(index) => recorded.values()[*index],
                Argument::Unpaired { .. } => Value::Raw(launch.stand_in()),
                Argument::Closure { index, len, pieces } => {
                    let original =
                        DeviceAddr::new(launch.current_parameters().values()[*index].to_bits());
                    let closure = rearrange(session, original, *len, pieces)?;
                    let addr = closure.addr();
                    closures.push(closure);
                    Value::Ptr(addr)
                }
            });
        }
        Ok(Self { parameters, closures })
    }
}

/// A closure of `len` bytes, from the `pieces` of the `original` as the device has them now, with their pointers moved.
fn rearrange(
    session: &Session,
    original: DeviceAddr,
    len: u64,
    pieces: &[Piece],
) -> Result<Buffer<u8>> {
    let used = pieces.iter().map(|piece| piece.from + piece.len).max().unwrap_or(0);
    let memory = session.regions.find(original, used)?;
    let mut closure = bytes::zeroed_vec(to_usize(len))?;
    for &Piece { from, to, len } in pieces {
        session.device().shared()?.read(
            &memory,
            from,
            &mut closure[to_usize(to)..][..to_usize(len)],
        )?;
    }
    session.device().upload(&closure)
}
