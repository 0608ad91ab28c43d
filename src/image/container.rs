//! The device images inside a program or a library that clang has built.

use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSection};

use crate::support::bytes::{self, to_usize};

const SECTION: &str = ".llvm.offloading";
const MAGIC: [u8; 4] = [0x10, 0xff, 0x10, 0xad];

/// The images that `file` holds, in their order. A bare image holds none.
pub(crate) fn embedded_images(file: &[u8]) -> Vec<&[u8]> {
    let section =
        ElfFile64::<LE>::parse(file).ok().and_then(|elf| elf.section_by_name(SECTION)?.data().ok());
    let mut rest = section.unwrap_or(if file.starts_with(&MAGIC) { file } else { &[] });
    let mut images = Vec::new();
    // The containers follow one another, with padding in between.
    while let Some(start) = rest.windows(MAGIC.len()).position(|bytes| bytes == MAGIC) {
        let Some((image, len)) = unpack(&rest[start..]) else { break };
        images.push(image);
        rest = &rest[start + len..];
    }
    images
}

/// The image in the container at the start of `bytes`, and the container's length.
fn unpack(bytes: &[u8]) -> Option<(&[u8], usize)> {
    let field = |offset: usize| Some(to_usize(bytes::word(bytes.get(offset..)?.get(..8)?)));
    let (len, entry) = (field(8)?, field(16)?);
    let (start, image_len) = (field(entry.checked_add(24)?)?, field(entry.checked_add(32)?)?);
    Some((bytes.get(..len)?.get(start..)?.get(..image_len)?, len)).filter(|_| len >= MAGIC.len())
}
