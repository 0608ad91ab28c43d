//! `offload-rr record` on programs that use CUDA's driver API, on the simulated driver.

mod clients;
#[path = "../cli/command.rs"]
mod command;
mod halves;
mod harm;
mod images;
mod memory;
mod missed;
mod names;
mod profile;
mod replay_sequence;
#[expect(dead_code, reason = "the rest is for OpenMP's programs")]
#[path = "../record/run.rs"]
mod run;
mod scene;
mod tuning;
mod tuning_tiles;
