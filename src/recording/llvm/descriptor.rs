//! LLVM's `.json` descriptor. It has no version, so its keys have to tell the generation.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::path::Path;

use super::fields::Fields;
use crate::error::{Error, Result};
use crate::model::{DeviceAddr, Geometry, Grid, MAX_ARGS};
use crate::recording::{Format, OpenMpSettings, file};

/// Several times what the most arguments take, however they are laid out.
const MAX_SIZE: u64 = 1 << 20;

pub(super) struct Descriptor {
    pub(super) name: String,
    /// What the kernel received, except in LLVM 19 to 22.
    pub(super) slots: Vec<u64>,
    pub(super) base: Option<DeviceAddr>,
    /// The lengths that a snapshot may have.
    pub(super) snapshot_len: RangeInclusive<u64>,
    pub(super) geometry: Geometry,
    pub(super) openmp: OpenMpSettings,
    pub(super) device_index: u32,
    /// Whether this comes from the recorder that LLVM 23 rewrote.
    pub(super) is_rewrite: bool,
}

impl Descriptor {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let text = file::read_text(path, MAX_SIZE)?;
        Fields::parse(&text)
            .and_then(|fields| Self::from_fields(&fields))
            .map_err(|reason| Error::damaged(path, reason))
    }

    /// Whether a file is meant to be a descriptor, whole or not.
    pub(super) fn is_recognisable(path: &Path) -> bool {
        file::read_text(path, MAX_SIZE).is_ok_and(|text| text.contains("\"ArgPtrs\""))
    }

    fn from_fields(fields: &Fields) -> Result<Self, String> {
        let is_rewrite = fields.has("VAllocAddr") || fields.has("VAllocSize");
        let (base, snapshot_len) = if is_rewrite {
            (Some(fields.word("VAllocAddr")?), 0..=fields.count("VAllocSize")?)
        } else {
            let len = fields.count("DeviceMemorySize")?;
            (
                fields
                    .has("BumpAllocVAStart")
                    .then(|| fields.word("BumpAllocVAStart"))
                    .transpose()?,
                len..=len,
            )
        };
        Ok(Self {
            name: fields.text("Name")?.to_owned(),
            slots: slots(fields)?,
            base: base.map(DeviceAddr::new),
            snapshot_len,
            geometry: geometry(fields, is_rewrite, base.is_some())?,
            openmp: OpenMpSettings {
                trip_count: Some(fields.count("LoopTripCount")?).filter(|&count| count > 0),
                teams_limits: limits(fields, "TeamsLimits")?,
                threads_limits: limits(fields, "ThreadsLimits")?,
                ..OpenMpSettings::default()
            },
            device_index: fields.count("DeviceId")?,
            is_rewrite,
        })
    }

    pub(super) fn format(&self, snapshot_len: u64) -> Format {
        match self.base {
            None => Format::Llvm16,
            Some(_) if self.is_rewrite => Format::Llvm23,
            Some(base) if self.has_slot_addresses(base, snapshot_len) => Format::Llvm19,
            Some(_) => Format::Llvm18,
        }
    }

    /// LLVM 19 to 22 have the keys of 18, but write where the arguments were instead of what they
    /// were. In 18 the first is the launch environment, which is all ones or lies in the arena.
    fn has_slot_addresses(&self, base: DeviceAddr, snapshot_len: u64) -> bool {
        let Some(&first) = self.slots.first() else { return false };
        let is_environment =
            first == 0 || first == u64::MAX || first.wrapping_sub(base.get()) < snapshot_len;
        !is_environment && self.slots.windows(2).all(|pair| pair[1].wrapping_sub(pair[0]) == 8)
    }
}

fn slots(fields: &Fields) -> Result<Vec<u64>, String> {
    let count = fields.count::<u32>("NumArgs")? as usize;
    let (pointers, offsets) = (fields.words("ArgPtrs")?, fields.words("ArgOffsets")?);
    if pointers.len() != count || offsets.len() != count {
        let (pointers, offsets) = (pointers.len(), offsets.len());
        return Err(format!(
            "`NumArgs` is {count}, but `ArgPtrs` has {pointers} entries and `ArgOffsets` has {offsets}"
        ));
    } else if count > MAX_ARGS {
        return Err(format!("`NumArgs` is {count}, and the limit is {MAX_ARGS}"));
    }
    Ok(pointers
        .into_iter()
        .zip(offsets)
        .map(|(pointer, offset)| pointer.wrapping_add(offset))
        .collect())
}

fn geometry(fields: &Fields, is_rewrite: bool, is_final: bool) -> Result<Geometry, String> {
    let keys = if is_rewrite {
        ["NumTeams", "NumThreads"]
    } else {
        ["NumTeamsClause", "ThreadLimitClause"]
    };
    // LLVM 22 leaves 0 for a kernel without an environment, and its tool takes that for no clause.
    let is_open = !is_rewrite && keys.iter().any(|key| fields.word(key) == Ok(0));
    if !is_final || is_open {
        let clause = |key, if_negative| match fields.word(key)? {
            u64::MAX | 0xffff_ffff => Ok(if_negative),
            _ => fields.count(key).map(NonZeroU32::new),
        };
        return Ok(Geometry::Clauses {
            // A region without `teams` may show as -1, and runs in one team.
            num_teams: clause(keys[0], NonZeroU32::new(1))?,
            thread_limit: clause(keys[1], None)?,
        });
    }
    let size = |key| match fields.count::<u32>(key)? {
        0 => Err(format!("`{key}` is 0, and a launch has at least 1")),
        size => Ok(size),
    };
    let shared_memory = if is_rewrite { fields.count("SharedMemorySize")? } else { 0 };
    Ok(Grid::new(size(keys[0])?, size(keys[1])?).with_shared_memory(shared_memory).into())
}

fn limits(fields: &Fields, key: &str) -> Result<Option<(u32, u32)>, String> {
    if !fields.has(key) {
        return Ok(None);
    }
    match fields.counts::<u32>(key)?[..] {
        [0, 0] => Ok(None),
        [min, max] if 0 < min && min <= max => Ok(Some((min, max))),
        ref other => {
            Err(format!("`{key}` is {other:?}, where [0, 0] or a minimum and a maximum belong"))
        }
    }
}
