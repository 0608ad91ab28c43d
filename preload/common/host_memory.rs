//! Reading this process's own memory without risking a signal.

use std::{io, process, ptr};

use crate::shared::protocol::Span;

/// Copies memory of the host, and says whether it was all there. The system does it, so that memory which is gone
/// gives an error and no signal.
///
/// # Safety
/// As much as `from` has may be written at `to`. Where the system forbids this call, `from` has to be readable.
pub(crate) unsafe fn read(from: Span, to: usize) -> bool {
    const EPERM: i32 = 1;
    const ENOSYS: i32 = 38;
    unsafe extern "C" {
        fn process_vm_readv(
            process: u32,
            to: &[usize; 2],
            to_count: usize,
            from: &[usize; 2],
            from_count: usize,
            flags: usize,
        ) -> isize;
    }
    // SAFETY: each array is an `iovec`, and the caller lets us write to the first.
    let copied = unsafe {
        process_vm_readv(process::id(), &[to, from.len], 1, &[from.addr, from.len], 1, 0)
    };
    if copied >= 0 || !matches!(io::Error::last_os_error().raw_os_error(), Some(EPERM | ENOSYS)) {
        return copied.cast_unsigned() == from.len;
    }
    // SAFETY: the caller vouches for both ranges in this case.
    unsafe {
        ptr::copy::<u8>(
            ptr::with_exposed_provenance(from.addr),
            ptr::with_exposed_provenance_mut(to),
            from.len,
        );
    };
    true
}
