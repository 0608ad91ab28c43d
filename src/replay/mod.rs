//! Running a recorded launch again, in this process or in a worker.

mod bindings;
mod chunk_restore;
mod device_memory;
pub(crate) mod experiment;
mod explanations;
mod global_margins;
mod global_results;
mod host_writes;
mod in_process;
mod kept;
mod launcher;
mod memcheck;
mod packed_pointers;
mod paint;
mod rebuilt_state;
mod regions;
mod relocation;
mod restore;
mod saving;
mod session;
mod shadow;
mod spans;
pub(crate) mod worker;

pub(crate) use device_memory::draft_program;
pub(crate) use global_results::is_of_runtime;
pub use in_process::Replay;
pub(crate) use in_process::{Stage, check_nothing_is_undone};
pub(crate) use paint::Paint;
pub use relocation::MovedPointers;
