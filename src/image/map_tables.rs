//! Finding the tables of map types and map names with which an x86-64 program launches a kernel.
//!
//! The tables have no symbols. The code that launches a kernel takes their addresses just before that of the
//! kernel's key, `.KERNEL.region_id`, and a table ends where the code takes another address.

use std::collections::{BTreeSet, HashMap};
use std::ffi::CStr;

use object::read::elf::ElfFile64;
use object::{
    Architecture, LittleEndian, Object, ObjectKind, ObjectSection, ObjectSymbol, ObjectSymbolTable,
    ReadRef, RelocationTarget, SectionKind,
};

use crate::shared::openmp_abi::map;
use crate::support::bytes::{self, to_usize};

/// How many tables near a launch are offered. In a loop, the compiler may take the addresses of several ahead of time.
const MAX_CANDIDATES: usize = 16;

/// One entry of a construct's `map` clauses, implicit ones included.
#[derive(Clone, Debug)]
pub(crate) struct MapEntry {
    /// See [`map`].
    pub(crate) bits: u64,
    /// As the compiler spells it, between semicolons.
    pub(crate) name: String,
}

/// An instruction that takes an address.
#[derive(Clone, Copy)]
struct Reference {
    at: u64,
    target: u64,
}

/// A program's data, and the places where its code refers to that.
pub(super) struct MapTables<'a> {
    /// The address and the content of each section of data.
    data: Vec<(u64, &'a [u8])>,
    /// The pointers that the loader writes, by their addresses.
    pointers: HashMap<u64, u64>,
    /// In the order of the code.
    references: Vec<Reference>,
    targets: BTreeSet<u64>,
    /// The address of each kernel's key.
    keys: HashMap<&'a str, u64>,
    /// The address of each function.
    functions: BTreeSet<u64>,
}

impl<'a> MapTables<'a> {
    /// `None` unless this is an x86-64 program or library that launches kernels, and has its symbols.
    pub(super) fn of(elf: &ElfFile64<'a, LittleEndian, impl ReadRef<'a>>) -> Option<Self> {
        let mut keys = HashMap::new();
        let mut functions = BTreeSet::new();
        for symbol in elf.symbols() {
            let kernel =
                symbol.name().ok().and_then(|it| it.strip_prefix('.')?.strip_suffix(".region_id"));
            if let Some(kernel) = kernel {
                keys.insert(kernel, symbol.address());
            } else if symbol.kind() == object::SymbolKind::Text {
                functions.insert(symbol.address());
            }
        }
        if keys.is_empty() || elf.architecture() != Architecture::X86_64 {
            return None;
        }
        let sections = |kinds: &[SectionKind]| -> Vec<(u64, &'a [u8])> {
            let chosen = elf.sections().filter(|section| kinds.contains(&section.kind()));
            chosen.filter_map(|section| Some((section.address(), section.data().ok()?))).collect()
        };
        let mut tables = Self {
            data: sections(&[
                SectionKind::Data,
                SectionKind::ReadOnlyData,
                SectionKind::ReadOnlyString,
            ]),
            pointers: pointers_in(elf),
            references: Vec::new(),
            targets: BTreeSet::new(),
            keys,
            functions,
        };
        for (start, code) in sections(&[SectionKind::Text]) {
            tables.add_references(start, code, elf.kind() == ObjectKind::Executable);
        }
        tables.references.sort_by_key(|it| it.at);
        Some(tables)
    }

    /// The symbols of the kernels that the program launches.
    pub(super) fn kernels(&self) -> impl Iterator<Item = &'a str> {
        self.keys.keys().copied()
    }

    /// The tables of launches in the function that launches `kernel`, the most likely first.
    pub(super) fn near(&self, kernel: &str) -> Vec<Vec<MapEntry>> {
        let key = self.keys.get(kernel);
        let Some(launch) = self.references.iter().find(|it| Some(&it.target) == key) else {
            return Vec::new();
        };
        let start = self.functions.range(..=launch.at).next_back().copied().unwrap_or(0);
        let end =
            self.functions.range(launch.at..).find(|&&it| it != start).copied().unwrap_or(u64::MAX);
        let first_from = |address| self.references.partition_point(|it| it.at < address);
        let references = &self.references[first_from(start)..first_from(end)];
        let table = |names_at: Reference| {
            let names = self.names(names_at.target)?;
            let types = nearest_first(references, names_at.at)
                .find_map(|it| self.types_of_launch(it.target, names.len()))?;
            Some(types.into_iter().zip(names).map(|(bits, name)| MapEntry { bits, name }).collect())
        };
        nearest_first(references, launch.at).filter_map(table).take(MAX_CANDIDATES).collect()
    }

    /// Instructions are not decoded. Bytes that only look like a reference hardly ever lead to a table.
    fn add_references(&mut self, start: u64, code: &[u8], has_fixed_addresses: bool) {
        const LEA: u8 = 0x8d;
        const LOAD: u8 = 0x8b;
        const STORE_CONSTANT: u8 = 0xc7;
        for (at, window) in (0..).map(|offset| start.wrapping_add(offset)).zip(code.windows(6)) {
            let &[opcode, mode, a, b, c, d] = window else { continue };
            let operand = i32::from_le_bytes([a, b, c, d]);
            let relative = at.wrapping_add(6).wrapping_add_signed(operand.into());
            let is_relative = mode & 0xc7 == 0x05;
            let target = match opcode {
                LEA if is_relative => Some(relative),
                // A library gets the address of a key from its global offset table.
                LOAD if is_relative => self.pointers.get(&relative).copied(),
                // The constant that a `mov` puts in a register, or on the stack after up to six bytes that say where.
                _ if has_fixed_addresses => {
                    let before = &code[..to_usize(at.wrapping_sub(start)) + 2];
                    let is_constant = mode & 0xf8 == 0xb8
                        || before.iter().rev().take(7).any(|&it| it == STORE_CONSTANT);
                    is_constant.then_some(operand.cast_unsigned().into())
                }
                _ => None,
            };
            if let Some(target) = target.filter(|&it| self.bytes_at(it).is_some()) {
                self.references.push(Reference { at, target });
                self.targets.insert(target);
            }
        }
    }

    /// The table of map names at `start`, if there is one.
    fn names(&self, start: u64) -> Option<Vec<String>> {
        let name = |pointer: u64| {
            let text = CStr::from_bytes_until_nul(self.bytes_at(pointer)?).ok()?.to_str().ok()?;
            (text.starts_with(';') && text.ends_with(";;")).then(|| text.to_owned())
        };
        let names: Vec<_> = self.words(start).map_while(name).collect();
        (!names.is_empty()).then_some(names)
    }

    /// The table of `count` map types at `start`, if there is one and it is for a kernel.
    fn types_of_launch(&self, start: u64, count: usize) -> Option<Vec<u64>> {
        let types: Vec<u64> = self.words(start).take(count).collect();
        let is_valid = |(index, &bits): (u64, &u64)| {
            let parent = bits >> map::MEMBER_OF_SHIFT;
            let has_purpose = bits & (map::TARGET_PARAM | map::ATTACH) != 0 || parent != 0;
            bits & !map::KNOWN == 0 && has_purpose && parent <= index
        };
        // The start of a longer table is not it. Only a member's type cannot be taken for whatever else may follow.
        let is_member = |bits: u64| (1..=count as u64).contains(&(bits >> map::MEMBER_OF_SHIFT));
        let goes_on = self.words(start).nth(count).is_some_and(is_member);
        (types.len() == count && !goes_on && (0..).zip(&types).all(is_valid)).then_some(types)
    }

    /// The words from `start` on, as they are once the program is loaded, up to the next address that the code takes.
    fn words(&self, start: u64) -> impl Iterator<Item = u64> {
        let end = self.targets.range(start..).nth(1).copied().unwrap_or(u64::MAX);
        let words = self.bytes_at(start).unwrap_or_default().chunks_exact(8);
        (start..end).step_by(8).zip(words).map(|(address, word)| {
            self.pointers.get(&address).copied().unwrap_or_else(|| bytes::word(word))
        })
    }

    /// The data from `address` to the end of its section.
    fn bytes_at(&self, address: u64) -> Option<&'a [u8]> {
        self.data.iter().find_map(|&(start, content)| {
            content.get(to_usize(address.checked_sub(start)?)..).filter(|rest| !rest.is_empty())
        })
    }
}

/// Those before `at` from the last on, and then those after it.
fn nearest_first(references: &[Reference], at: u64) -> impl Iterator<Item = Reference> {
    let (before, after) = references.split_at(references.partition_point(|it| it.at < at));
    before.iter().rev().chain(after).copied()
}

/// The pointers into the file itself that the loader writes, by their addresses.
fn pointers_in<'a>(elf: &ElfFile64<'a, LittleEndian, impl ReadRef<'a>>) -> HashMap<u64, u64> {
    let symbols = elf.dynamic_symbol_table();
    let pointer = |(address, relocation): (u64, object::Relocation)| {
        let base = match relocation.target() {
            RelocationTarget::Symbol(index) => {
                symbols.as_ref()?.symbol_by_index(index).ok()?.address()
            }
            _ => 0,
        };
        Some((address, base.wrapping_add_signed(relocation.addend())))
    };
    elf.dynamic_relocations().into_iter().flatten().filter_map(pointer).collect()
}
