//! `offload-rr record` on real OpenMP programs, built with clang 19 and 22.

#[path = "../cli/command.rs"]
mod command;
mod compilers;
mod failures;
mod features;
mod gpu;
mod images;
mod missed;
mod mpi;
mod mutants;
mod privacy;
mod process;
mod rebuilding;
mod replaying;
mod run;
mod selection;
mod traps;
mod variables;
mod verdicts;
