//! Telling from its first bytes what a device image runs on.

use std::fmt;

use object::LittleEndian;
use object::elf::{self, FileHeader64};
use object::read::elf::FileHeader;

/// What a device image runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ImageKind {
    /// An ELF file for x86-64 processors.
    X86_64,
    /// An ELF file for 64-bit Arm processors.
    Aarch64,
    /// A cubin, for NVIDIA GPUs.
    Cuda,
    /// A code object for AMD GPUs.
    AmdGpu,
    /// LLVM bitcode, which has to be compiled before it can run.
    Bitcode,
    /// None of the others.
    Unknown,
    /// PTX, which NVIDIA's driver compiles to a cubin when it is loaded.
    Ptx,
}

impl ImageKind {
    /// How many bytes are enough for [`of`](Self::of). PTX may start with long comments.
    pub(crate) const PREFIX_LEN: usize = 16 << 10;

    /// The kind that this process can load.
    pub(crate) const NATIVE: Self =
        if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    pub(crate) fn of(image: &[u8]) -> Self {
        if image.starts_with(super::bitcode::MAGIC) {
            return Self::Bitcode;
        }
        match FileHeader64::<LittleEndian>::parse(image)
            .map(|header| header.e_machine(LittleEndian))
        {
            Ok(elf::EM_X86_64) => Self::X86_64,
            Ok(elf::EM_AARCH64) => Self::Aarch64,
            Ok(elf::EM_CUDA) => Self::Cuda,
            Ok(elf::EM_AMDGPU) => Self::AmdGpu,
            _ if super::ptx::is_ptx(image) => Self::Ptx,
            _ => Self::Unknown,
        }
    }
}

impl fmt::Display for ImageKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::X86_64 => "x86-64 code",
            Self::Aarch64 => "AArch64 code",
            Self::Cuda => "CUDA code",
            Self::AmdGpu => "AMD GPU code",
            Self::Ptx => "PTX",
            Self::Bitcode => "LLVM bitcode",
            Self::Unknown => "data of unknown format",
        })
    }
}
