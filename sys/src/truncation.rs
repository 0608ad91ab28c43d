//! Noticing a library that was cut short. The loader would map the missing part and die of SIGBUS.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::path::Path;

use libc::{Elf64_Ehdr as Header, Elf64_Phdr as Segment, PT_LOAD};

/// Whether a segment of the file runs past its end. Any other defect is left to the loader, and so
/// is a bare name, for which it searches.
pub(crate) fn is_truncated(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().contains(&b'/')
        && File::open(path).ok().and_then(|file| lacks_a_segment(&file)) == Some(true)
}

fn lacks_a_segment(file: &File) -> Option<bool> {
    if read(file, 0, 0)? != *b"\x7fELF\x02" {
        return None;
    }
    let table = u64::from_ne_bytes(read(file, 0, offset_of!(Header, e_phoff))?);
    let count = u16::from_ne_bytes(read(file, 0, offset_of!(Header, e_phnum))?);
    let len = file.metadata().ok()?.len();
    for index in 0..u64::from(count) {
        let entry = table.checked_add(index * size_of::<Segment>() as u64)?;
        let kind = u32::from_ne_bytes(read(file, entry, offset_of!(Segment, p_type))?);
        let start = u64::from_ne_bytes(read(file, entry, offset_of!(Segment, p_offset))?);
        let size = u64::from_ne_bytes(read(file, entry, offset_of!(Segment, p_filesz))?);
        if kind == PT_LOAD && start.saturating_add(size) > len {
            return Some(true);
        }
    }
    Some(false)
}

/// A field of the structure at `start`.
fn read<const N: usize>(file: &File, start: u64, field: usize) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, start.checked_add(field as u64)?).ok().map(|()| bytes)
}
