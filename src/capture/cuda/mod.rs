//! Making sense of what a program says of its launches through the CUDA driver.

mod image;
mod signature;
mod snapshot;

pub(super) use image::cubin_of;
pub(super) use snapshot::draft;
