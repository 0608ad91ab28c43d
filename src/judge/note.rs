//! What the judge has to say beside a verdict.

use std::fmt;

use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};
use crate::recording::{Launch, Region};
use crate::verify::Overrun;

/// From further off, the nearest allocation says nothing about the one that was meant.
const MAX_BLAMED_DISTANCE: u64 = 16 << 20;

/// A part of the evidence for a verdict, or a limit to it. `Display` puts it into a sentence.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Note {
    /// The launch went wrong in a worker that had run others, and never in a fresh one.
    OnlyInFreshWorker,
    /// The recorded kernel has faulted at an address where its program had memory that was not recorded.
    FaultInUnrecordedMemory(DeviceAddr),
    /// A changed kernel has faulted this far from the launch's memory, and the recorded one does not.
    FaultNearMemory(Overrun),
    /// A changed kernel is only right while undefined memory, and the bytes next to its allocations, hold zeros.
    ReliesOnUndefinedZeros,
    /// An AMD code object is not at its recorded address, which may be why the launch fails as it was recorded.
    CodeObjectHasMoved,
}

impl Note {
    /// What is known about the address at which a run of `launch` has failed with `error`.
    pub(super) fn on_fault(launch: &Launch, error: &Error) -> Result<Option<Self>> {
        let &Error::Fault { addr: Some(addr), .. } = error else { return Ok(None) };
        if launch.call.request().is_some() && !launch.has_other_code() && launch.is_lost(addr) {
            return Ok(Some(Self::FaultInUnrecordedMemory(addr)));
        }
        let has_control = launch.is_changed() && launch.has_output();
        match AddrRange::new(addr, 1) {
            Some(byte) if has_control && addr.is_plausible() && is_near_memory(launch, addr) => {
                Ok(Overrun::at(launch, byte, false)?.map(Self::FaultNearMemory))
            }
            _ => Ok(None),
        }
    }
}

fn is_near_memory(launch: &Launch, addr: DeviceAddr) -> bool {
    let ranges = launch.regions().iter().filter_map(Region::range);
    let mut ends = ranges.flat_map(|range| [range.start(), range.end()]);
    ends.any(|end| addr.get().abs_diff(end.get()) <= MAX_BLAMED_DISTANCE)
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OnlyInFreshWorker => f.write_str(
                "This launch went wrong in a worker that had run others, and was repeated in a fresh one, where it \
                 did not. Either an earlier kernel corrupts its process, or this one's result varies.",
            ),
            Self::FaultInUnrecordedMemory(addr) => write!(
                f,
                "The program had memory at {addr} that OpenMP did not allocate, and so it was not recorded. It may come from \
                 `malloc` in a kernel, through a host pointer that is not mapped, or be an `indirect` function."
            ),
            Self::FaultNearMemory(overrun) => {
                write!(f, "The recorded kernel does not crash. This one has reached {overrun}.")
            }
            Self::CodeObjectHasMoved => f.write_str(
                "A GPU's image cannot be loaded at its old address, so stored pointers to its functions and vtables may be stale.",
            ),
            Self::ReliesOnUndefinedZeros => f.write_str(
                "This kernel is right only as long as undefined memory, and the bytes next to its allocations, hold zeros. \
                 The recorded one does not depend on that.",
            ),
        }
    }
}
