//! Arithmetic on byte counts, and host memory whose size comes from outside.

use std::ops::Range;

use bytemuck::Pod;

use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};

/// How much memory is on the host at a time while content streams through. It is a whole number
/// of the native store's chunks and of every value type, and fits the second-level cache.
const WINDOW: u64 = 512 * 1024;

/// Every allocation and mapping starts at a multiple of this.
pub(crate) const MIN_ALIGNMENT: usize = 256;

/// Host memory that queued work owns. The bytes stay where they are when this moves.
pub(crate) type HostBytes = Box<dyn AsRef<[u8]> + Send>;

/// Stops the build for a type that a buffer cannot hold.
pub(crate) const fn assert_is_element<T>() {
    assert!(size_of::<T>() > 0, "a buffer's elements must have a size");
    assert!(align_of::<T>() <= MIN_ALIGNMENT, "devices align memory to 256 bytes at most");
}

impl AddrRange {
    /// What a driver's `call` has reported as a success.
    pub(crate) fn granted(call: &str, start: DeviceAddr, len: u64) -> Result<Self> {
        Self::new(start, len).filter(|range| range.start().get() != 0 && len > 0).ok_or_else(|| {
            Error::Driver {
                call: call.to_owned(),
                code: None,
                message: format!("it reported success with {len} bytes at {start}"),
            }
        })
    }

    /// [`slice`](Self::slice) for a range that the user has asked for.
    pub(crate) fn try_slice(self, offset: u64, len: u64) -> Result<Self> {
        self.slice(offset, len).ok_or_else(|| Error::OutOfBounds { offset, len, size: self.len() })
    }
}

pub(crate) fn check_global_holds<T>(name: &str, size: u64) -> Result<()> {
    let element = size_of::<T>() as u64;
    if size.checked_rem(element) != Some(0) {
        return Err(Error::invalid(format!(
            "the global `{name}` has {size} bytes, which is no multiple of {element}; use the type that the kernel declares"
        )));
    }
    Ok(())
}

/// A byte count as a host size.
#[expect(clippy::cast_possible_truncation, reason = "the crate builds for 64-bit targets only")]
pub(crate) const fn to_usize(bytes: u64) -> usize {
    bytes as usize
}

/// The size in bytes of `count` values of `T`.
pub(crate) fn size_of_array<T>(count: usize) -> Result<u64> {
    let size = size_of::<T>();
    let bytes = count.checked_mul(size).ok_or_else(|| {
        Error::invalid(format!(
            "{count} elements of {size} bytes exceed the address space; ask for fewer"
        ))
    })?;
    Ok(bytes as u64)
}

/// A vector of zeros, or an error where `vec!` would abort.
pub(crate) fn zeroed_vec<T: Pod>(count: usize) -> Result<Vec<T>> {
    let requested = size_of_array::<T>(count)?;
    bytemuck::allocation::try_zeroed_vec(count).map_err(|()| Error::HostOutOfMemory { requested })
}

/// Calls `visit` with the offset of each window of `len` bytes, and scratch space of its size.
pub(crate) fn for_each_window(
    len: u64,
    mut visit: impl FnMut(u64, &mut [u8]) -> Result<()>,
) -> Result<()> {
    let mut scratch = zeroed_vec(to_usize(len.min(WINDOW)))?;
    (0..len)
        .step_by(to_usize(WINDOW))
        .try_for_each(|offset| visit(offset, &mut scratch[..to_usize(WINDOW.min(len - offset))]))
}

/// The windows that `bytes` falls into, counted from its start.
pub(crate) fn windows(bytes: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let end = bytes.end;
    bytes.step_by(to_usize(WINDOW)).map(move |start| start..end.min(start + WINDOW))
}

/// Scratch space of the size of `window`.
pub(crate) fn fit<'a>(scratch: &'a mut Vec<u8>, window: &Range<u64>) -> &'a mut [u8] {
    let len = to_usize(window.end - window.start);
    scratch.resize(len.max(scratch.len()), 0);
    &mut scratch[..len]
}

/// Up to eight bytes as a little-endian number.
pub(crate) fn word(bytes: &[u8]) -> u64 {
    let mut padded = [0; 8];
    padded[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(padded)
}
