//! `offload-rr record` on real OpenMP programs, and the commands that work on what it writes.

#[path = "../cli/command.rs"]
mod command;
mod compilers;
mod debug_info;
mod diff;
mod dump;
mod failures;
mod features;
mod fortran;
mod gpu;
mod harm;
mod images;
mod jobs;
mod libraries;
mod missed;
mod mpi;
mod mutants;
mod names;
mod privacy;
mod process;
mod profile;
mod rebuilding;
mod replay_sequence;
mod replaying;
mod run;
mod selection;
mod tools;
mod traps;
mod tuning;
mod tutorial;
mod variables;
mod verdicts;
mod whole_runs;
