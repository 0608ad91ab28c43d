//! What the library and the preload library both compile.
//!
//! `build.rs` builds the preload library without Cargo, so nothing here uses more than `std` and this folder. Each side
//! uses only a part of it.
#![allow(dead_code, unused_imports, reason = "the other side uses the rest")]

#[expect(unsafe_code, reason = "it reads the system's clock")]
pub(crate) mod board;
#[expect(unsafe_code, reason = "it calls the driver")]
pub(crate) mod bulk;
#[expect(unsafe_code, reason = "it declares and calls the driver")]
pub(crate) mod cuda;
#[expect(unsafe_code, reason = "it calls the driver, and changes a library's variables")]
pub(crate) mod cuda_plugin;
#[cfg_attr(
    target_arch = "x86_64",
    expect(unsafe_code, reason = "it uses AVX2 where there is that")
)]
pub(crate) mod digest;
pub(crate) mod environment;
#[expect(unsafe_code, reason = "it opens libraries")]
pub(crate) mod library;
#[expect(unsafe_code, reason = "the loader's list has no safe interface")]
pub(crate) mod loaded;
#[expect(unsafe_code, reason = "it declares C functions")]
pub(crate) mod openmp_abi;
pub(crate) mod protocol;
pub(crate) mod result_log;
#[expect(unsafe_code, reason = "it calls the runtime")]
pub(crate) mod rocr;
pub(crate) mod wire;
