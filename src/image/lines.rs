//! The source line at which a kernel has died.

use std::path::Path;

use gimli::{AttributeValue, EndianSlice, LittleEndian, UnitRef};
use object::{Object, ObjectSegment};

use super::SharedObject;
use super::debug_info::Sections;

type Unit<'a> = UnitRef<'a, EndianSlice<'a, LittleEndian>>;

/// Where rustc says that the sources of the standard library, and of the crates that it uses, are.
const RUST_LIBRARY_PATHS: [&str; 2] = ["/rustc/", "/rust/deps/"];

impl SharedObject<'_> {
    pub(crate) fn has_line_table(&self) -> bool {
        self.file.section_by_name(".debug_line").is_some()
    }

    /// As `FILE:LINE`, the innermost line of a call stack that is not in Rust's standard library. `frames` has the distance of each
    /// function's current instruction from the start of the loaded image, from the innermost on.
    pub(crate) fn line_of_stack(&self, frames: &[u64]) -> Option<String> {
        let start = self.file.segments().map(|it| it.address()).min()?;
        let sections = Sections::of(&self.file).ok()?;
        let dwarf = sections.dwarf();
        let mut headers = dwarf.units();
        let units: Vec<_> = std::iter::from_fn(|| headers.next().ok()?)
            .filter_map(|header| dwarf.unit(header).ok())
            .collect();
        let own_line_at = |address: u64| {
            let (unit, line) = units.iter().find_map(|unit| {
                let unit = unit.unit_ref(&dwarf);
                Some((unit, row_at(unit, address)?))
            })?;
            line.if_own(unit).or_else(|| {
                inlined_calls_at(unit, address).iter().rev().find_map(|call| call.if_own(unit))
            })
        };
        frames.iter().find_map(|&offset| own_line_at(start.checked_add(offset)?))
    }
}

struct Line {
    /// An index into the unit's table of files.
    file: u64,
    /// This is 0 for code that belongs to no line.
    number: u64,
}

impl Line {
    /// As `FILE:LINE`, unless it is a line of Rust's standard library.
    fn if_own(&self, unit: Unit<'_>) -> Option<String> {
        let header = unit.line_program.as_ref()?.header();
        let file = header.file(self.file)?;
        let text = |value| unit.attr_string(value).ok().map(|it| it.to_string_lossy().into_owned());
        // Directory 0 is the compiler's own, which the command line left out too.
        let directory = match file.directory_index() {
            0 => String::new(),
            _ => file.directory(header).and_then(text).unwrap_or_default(),
        };
        let path = Path::new(&directory).join(text(file.path_name())?);
        let is_own = self.number != 0 && !is_in_rust_library(unit, &path);
        is_own.then(|| format!("{}:{}", path.display(), self.number))
    }
}

/// With the component `rust-src` installed, rustc names that copy of the sources instead.
fn is_in_rust_library(unit: Unit<'_>, file: &Path) -> bool {
    let directory = unit.comp_dir.map(|it| it.to_string_lossy().into_owned()).unwrap_or_default();
    let path = Path::new(&directory).join(file);
    RUST_LIBRARY_PATHS.iter().any(|prefix| path.starts_with(prefix))
        || path.ancestors().any(|it| it.ends_with("lib/rustlib/src/rust"))
}

fn row_at(unit: Unit<'_>, address: u64) -> Option<Line> {
    let mut rows = unit.line_program.clone()?.rows();
    let mut last = None::<gimli::LineRow>;
    while let Some((_, &row)) = rows.next_row().ok()? {
        if let Some(last) = last
            && (last.address()..row.address()).contains(&address)
        {
            return Some(Line {
                file: last.file_index(),
                number: last.line().map_or(0, u64::from),
            });
        }
        last = (!row.end_sequence()).then_some(row);
    }
    None
}

/// The calls whose inlined code `address` is in, from the outermost on.
fn inlined_calls_at(unit: Unit<'_>, address: u64) -> Vec<Line> {
    let mut calls = Vec::new();
    let mut entries = unit.entries();
    while let Ok(Some(entry)) = entries.next_dfs() {
        if entry.tag() != gimli::DW_TAG_inlined_subroutine {
            continue;
        }
        let Ok(mut ranges) = unit.die_ranges(entry) else { continue };
        let mut ranges = std::iter::from_fn(|| ranges.next().ok()?);
        if ranges.any(|range| (range.begin..range.end).contains(&address))
            && let Some(AttributeValue::FileIndex(file)) = entry.attr_value(gimli::DW_AT_call_file)
            && let Some(number) = entry.attr_value(gimli::DW_AT_call_line)
        {
            calls.push(Line { file, number: number.udata_value().unwrap_or(0) });
        }
    }
    calls
}
