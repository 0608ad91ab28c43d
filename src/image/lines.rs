//! The source line of an address in an image's code.

use std::path::Path;

use gimli::{Dwarf, EndianSlice, LittleEndian, Unit};
use object::{Object, ObjectSegment};

use super::SharedObject;
use super::debug_info::Sections;

impl SharedObject<'_> {
    pub(crate) fn has_line_table(&self) -> bool {
        self.file.section_by_name(".debug_line").is_some()
    }

    /// As `FILE:LINE`, for the code that lies `offset` bytes into the loaded image.
    pub(crate) fn line_at(&self, offset: u64) -> Option<String> {
        let start = self.file.segments().map(|it| it.address()).min()?;
        let address = start.checked_add(offset)?;
        let sections = Sections::of(&self.file).ok()?;
        let dwarf = sections.dwarf();
        let mut headers = dwarf.units();
        std::iter::from_fn(|| headers.next().ok()?)
            .find_map(|header| line_in(&dwarf, &dwarf.unit(header).ok()?, address))
    }
}

fn line_in(
    dwarf: &Dwarf<EndianSlice<'_, LittleEndian>>,
    unit: &Unit<EndianSlice<'_, LittleEndian>>,
    address: u64,
) -> Option<String> {
    let (mut rows, mut last) = (unit.line_program.clone()?.rows(), None::<gimli::LineRow>);
    while let Some((header, &row)) = rows.next_row().ok()? {
        if let Some(found) = last.filter(|it| (it.address()..row.address()).contains(&address)) {
            let (file, text) = (found.file(header)?, |value| {
                dwarf.attr_string(unit, value).ok().map(|it| it.to_string_lossy().into_owned())
            });
            // Directory 0 is the compiler's own, which the command line left out too.
            let directory = file
                .directory(header)
                .filter(|_| file.directory_index() != 0)
                .and_then(text)
                .unwrap_or_default();
            return Some(format!(
                "{}:{}",
                Path::new(&directory).join(text(file.path_name())?).display(),
                found.line()?
            ));
        }
        last = Some(row).filter(|it| !it.end_sequence());
    }
    None
}
