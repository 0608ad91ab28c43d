//! Taking memory out of the processor's caches.
#![expect(unsafe_code, reason = "only an instruction of the processor does that")]

use std::arch::asm;

use crate::model::AddrRange;

/// No processor that is supported has shorter cache lines.
const LINE_LEN: u64 = 64;

/// Writes `range` back, and drops it from the caches of all cores.
///
/// # Safety
/// The range is mapped, and may be read.
pub(crate) unsafe fn evict(range: AddrRange) {
    if range.is_empty() {
        return;
    }
    let start = range.start().get();
    let mut line = start - start % LINE_LEN;
    while line < start + range.len() {
        // SAFETY: the line shares a page with the range, which is mapped. Its content stays as it is.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("clflush [{}]", in(reg) line, options(nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("dc civac, {}", in(reg) line, options(nostack, preserves_flags));
        }
        line += LINE_LEN;
    }
    // SAFETY: a barrier only waits.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mfence", options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("dsb sy", options(nostack, preserves_flags));
    }
}
