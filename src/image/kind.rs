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
    /// None of the above.
    Unknown,
}

impl ImageKind {
    /// How many bytes [`of`](Self::of) looks at.
    pub(crate) const PREFIX_LEN: usize = size_of::<FileHeader64<LittleEndian>>();

    /// The kind that this process can load.
    pub(crate) const NATIVE: Self =
        if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    pub(crate) fn of(image: &[u8]) -> Self {
        if image.starts_with(b"BC\xc0\xde") {
            return Self::Bitcode;
        }
        match FileHeader64::<LittleEndian>::parse(image)
            .map(|header| header.e_machine(LittleEndian))
        {
            Ok(elf::EM_X86_64) => Self::X86_64,
            Ok(elf::EM_AARCH64) => Self::Aarch64,
            Ok(elf::EM_CUDA) => Self::Cuda,
            Ok(elf::EM_AMDGPU) => Self::AmdGpu,
            _ => Self::Unknown,
        }
    }
}

/// Which processor an ELF file is for, as far as its header tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Architecture {
    kind: ImageKind,
    /// The header's flags, which name the model of a GPU.
    flags: u32,
}

impl Architecture {
    pub(crate) fn of(image: &[u8]) -> Self {
        let header = FileHeader64::<LittleEndian>::parse(image);
        Self {
            kind: ImageKind::of(image),
            flags: header.map_or(0, |header| header.e_flags(LittleEndian).0),
        }
    }

    /// Whether `image` claims to be for an AMD GPU that LLVM 22 has no name for. LLVM reads the
    /// header of any ELF file, also one that [`ImageKind::of`] does not.
    #[cfg(feature = "offload")]
    pub(crate) fn is_unknown_amd_gpu(image: &[u8]) -> bool {
        let at = std::mem::offset_of!(FileHeader64<LittleEndian>, e_machine);
        let machine = image.get(at..).and_then(<[u8]>::first_chunk).copied();
        let claims_amd = [u16::from_le_bytes, u16::from_be_bytes]
            .iter()
            .any(|decode| machine.map(decode) == Some(elf::EM_AMDGPU.0));
        let Self { kind, flags } = Self::of(image);
        let is_named = matches!(
            flags & 0xff,
            0x20..=0x26
                | 0x28..=0x3f
                | 0x41..=0x4a
                | 0x4c
                | 0x4e
                | 0x4f
                | 0x51..=0x55
                | 0x58..=0x5a
                | 0x5f
        );
        let is_little_endian =
            FileHeader64::<LittleEndian>::parse(image).is_ok_and(FileHeader::is_little_endian);
        claims_amd && !(kind == ImageKind::AmdGpu && is_little_endian && is_named)
    }
}

impl fmt::Display for ImageKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::X86_64 => "x86-64 code",
            Self::Aarch64 => "AArch64 code",
            Self::Cuda => "CUDA code",
            Self::AmdGpu => "AMD GPU code",
            Self::Bitcode => "LLVM bitcode",
            Self::Unknown => "data of unknown format",
        })
    }
}

#[cfg(all(test, feature = "offload"))]
mod tests {
    use super::*;

    #[test]
    fn an_amd_architecture_that_llvm_cannot_name_is_told_apart() {
        let is_unknown = |identity: &[u8; 3], machine: [u8; 2], model| {
            let mut header = [0; 64];
            header[..7].copy_from_slice(&[b"\x7fELF", &identity[..]].concat());
            header[18..20].copy_from_slice(&machine);
            header[48] = model;
            Architecture::is_unknown_amd_gpu(&header)
        };
        let (usual, narrow, big_endian) = (&[2, 1, 1], &[1, 1, 1], &[2, 2, 1]);
        let (gfx90a, reserved) = (0x3f, 0x40);
        assert!(!is_unknown(usual, [224, 0], gfx90a));
        assert!(!is_unknown(usual, [190, 0], reserved));
        assert!(is_unknown(usual, [224, 0], reserved));
        assert!(is_unknown(narrow, [224, 0], gfx90a));
        assert!(is_unknown(big_endian, [0, 224], gfx90a));
    }
}
