//! The words of an image that its loader fills with addresses, according to its relocations.

use std::collections::BTreeMap;

use object::elf;
use object::read::elf::{ElfFile64, ElfSymbol64, FileHeader};
use object::{
    LittleEndian as LE, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget,
};

use crate::support::bytes;

/// A name of what a pointer points to, and the distance from there.
pub(super) type Target<'data> = (&'data str, i64);

pub(super) struct LoaderPointers<'data> {
    /// By section and address. A literal has no name, and a function may have several.
    targets: BTreeMap<(usize, u64), Vec<Target<'data>>>,
    /// Each section of a cubin counts its addresses from 0. In a shared object, all are section 0 here.
    is_by_section: bool,
}

impl<'data> LoaderPointers<'data> {
    pub(super) fn of(file: &ElfFile64<'data, LE>) -> Self {
        let is_by_section = file.elf_header().e_type(LE) != elf::ET_DYN;
        let targets = if is_by_section { of_sections(file) } else { of_shared_object(file) };
        Self { targets, is_by_section }
    }

    /// Those in a variable or a function, each with its offset there.
    pub(super) fn inside<'a>(
        &'a self,
        symbol: &ElfSymbol64<'data, '_, LE>,
    ) -> impl Iterator<Item = (u64, &'a [Target<'data>])> + use<'a, 'data> {
        let section = symbol.section_index().filter(|_| self.is_by_section).map_or(0, |it| it.0);
        let (start, end) = (symbol.address(), symbol.address().saturating_add(symbol.size()));
        let inside = self.targets.range((section, start)..(section, end));
        inside.map(move |(&(_, addr), targets)| (addr - start, &targets[..]))
    }

    /// The names that a whole section of a cubin points to.
    pub(super) fn in_section(&self, section: usize) -> impl Iterator<Item = &'data str> {
        let inside = self.targets.range((section, 0)..=(section, u64::MAX));
        inside.flat_map(|(_, targets)| targets).map(|&(name, _)| name)
    }

    /// Whether references from code are listed too. A linker resolves those of a shared object.
    pub(super) fn covers_code(&self) -> bool {
        self.is_by_section
    }
}

fn of_sections<'data>(file: &ElfFile64<'data, LE>) -> BTreeMap<(usize, u64), Vec<Target<'data>>> {
    let mut targets = BTreeMap::<_, Vec<_>>::new();
    for section in file.sections() {
        for (offset, relocation) in section.relocations() {
            let RelocationTarget::Symbol(index) = relocation.target() else { continue };
            let distance = if relocation.has_implicit_addend() {
                let word = section.data_range(offset, 8).ok().flatten();
                word.map_or(0, bytes::word).cast_signed()
            } else {
                relocation.addend()
            };
            let name = file.symbol_by_index(index).and_then(|symbol| symbol.name());
            let target = name.ok().map(|name| (name, distance));
            targets.entry((section.index().0, offset)).or_default().extend(target);
        }
    }
    targets
}

fn of_shared_object<'data>(
    file: &ElfFile64<'data, LE>,
) -> BTreeMap<(usize, u64), Vec<Target<'data>>> {
    let mut by_addr = BTreeMap::<u64, Vec<_>>::new();
    let symbols = file.symbols().chain(file.dynamic_symbols());
    for symbol in symbols.filter(|symbol| symbol.is_definition() && symbol.size() > 0) {
        by_addr.entry(symbol.address()).or_default().push(symbol);
    }
    let targets_of = |relocation: &object::Relocation| -> Option<Vec<Target<'data>>> {
        if let RelocationTarget::Symbol(index) = relocation.target() {
            let symbol = file.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
            return Some(vec![(symbol.name().ok()?, relocation.addend())]);
        }
        let addr = relocation.addend().cast_unsigned();
        let (start, symbols) = by_addr.range(..=addr).next_back()?;
        let around = symbols.iter().filter(|symbol| addr - start < symbol.size());
        around.map(|symbol| Some((symbol.name().ok()?, (addr - start).cast_signed()))).collect()
    };
    let relocations = file.dynamic_relocations().into_iter().flatten();
    relocations.map(|(addr, it)| ((0, addr), targets_of(&it).unwrap_or_default())).collect()
}
