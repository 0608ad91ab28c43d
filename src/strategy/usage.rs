//! What a trace costs under a strategy.

use std::collections::BTreeMap;
use std::ops::Range;
use std::{array, fmt};

use super::{Blocks, Step, Strategy, Trace};
use crate::error::{Error, Result};

impl Trace {
    /// Plays the trace on `strategy`, in an arena of `capacity` bytes. No memory is allocated.
    ///
    /// # Errors
    /// [`Error::ArenaFull`] or [`Error::BadStrategy`], as a recorder would give, with the step.
    pub fn run(&self, mut strategy: impl Strategy, capacity: u64) -> Result<Usage> {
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
        Ok(Usage {
            peak_use: touched.span(),
            pages: array::from_fn(|bits| touched.pages(bits)),
            ..usage
        })
    }

    /// The capacity that `strategy` needs for this trace: it serves all steps in so many bytes, and not in one less.
    ///
    /// This plays the trace some dozens of times, and bisects. A strategy that does better by luck in some
    /// still smaller arena is not found out, and no arena of less than 64 bytes is tried.
    ///
    /// # Errors
    /// [`Error::BadStrategy`], or [`Error::ArenaFull`] if it does not even serve the trace in a thousand times all that is allocated.
    pub fn smallest_capacity(&self, mut strategy: impl Strategy) -> Result<u64> {
        const MIN_CAPACITY: u64 = 64;
        const MIN_LIMIT: u64 = 1 << 30;
        let needs = self.steps().iter().map(|step| match step {
            Step::Allocate { size, align } => size.saturating_add(*align),
            _ => 0,
        });
        let limit = match needs.fold(0, u64::saturating_add) {
            0 => return Ok(0),
            total => total.saturating_mul(1000).max(MIN_LIMIT),
        };
        // No strategy does with less than is live, and many cannot cope with a tiny arena.
        let least = self.peak_live().max(MIN_CAPACITY);
        let (mut too_small, mut enough) = (least - 1, least);
        loop {
            match self.run(&mut strategy, enough) {
                Err(Error::ArenaFull { .. }) if enough < limit => {
                    (too_small, enough) = (enough, enough.saturating_mul(2));
                }
                served => break served.map(drop)?,
            }
        }
        while enough - too_small > 1 {
            let middle = too_small.midpoint(enough);
            match self.run(&mut strategy, middle) {
                Err(Error::ArenaFull { .. }) => too_small = middle,
                served => enough = served.map(|_| middle)?,
            }
        }
        Ok(enough)
    }

    fn peak_live(&self) -> u64 {
        let (mut sizes, mut live, mut peak) = (Vec::new(), 0_u128, 0);
        for &step in self.steps() {
            match step {
                Step::Allocate { size, .. } => {
                    sizes.push(size);
                    live += u128::from(size);
                }
                Step::Free(number) => live -= u128::from(sizes[number]),
                Step::Launch => {}
            }
            peak = peak.max(live);
        }
        peak.try_into().unwrap_or(u64::MAX)
    }
}

fn in_step(mut error: Error, index: usize) -> Error {
    if let Error::ArenaFull { step, .. } | Error::BadStrategy { step, .. } = &mut error {
        *step = Some(index);
    }
    error
}

/// The offsets that have ever been handed out: the end of each stretch, by its start.
#[derive(Default)]
struct Touched(BTreeMap<u64, u64>);

impl Touched {
    fn add(&mut self, Range { mut start, mut end }: Range<u64>) {
        while let Some((&other_start, &other_end)) =
            self.0.range(..=end).next_back().filter(|(_, it)| **it >= start)
        {
            self.0.remove(&other_start);
            (start, end) = (start.min(other_start), end.max(other_end));
        }
        self.0.insert(start, end);
    }

    fn span(&self) -> u64 {
        self.0
            .first_key_value()
            .zip(self.0.last_key_value())
            .map_or(0, |((start, _), (_, end))| end - start)
    }

    /// For pages of 2 to the power of `bits` bytes.
    fn pages(&self, bits: usize) -> u64 {
        let (mut count, mut first_uncounted) = (0, 0);
        for (start, end) in &self.0 {
            let after_last = ((end - 1) >> bits) + 1;
            count += after_last - first_uncounted.max(start >> bits);
            first_uncounted = after_last;
        }
        count
    }
}

/// What a [`Trace`] costs under one strategy. Sizes are in bytes.
///
/// Compare strategies by [`pages_touched`](Self::pages_touched) and [`Trace::smallest_capacity`].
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
