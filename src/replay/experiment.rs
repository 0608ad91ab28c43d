//! The conditions under which the [judge](crate::judge) has a kernel run, and what it gets back.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::paint::Paint;
use crate::model::encoding;
use crate::verify::{ByteSet, Overrun, Place, Poison, Survey, Verification};

/// How a run and its comparison differ from a plain one, which is the default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Conditions {
    pub(crate) poison: Option<Poison>,
    /// What the bytes next to the launch's memory hold.
    pub(crate) surroundings: Paint,
    pub(crate) threads: ThreadSetUp,
    /// Whether stores into the allocations that the recorded launch left as they were are looked for.
    pub(crate) watches_stores: bool,
    /// If there are any, the comparison drops these bytes and reports all others that differ. Otherwise it sets some aside, in a [`Survey`].
    pub(crate) excused: Option<ByteSet>,
    /// A shorter time-out than the user's.
    pub(crate) time_limit: Option<Duration>,
}

impl Conditions {
    /// Whether a run leaves what a user's own would, and is compared in the same way.
    pub(crate) fn is_plain(&self) -> bool {
        !self.is_disturbed() && !self.threads.paints_stacks && self.excused.is_none()
    }

    /// Whether the input or its surroundings are not as they were recorded.
    pub(crate) fn is_disturbed(&self) -> bool {
        self.poison.is_some() || self.surroundings != Paint::Zeros
    }
}

/// What is done to a kernel's threads, where they run on the host through libomptarget.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ThreadSetUp {
    /// Whether they wait for each other at the start and the end of each shared loop.
    pub(crate) aligns: bool,
    /// Whether the unused part of their stacks is filled with [paint](crate::verify::STACK_PAINT).
    pub(crate) paints_stacks: bool,
}

/// What is known of the threads of a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Threads {
    One,
    /// Several were seen to start a loop at the same instant, and that was over so soon that they may still have missed each other.
    ContendedBriefly,
    /// The same in a longer loop.
    Contended,
    /// There were several, and they were not seen to.
    Apart,
    /// There were several, and one processor for all.
    OnOneProcessor,
    #[default]
    Unknown,
}

/// What one run has shown.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Observation {
    /// It lacks what the survey has set aside.
    pub(crate) verification: Verification,
    pub(crate) survey: Survey,
    pub(crate) time: Duration,
    pub(crate) threads: Threads,
    /// How many of the compared bytes were poisoned.
    pub(crate) bytes_poisoned: u64,
    pub(crate) stores: Stores,
    /// The variables that kernels can write, and for which no result is known.
    pub(crate) uncompared_globals: Vec<String>,
    /// The variables that the kernel uses, and that can be neither restored nor read.
    pub(crate) hidden_globals: Vec<String>,
}

#[cfg(any(test, fuzzing))]
impl Observation {
    /// One that has shown nothing but `verification`.
    pub(crate) fn of(verification: Verification) -> Self {
        Self {
            verification,
            survey: Survey::default(),
            time: Duration::ZERO,
            threads: Threads::Unknown,
            bytes_poisoned: 0,
            stores: Stores::default(),
            uncompared_globals: Vec::new(),
            hidden_globals: Vec::new(),
        }
    }
}

/// The stores into allocations that the recorded launch left as they were.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stores {
    /// The first into each.
    pub(crate) seen: Vec<Overrun>,
    /// The others whose pages were not watched until the end.
    pub(crate) unwatched: Vec<Place>,
}

impl Stores {
    pub(crate) fn has(&self, place: &Place) -> bool {
        self.seen.iter().any(|store| store.place() == place)
    }
}

/// What the recorded kernel leaves in a variable of its image whose result the recording lacks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct GlobalResult {
    pub(crate) name: String,
    /// The variable's bytes, or none if the kernel leaves it as it was.
    #[serde(with = "encoding::compressed")]
    pub(crate) changed_to: Vec<u8>,
}
