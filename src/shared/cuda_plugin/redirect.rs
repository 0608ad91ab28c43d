//! Replacing a pointer to a function wherever LLVM's offload libraries keep it.

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{mem, ptr};

use crate::shared::loaded::{self, Info, Segment};

/// How the names of the libraries start that have the plugin in them.
const LIBRARIES: [&[u8]; 2] = [b"libomptarget", b"libLLVMOffload"];

const PT_LOAD: u32 = 1;
const PT_GNU_RELRO: u32 = 0x6474_e552;
const PF_W: u32 = 2;

/// Makes those libraries call `replacement` where they would call `function` through a variable.
/// Returns whether any does now. `function` is `None` if the driver lacks it.
///
/// # Safety
/// `F` is a pointer to a function, and the two have the same contract.
pub(crate) unsafe fn redirect<F: Copy>(function: Option<F>, replacement: F) -> bool {
    const { assert!(size_of::<F>() == size_of::<*const ()>()) };
    let Some(function) = function else { return false };
    // SAFETY: the caller says that they are pointers.
    let [function, replacement] =
        [function, replacement].map(|it| unsafe { mem::transmute_copy::<F, *const ()>(&it) });
    let mut is_redirected = false;
    loaded::for_each_object(&mut |object| {
        let name = object.path().file_name().unwrap_or_default().as_bytes();
        if !LIBRARIES.iter().any(|library| name.starts_with(library)) {
            return;
        }
        for addr in writable_words(object) {
            // SAFETY: the word is aligned, writable and still mapped. One that equals a function's
            // address is a pointer to it, and a thread that is calling through it gets either function.
            let word = unsafe { AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(addr)) };
            if [function.addr(), replacement.addr()].contains(&word.load(Ordering::Relaxed)) {
                word.store(replacement.expose_provenance(), Ordering::Release);
                is_redirected = true;
            }
        }
    });
    is_redirected
}

/// The loader takes the right to write away from a part of the data, once it has filled that in.
fn writable_words(object: &Info) -> impl Iterator<Item = usize> {
    const WORD: usize = size_of::<usize>();
    let range = |it: &Segment| object.bias + it.addr..object.bias + it.addr + it.len;
    let segments = object.segments().iter();
    let sealed = segments.clone().find(|it| it.kind == PT_GNU_RELRO).map_or(0..0, range);
    let data = segments.filter(|it| it.kind == PT_LOAD && it.flags & PF_W != 0).map(range);
    let words = data.flat_map(|data| data.start.div_ceil(WORD)..data.end / WORD);
    words.map(|word| word * WORD).filter(move |addr| !sealed.contains(addr))
}
