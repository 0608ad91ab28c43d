//! Telling our own calls of the CUDA driver from the program's, which come through the same entries.

use std::cell::Cell;

thread_local!(static ARE_OURS: Cell<bool> = const { Cell::new(false) });

pub(crate) fn are_being_made() -> bool {
    ARE_OURS.get()
}

pub(crate) fn during<T>(work: impl FnOnce() -> T) -> T {
    let were_ours = ARE_OURS.replace(true);
    let result = work();
    ARE_OURS.set(were_ours);
    result
}
