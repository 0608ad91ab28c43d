//! Real AMD code objects, loaded in one piece as ROCr does. Their variables have memory and their kernels parameters, but no code runs.

use std::collections::BTreeMap;

use object::read::elf::ElfFile64;
use object::{
    LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable,
    RelocationTarget, SymbolKind,
};
use serde_json::Value;

use super::{Body, Image, Kernel, Symbol};
use crate::memory::{map_pages, pointer, protect};
use crate::{INVALID_IMAGE, OUT_OF_MEMORY, Outcome};

type File<'a> = ElfFile64<'a, LittleEndian>;

pub(super) fn load(image: &[u8]) -> Outcome<Image> {
    let file = File::parse(image).map_err(|_| INVALID_IMAGE)?;
    let len =
        file.segments().map(|it| it.address() + it.size()).max().ok_or(INVALID_IMAGE)? as usize;
    let base = map_pages(0, len, 0).ok_or(OUT_OF_MEMORY)?;
    protect(base, len, true);
    // SAFETY: the pages are new, and nothing else knows of them.
    let memory = unsafe { std::slice::from_raw_parts_mut(pointer(base), len) };
    for segment in file.segments() {
        let content = segment.data().map_err(|_| INVALID_IMAGE)?;
        memory[segment.address() as usize..][..content.len()].copy_from_slice(content);
    }
    for (offset, relocation) in file.dynamic_relocations().into_iter().flatten() {
        let target = match relocation.target() {
            RelocationTarget::Symbol(index) => {
                file.dynamic_symbol_table().unwrap().symbol_by_index(index).unwrap().address()
            }
            _ => 0,
        };
        let addr = (base as u64 + target).wrapping_add_signed(relocation.addend());
        memory[offset as usize..][..8].copy_from_slice(&addr.to_le_bytes());
    }

    let mut kernels = kernels(&file).ok_or(INVALID_IMAGE)?;
    let symbols = file.dynamic_symbols().filter_map(|symbol| {
        let name = symbol.name().ok()?;
        let loaded = match symbol.kind() {
            // A kernel's descriptor is no variable.
            SymbolKind::Data if name.strip_suffix(".kd").is_none() => Symbol::Variable {
                addr: base + symbol.address() as usize,
                len: symbol.size() as usize,
                is_local: false,
            },
            _ => Symbol::Kernel(kernels.remove(name)?),
        };
        Some((name.to_owned(), loaded))
    });
    Ok(Image { symbols: symbols.collect(), extent: Some(base..base + len) })
}

/// From the metadata, which follows the note's header and its owner's name.
fn kernels(file: &File<'_>) -> Option<BTreeMap<String, Kernel>> {
    let metadata: Value =
        rmp_serde::from_slice(file.section_by_name(".note")?.data().ok()?.get(20..)?).ok()?;
    let number = |value: &Value| value.as_u64().unwrap() as usize;
    let kernels = metadata["amdhsa.kernels"].as_array()?.iter().map(|kernel| {
        let args = kernel[".args"].as_array().into_iter().flatten();
        let declared = args.filter(|it| !it[".value_kind"].as_str().unwrap().starts_with("hidden"));
        let layout = declared.map(|it| (number(&it[".offset"]), number(&it[".size"]))).collect();
        let max_threads = number(&kernel[".max_flat_workgroup_size"]).try_into().ok();
        (
            kernel[".name"].as_str().unwrap().to_owned(),
            Kernel { body: Body::Foreign, layout, max_threads },
        )
    });
    Some(kernels.collect())
}
