//! What the variables of an image start as, according to its file.

use std::collections::HashMap;

use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol};

use crate::bytes::to_usize;

/// The bytes that a loader fills in for one pointer.
const POINTER_SIZE: usize = 8;

/// Values have no zeros at their end, so that an array without an initialiser costs nothing.
/// Pointers count as null, since they differ from build to build.
pub(crate) struct InitialValues(HashMap<String, Vec<u8>>);

impl InitialValues {
    /// Finds none in what is no ELF file.
    pub(crate) fn of(image: &[u8]) -> Self {
        let Ok(file) = ElfFile64::<LE>::parse(image) else { return Self(HashMap::new()) };
        let mut pointers: Vec<u64> =
            file.dynamic_relocations().into_iter().flatten().map(|(addr, _)| addr).collect();
        pointers.sort_unstable();
        let value_of = |symbol: ElfSymbol64<'_, '_, LE>| {
            let section = file.section_by_index(symbol.section_index()?).ok()?;
            let (start, size) = (symbol.address(), symbol.size());
            let mut value = match section.file_range() {
                Some(_) => section.data_range(start, size).ok()??.to_vec(),
                None => Vec::new(),
            };
            let later = &pointers[pointers.partition_point(|&addr| addr < start)..];
            for offset in later.iter().map(|addr| addr - start).take_while(|&offset| offset < size)
            {
                value
                    .iter_mut()
                    .skip(to_usize(offset))
                    .take(POINTER_SIZE)
                    .for_each(|byte| *byte = 0);
            }
            Some((symbol.name().ok()?.to_owned(), without_zeros_at_end(value)))
        };
        let symbols = file.symbols().chain(file.dynamic_symbols());
        let variables = symbols.filter(|symbol| symbol.kind() == object::SymbolKind::Data);
        Self(variables.filter_map(value_of).collect())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(Vec::as_slice)
    }

    /// Whether the variable starts as `value`.
    pub(crate) fn is(&self, name: &str, value: Vec<u8>) -> bool {
        self.get(name) == Some(&without_zeros_at_end(value))
    }
}

fn without_zeros_at_end(mut value: Vec<u8>) -> Vec<u8> {
    value.truncate(value.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    value
}
