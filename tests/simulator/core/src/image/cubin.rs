//! Real cubins. Their variables have memory and their kernels parameters, but no code runs.

use std::collections::HashMap;

use object::read::elf::{ElfFile64, Sym};
use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex, SymbolKind,
};

use super::{Body, Kernel, Symbol, Symbols};
use crate::memory::{map_pages, pointer, protect};
use crate::{INVALID_IMAGE, OUT_OF_MEMORY, Outcome};

const VARIABLE_SECTIONS: [&str; 3] = [".nv.global", ".nv.global.init", ".nv.constant3"];
const IS_KERNEL: u8 = 0x10;

/// An attribute of this format has its value's length in its last two bytes, and the value after them.
const WITH_LENGTH: u8 = 4;
const MAX_THREADS: u8 = 0x05;
const PARAMETER: u8 = 0x17;
const LARGE_PARAMETER: u8 = 0x45;

type File<'a> = ElfFile64<'a, LittleEndian>;

pub(super) fn load(image: &[u8]) -> Outcome<Symbols> {
    let file = File::parse(image).map_err(|_| INVALID_IMAGE)?;
    // Each section goes to pages of its own, since no driver promises to keep them together.
    let mut bases = HashMap::new();
    for section in file.sections().filter(|section| section.size() > 0) {
        let (name, len) = (section.name().unwrap_or_default(), section.size() as usize);
        let holds_variables = VARIABLE_SECTIONS.contains(&name);
        if holds_variables || name.starts_with(".text.") {
            bases.insert(section.index(), map_pages(0, len, 0).ok_or(OUT_OF_MEMORY)?);
        }
        if holds_variables {
            let (base, content) = (bases[&section.index()], section.data().unwrap_or_default());
            protect(base, len, true);
            // SAFETY: the pages are new, and as long as the section.
            unsafe { pointer(base).copy_from_nonoverlapping(content.as_ptr(), content.len()) };
        }
    }
    fill_in_pointers(&file, &bases).ok_or(INVALID_IMAGE)?;

    let symbols = file.symbols().filter_map(|symbol| {
        let (name, base) = (symbol.name().ok()?, bases.get(&symbol.section_index()?)?);
        let (addr, len) = (base + symbol.address() as usize, symbol.size() as usize);
        let loaded = match symbol.kind() {
            SymbolKind::Data => Symbol::Variable { addr, len, is_local: symbol.is_local() },
            _ if symbol.elf_symbol().st_other().0 & IS_KERNEL != 0 => {
                Symbol::Kernel(kernel(&file, name)?)
            }
            _ => return None,
        };
        Some((name.to_owned(), loaded))
    });
    Ok(symbols.collect())
}

fn fill_in_pointers(file: &File<'_>, bases: &HashMap<SectionIndex, usize>) -> Option<()> {
    for section in VARIABLE_SECTIONS.iter().filter_map(|name| file.section_by_name(name)) {
        for (offset, relocation) in section.relocations() {
            let RelocationTarget::Symbol(index) = relocation.target() else { return None };
            let symbol = file.symbol_by_index(index).ok()?;
            let target = *bases.get(&symbol.section_index()?)? as u64 + symbol.address();
            section.data_range(offset, 8).ok()??;
            let word = pointer(bases[&section.index()] + offset as usize).cast::<[u8; 8]>();
            // SAFETY: the word lies in the section's pages. It holds the addend unless the entry does.
            unsafe {
                let value = target.wrapping_add(u64::from_le_bytes(word.read()));
                word.write(value.wrapping_add_signed(relocation.addend()).to_le_bytes());
            }
        }
    }
    Some(())
}

fn kernel(file: &File<'_>, name: &str) -> Option<Kernel> {
    let mut rest = file.section_by_name(&format!(".nv.info.{name}"))?.data().ok()?;
    let mut kernel = Kernel { body: Body::Foreign, layout: Vec::new(), max_threads: None };
    while let Some((&[format, attribute, low, high], after)) = rest.split_first_chunk() {
        let len = if format == WITH_LENGTH { u16::from_le_bytes([low, high]) } else { 0 };
        let value;
        (value, rest) = after.split_at_checked(len.into())?;
        let words: Vec<u32> =
            value.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it)).collect();
        match (attribute, &words[..]) {
            (MAX_THREADS, &[x, y, z]) => kernel.max_threads = (x * y * z).try_into().ok(),
            (PARAMETER, &[_, ordinal_and_offset, bits]) => {
                kernel.layout.push((ordinal_and_offset as usize >> 16, bits as usize >> 18));
            }
            (LARGE_PARAMETER, &[_, ordinal_and_offset, size]) => {
                kernel.layout.push((ordinal_and_offset as usize >> 16, size as usize & 0xffff));
            }
            _ => {}
        }
    }
    kernel.layout.sort_unstable();
    Some(kernel)
}
