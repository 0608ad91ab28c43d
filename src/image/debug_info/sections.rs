//! Reading the sections of debug information, which `-gz` compresses.

use std::borrow::Cow;
use std::io::Read;

use gimli::{Dwarf, DwarfSections, EndianSlice, LittleEndian};
use object::read::elf::ElfFile64;
use object::{CompressedData, CompressionFormat, Object, ObjectSection, ReadRef};
use ruzstd::decoding::StreamingDecoder;

use super::{Slice, Unreadable};
use crate::support::bytes::to_usize;

/// The most that a compressed section may claim to hold. A damaged size must not take all memory.
const MAX_UNPACKED: u64 = 2 << 30;

/// A file's sections of DWARF, unpacked.
pub(in crate::image) struct Sections<'a>(DwarfSections<Cow<'a, [u8]>>);

impl<'a> Sections<'a> {
    /// A section that the file lacks is empty.
    pub(in crate::image) fn of(
        elf: &ElfFile64<'a, object::LittleEndian, impl ReadRef<'a>>,
    ) -> Result<Self, Unreadable> {
        let load = |id: gimli::SectionId| match elf.section_by_name(id.name()) {
            Some(section) => unpack(section.compressed_data().map_err(|_| Unreadable::Damaged)?),
            None => Ok(Cow::default()),
        };
        DwarfSections::load(load).map(Self)
    }

    pub(in crate::image) fn dwarf(&self) -> Dwarf<Slice<'_>> {
        self.0.borrow(|section| EndianSlice::new(section, LittleEndian))
    }
}

/// Memory grows with what the data really holds, and never beyond the claimed size.
fn unpack(section: CompressedData<'_>) -> Result<Cow<'_, [u8]>, Unreadable> {
    let CompressedData { format, data, uncompressed_size } = section;
    let unpacked = match format {
        CompressionFormat::None => return Ok(Cow::Borrowed(data)),
        _ if uncompressed_size > MAX_UNPACKED => return Err(Unreadable::TooLarge),
        CompressionFormat::Zlib => {
            let limit = to_usize(uncompressed_size);
            miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(data, limit).ok()
        }
        CompressionFormat::Zstandard => unpack_zstd(data, uncompressed_size),
        _ => None,
    };
    match unpacked {
        Some(bytes) if bytes.len() as u64 == uncompressed_size => Ok(Cow::Owned(bytes)),
        _ => Err(Unreadable::Damaged),
    }
}

/// lld compresses a large section in several frames.
fn unpack_zstd(mut frames: &[u8], limit: u64) -> Option<Vec<u8>> {
    let mut unpacked = Vec::new();
    while !frames.is_empty() {
        let room = limit.checked_sub(unpacked.len() as u64)?;
        let frame = StreamingDecoder::new(&mut frames).ok()?;
        frame.take(room + 1).read_to_end(&mut unpacked).ok()?;
    }
    Some(unpacked)
}

#[cfg(test)]
mod tests {
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    #[test]
    fn a_section_has_to_hold_what_it_claims() {
        let half = [7; 500];
        let zlib = miniz_oxide::deflate::compress_to_vec_zlib(&half.repeat(2), 6);
        let zstd = compress_to_vec(&half[..], CompressionLevel::Fastest).repeat(2);
        for (format, data) in
            [(CompressionFormat::Zlib, zlib), (CompressionFormat::Zstandard, zstd)]
        {
            let claiming = |data: &[u8], uncompressed_size| {
                unpack(CompressedData { format, data, uncompressed_size }).map(Cow::into_owned)
            };
            assert_eq!(claiming(&data, 1000), Ok(half.repeat(2)));
            assert_eq!(claiming(&data, 999), Err(Unreadable::Damaged));
            assert_eq!(claiming(&data, 1001), Err(Unreadable::Damaged));
            assert_eq!(claiming(&data[..data.len() - 5], 1000), Err(Unreadable::Damaged));
            assert_eq!(claiming(&data, u64::MAX), Err(Unreadable::TooLarge));
        }
    }
}
