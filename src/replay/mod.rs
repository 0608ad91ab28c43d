//! Running a recorded launch again, in this process or in a worker.

mod bindings;
mod comparison;
mod in_process;
mod openmp;
mod rebuild;
mod regions;
mod relocation;
mod restore;
mod shadow;
pub mod worker;

pub use in_process::Replay;
pub use relocation::MovedPointers;
