//! Allocators that get their memory from a device, and hand it out in the order of queues.
//!
//! Implement [`Allocator`] for a cache or a pool of your own. [`assert_allocator_conforms`](crate::testing::assert_allocator_conforms)
//! then tests it without a GPU, and [`run_trace`](crate::testing::run_trace) measures it on a program's allocations.
//! One that only computes offsets in an arena is a [`Strategy`](crate::strategy::Strategy).

use std::fmt::Display;

use crate::device::{Buffer, Queue};

/// Hands out blocks of one device's memory, and takes them back while queued work may still use them.
///
/// Both calls take effect at their place in a queue's work, as `cudaMallocAsync` and `cudaFreeAsync` do, so neither has to wait.
/// After an error, all live blocks are intact, and the allocator can be used on.
///
/// ```
/// use offload_rr::{Buffer, Error, Queue, allocator::Allocator};
///
/// /// Leaves all to the driver, which aligns to 256 bytes. Each free waits for the whole device.
/// struct Plain;
///
/// impl Allocator for Plain {
///     type Error = Error;
///
///     fn allocate(&mut self, queue: &Queue, len: usize, _align: usize) -> Result<Buffer<u8>, Error> {
///         queue.device().alloc(len)
///     }
///
///     fn free(&mut self, _queue: &Queue, block: Buffer<u8>) -> Result<(), Error> {
///         block.free()
///     }
/// }
///
/// offload_rr::testing::assert_allocator_conforms(|_device| Ok(Plain));
/// ```
pub trait Allocator {
    /// This crate's [`Error`](crate::Error) if the allocator only passes on the device's, and else any type of your own, such as
    /// `Box<dyn std::error::Error>`.
    type Error: Display;

    /// Gives a block of at least `len` bytes, at an address that is a multiple of `align`. It may hold anything.
    ///
    /// The work that `queue` is given from now on may use the block, and so may work that the caller orders after that.
    /// `len` is never 0 but may be huge, and `align` is a power of two.
    ///
    /// # Errors
    /// If the device fails, or has no room even once the allocator has given back what it does not need.
    #[doc(alias = "cudaMallocAsync")]
    fn allocate(
        &mut self,
        queue: &Queue,
        len: usize,
        align: usize,
    ) -> Result<Buffer<u8>, Self::Error>;

    /// Takes back a block that [`allocate`](Self::allocate) gave. The work that `queue` has been given so far may still use it.
    ///
    /// The queue need not be the one that the block was allocated on. The caller has ordered it after that one, and after all other uses.
    ///
    /// # Errors
    /// If the device fails. The caller cannot try again, so the allocator has taken the block back all the same. It may only
    /// lose the block if it can neither record an event nor wait, since nothing then tells when the work on it ends.
    #[doc(alias = "cudaFreeAsync")]
    fn free(&mut self, queue: &Queue, block: Buffer<u8>) -> Result<(), Self::Error>;
}

macro_rules! forward_allocator {
    ($($pointer:ty),*) => {$(
        impl<A: Allocator + ?Sized> Allocator for $pointer {
            type Error = A::Error;

            fn allocate(&mut self, queue: &Queue, len: usize, align: usize) -> Result<Buffer<u8>, A::Error> {
                (**self).allocate(queue, len, align)
            }

            fn free(&mut self, queue: &Queue, block: Buffer<u8>) -> Result<(), A::Error> {
                (**self).free(queue, block)
            }
        }
    )*};
}
forward_allocator!(Box<A>, &mut A);
