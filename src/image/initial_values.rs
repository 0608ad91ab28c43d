//! What the variables of an image start as, according to its file.

use std::collections::HashMap;

use object::read::elf::ElfSymbol64;
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol};

use super::gpu::{GpuImage, is_variable};
use super::loader_pointers::LoaderPointers;
use super::stable_name;
use crate::support::bytes::to_usize;

/// The bytes that a loader fills in for one pointer.
const POINTER_SIZE: usize = 8;

/// All names of what a pointer points to, each with the distance from there. A host image's literal has none.
type Pointee = Vec<(String, i64)>;

pub(crate) struct InitialValue {
    /// Without pointers, whose bits differ from build to build, and without the zeros at the end, so
    /// that an array with no initialiser costs nothing.
    bytes: Vec<u8>,
    /// By their offsets.
    pointers: Vec<(u64, Pointee)>,
}

impl InitialValue {
    /// Those of all variables, by name. What is no ELF file has none.
    pub(crate) fn all_in(image: &[u8]) -> HashMap<String, Self> {
        let Ok(image) = GpuImage::parse(image) else { return HashMap::new() };
        let (file, literals) = (&image.0, image.literals().collect::<HashMap<_, _>>());
        let filled = LoaderPointers::of(file);
        // A GPU image numbers its literals, so they go by their content.
        let identify = |name: &str| {
            literals.get(name).map_or_else(|| stable_name(name), |it| it.escape_ascii().to_string())
        };
        let value_of = |symbol: ElfSymbol64<'_, '_, LE>| {
            let section = file.section_by_index(symbol.section_index()?).ok()?;
            let (start, size) = (symbol.address(), symbol.size());
            let mut bytes = match section.file_range() {
                Some(_) => section.data_range(start, size).ok()??.to_vec(),
                None => Vec::new(),
            };
            let mut pointers = Vec::new();
            for (offset, targets) in filled.inside(&symbol) {
                bytes
                    .iter_mut()
                    .skip(to_usize(offset))
                    .take(POINTER_SIZE)
                    .for_each(|byte| *byte = 0);
                let names = targets.iter().map(|&(name, distance)| (identify(name), distance));
                pointers.push((offset, names.collect()));
            }
            bytes.truncate(without_zeros_at_end(&bytes).len());
            Some((symbol.name().ok()?.to_owned(), Self { bytes, pointers }))
        };
        file.symbols()
            .chain(file.dynamic_symbols())
            .filter(is_variable)
            .filter_map(value_of)
            .collect()
    }

    /// Whether another build starts the variable in the same way, as far as its symbols tell.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let alike = |((at, ours), (other_at, theirs)): (&(u64, Pointee), &(u64, Pointee))| {
            at == other_at
                && (ours.is_empty()
                    || theirs.is_empty()
                    || ours.iter().any(|name| theirs.contains(name)))
        };
        self.bytes == other.bytes
            && self.pointers.len() == other.pointers.len()
            && self.pointers.iter().zip(&other.pointers).all(alike)
    }

    /// Whether it is surely `value`, which one with pointers never is.
    pub(crate) fn is(&self, value: &[u8]) -> bool {
        self.pointers.is_empty() && self.bytes == without_zeros_at_end(value)
    }
}

fn without_zeros_at_end(value: &[u8]) -> &[u8] {
    &value[..value.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}
