//! Which compiler has made an image.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};

/// The latest major release of clang or flang that has left its mark in the section `.comment`.
pub(crate) fn llvm_release(image: &[u8]) -> Option<u32> {
    let file = ElfFile64::<LittleEndian>::parse(image).ok()?;
    let marks = String::from_utf8_lossy(file.section_by_name(".comment")?.data().ok()?);
    marks.split("lang version ").skip(1).filter_map(|it| it.split('.').next()?.parse().ok()).max()
}
