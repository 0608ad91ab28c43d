//! What we ask of Linux beyond the standard library.

pub(crate) mod caches;
pub(crate) mod child;
pub(crate) mod held_signals;
pub(crate) mod memory_file;
pub(crate) mod page_watch;
pub(crate) mod pages;
pub(crate) mod private_directory;
pub(crate) mod store_watch;
pub(crate) mod tool;
pub(crate) mod unwind;
