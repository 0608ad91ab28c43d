//! Fills and copies that stay on devices.

use bytemuck::Pod;

use super::call::{ol, pointer};
use super::transfer::pieces;
use super::{Buffer, Device, PlatformBackend, Queue, Transfer};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};
use crate::support::bytes::to_usize;

/// From this size on, the AMD plugin makes a copy wait for its queue.
const AMD_BLOCKING_COPY: u64 = 1 << 20;

impl Queue {
    /// Sets every element of `to` to `value`.
    ///
    /// # Errors
    /// If the buffer is another device's.
    #[doc(alias = "olMemFill")]
    pub fn fill<T: Pod>(&self, to: &Buffer<T>, value: T) -> Result<()> {
        self.device().check_owns("buffer", to.device())?;
        // SAFETY: the buffer is a whole number of elements, and its release waits for the fill.
        unsafe { self.fill_range(to.range, bytemuck::bytes_of(&value)) }
    }

    /// Copies all of `from` to the start of `to`. The source has to be this device's. The
    /// destination may be another's on the same platform, and then this waits for the copy.
    ///
    /// # Errors
    /// If `to` is too short or overlaps `from`, or the devices do not fit.
    #[doc(alias = "olMemcpy")]
    pub fn copy<T: Pod>(&self, to: &Buffer<T>, from: &Buffer<T>) -> Result<()> {
        let (here, there) = (self.device(), to.device());
        here.check_owns("source buffer", from.device())?;
        let destination = to.elements(0, from.len())?;
        if here.runtime() != there.runtime() || here.backend() != there.backend() {
            return Err(here.unsupported("copy to another platform; go through the host"));
        } else if here == there && destination.overlaps(from.range) {
            return Err(Error::overlapping_copy(from.range, destination));
        }
        // A release on another device does not wait for this queue.
        let transfer = (here != there).then(|| Transfer::holding(self, to.share()));
        // SAFETY: the ranges are live and apart. A release on this device waits for the copy, and
        // a destination on another is kept by the transfer.
        unsafe {
            self.copy_range(
                there,
                destination.start(),
                from.range,
                to.is_on_host && from.is_on_host,
            )
        }?;
        transfer.map_or(Ok(()), |transfer| transfer.wait().map(drop))
    }

    /// # Safety
    /// `to` is live until the fill has run, and is a whole number of patterns, which are not empty.
    pub(crate) unsafe fn fill_range(&self, to: AddrRange, pattern: &[u8]) -> Result<()> {
        // CUDA writes the widest unit that divides the pattern, and needs that aligned. A global may not be.
        let unit = 1 << pattern.len().trailing_zeros().min(2);
        if self.device().backend() == PlatformBackend::Cuda && to.start().get().is_multiple_of(unit)
        {
            // SAFETY: the caller vouches for the range.
            return unsafe { self.submit_fill(to, pattern) };
        }
        // The AMD plugin only fills whole words. Off their boundaries it aborts, and for all other
        // sizes it reads the pattern after the call has returned. So the rest is written from here.
        let is_word = 4 % pattern.len() == 0;
        let head =
            if is_word { to.len().min(to.start().get().wrapping_neg() % 4) } else { to.len() };
        let words = (to.len() - head) / 4 * 4;
        let repeated = |offset: u64, len: u64| -> Vec<u8> {
            pattern
                .iter()
                .cycle()
                .skip(to_usize(offset) % pattern.len())
                .take(to_usize(len))
                .copied()
                .collect()
        };
        for (offset, len) in pieces(0, head).chain(pieces(head + words, to.len())) {
            if let Some(part) = to.slice(offset, len) {
                // SAFETY: the caller vouches for the range, of which this is a part.
                unsafe { self.write_range(part, &repeated(offset, len)) }?;
            }
        }
        // The host plugin fills under the lock, and counts the bytes in 32 bits.
        let parts: Vec<_> = if self.device().is_host() {
            pieces(head, head + words).collect()
        } else {
            vec![(head, words)]
        };
        let mut parts = parts
            .into_iter()
            .filter_map(|(offset, len)| to.slice(offset, len))
            .filter(|it| !it.is_empty());
        // SAFETY: the caller vouches for the range, and these parts of it are whole, aligned words.
        parts.try_for_each(|part| unsafe { self.submit_fill(part, &repeated(head, 4)) })
    }

    /// # Safety
    /// As for [`fill_range`](Self::fill_range). Unless the plugin is CUDA's, `to` is aligned words.
    unsafe fn submit_fill(&self, to: AddrRange, pattern: &[u8]) -> Result<()> {
        // The plugins read the pattern as words.
        let mut aligned = vec![0_u32; pattern.len().div_ceil(4)];
        bytemuck::cast_slice_mut(&mut aligned)[..pattern.len()].copy_from_slice(pattern);
        // The CUDA plugin gives the driver a command for each word of it, or for each byte.
        let commands = if pattern.len().is_multiple_of(4) { aligned.len() } else { pattern.len() };
        // SAFETY: the caller vouches for the range, and the pattern is copied during the call.
        self.turn()?.submit_many(commands, |locked, queue| unsafe {
            ol!(
                locked,
                olMemFill(
                    queue,
                    pointer(to.start()),
                    pattern.len(),
                    aligned.as_ptr().cast(),
                    to_usize(to.len())
                )
            )
        })
    }

    /// A copy that the driver makes the caller wait for goes in pieces to an empty queue, so that
    /// none holds the lock for long.
    ///
    /// # Safety
    /// Both ranges are live until the copy has run, and do not overlap.
    pub(crate) unsafe fn copy_range(
        &self,
        there: &Device,
        to: DeviceAddr,
        from: AddrRange,
        is_within_host: bool,
    ) -> Result<()> {
        let (there, here) = (there.state().handle.0, self.device().state().handle.0);
        let blocks = is_within_host
            || (self.device().backend() != PlatformBackend::Cuda
                && from.len() >= AMD_BLOCKING_COPY);
        let parts: Vec<_> =
            if blocks { pieces(0, from.len()).collect() } else { vec![(0, from.len())] };
        let mut turn = self.turn()?;
        for (offset, len) in parts {
            if blocks {
                turn.wait()?;
            }
            let [to, from] =
                [to, from.start()].map(|addr| pointer(addr).wrapping_byte_add(to_usize(offset)));
            // SAFETY: the caller vouches for the ranges, of which these are parts.
            turn.submit(|locked, queue| unsafe {
                ol!(
                    locked,
                    olMemcpy(self.device().for_copies(queue), to, there, from, here, to_usize(len))
                )
            })?;
        }
        Ok(())
    }
}
