//! What a trace costs under a strategy.

use std::fmt;

use super::touched::Touched;
use super::{Blocks, Step, Strategy, Trace};
use crate::error::{Error, Result};

impl Trace {
    /// Plays the trace on `strategy`, in an arena of `capacity` bytes. No memory is allocated.
    ///
    /// # Errors
    /// [`Error::ArenaFull`] or [`Error::BadStrategy`], as a recorder would give, with the step.
    pub fn run(&self, strategy: impl Strategy, capacity: u64) -> Result<Usage> {
        self.place(strategy, capacity).map(|(_, usage)| usage)
    }

    /// The same, with the offset and the size of each allocation.
    pub(super) fn place(
        &self,
        mut strategy: impl Strategy,
        capacity: u64,
    ) -> Result<(Vec<(u64, u64)>, Usage)> {
        let mut blocks = Blocks::new(&mut strategy, capacity);
        let (mut placed, mut touched, mut usage) =
            (Vec::new(), Touched::default(), Usage::default());
        for (index, &step) in self.steps().iter().enumerate() {
            match step {
                Step::Allocate { size, align } => {
                    let offset = blocks
                        .add(strategy.allocate(size, align), size, align)
                        .map_err(|error| in_step(error, index))?;
                    placed.push((offset, size));
                    touched.add(offset - blocks.red_zone()..offset + size + blocks.red_zone());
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
        usage.peak_use = touched.span();
        usage.pages = touched.pages();
        Ok((placed, usage))
    }
}

fn in_step(mut error: Error, index: usize) -> Error {
    if let Error::ArenaFull { step, .. } | Error::BadStrategy { step, .. } = &mut error {
        *step = Some(index);
    }
    error
}

/// What a [`Trace`] costs under one strategy. Sizes are in bytes.
///
/// Compare strategies by [`Trace::safe_capacity`] and [`pages_touched`](Self::pages_touched).
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Usage {
    peak_live: u64,
    peak_use: u64,
    snapshot_size: u64,
    /// For each power of two as the size of a page.
    pages: [u64; 64],
}

impl Usage {
    /// How many pages ever held a part of a block or of its red zones, and so need memory behind them.
    /// `granularity`, their size, is rounded up to a power of two.
    pub fn pages_touched(&self, granularity: u64) -> u64 {
        let bits = granularity.checked_next_power_of_two().map_or(u64::BITS - 1, u64::ilog2);
        self.pages[bits as usize]
    }

    /// The most that the program held at once. No strategy can do with less.
    pub fn peak_live(&self) -> u64 {
        self.peak_live
    }

    /// The span from the lowest byte ever handed out to the highest. For a strategy that uses both
    /// ends of its arena, that is about the capacity, however little lies between.
    pub fn peak_use(&self) -> u64 {
        self.peak_use
    }

    /// The share of the [span](Self::peak_use) that a perfect strategy would save, from 0 to 1. Like that, it may depend on the capacity.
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

impl Default for Usage {
    fn default() -> Self {
        Self { peak_live: 0, peak_use: 0, snapshot_size: 0, pages: [0; 64] }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [small, large] = [4 << 10, 2 << 20].map(|granularity| self.pages_touched(granularity));
        write!(
            f,
            "pages touched: {small} of 4 KiB or {large} of 2 MiB, for {} live bytes at the peak",
            self.peak_live
        )
    }
}

impl fmt::Debug for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Usage({self})")
    }
}
