//! How large an arena has to be for a trace.

use std::convert::Infallible;

use super::{Step, Strategy, Trace};
use crate::error::{Error, Result};
use crate::support::bisect::bisect;

/// An arena that no program fills, and in which a strategy's sums do not overflow.
const BOUNDLESS: u64 = 1 << 62;

impl Trace {
    /// The capacity from which on `strategy` serves this trace: in an arena of so many bytes **and in every larger one**, each block
    /// gets the offset that it would get in a boundless arena. One byte less changes an offset or fails.
    ///
    /// That can only be known of a strategy that claims to [ignore spare room](Strategy::ignores_spare_room), as the shipped ones do.
    /// For any other the answer is `None`. The capacity itself is tried, and the claim is tested on a few larger ones.
    ///
    /// ```
    /// use offload_rr::strategy::{FreeList, Step, Trace};
    ///
    /// let [small, large] = [256, 1024].map(|size| Step::Allocate { size, align: 16 });
    /// let trace = Trace::new([small, small, Step::Free(0), large])?;
    /// assert_eq!(trace.safe_capacity(FreeList::new())?, Some(1536));
    /// # Ok::<(), offload_rr::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::BadStrategy`], [`Error::ArenaFull`] if 2<sup>62</sup> bytes are too few, or [`Error::Invalid`] if the claim proves false.
    pub fn safe_capacity(&self, mut strategy: impl Strategy) -> Result<Option<u64>> {
        if !strategy.ignores_spare_room() {
            return Ok(None);
        }
        let (blocks, _) = self.place(&mut strategy, BOUNDLESS)?;
        let Some(last_end) = blocks.iter().map(|(offset, size)| offset + size).max() else {
            return Ok(Some(0));
        };
        let reach = last_end.saturating_add(strategy.red_zone()).min(BOUNDLESS);
        let mut is_enough = |capacity| self.places_alike(&mut strategy, capacity, &blocks);
        // A strategy that rounds sizes up needs more than its blocks reach.
        let safe = least_from(reach, &mut is_enough);
        let mut larger = [10, 5, 0].into_iter().map(|shift| safe + (safe >> shift).max(1));
        match larger.find(|&capacity| !is_enough(capacity)) {
            None => Ok(Some(safe)),
            Some(capacity) => Err(Error::invalid(format!(
                "the allocation strategy claims to ignore spare room, and places the trace's blocks otherwise in {capacity} bytes than in {safe}; have `Strategy::ignores_spare_room` return false"
            ))),
        }
    }

    /// Whether an arena of `capacity` bytes gives each allocation the offset that it has in `blocks`.
    fn places_alike(
        &self,
        strategy: &mut impl Strategy,
        capacity: u64,
        blocks: &[(u64, u64)],
    ) -> bool {
        strategy.reset(capacity);
        let mut offsets = blocks.iter().map(|&(offset, _)| offset);
        for &step in self.steps() {
            match step {
                Step::Allocate { size, align } => {
                    if strategy.allocate(size, align) != offsets.next() {
                        return false;
                    }
                }
                Step::Free(number) => strategy.free(blocks[number].0, blocks[number].1),
                Step::Launch => {}
            }
        }
        true
    }

    /// Some capacity in which `strategy` serves this trace, while one byte less does not.
    ///
    /// It is no safe size, and no figure to rank by: a strategy may be lucky in this arena and fail in a larger one, or be
    /// lucky in a still smaller one. [`safe_capacity`](Self::safe_capacity) is both. This plays the trace
    /// some dozens of times, and bisects. No arena of less than 64 bytes is tried.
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
        bisect(too_small, enough, |capacity| match self.run(&mut strategy, capacity) {
            Err(Error::ArenaFull { .. }) => Ok(false),
            served => served.map(|_| true),
        })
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

/// The least capacity from `least` on that is enough, given that [`BOUNDLESS`] is, and that more never harms.
fn least_from(least: u64, mut is_enough: impl FnMut(u64) -> bool) -> u64 {
    let (mut too_small, mut enough, mut stride) = (least - 1, least, 1);
    while enough < BOUNDLESS && !is_enough(enough) {
        too_small = enough;
        stride *= 2;
        enough = BOUNDLESS.min(enough + stride);
    }
    let Ok(found) = bisect::<Infallible>(too_small, enough, |capacity| Ok(is_enough(capacity)));
    found
}
