//! Standing between the program and the CUDA driver.
//!
//! A program finds the driver's functions by linking them, by `dlsym` and by `cuGetProcAddress`, and gets hooks in each way.
//! The driver's own functions do all the work, with the program's own arguments. These modules only take note of images,
//! functions and memory, and wait for the device round a chosen launch.

mod accesses;
mod allocating;
mod arguments;
mod attributes;
mod contexts;
mod copies;
mod dlsym;
mod hook;
mod hooks;
mod images;
mod launch;
mod loading;
mod memory;
mod observer;
mod own_thread;
mod proc_address;
mod queries;
mod snapshots;
mod tensor_maps;
#[cfg(test)]
mod tests;
mod timing;
mod transfer;
mod unknown_launches;
mod unread;
mod waiting;
mod writes;
