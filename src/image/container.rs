//! The device images inside a program or a library that clang has built.

use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSection, ReadRef};

use crate::support::bytes::{self, to_usize};

const SECTION: &str = ".llvm.offloading";
const MAGIC: [u8; 4] = [0x10, 0xff, 0x10, 0xad];

/// The images that `file` holds, in their order. A bare image holds none.
pub(crate) fn embedded_images(file: &[u8]) -> Vec<&[u8]> {
    if file.starts_with(&MAGIC) { unpack_all(file) } else { embedded_images_of(file) }
}

/// The same for a program or a library, of which only that section is read.
pub(crate) fn embedded_images_of<'a>(file: impl ReadRef<'a>) -> Vec<&'a [u8]> {
    let section = ElfFile64::<LE, _>::parse(file)
        .ok()
        .and_then(|elf| elf.section_by_name(SECTION)?.data().ok());
    unpack_all(section.unwrap_or_default())
}

fn unpack_all(mut rest: &[u8]) -> Vec<&[u8]> {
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
