//! What ROCr knows of AMD's code objects, and HIP does not.

use crate::memory::{engine, pointer};
use crate::{Outcome, require, state};

/// Describes each loaded code object, the oldest first. With a `count` of 0, it only counts them.
pub unsafe fn list(out: *mut [usize; 8], count: &mut usize) -> Outcome {
    const COUNT_HAS_CHANGED: u32 = 0x100d;
    let extents: Vec<_> =
        state().modules.values().filter_map(|it| it.image.extent.clone()).collect();
    if *count == 0 {
        *count = extents.len();
        return Ok(());
    }
    if *count != extents.len() {
        return Err(COUNT_HAS_CHANGED);
    }
    for (index, extent) in extents.into_iter().enumerate() {
        // SAFETY: the caller's list is as long as its count.
        unsafe { out.add(index).write([0, 0, 0, 0, 0, 0, extent.start, extent.len()]) };
    }
    Ok(())
}

/// Copies between the host and any part of a code object, without waiting for a stream.
pub unsafe fn copy(to: usize, from: usize, len: usize) -> Outcome {
    let _engine = engine();
    let state = state();
    let is_in_code_object = |addr: usize| {
        let mut extents = state.modules.values().filter_map(|it| it.image.extent.as_ref());
        extents.any(|extent| extent.start <= addr && addr + len <= extent.end)
    };
    let is_on_host = |addr| !is_in_code_object(addr) && state.block(addr, 1).is_none();
    require(
        is_in_code_object(to) && is_on_host(from) || is_in_code_object(from) && is_on_host(to),
        "ROCr copies other than between the host and a code object",
    )?;
    // SAFETY: one side is loaded, and the caller vouches for the other.
    unsafe { pointer(to).copy_from_nonoverlapping(pointer(from), len) };
    Ok(())
}
