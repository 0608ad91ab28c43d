//! Standing between the program and libomptarget, and being its OMPT tool.
//!
//! For a chosen launch this maps the data itself, works out the words that the kernel would get, lets the
//! recorder read the device, and launches with those words as literals.

mod affinity;
mod arguments;
mod associations;
mod bases;
mod call;
mod clauses;
mod connection;
mod copies;
mod exports;
mod guest;
mod images;
mod launch;
mod libomp_name;
mod loading;
mod map_entry;
mod mapping;
mod memory;
mod own_copy;
mod plugin_file;
mod pointers;
mod result_log;
mod results;
mod runtime;
mod snapshots;
mod timing;
mod tool;
mod unseen;
mod writes;

pub(crate) use copies::take_untimed_copy;
pub(crate) use exports::may_export;
pub(crate) use guest::{has_kernel, is_calling, is_in_use, note_foreign_write};
