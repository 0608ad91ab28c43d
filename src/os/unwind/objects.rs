//! Finding the call frame information of the code at an address, without asking the loader.
#![expect(unsafe_code, reason = "the tables are read where the loader has mapped them")]

use std::fs::File;
use std::ops::Range;
use std::{ptr, slice};

use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian,
    ParsedEhFrameHdr, UnwindSection, Vendor,
};
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::support::bytes::to_usize;

pub(super) type Slice = EndianSlice<'static, LittleEndian>;

/// The `.eh_frame` of a loaded program or library, with its index.
pub(super) struct FrameTables {
    code: Range<u64>,
    index: ParsedEhFrameHdr<Slice>,
    pub(super) frames: EhFrame<Slice>,
    pub(super) bases: BaseAddresses,
}

impl FrameTables {
    /// `maps` and `memory` are this process's files in `/proc`.
    pub(super) fn of_code_at(addr: u64, maps: &File, memory: &File) -> Option<Self> {
        let (mapping, header_at) = find_mapping(maps, addr)?;
        let header = read::<{ size_of::<FileHeader64<LE>>() }>(memory, header_at)?;
        let (header, _) = object::from_bytes::<FileHeader64<LE>>(&header).ok()?;
        if !header.is_supported() {
            return None;
        }
        let find_segment = |is_wanted: &dyn Fn(&ProgramHeader64<LE>) -> bool| {
            const SIZE: usize = size_of::<ProgramHeader64<LE>>();
            let table = header_at.wrapping_add(header.e_phoff(LE));
            let mut segments = (0..u64::from(header.e_phnum(LE))).map_while(|index| {
                let bytes = read::<SIZE>(memory, table.wrapping_add(index * SIZE as u64))?;
                Some(*object::from_bytes::<ProgramHeader64<LE>>(&bytes).ok()?.0)
            });
            segments.find(is_wanted)
        };

        let offset = mapping.offset.wrapping_add(addr - mapping.range.start);
        let code = find_segment(&|it| {
            it.p_type(LE) == elf::PT_LOAD && offset.wrapping_sub(it.p_offset(LE)) < it.p_filesz(LE)
        })?;
        let code_start = addr.wrapping_sub(offset.wrapping_sub(code.p_offset(LE)));
        let bias = code_start.wrapping_sub(code.p_vaddr(LE));
        // Only the section headers, which are not loaded, tell where `.eh_frame` ends.
        let rest_of_segment = |start: u64| {
            let distance_in =
                |it: &ProgramHeader64<LE>| start.wrapping_sub(bias).wrapping_sub(it.p_vaddr(LE));
            let segment = find_segment(&|it| {
                it.p_type(LE) == elf::PT_LOAD && distance_in(it) < it.p_filesz(LE)
            })?;
            let len = segment.p_filesz(LE) - distance_in(&segment);
            // A file that was mapped as data has the same headers, and its segments elsewhere.
            read::<1>(memory, start)?;
            read::<1>(memory, start.checked_add(len - 1)?)?;
            let start = ptr::with_exposed_provenance(to_usize(start));
            // SAFETY: the bytes lie in a segment of an object that the interrupted thread is running in. It stays loaded, and
            // nothing writes its tables.
            Some(unsafe { slice::from_raw_parts(start, to_usize(len)) })
        };

        let index = find_segment(&|it| it.p_type(LE) == elf::PT_GNU_EH_FRAME)?;
        let index_at = bias.wrapping_add(index.p_vaddr(LE));
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_at);
        let index =
            EhFrameHdr::new(rest_of_segment(index_at)?, LittleEndian).parse(&bases, 8).ok()?;
        let frames_at = index.eh_frame_ptr().direct().ok()?;
        let mut frames = EhFrame::new(rest_of_segment(frames_at)?, LittleEndian);
        if cfg!(target_arch = "aarch64") {
            frames.set_vendor(Vendor::AArch64);
        }
        Some(Self { code: mapping.range, index, frames, bases: bases.set_eh_frame(frames_at) })
    }

    pub(super) fn covers(&self, addr: u64) -> bool {
        self.code.contains(&addr)
    }

    pub(super) fn entry_for(&self, addr: u64) -> Option<FrameDescriptionEntry<Slice>> {
        let table = self.index.table()?;
        table.fde_for_address(&self.frames, &self.bases, addr, EhFrame::cie_from_offset).ok()
    }
}

/// The bytes at `addr`, if they are mapped.
pub(super) fn read<const N: usize>(memory: &File, addr: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    let count = rustix::io::pread(memory, &mut bytes[..], addr).ok()?;
    (count == N).then_some(bytes)
}

/// A line of `/proc/self/maps`.
struct Mapping {
    range: Range<u64>,
    is_executable: bool,
    /// Where it starts in its file.
    offset: u64,
    inode: u64,
}

impl Mapping {
    /// The line may lack its path.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ');
        let number = |field: Option<&[u8]>, radix| {
            u64::from_str_radix(str::from_utf8(field?).ok()?, radix).ok()
        };
        let mut ends = fields.next()?.split(|&byte| byte == b'-');
        let range = number(ends.next(), 16)?..number(ends.next(), 16)?;
        let is_executable = fields.next()?.contains(&b'x');
        let offset = number(fields.next(), 16)?;
        let _device = fields.next();
        Some(Self { range, is_executable, offset, inode: number(fields.next(), 10)? })
    }
}

/// The executable mapping that holds `addr`, and the address of the start of its file.
fn find_mapping(maps: &File, addr: u64) -> Option<(Mapping, u64)> {
    let mut file_start = None;
    let mut position = 0;
    let mut chunk = [0; 1024];
    // This has room for every field before the path.
    let mut line = [0; 128];
    let mut line_len = 0;
    loop {
        let count = rustix::io::pread(maps, &mut chunk[..], position).ok()?;
        if count == 0 {
            return None;
        }
        position += count as u64;
        for &byte in chunk.iter().take(count) {
            if byte != b'\n' {
                if let Some(slot) = line.get_mut(line_len) {
                    *slot = byte;
                    line_len += 1;
                }
                continue;
            }
            let mapping = Mapping::parse(&line[..line_len])?;
            line_len = 0;
            // Anonymous memory, which may lie between two segments, has neither an offset nor an inode. Nor has the vDSO.
            let holds_addr = mapping.range.contains(&addr);
            if mapping.offset == 0 && (mapping.inode != 0 || holds_addr) {
                file_start = Some((mapping.range.start, mapping.inode));
            }
            if holds_addr {
                let (start, inode) = file_start?;
                return (mapping.is_executable && inode == mapping.inode)
                    .then_some((mapping, start));
            }
        }
    }
}
