//! Standing between the program and the CUDA driver.
//!
//! The driver's own functions do all the work, with the program's own arguments. These modules only take note of images,
//! functions and memory, and wait for the device round a chosen launch.

mod arguments;
mod attributes;
mod hook;
mod hooks;
mod images;
mod launch;
mod lookup;
mod memory;
mod observer;
mod queries;
mod snapshots;
mod tensor_maps;
mod timing;
mod waiting;
