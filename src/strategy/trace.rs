//! A program's allocations and frees.

use std::collections::BTreeMap;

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
/// [`Recording::trace`](crate::Recording::trace) gives that of a real program, and so do [`read_csv`](Self::read_csv) and [`read_pytorch`](Self::read_pytorch).
///
/// ```
/// use offload_rr::strategy::{Bump, FreeList, Step, Trace};
///
/// let buffer = Step::Allocate { size: 1024, align: 16 };
/// let trace = Trace::new([buffer, Step::Free(0), buffer, Step::Launch])?;
/// assert_eq!(trace.safe_capacity(FreeList::new())?, Some(1024));
/// assert_eq!(trace.run(Bump::new(), 4096)?.pages_touched(512), 4);
/// # Ok::<(), offload_rr::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    steps: Vec<Step>,
    /// That of each allocation, or none at all if there is only one queue.
    pub(super) queues: Vec<usize>,
    pub(super) gaps: Gaps,
}

/// What a file leaves open.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Gaps {
    pub(super) earlier_blocks: usize,
    pub(super) unmatched_frees: usize,
    pub(super) unexplained_blocks: usize,
    pub(super) skipped_actions: BTreeMap<String, usize>,
}

impl Trace {
    /// A trace of these steps.
    ///
    /// # Errors
    /// If a size is 0, an alignment is no power of two, or what is freed is not live.
    pub fn new(steps: impl IntoIterator<Item = Step>) -> Result<Self> {
        let steps = Vec::from_iter(steps);
        let mut checker = StepChecker::for_at_most(steps.len())?;
        steps.iter().try_for_each(|&step| checker.check(step)).map_err(Error::invalid)?;
        Ok(Self::of_checked(steps))
    }

    /// Steps that have passed a [`StepChecker`].
    pub(crate) fn of_checked(steps: Vec<Step>) -> Self {
        Self { steps, queues: Vec::new(), gaps: Gaps::default() }
    }

    /// The steps.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The queue that the allocation with this number was made for: PyTorch's `stream`, or a table's column `queue`.
    ///
    /// Queues are numbered from 0 without gaps, in the order in which the steps first allocate for them.
    /// It is 0 if the trace's source names no queues, and for a number that no allocation has.
    pub fn queue_of(&self, allocation: usize) -> usize {
        self.queues.get(allocation).copied().unwrap_or(0)
    }

    /// How many queues [`queue_of`](Self::queue_of) tells apart, which is at least 1.
    pub fn queue_count(&self) -> usize {
        self.queues.iter().max().map_or(1, |last| last + 1)
    }

    /// How many frees the file had for blocks of unknown size that were allocated before its start. They are no steps.
    pub fn unmatched_frees(&self) -> usize {
        self.gaps.unmatched_frees
    }

    /// How many of the first steps allocate blocks that were live when the file's events began. Their order is made
    /// up, and the program may have held more before then.
    pub fn earlier_blocks(&self) -> usize {
        self.gaps.earlier_blocks
    }

    /// How many of the last steps free or allocate a block for which a PyTorch snapshot lacks that event, as when its history
    /// was stopped early. They lead to the state in its `segments`, and the program may have held more on the way.
    pub fn unexplained_blocks(&self) -> usize {
        self.gaps.unexplained_blocks
    }

    /// The actions in a PyTorch snapshot that are unknown to us, and how many events of each were skipped.
    pub fn skipped_actions(&self) -> impl Iterator<Item = (&str, usize)> {
        self.gaps.skipped_actions.iter().map(|(action, &count)| (action.as_str(), count))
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
