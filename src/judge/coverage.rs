//! How much of a program's run an answer rests on.

use std::collections::HashSet;
use std::fmt;

use crate::recording::{KernelTotal, Recording};

/// How many launches are judged, and out of how many. `Display` gives "3 of 90 launches".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Coverage {
    judged: u64,
    recorded: u64,
    in_run: Option<u64>,
}

impl Coverage {
    /// For all launches of `recording`.
    pub fn of_all(recording: &Recording) -> Self {
        Self::among(recording, recording.len() as u64, |_| true)
    }

    /// For some launches of `recording`, each given by its kernel's symbol. They count against all launches of those kernels.
    pub fn of_some(recording: &Recording, kernels: &[String]) -> Self {
        let symbols: HashSet<&str> = kernels.iter().map(String::as_str).collect();
        Self::among(recording, kernels.len() as u64, |total| symbols.contains(total.name()))
    }

    /// For a [sequence](super::Sequence) of this many `launches`, which count against those of all kernels.
    pub fn of_sequence(recording: &Recording, launches: usize) -> Self {
        Self::among(recording, launches as u64, |_| true)
    }

    fn among(recording: &Recording, judged: u64, counts: impl Fn(&KernelTotal) -> bool) -> Self {
        let totals = recording.totals();
        let in_run = totals
            .iter()
            .filter(|it| counts(it))
            .map(KernelTotal::launches)
            .reduce(u64::saturating_add);
        Self { judged, recorded: recording.len() as u64, in_run }
    }

    /// How many launches are judged.
    pub fn launches(self) -> u64 {
        self.judged
    }

    /// How many the program made, if the recording has its [totals](Recording::totals).
    pub fn launches_in_run(self) -> Option<u64> {
        self.in_run
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = self.in_run.unwrap_or(self.recorded);
        let kind = if self.in_run.is_some() { "" } else { "recorded " };
        write!(f, "{} of {all} {kind}launch{}", self.judged, if all == 1 { "" } else { "es" })
    }
}
