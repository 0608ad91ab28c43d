//! The `offload-rr` command, and the library's isolation with that command as its worker.

mod check;
mod command;
mod convert;
mod faults;
mod isolation;
mod llvm;
mod replay;
mod report;
mod reporting;
mod terminal;
mod tolerances;
mod tune;
