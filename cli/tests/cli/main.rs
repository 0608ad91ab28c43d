//! The `offload-rr` command, and the library's isolation with that command as its worker.

mod archive;
mod check;
mod command;
mod convert;
mod damage;
mod faults;
mod format_1;
mod format_2;
mod format_3;
mod inputs;
mod isolation;
mod limits;
mod llvm;
mod replay;
mod replay_sequence;
mod report;
mod reporting;
mod sequences;
mod terminal;
mod tolerances;
mod trace;
mod tune;
mod tune_builds;
