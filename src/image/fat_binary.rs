//! NVIDIA's container of cubins and PTX for several GPUs.

use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSection};
use ruzstd::decoding::FrameDecoder;

use super::Architecture;
use crate::error::{Error, Result};
use crate::support::bytes::{self, to_usize};

const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();

/// Where nvcc puts one for each source file of a program.
const SECTION: &str = ".nv_fatbin";

const PTX: u64 = 1;
const CUBIN: u64 = 2;

const IN_LZ4: u64 = 0x2000;
const IN_ZSTD: u64 = 0x8000;
/// The `a` of `sm_90a`.
const SPECIFIC: u64 = 0x10_0000;

/// Far more than any real one has. A damaged size must not take all memory.
const MAX_UNPACKED: u64 = 1 << 30;

pub(crate) struct FatBinary<'a> {
    entries: Vec<Entry<'a>>,
}

/// The code for one architecture.
pub(crate) struct Entry<'a> {
    is_ptx: bool,
    /// As in `sm_90`.
    number: u32,
    flags: u64,
    payload: &'a [u8],
    unpacked_len: u64,
}

impl<'a> FatBinary<'a> {
    pub(crate) fn is_one(file: &[u8]) -> bool {
        file.starts_with(&MAGIC)
    }

    pub(crate) fn parse(file: &'a [u8]) -> Result<Self> {
        Self::split_first(file).map(|(first, _)| first)
    }

    /// Those in a program, a library or an object file, or the file itself if it is one.
    pub(crate) fn all_in(file: &'a [u8]) -> Result<Vec<Self>> {
        let section = ElfFile64::<LE>::parse(file)
            .ok()
            .and_then(|elf| elf.section_by_name(SECTION)?.data().ok());
        let mut rest = section.unwrap_or(if Self::is_one(file) { file } else { &[] });
        let mut all = Vec::new();
        while let Some(start) = rest.windows(MAGIC.len()).position(|bytes| bytes == MAGIC) {
            let first;
            (first, rest) = Self::split_first(&rest[start..])?;
            all.push(first);
        }
        Ok(all)
    }

    fn split_first(bytes: &'a [u8]) -> Result<(Self, &'a [u8])> {
        let parse = || {
            let (header_len, len) = (field(bytes, 6, 2)?.max(16), field(bytes, 8, 8)?);
            let (mut body, rest) =
                bytes.get(to_usize(header_len)..)?.split_at_checked(to_usize(len))?;
            let mut entries = Vec::new();
            while !body.is_empty() {
                let entry;
                (entry, body) = Entry::split_first(body)?;
                entries.extend(entry);
            }
            Some((Self { entries }, rest))
        };
        parse().ok_or_else(|| Error::bad_image("it is a fat binary that is truncated or malformed"))
    }

    /// The one that a driver runs on `gpu`: the cubin that fits best, or else the newest PTX that it can compile.
    pub(crate) fn entry_for(&self, gpu: Architecture, allows_cubins: bool) -> Option<&Entry<'a>> {
        let fitting =
            self.entries.iter().filter(|it| it.runs_on(gpu) && (allows_cubins || it.is_ptx));
        fitting.max_by_key(|it| (!it.is_ptx, it.number, it.is_specific()))
    }

    /// The one for the newest GPU.
    pub(crate) fn newest_entry(&self) -> Option<&Entry<'a>> {
        self.entries.iter().max_by_key(|it| (it.number, !it.is_ptx))
    }

    /// The cubin or the PTX of [`entry_for`](Self::entry_for).
    pub(crate) fn unpack_for(&self, gpu: Architecture, allows_cubins: bool) -> Result<Vec<u8>> {
        let entry = self.entry_for(gpu, allows_cubins).ok_or_else(|| {
            let names: Vec<_> = self.entries.iter().map(Entry::name).collect();
            Error::bad_image(format!(
                "it has no cubin or PTX for {gpu}, only [{}]; build it for this GPU's architecture",
                names.join(", ")
            ))
        });
        entry?.unpack()
    }
}

impl<'a> Entry<'a> {
    /// The first is `None` if it holds something else, such as code for link-time optimisation.
    fn split_first(bytes: &'a [u8]) -> Option<(Option<Self>, &'a [u8])> {
        let (header, rest) = bytes.split_at_checked(to_usize(field(bytes, 4, 4)?))?;
        let (padded, rest) = rest.split_at_checked(to_usize(field(header, 8, 8)?))?;
        let (kind, flags) = (field(header, 0, 2)?, field(header, 40, 8)?);
        let is_compressed = flags & (IN_LZ4 | IN_ZSTD) != 0;
        let entry = Self {
            is_ptx: kind == PTX,
            number: field(header, 28, 4)?.try_into().ok()?,
            flags,
            payload: if is_compressed {
                padded.get(..to_usize(field(header, 16, 4)?))?
            } else {
                padded
            },
            unpacked_len: field(header, 56, 8)?,
        };
        Some(([PTX, CUBIN].contains(&kind).then_some(entry), rest))
    }

    fn is_specific(&self) -> bool {
        self.flags & SPECIFIC != 0
    }

    fn runs_on(&self, gpu: Architecture) -> bool {
        let (major, minor) = (self.number / 10, self.number % 10);
        match gpu {
            Architecture::Nvidia { major: gpu_major, minor: gpu_minor, .. }
                if self.is_ptx && !self.is_specific() =>
            {
                (major, minor) <= (gpu_major, gpu_minor)
            }
            _ => {
                Architecture::Nvidia { major, minor, is_specific: self.is_specific() }.runs_on(gpu)
            }
        }
    }

    fn name(&self) -> String {
        let prefix = if self.is_ptx { "compute" } else { "sm" };
        format!("{prefix}_{}{}", self.number, if self.is_specific() { "a" } else { "" })
    }

    pub(crate) fn unpack(&self) -> Result<Vec<u8>> {
        let damaged =
            || Error::bad_image(format!("its code for {} cannot be unpacked", self.name()));
        if self.flags & (IN_LZ4 | IN_ZSTD) == 0 {
            return Ok(self.payload.to_vec());
        } else if self.unpacked_len > MAX_UNPACKED {
            return Err(damaged());
        }
        let mut image = bytes::zeroed_vec(to_usize(self.unpacked_len))?;
        let len = if self.flags & IN_LZ4 == 0 {
            FrameDecoder::new().decode_all(self.payload, &mut image).ok()
        } else {
            lz4_flex::block::decompress_into(self.payload, &mut image).ok()
        };
        if len == Some(image.len()) { Ok(image) } else { Err(damaged()) }
    }
}

fn field(bytes: &[u8], offset: usize, len: usize) -> Option<u64> {
    Some(bytes::word(bytes.get(offset..offset + len)?))
}

#[cfg(test)]
mod tests {
    use offload_rr_test_support::gpu_images::{FAT_BINARIES, read};

    use super::*;
    use crate::image::{GpuImage, ImageKind, ptx};

    fn chosen(name: &str, number: u32, allows_cubins: bool) -> Option<String> {
        let (file, gpu) = (read(name), Architecture::of_nvidia_gpu(number / 10, number % 10));
        FatBinary::parse(&file).unwrap().entry_for(gpu, allows_cubins).map(Entry::name)
    }

    #[test]
    fn the_best_cubin_is_chosen_and_else_ptx() {
        for name in FAT_BINARIES {
            let names = [75, 86, 90, 120].map(|gpu| chosen(name, gpu, true).unwrap_or_default());
            assert_eq!(names, ["", "sm_80", "sm_90", "compute_90"], "{name}");
            assert_eq!(chosen(name, 90, false).unwrap(), "compute_90");
        }
        let names = [90, 103, 120]
            .map(|gpu| chosen("nvcc13-specific.fatbin", gpu, true).unwrap_or_default());
        assert_eq!(names, ["sm_90a", "sm_100", ""]);
    }

    #[test]
    fn each_compression_gives_the_same_code() {
        let unpack = |name, major| {
            FatBinary::parse(&read(name))
                .unwrap()
                .unpack_for(Architecture::of_nvidia_gpu(major, 0), true)
                .unwrap()
        };
        for name in FAT_BINARIES {
            let (cubin, text) = (unpack(name, 9), unpack(name, 12));
            assert_eq!(
                cubin,
                unpack(
                    if name.starts_with("nvcc12") { "nvcc12.fatbin" } else { "nvcc13.fatbin" },
                    9
                )
            );
            assert_eq!(ImageKind::of(&text), ImageKind::Ptx);
            assert_eq!(ptx::kernels(&text), GpuImage::parse(&cubin).unwrap().functions());
        }
    }

    #[test]
    fn no_truncation_passes_and_no_damage_panics() {
        for name in ["nvcc13-lz4.fatbin", "nvcc13-zstd.fatbin"] {
            let file = read(name);
            assert!((0..file.len()).all(|len| FatBinary::parse(&file[..len]).is_err()));
            let refusals = (0..file.len()).step_by(5).filter(|&offset| {
                let mut file = file.clone();
                file[offset] ^= 0x91;
                FatBinary::parse(&file)
                    .and_then(|it| it.unpack_for(Architecture::of_nvidia_gpu(8, 0), true))
                    .is_err()
            });
            assert!(refusals.count() > 0);
        }
    }
}
