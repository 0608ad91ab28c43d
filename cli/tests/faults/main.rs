//! Kills, failing writes, Ctrl-C, closed pipes and concurrent use, for the library and the command.

mod closed_pipes;
mod commands;
mod concurrency;
mod fault;
mod interrupts;
mod job;
mod record;
mod recorder;
mod scene;
