//! How buffers are cut from a recorder's arena.
//!
//! A strategy is arithmetic on offsets, with no device in it. Give yours to
//! [`RecordReplay::strategy`](crate::RecordReplay::strategy).

mod blocks;
mod bump;
mod capacity;
mod files;
mod free_list;
mod guarded;
mod holes;
mod touched;
mod trace;
mod usage;

pub(crate) use blocks::Blocks;
pub use bump::Bump;
pub use files::PytorchSnapshot;
pub use free_list::FreeList;
pub use guarded::Guarded;
pub(crate) use trace::StepChecker;
pub use trace::{Step, Trace};
pub use usage::Usage;

/// Chooses the offset of each buffer in an arena.
///
/// The recorder rechecks every answer, so a wrong one gives
/// [`Error::BadStrategy`](crate::Error::BadStrategy) and never overlapping buffers. It holds a lock
/// while a strategy allocates or frees, so using a device from there gives an error.
///
/// ```
/// use offload_rr::strategy::Strategy;
///
/// /// Hands out memory from the top down, and never reuses it.
/// struct Downwards {
///     top: u64,
/// }
///
/// impl Strategy for Downwards {
///     fn reset(&mut self, capacity: u64) {
///         self.top = capacity;
///     }
///
///     fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
///         self.top = self.top.checked_sub(size)? / align * align;
///         Some(self.top)
///     }
///
///     fn free(&mut self, _offset: u64, _size: u64) {}
///
///     fn recovers_memory(&self) -> bool {
///         false
///     }
/// }
/// ```
pub trait Strategy: Send {
    /// Forgets all blocks and takes charge of the offsets `0..capacity`. This is the first call.
    fn reset(&mut self, capacity: u64);

    /// Finds `size` free bytes at a multiple of `align`, or returns `None` if there is no room.
    ///
    /// `size` is never 0 but may be huge, and `align` is a power of two.
    fn allocate(&mut self, size: u64, align: u64) -> Option<u64>;

    /// Takes back the block that [`allocate`](Self::allocate) put at `offset` for this `size`.
    fn free(&mut self, offset: u64, size: u64);

    /// Whether blocks that have just been freed can always be allocated again, and so can any earlier
    /// one once nothing is live. The
    /// [conformance check](crate::testing::Conformance) holds a strategy to this claim. By default it makes none.
    fn reuses_memory(&self) -> bool {
        false
    }

    /// The weaker claim that nothing leaks: once nothing is live, any earlier block can be allocated again. It suits a strategy
    /// like TLSF, which may pass over a hole that fits exactly. Every strategy makes it by default, so
    /// one that never gives memory back, as [`Bump`], has to return `false` to pass the [conformance check](crate::testing::Conformance).
    fn recovers_memory(&self) -> bool {
        true
    }

    /// Whether more room than it needs makes no difference: if an arena gives a sequence of calls the offsets that a boundless
    /// one does, so does every larger arena. [`Trace::safe_capacity`] rests on this claim, and resets the strategy with 2<sup>62</sup> bytes.
    /// By default it makes none.
    ///
    /// It holds for a strategy that fills its arena from 0 up, and looks at the capacity only to see whether the block that it has
    /// chosen fits. It does not hold for a best fit or TLSF that takes the arena's unused end for one more hole.
    fn ignores_spare_room(&self) -> bool {
        false
    }

    /// The bytes on each side of every block that belong to it too, and that the recorder watches
    /// for stray writes. It is asked once, after [`reset`](Self::reset). [`Guarded`] provides them.
    fn red_zone(&self) -> u64 {
        0
    }
}

macro_rules! forward_strategy {
    ($($pointer:ty),*) => {$(
        impl<S: Strategy + ?Sized> Strategy for $pointer {
            fn reset(&mut self, capacity: u64) {
                (**self).reset(capacity);
            }

            fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
                (**self).allocate(size, align)
            }

            fn free(&mut self, offset: u64, size: u64) {
                (**self).free(offset, size);
            }

            fn reuses_memory(&self) -> bool {
                (**self).reuses_memory()
            }

            fn recovers_memory(&self) -> bool {
                (**self).recovers_memory()
            }

            fn ignores_spare_room(&self) -> bool {
                (**self).ignores_spare_room()
            }

            fn red_zone(&self) -> u64 {
                (**self).red_zone()
            }
        }
    )*};
}
forward_strategy!(Box<S>, &mut S);
