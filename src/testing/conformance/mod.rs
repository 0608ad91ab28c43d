//! Random testing of a strategy against its contract.

mod capacity;
mod case;
mod counterexample;
mod generate;
pub(super) mod quiet;
mod referee;

use std::ops::RangeInclusive;

use fastrand::Rng;

pub use counterexample::Counterexample;

use crate::strategy::Strategy;

/// Checks a strategy with the defaults of [`Conformance`].
///
/// ```
/// offload_rr::testing::assert_conforms(offload_rr::strategy::FreeList::new());
/// ```
///
/// # Panics
/// If the strategy breaks its contract. The message has a short sequence of calls that shows it.
#[track_caller]
pub fn assert_conforms(strategy: impl Strategy) {
    if let Err(counterexample) = Conformance::new().check(strategy) {
        panic!("{counterexample}");
    }
}

/// Runs allocations and frees on a [`Strategy`]: random ones, those round powers of two, and phases that fill an
/// arena with one size and drain it.
///
/// The strategy fails if it panics, gives a block that overlaps another, is misaligned or lies outside the arena, or
/// [leaves much of an arena unused](Self::min_usable). It fails if it leaks, unless it says that it never [recovers](Strategy::recovers_memory)
/// memory. Apart from that it may refuse any one request, unless it claims to [reuse](Strategy::reuses_memory) memory.
///
/// ```
/// use offload_rr::{strategy::Bump, testing::Conformance};
///
/// Conformance::new().capacity(4096..=1 << 30).max_align(512).length(50).check(Bump::new())?;
/// # Ok::<(), offload_rr::testing::Counterexample>(())
/// ```
///
/// The first check wraps the process's panic hook, so that it prints nothing for a strategy that is being checked.
#[derive(Clone, Debug)]
#[must_use = "nothing is checked until `check` is called"]
pub struct Conformance {
    seed: u64,
    runs: u32,
    length: usize,
    capacity: RangeInclusive<u64>,
    max_align: u64,
    min_usable: f64,
}

impl Conformance {
    /// Starts with the defaults: 300 runs from the seed 0.
    pub fn new() -> Self {
        Self {
            seed: 0,
            runs: 300,
            length: 200,
            capacity: 64..=8 << 30,
            max_align: 2 << 20,
            min_usable: 2.0 / 3.0,
        }
    }

    /// The same seed gives the same calls, within one release.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// How many sequences are tried, at least 1. Each starts with a [`reset`](Strategy::reset).
    pub fn runs(mut self, runs: u32) -> Self {
        self.runs = runs.max(1);
        self
    }

    /// How many operations a random sequence has, 200 by default. A phase allocates up to twice as many blocks.
    pub fn length(mut self, operations: u16) -> Self {
        self.length = operations.max(1).into();
        self
    }

    /// The sizes of the arenas in bytes, by default from 64 to 8 GiB. No memory is allocated for them.
    pub fn capacity(mut self, bytes: RangeInclusive<u64>) -> Self {
        let (one, other) = bytes.into_inner();
        self.capacity = one.min(other).max(1)..=one.max(other).max(1);
        self
    }

    /// The largest alignment that is asked for, rounded down to a power of two. It is 2 MiB by default.
    pub fn max_align(mut self, bytes: u64) -> Self {
        self.max_align = 1 << bytes.max(1).ilog2();
        self
    }

    /// The share of a fresh arena that the strategy has to hand out, to requests that suit it. It is
    /// two thirds by default, and 0 only asks that something is handed out. So does a `capacity` below 1 MiB.
    pub fn min_usable(mut self, share: f64) -> Self {
        self.min_usable = share;
        self
    }

    /// Tries the sequences.
    ///
    /// # Errors
    /// The first that fails, made short.
    pub fn check(&self, mut strategy: impl Strategy) -> Result<(), Counterexample> {
        let mut random = Rng::with_seed(self.seed);
        for run in 0..self.runs {
            generate::case(self, run, &mut random).check(&mut strategy)?;
        }
        capacity::check(self, &mut strategy)
    }

    /// What most requests ask for.
    fn usual_align(&self) -> u64 {
        self.max_align.min(16)
    }
}

impl Default for Conformance {
    fn default() -> Self {
        Self::new()
    }
}
