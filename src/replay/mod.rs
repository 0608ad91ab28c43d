//! Running a recorded launch again, in this process.
//!
//! [`RecordReplay::replay`](crate::RecordReplay::replay) gives a [`Replay`], whose steps are restoring, running and verifying. A kernel that
//! crashes takes the process with it. [`worker`](crate::worker) has the same steps in a process of its own and without `unsafe`, and
//! [`judge`](crate::judge) takes all of them for you and gives a verdict.

mod bindings;
mod carried;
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

pub(crate) use carried::Carried;
pub(crate) use device_memory::draft_program;
pub(crate) use global_results::is_of_runtime;
pub use in_process::Replay;
pub(crate) use in_process::{Stage, check_nothing_is_undone};
pub(crate) use paint::Paint;
pub use relocation::MovedPointers;

pub use crate::rebuild::{ArgOrder, ImageFile};
