//! Running a recorded launch again, in this process or in a worker.

mod bindings;
mod chunk_restore;
mod device_memory;
mod explanations;
mod global_margins;
mod host_writes;
mod in_process;
mod kept;
mod launcher;
mod memcheck;
mod packed_pointers;
mod paint;
mod probe;
mod rebuilt_state;
mod regions;
mod relocation;
mod replayer;
mod restore;
mod saving;
mod session;
mod shadow;
mod spans;
pub mod worker;

pub(crate) use device_memory::draft_program;
pub use in_process::Replay;
pub use relocation::MovedPointers;
pub use replayer::{Replayer, TrustedReplay};
