//! The `offload-rr` command, and the library's isolation with that command as its worker.

mod command;
mod faults;
mod isolation;
mod llvm;
mod replay;
mod reporting;
