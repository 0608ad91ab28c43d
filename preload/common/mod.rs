//! What recording takes, whichever runtime the program uses.

mod allocator;
mod blocks;
pub(crate) mod bracket;
pub(crate) mod bulk_reader;
pub(crate) mod children;
pub(crate) mod choosing;
pub(crate) mod comparing;
mod copies;
pub(crate) mod fixed_range;
pub(crate) mod fork_local;
pub(crate) mod gate;
pub(crate) mod host_memory;
pub(crate) mod journal;
pub(crate) mod link;
pub(crate) mod loader;
pub(crate) mod origins;
pub(crate) mod own_calls;
pub(crate) mod recorder;
mod span_set;
pub(crate) mod steps;
pub(crate) mod symbols;
pub(crate) mod threads;
