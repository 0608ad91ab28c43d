//! Making sense of what a program says of its launches through the CUDA driver.

mod block_name;
mod image;
mod signature;
mod snapshot;

pub(super) use block_name::block_name;
pub(super) use image::cubin_of;
pub(super) use snapshot::draft;
