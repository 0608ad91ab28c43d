//! Changing a copy of a shared object, so that the loader treats it as a replay needs.

use object::elf::{self, Dyn64, ProgramHeader64, Rela64, SectionHeader64, Sym64};
use object::read::elf::{Dyn, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, Pod, U64};

use super::SharedObject;
use crate::model::DeviceAddr;

/// The dynamic tags whose values are addresses.
const ADDRESS_TAGS: [elf::DynamicTag; 16] = [
    elf::DT_PLTGOT,
    elf::DT_HASH,
    elf::DT_STRTAB,
    elf::DT_SYMTAB,
    elf::DT_RELA,
    elf::DT_INIT,
    elf::DT_FINI,
    elf::DT_JMPREL,
    elf::DT_INIT_ARRAY,
    elf::DT_FINI_ARRAY,
    elf::DT_GNU_HASH,
    elf::DT_VERSYM,
    elf::DT_VERDEF,
    elf::DT_VERNEED,
    elf::DT_TLSDESC_PLT,
    elf::DT_TLSDESC_GOT,
];

/// The relocations whose addend is an address, and the one whose target holds an address until its first use.
const RELATIVE: [elf::RelocationType; 2] = if cfg!(target_arch = "aarch64") {
    [elf::R_AARCH64_RELATIVE, elf::R_AARCH64_IRELATIVE]
} else {
    [elf::R_X86_64_RELATIVE, elf::R_X86_64_IRELATIVE]
};
const JUMP_SLOT: elf::RelocationType =
    if cfg!(target_arch = "aarch64") { elf::R_AARCH64_JUMP_SLOT } else { elf::R_X86_64_JUMP_SLOT };

/// A shared object, and the copy that is being changed. Nothing changes its place in the file.
pub(crate) struct Rewrite<'a> {
    original: &'a SharedObject<'a>,
    copy: Vec<u8>,
}

impl<'a> Rewrite<'a> {
    pub(crate) fn of(original: &'a SharedObject<'a>) -> Self {
        Self { original, copy: original.file.data().to_vec() }
    }

    pub(crate) fn finish(self) -> Vec<u8> {
        self.copy
    }

    /// Binds the image's references to its own definitions, as they are on a GPU. Otherwise a global
    /// named `index` or `y1` would turn out to be the C library's function.
    pub(crate) fn bind_to_itself(&mut self) {
        self.edit(self.original.file.elf_dynamic_symbol_table().symbols(), |symbol| {
            // The loader would let all images share one copy of such a symbol.
            if symbol.st_bind() == elf::STB_GNU_UNIQUE {
                symbol.set_st_info(elf::STB_GLOBAL, symbol.st_type());
            }
            if symbol.st_bind() == elf::STB_GLOBAL
                && !symbol.is_undefined(LE)
                && symbol.st_visibility() == elf::STV_DEFAULT
            {
                symbol.st_other = symbol.st_other.with_visibility(elf::STV_PROTECTED);
            }
        });
    }

    /// Binds the image's calls of another library's function to `replacement`.
    pub(crate) fn redirect(&mut self, function: &str, replacement: usize) {
        let table = self.original.file.elf_dynamic_symbol_table();
        self.edit(table.symbols(), |symbol| {
            if symbol.is_undefined(LE) && table.symbol_name(LE, symbol) == Ok(function.as_bytes()) {
                // The loader looks no further for a hidden symbol, and adds nothing to an absolute one.
                symbol.st_other = symbol.st_other.with_visibility(elf::STV_HIDDEN);
                symbol.st_shndx.set(LE, elf::SHN_ABS);
                symbol.st_value.set(LE, replacement as u64);
            }
        });
    }

    /// Keeps the loader from searching for the image's libraries, so that it makes do with what is
    /// loaded. It insists on those from which a version of a symbol is needed.
    pub(crate) fn forget_dependencies(&mut self) {
        let file = &self.original.file;
        let (Ok(table), Ok(needs)) =
            (file.elf_dynamic_table(), file.elf_section_table().gnu_verneed(LE, file.data()))
        else {
            return;
        };
        let needs = needs.into_iter().flat_map(|(needs, _)| needs).map_while(Result::ok);
        let versioned: Vec<_> =
            needs.filter_map(|(need, _)| need.file(LE, *table.strings()).ok()).collect();
        self.edit(self.dynamic_entries(), |entry| {
            if entry.tag(LE) == elf::DT_NEEDED
                && entry.string(LE, *table.strings()).is_ok_and(|name| !versioned.contains(&name))
            {
                // The loader has no use for this one.
                entry.d_tag.set(LE, elf::DT_CHECKSUM);
            }
        });
    }

    /// Gives the image the addresses from `start` on, which the loader takes if they are free. An
    /// image with packed relocations is left as it is.
    pub(crate) fn move_to(&mut self, start: DeviceAddr) {
        let file = &self.original.file;
        let (segments, sections) =
            (file.elf_program_headers(), file.elf_section_table().iter().as_slice());
        let loaded = || segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
        let distance =
            start.get().wrapping_sub(loaded().map(|it| it.p_vaddr(LE)).min().unwrap_or(0));
        let is_understood =
            |entry: &Dyn64<LE>| ![elf::DT_REL, elf::DT_RELR].contains(&entry.tag(LE));
        if !self.dynamic_entries().iter().all(is_understood) {
            return;
        }
        let shift = |field: &mut U64<LE>| field.set(LE, field.get(LE).wrapping_add(distance));

        self.edit(segments, |segment: &mut ProgramHeader64<LE>| {
            if segment.p_type(LE) != elf::PT_GNU_STACK {
                shift(&mut segment.p_vaddr);
                shift(&mut segment.p_paddr);
                // The old addresses may have been aligned to more than the new ones are.
                segment
                    .p_align
                    .set(LE, segment.p_align(LE).min(1 << distance.trailing_zeros().min(63)));
            }
        });
        self.edit(sections, |section: &mut SectionHeader64<LE>| {
            if section.sh_flags(LE).contains(elf::SHF_ALLOC) {
                shift(&mut section.sh_addr);
            }
        });
        self.edit(self.dynamic_entries(), |entry| {
            if ADDRESS_TAGS.contains(&entry.tag(LE)) {
                shift(&mut entry.d_val);
            }
        });
        for table in [file.elf_dynamic_symbol_table(), file.elf_symbol_table()] {
            self.edit(table.symbols(), |symbol: &mut Sym64<LE>| {
                if !symbol.is_undefined(LE)
                    && !symbol.is_absolute(LE)
                    && symbol.st_type() != elf::STT_TLS
                {
                    shift(&mut symbol.st_value);
                }
            });
        }
        let tables =
            sections.iter().filter(|section| section.sh_flags(LE).contains(elf::SHF_ALLOC));
        for (relocations, _) in tables.filter_map(|section| section.rela(LE, file.data()).ok()?) {
            self.edit(relocations, |relocation: &mut Rela64<LE>| {
                shift(&mut relocation.r_offset);
                if RELATIVE.contains(&relocation.r_type(LE, false)) {
                    let addend = relocation.r_addend.get(LE).wrapping_add_unsigned(distance);
                    relocation.r_addend.set(LE, addend);
                }
            });
            for relocation in relocations.iter().filter(|it| it.r_type(LE, false) == JUMP_SLOT) {
                let addr = relocation.r_offset.get(LE);
                let slot = loaded()
                    .find_map(|segment| segment.data_range(LE, file.data(), addr, 8).ok()?);
                self.edit(
                    slot.and_then(|slot| object::slice_from_all_bytes(slot).ok())
                        .unwrap_or_default(),
                    shift,
                );
            }
        }
    }

    fn dynamic_entries(&self) -> &'a [Dyn64<LE>] {
        self.original.file.elf_dynamic_table().map(|table| table.dynamics()).unwrap_or_default()
    }

    /// Changes the copy's counterpart of each entry of a table in the original.
    fn edit<T: Pod>(&mut self, table: &[T], change: impl FnMut(&mut T)) {
        let start = table.as_ptr().addr().wrapping_sub(self.original.file.data().as_ptr().addr());
        // An empty table may point anywhere.
        let rest = self.copy.get_mut(start..).unwrap_or_default();
        if let Ok((entries, _)) = object::slice_from_bytes_mut(rest, table.len()) {
            entries.iter_mut().for_each(change);
        }
    }
}
