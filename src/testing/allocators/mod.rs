//! Testing an allocator against its contract on the mock, and measuring it on a trace.

mod case;
mod generate;
mod largest;
mod live;
mod operation;
mod recovery;
mod referee;
mod subject;
mod trace;
mod transcript;
mod workload;

use fastrand::Rng;

pub use trace::{AllocatorUsage, run_trace};

use super::Counterexample;
use crate::allocator::Allocator;
use crate::device::Device;
use case::Bench;

/// Checks the allocators that `make` gives with the defaults of [`AllocatorConformance`]. [`Allocator`] has an example.
///
/// # Panics
/// If one breaks its contract. The message has a short sequence of calls that shows it.
#[track_caller]
pub fn assert_allocator_conforms<A: Allocator>(make: impl Fn(&Device) -> Result<A, A::Error>) {
    if let Err(counterexample) = AllocatorConformance::new().check(make) {
        panic!("{counterexample}");
    }
}

/// Allocates, uses and frees blocks on several queues of a [`MockDevice`](super::MockDevice), with a new [`Allocator`] for each sequence.
///
/// The allocator fails if it:
///
/// - panics, or gives a block that is too short, is misaligned or overlaps another;
/// - changes a live block's content, or releases its memory;
/// - reuses memory that another queue's work may still use, or gives the mock any other [problem](super::MockDevice::problems);
/// - refuses a block while little is asked of it, or with nothing live refuses [one that a new allocator gives](Self::max_len);
/// - [grows](Self::max_growth) while one block is allocated and freed over and over, or leaves memory or addresses taken once it is dropped;
/// - does any of that after one of its calls of the device has failed. Each is made to fail in turn, except in the middle of
///   an operation that makes more than 24.
///
/// ```no_run
/// # use offload_rr::{Device, allocator::Allocator, testing::AllocatorConformance};
/// # fn test<A: Allocator>(new_pool: fn(&Device) -> Result<A, A::Error>) {
/// AllocatorConformance::new().queues(1).max_align(4096).seed(7).check(new_pool).unwrap();
/// # }
/// ```
///
/// The first check wraps the process's panic hook, so that it prints nothing for an allocator that is being checked.
#[derive(Clone, Debug)]
#[must_use = "nothing is checked until `check` is called"]
pub struct AllocatorConformance {
    seed: u64,
    runs: u32,
    recovery_runs: u32,
    length: usize,
    queues: usize,
    memory_size: u64,
    granularity: u32,
    max_len: u64,
    max_align: u64,
    max_blocks: usize,
    max_growth: Option<u64>,
    frees_newest_first: bool,
}

impl AllocatorConformance {
    /// Starts with the defaults, and the seed 0.
    pub fn new() -> Self {
        Self {
            seed: 0,
            runs: 300,
            recovery_runs: 16,
            length: 40,
            queues: 3,
            memory_size: 256 << 20,
            granularity: 2 << 20,
            max_len: u64::MAX,
            max_align: 256,
            max_blocks: usize::MAX,
            max_growth: None,
            frees_newest_first: false,
        }
    }

    /// The same seed gives the same calls, within one release.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// How many random sequences are tried, at least 1 and by default 300.
    pub fn runs(mut self, runs: u32) -> Self {
        self.runs = runs.max(1);
        self
    }

    /// In how many short sequences each of the allocator's calls of the device is made to fail in turn, 16 by default. With 0 none fails.
    pub fn recovery_runs(mut self, runs: u32) -> Self {
        self.recovery_runs = runs;
        self
    }

    /// How many allocations, uses, frees and waits a random sequence has, at least 1 and by default 40.
    pub fn length(mut self, operations: u16) -> Self {
        self.length = operations.max(1).into();
        self
    }

    /// The most queues that a sequence uses, at least 1 and by default 3.
    pub fn queues(mut self, queues: u8) -> Self {
        self.queues = queues.max(1).into();
        self
    }

    /// The device's memory, from 1 byte to 1 PiB, and by default 256 MiB. The host needs none for it.
    pub fn memory_size(mut self, bytes: u64) -> Self {
        self.memory_size = bytes.clamp(1, 1 << 50);
        self
    }

    /// The size of the device's pages, rounded up to a power of two of at most 1 GiB. It is 2 MiB by default.
    pub fn granularity(mut self, bytes: u32) -> Self {
        self.granularity = bytes.min(1 << 30).next_power_of_two();
        self
    }

    /// The longest block that is asked for. By default there is no limit, and some requests are for more than any device has.
    ///
    /// The check finds the longest block that a new allocator gives, which has to be at least a quarter of this or of the device's memory,
    /// whichever is less. The allocator has to give that block again whenever nothing is live. So lower this for one that keeps some
    /// memory for good.
    pub fn max_len(mut self, bytes: u64) -> Self {
        self.max_len = bytes.max(1);
        self
    }

    /// The largest alignment that is asked for, rounded down to a power of two. By default it is 256, which [`Device::alloc`] gives.
    pub fn max_align(mut self, bytes: u64) -> Self {
        self.max_align = 1 << bytes.max(1).ilog2();
        self
    }

    /// The most blocks that are live at once, at least 1, for an allocator with a fixed number of slots. By default there is no limit.
    pub fn max_blocks(mut self, blocks: usize) -> Self {
        self.max_blocks = blocks.max(1);
        self
    }

    /// How much more memory the allocator may come to take, while one block is allocated and freed over and over on an idle device.
    /// By default it is a quarter of the device's. Raise it for an allocator that puts off reuse on purpose.
    pub fn max_growth(mut self, bytes: u64) -> Self {
        self.max_growth = Some(bytes);
        self
    }

    /// Only the newest live block is ever freed, for an allocator that is a stack.
    pub fn frees_newest_first(mut self) -> Self {
        self.frees_newest_first = true;
        self
    }

    /// Tries the sequences, each on an allocator that `make` gives for a new device.
    ///
    /// # Errors
    /// The first that fails, made short.
    pub fn check<A: Allocator>(
        &self,
        make: impl Fn(&Device) -> Result<A, A::Error>,
    ) -> Result<(), Counterexample> {
        let make: &dyn Fn(&Device) -> Result<A, A::Error> = &make;
        let largest = largest::find(self, &make)?;
        let bench = Bench { settings: self, factory: &make, largest };
        let mut random = Rng::with_seed(self.seed);
        for run in 0..self.runs {
            bench.check(generate::mixture(&bench, run, self.length, &mut random))?;
        }
        for case in generate::steady_states(&bench) {
            bench.check(case)?;
        }
        (0..self.recovery_runs).try_for_each(|run| recovery::check(&bench, run, &mut random))
    }

    /// What most requests ask for.
    fn usual_align(&self) -> u64 {
        self.max_align.min(16)
    }

    fn allowed_growth(&self) -> u64 {
        self.max_growth.unwrap_or(self.memory_size / 4)
    }
}

impl Default for AllocatorConformance {
    fn default() -> Self {
        Self::new()
    }
}
