//! A program's allocations and frees, and what they cost under a strategy.

use std::fmt;

use super::{Blocks, Strategy};
use crate::error::{Error, Result};
use crate::support::bytes;

/// One step of a [`Trace`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// A buffer is allocated. Allocations are numbered from 0, in the order of the trace.
    Allocate {
        /// Its bytes, which are not 0.
        size: u64,
        /// Its alignment, a power of two.
        align: u64,
    },
    /// The allocation with this number is freed.
    Free(usize),
    /// A launch is recorded.
    Launch,
}

/// The allocations, frees and recorded launches of a program, in order.
///
/// [`Recording::trace`](crate::Recording::trace) gives that of a real program.
///
/// ```
/// use offload_rr::strategy::{Bump, FreeList, Step, Trace};
///
/// let buffer = Step::Allocate { size: 1024, align: 16 };
/// let trace = Trace::new([buffer, Step::Free(0), buffer, Step::Launch])?;
/// assert_eq!(trace.run(FreeList::new(), 4096)?.peak_use(), 1024);
/// assert_eq!(trace.run(Bump::new(), 4096)?.peak_use(), 2048);
/// # Ok::<(), offload_rr::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace(Vec<Step>);

impl Trace {
    /// A trace of these steps.
    ///
    /// # Errors
    /// If a size is 0, an alignment is no power of two, or what is freed is not live.
    pub fn new(steps: impl IntoIterator<Item = Step>) -> Result<Self> {
        let steps = Vec::from_iter(steps);
        let mut checker = StepChecker::for_at_most(steps.len())?;
        steps.iter().try_for_each(|&step| checker.check(step)).map_err(Error::invalid)?;
        Ok(Self(steps))
    }

    /// Steps that have passed a [`StepChecker`].
    pub(crate) fn of_checked(steps: Vec<Step>) -> Self {
        Self(steps)
    }

    /// The steps.
    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    /// Plays the trace on `strategy`, in an arena of `capacity` bytes. No memory is allocated.
    ///
    /// # Errors
    /// [`Error::ArenaFull`] or [`Error::BadStrategy`], as a recorder would give.
    pub fn run(&self, mut strategy: impl Strategy, capacity: u64) -> Result<Usage> {
        let mut blocks = Blocks::new(&mut strategy, capacity);
        let (mut placed, mut usage) = (Vec::new(), Usage::default());
        let (mut lowest, mut highest) = (u64::MAX, 0);
        for &step in &self.0 {
            match step {
                Step::Allocate { size, align } => {
                    let offset = blocks.add(strategy.allocate(size, align), size, align)?;
                    placed.push((offset, size));
                    lowest = lowest.min(offset - blocks.red_zone());
                    highest = highest.max(offset + size + blocks.red_zone());
                    usage.peak_use = highest - lowest;
                    usage.peak_live = usage.peak_live.max(blocks.in_use());
                }
                Step::Free(number) => {
                    let (offset, size) = placed[number];
                    blocks.remove(offset);
                    strategy.free(offset, size);
                }
                Step::Launch => usage.snapshot_size = usage.snapshot_size.max(blocks.extent()),
            }
        }
        Ok(usage)
    }
}

/// Checks the steps of a trace as they come, without keeping them.
pub(crate) struct StepChecker {
    count: usize,
    allocations: usize,
    /// A bit for each allocation.
    live: Vec<u8>,
}

impl StepChecker {
    pub(crate) fn for_at_most(steps: usize) -> Result<Self> {
        Ok(Self { count: 0, allocations: 0, live: bytes::zeroed_vec(steps.div_ceil(8))? })
    }

    /// Returns whether the allocation was live.
    fn toggle(&mut self, number: usize) -> bool {
        let (byte, bit) = (&mut self.live[number / 8], 1 << (number % 8));
        *byte ^= bit;
        *byte & bit == 0
    }

    pub(crate) fn check(&mut self, step: Step) -> Result<(), String> {
        let broken_rule = match step {
            Step::Allocate { size, align } => {
                self.toggle(self.allocations);
                self.allocations += 1;
                (size == 0 || !align.is_power_of_two())
                    .then_some("a size must be at least 1, and an alignment a power of two")
            }
            Step::Free(number) => (number >= self.allocations || !self.toggle(number))
                .then_some("only a live allocation can be freed"),
            Step::Launch => None,
        };
        if let Some(rule) = broken_rule {
            return Err(format!("step {} of the trace is {step:?}; {rule}", self.count));
        }
        self.count += 1;
        Ok(())
    }
}

/// What a [`Trace`] costs under one strategy. Sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    peak_live: u64,
    peak_use: u64,
    snapshot_size: u64,
}

impl Usage {
    /// The most that the program held at once. No strategy can do with less.
    pub fn peak_live(&self) -> u64 {
        self.peak_live
    }

    /// The part of the arena that was used, from the lowest byte ever handed out to the highest.
    pub fn peak_use(&self) -> u64 {
        self.peak_use
    }

    /// The share of [`peak_use`](Self::peak_use) that a perfect strategy would save, from 0 to 1.
    #[expect(clippy::cast_precision_loss, reason = "a ratio needs no more")]
    pub fn fragmentation(&self) -> f64 {
        (self.peak_use - self.peak_live) as f64 / self.peak_use.max(1) as f64
    }

    /// The largest range that covered all live buffers at a launch. A snapshot of one range, which is
    /// what LLVM takes, has at least this size. Ours leave out the gaps.
    pub fn snapshot_size(&self) -> u64 {
        self.snapshot_size
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { peak_use, snapshot_size, .. }, percent) = (self, 100.0 * self.fragmentation());
        write!(
            f,
            "peak use {peak_use} bytes, fragmentation {percent:.1}%, snapshot {snapshot_size} bytes"
        )
    }
}
