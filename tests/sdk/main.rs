//! The library on the host device, through its public API.

mod arena;
mod as_tests;
mod buffers;
mod damage;
mod example;
mod image_state;
mod included;
mod launches;
mod llvm_damage;
mod llvm_reading;
mod locations;
mod mapping;
mod misbehaving;
mod mock;
mod placement;
mod planted;
mod programs;
mod recording;
mod replay;
mod restoring;
mod store;
mod strategies;
mod structures;
mod tools;
mod trace_files;
mod traces;
