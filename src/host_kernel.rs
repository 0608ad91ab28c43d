//! Kernels for the host device that are written in Rust.
