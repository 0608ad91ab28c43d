//! Which GPUs can run an image.

use std::fmt;

use object::elf::FileHeader64;
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian as LE, Object, ObjectSection};

use super::ImageKind;
use super::cubin_info::attributes;

/// The numbers that a code object's header has for AMD's processors, as LLVM 22 knows them.
#[rustfmt::skip]
const AMD_MODELS: [(u8, &str); 53] = [
    (0x20, "gfx600"), (0x21, "gfx601"), (0x22, "gfx700"), (0x23, "gfx701"), (0x24, "gfx702"),
    (0x25, "gfx703"), (0x26, "gfx704"), (0x28, "gfx801"), (0x29, "gfx802"), (0x2a, "gfx803"),
    (0x2b, "gfx810"), (0x2c, "gfx900"), (0x2d, "gfx902"), (0x2e, "gfx904"), (0x2f, "gfx906"),
    (0x30, "gfx908"), (0x31, "gfx909"), (0x32, "gfx90c"), (0x33, "gfx1010"), (0x34, "gfx1011"),
    (0x35, "gfx1012"), (0x36, "gfx1030"), (0x37, "gfx1031"), (0x38, "gfx1032"), (0x39, "gfx1033"),
    (0x3a, "gfx602"), (0x3b, "gfx705"), (0x3c, "gfx805"), (0x3d, "gfx1035"), (0x3e, "gfx1034"),
    (0x3f, "gfx90a"), (0x41, "gfx1100"), (0x42, "gfx1013"), (0x43, "gfx1150"), (0x44, "gfx1103"),
    (0x45, "gfx1036"), (0x46, "gfx1101"), (0x47, "gfx1102"), (0x48, "gfx1200"), (0x49, "gfx1250"),
    (0x4a, "gfx1151"), (0x4c, "gfx942"), (0x4e, "gfx1201"), (0x4f, "gfx950"),
    (0x51, "gfx9-generic"), (0x52, "gfx10-1-generic"), (0x53, "gfx10-3-generic"),
    (0x54, "gfx11-generic"), (0x55, "gfx1152"), (0x58, "gfx1153"), (0x59, "gfx12-generic"),
    (0x5a, "gfx1251"), (0x5f, "gfx9-4-generic"),
];

/// Those that LLVM 23 adds.
#[rustfmt::skip]
const NEWER_AMD_MODELS: [(u8, &str); 8] = [
    (0x50, "gfx1310"), (0x57, "gfx1154"), (0x5b, "gfx12-5-generic"), (0x5c, "gfx1172"), (0x5d, "gfx1170"),
    (0x5e, "gfx1171"), (0x62, "gfx11-7-generic"), (0x63, "gfx13-generic"),
];

/// The processor that an image is built for, or that a GPU has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Architecture {
    Nvidia {
        major: u32,
        minor: u32,
        /// Code for `sm_90a` and its like runs on that very model only.
        is_specific: bool,
    },
    Amd {
        model: u8,
    },
    /// What is for no GPU has no models to tell apart.
    Other(ImageKind),
}

impl Architecture {
    pub(crate) fn of(image: &[u8]) -> Self {
        match (ImageKind::of(image), FileHeader64::<LE>::parse(image)) {
            (ImageKind::Cuda, Ok(header)) => Self::of_cubin(image, header),
            (ImageKind::AmdGpu, Ok(header)) => {
                Self::Amd { model: header.e_flags(LE).0.to_le_bytes()[0] }
            }
            (kind, _) => Self::Other(kind),
        }
    }

    /// CUDA 13 moved the number from the first byte of the flags to the second, and the `a` into a section.
    fn of_cubin(image: &[u8], header: &FileHeader64<LE>) -> Self {
        const NEWER_LAYOUT: u8 = 8;
        const SPECIFIC: u8 = 0x08;
        let [first, second, ..] = header.e_flags(LE).0.to_le_bytes();
        let (number, is_specific) = if header.e_ident().abi_version < NEWER_LAYOUT {
            (first, second & SPECIFIC != 0)
        } else {
            (second, first & SPECIFIC != 0 || has_accelerator_target(image))
        };
        Self::Nvidia { major: (number / 10).into(), minor: (number % 10).into(), is_specific }
    }

    pub(crate) fn of_nvidia_gpu(major: u32, minor: u32) -> Self {
        Self::Nvidia { major, minor, is_specific: false }
    }

    /// `name` is the runtime's, such as `gfx90a:sramecc+:xnack-`.
    pub(crate) fn of_amd_gpu(name: &str) -> Option<Self> {
        let name = name.split(':').next()?;
        amd_models().find(|(_, known)| *known == name).map(|&(model, _)| Self::Amd { model })
    }

    /// Whether a `gpu` can run code for this. AMD's optional features, and which of its models belong
    /// to a generic family, are left to the driver.
    pub(crate) fn runs_on(self, gpu: Self) -> bool {
        match (self, gpu) {
            (
                Self::Nvidia { major, minor, is_specific: false },
                Self::Nvidia { major: gpu_major, minor: gpu_minor, .. },
            ) => major == gpu_major && minor <= gpu_minor,
            (Self::Amd { model }, Self::Amd { .. })
                if amd_name(model).is_none_or(|name| name.ends_with("generic")) =>
            {
                true
            }
            _ => self.is_same_model(gpu),
        }
    }

    pub(crate) fn is_same_model(self, other: Self) -> bool {
        let plain = |architecture| match architecture {
            Self::Nvidia { major, minor, .. } => Self::of_nvidia_gpu(major, minor),
            other => other,
        };
        plain(self) == plain(other)
    }

    /// Whether `image` claims to be for an AMD GPU that this release of LLVM has no name for. LLVM reads the
    /// header of any ELF file, also one that [`ImageKind::of`] does not.
    #[cfg(feature = "offload")]
    pub(crate) fn is_unknown_amd_gpu(image: &[u8], llvm_release: u32) -> bool {
        let at = std::mem::offset_of!(FileHeader64<LE>, e_machine);
        let machine = image.get(at..).and_then(<[u8]>::first_chunk).copied();
        let claims_amd = [u16::from_le_bytes, u16::from_be_bytes]
            .iter()
            .any(|decode| machine.map(decode) == Some(object::elf::EM_AMDGPU.0));
        let newer = if llvm_release >= 23 { &NEWER_AMD_MODELS[..] } else { &[] };
        let architecture = Self::of(image);
        let is_named =
            AMD_MODELS.iter().chain(newer).any(|&(model, _)| architecture == Self::Amd { model });
        let is_little_endian =
            FileHeader64::<LE>::parse(image).is_ok_and(FileHeader::is_little_endian);
        claims_amd && !(is_little_endian && is_named)
    }
}

fn amd_models() -> impl Iterator<Item = &'static (u8, &'static str)> {
    AMD_MODELS.iter().chain(&NEWER_AMD_MODELS)
}

fn amd_name(model: u8) -> Option<&'static str> {
    amd_models().find(|&&(known, _)| known == model).map(|&(_, name)| name)
}

fn has_accelerator_target(image: &[u8]) -> bool {
    const ACCELERATOR_TARGET: u8 = 9;
    let file = ElfFile64::<LE>::parse(image).ok();
    let section =
        file.and_then(|file| file.section_by_name(".nv.compat")?.data().ok()).unwrap_or_default();
    attributes(section)
        .any(|(attribute, value)| attribute == ACCELERATOR_TARGET && value.first() != Some(&0))
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Nvidia { major, minor, is_specific } => {
                write!(f, "sm_{major}{minor}{}", if is_specific { "a" } else { "" })
            }
            Self::Amd { model } => match amd_name(model) {
                Some(name) => f.write_str(name),
                None => write!(f, "AMD's model {model:#x}"),
            },
            Self::Other(kind) => kind.fmt(f),
        }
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
            Architecture::is_unknown_amd_gpu(&header, 22)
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
