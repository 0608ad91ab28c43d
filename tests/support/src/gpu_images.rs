//! The images in `tests/fixtures/gpu`, which real compilers have built for real GPUs.

use std::fs;

use offload_rr::TargetRegion;

use crate::files::in_repository;

/// Their names: the compiler, the architecture, and what else sets one apart.
pub const ALL: [&str; 10] = [
    "nvcc12-sm_80.cubin",
    "nvcc12-sm_90.cubin",
    "nvcc12-sm_90a.cubin",
    "nvcc13-sm_90.cubin",
    "nvcc13-sm_90-edited.cubin",
    "nvcc13-sm_100a.cubin",
    "clang19-sm_90.cubin",
    "clang19-sm_90-O0.cubin",
    "clang19-gfx90a.hsaco",
    "clang19-gfx90a-xnack.hsaco",
];

/// Each has `parameters.cu` as cubins for `sm_80` and `sm_90`, and as PTX for the latter.
pub const FAT_BINARIES: [&str; 5] = [
    "nvcc12.fatbin",
    "nvcc12-lz4.fatbin",
    "nvcc13.fatbin",
    "nvcc13-lz4.fatbin",
    "nvcc13-zstd.fatbin",
];

/// One of them.
pub fn read(name: &str) -> Vec<u8> {
    fs::read(in_repository("tests/fixtures/gpu").join(name)).unwrap()
}

/// The symbol of the kernel in a `function` of `openmp.cpp`, which differs from build to build.
pub fn openmp_kernel(image: &[u8], function: &str) -> String {
    let is_wanted =
        |name: &&str| TargetRegion::of_symbol(name).is_some_and(|it| it.function() == function);
    let mut strings = image.split(|&byte| byte == 0).filter_map(|it| str::from_utf8(it).ok());
    strings.find(is_wanted).unwrap().to_owned()
}
