//! What the judge has to say beside a verdict.

use std::{fmt, mem};

use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};
use crate::recording::{Launch, Region};
use crate::verify::{Overrun, Place};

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
    /// Padding or a union differs, in bytes that the recorded kernel is shown to keep no data in.
    #[non_exhaustive]
    SlackExcused {
        /// How many those are.
        bytes: u64,
    },
    /// An allocation is not compared: it changed during the recorded launch, and the recorded kernel leaves it alone.
    WrittenByHost(Place),
    /// The recording has no result for these globals, and no run of another kernel has supplied one.
    GlobalsNotCompared(Vec<String>),
    /// A change differs from the recording, and nothing shows that the recorded kernel would not.
    NoControl(NoControl),
    /// A change needs zeros that nothing was seen to write, and nothing shows whether the recorded kernel does too.
    ZerosNotTried(NoControl),
    /// The recorded kernel crashes or hangs without some zeros that nothing was seen to write, so only those that it overwrites were replaced.
    ZerosPartlyTried,
    /// The kernel has several threads, and no two were seen to run at the same instant.
    NoContention,
    /// These allocations could not be watched for stray stores until the end of a run.
    StoresPartlyWatched(Vec<Place>),
    /// The launches of a sequence have their recorded arguments, and the host's recorded writes between them.
    HostNotRun,
    /// The recording does not list all that the host did between the launches of a sequence.
    #[non_exhaustive]
    HostAccessesUnseen {
        /// Whether it is of an unmodified program. A `Recorder` does not see the launches that go round it either.
        is_captured: bool,
    },
    /// The host has read a result that differs in this replay.
    #[non_exhaustive]
    HostReadDifference {
        /// The index of the launch that came next.
        launch: usize,
        /// Where that result is.
        place: Place,
    },
    /// A result differs in this replay, in memory that the host may have read or written without the recorder seeing that.
    #[non_exhaustive]
    HostMayUseDifference {
        /// The index of the launch that came next.
        launch: usize,
        /// Where that result is.
        place: Place,
    },
    /// The user has stated that the host does the same whatever it reads.
    SameHostAssumed,
    /// The sequence as it was recorded matches up to the change's first difference, and not to its end.
    #[non_exhaustive]
    ControlDiffersLater {
        /// The index of the first launch that it does not match after.
        launch: usize,
    },
    /// A sequence ends in a state that differs within tolerance, and does not show what the host makes of that.
    EndsInDifference,
    /// Each launch of a sequence that has other code has also been judged alone, with all experiments.
    JudgedAlone,
    /// Each step of a sequence matches, and this launch does not when it is judged alone.
    #[non_exhaustive]
    DiffersAlone {
        /// Its index.
        launch: usize,
    },
}

/// Why the launch cannot be run here as it was recorded. `Display` says so.
#[derive(Clone, Debug)]
pub struct NoControl(String);

impl NoControl {
    pub(super) fn because_of(error: &Error) -> Self {
        Self(error.to_string())
    }
}

impl fmt::Display for NoControl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the recorded kernel cannot be run here ({})", self.0)
    }
}

impl Note {
    /// Whether one of the two is enough. Each experiment may excuse other slack.
    pub(super) fn says_the_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::WrittenByHost(ours), Self::WrittenByHost(theirs)) => ours == theirs,
            _ => mem::discriminant(self) == mem::discriminant(other),
        }
    }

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
            Self::SlackExcused { bytes } => write!(
                f,
                "{bytes} bytes of padding or of unions differ. They hold no data: the recorded kernel leaves them alone, or fills them with leftovers."
            ),
            Self::WrittenByHost(place) => write!(
                f,
                "`{}` is not compared: the host wrote to it during the launch, and the kernel does not.",
                place.name().unwrap_or_default()
            ),
            Self::GlobalsNotCompared(names) => {
                write!(f, "The recording has no result for these globals, which are not compared: `{}`.", names.join("`, `"))
            }
            Self::NoControl(why) => write!(f, "The cause need not be the change, since {why}."),
            Self::ZerosNotTried(why) => write!(
                f,
                "This kernel needs zeros of its input that nothing was seen to write. Whether it should is not known, since {why}."
            ),
            Self::ZerosPartlyTried => f.write_str(
                "The recorded kernel crashes or hangs without some zeros that nothing was seen to write, so only those that it overwrites were replaced.",
            ),
            Self::HostNotRun => f.write_str(
                "The host's code is not run again. Each launch has its recorded arguments, and what the host wrote in between is put \
                 back as it was recorded, even if it was computed from a result.",
            ),
            Self::HostAccessesUnseen { is_captured } => {
                let cause = if *is_captured {
                    "The program can reach some device memory without a copy that is recorded."
                } else {
                    "A `Recorder` sees neither copies nor the launches that go round it."
                };
                write!(
                    f,
                    "{cause} So each value that changed between two launches counts as the host's write, and a write of the value \
                     that was there is not put back."
                )
            }
            Self::HostReadDifference { launch, place } => write!(
                f,
                "Before launch {launch}, the host read the {place}, which differs in this replay. From there on, the program itself \
                 might have done something else."
            ),
            Self::HostMayUseDifference { launch, place } => write!(
                f,
                "Before launch {launch}, the host may have read or written the {place}, which differs in this replay. From there on, \
                 the program itself might have done something else."
            ),
            Self::SameHostAssumed => f.write_str(
                "The answer assumes, as was asked, that the host makes the same launches and writes whatever results it reads.",
            ),
            Self::ControlDiffersLater { launch } => write!(
                f,
                "The sequence as it was recorded does not match after launch {launch}, so not all of the error from there on is the change's."
            ),
            Self::EndsInDifference => f.write_str(
                "The state after the last launch differs within tolerance. What the host makes of it is not covered: a test for \
                 convergence, say, might have led to further launches.",
            ),
            Self::JudgedAlone => f.write_str(
                "Races, stray stores and reliance on zeros were looked for in each launch of a changed kernel, on its recorded input.",
            ),
            Self::DiffersAlone { launch } => write!(
                f,
                "Each step of the sequence matches, but launch {launch} fails the experiments when it is judged alone."
            ),
            Self::NoContention => f.write_str(
                "No two of the kernel's threads ran at the same instant, so a race would hardly have shown. Replay it with two idle processors.",
            ),
            Self::StoresPartlyWatched(places) => write!(
                f,
                "A store that changes no value may have been missed in {} of the allocations, which share a page with one that is written \
                 often, or are too many to watch.",
                places.len()
            ),
            Self::ReliesOnUndefinedZeros => f.write_str(
                "This kernel is right only as long as undefined memory, and the bytes next to its allocations, hold zeros. \
                 The recorded one does not depend on that.",
            ),
        }
    }
}
