//! A device as the source of what is stored in a recording, or compared with one.

use std::ops::Range;

use crate::device::{Access, Memory, Program};
use crate::error::Result;
use crate::image::ImageKind;
use crate::recording::ReadInOrder;
use crate::recording::native::Writer;
use crate::recording::{GlobalDraft, ImageDraft, MemorySource, Reading, RegionDraft};

impl MemorySource for &Access<'_> {
    type Piece = Memory;

    fn plan(&mut self, pieces: &[Memory]) -> Result<Vec<Reading>> {
        Ok(pieces.iter().map(|memory| Reading::Whole(memory.len())).collect())
    }

    fn read(&self, memory: &Memory, offset: u64, to: &mut [u8]) -> Result<()> {
        Access::read(self, memory, offset, to)
    }

    fn hash(&self, pieces: &[&Memory]) -> Result<Vec<Option<Vec<u128>>>> {
        Access::hash(self, pieces)
    }

    fn in_order(&self, parts: &[(&Memory, Range<u64>)]) -> Result<impl ReadInOrder<Memory>> {
        let mut bulk = self.bulk(parts.iter().map(|(_, it)| it.end - it.start).sum())?;
        bulk.as_mut().map(|it| it.will_read(parts)).transpose()?;
        Ok(move |memory: &Memory, offset, to: &mut [u8]| match &mut bulk {
            Some(bulk) => bulk.read(memory, offset, to),
            None => Access::read(self, memory, offset, to),
        })
    }
}

/// Stores `file`, from which `program` was loaded, and describes that as the launch's image with this `index`, and its globals.
pub(crate) fn draft_program(
    writer: &mut Writer,
    program: &Program,
    file: &[u8],
    index: usize,
) -> Result<(ImageDraft<Memory>, Vec<GlobalDraft<Memory>>)> {
    let image = ImageDraft {
        file: writer.store_bytes(file)?,
        kind: ImageKind::of(file),
        extent: program.extent(),
        data: program
            .unnamed_data()
            .map(|memory| RegionDraft { addr: memory.addr(), memory, allocations: Vec::new() })
            .collect(),
        external_pointers: program.external_pointers().to_vec(),
        libraries: Vec::new(),
    };
    let globals = program.state().map(|(name, memory)| GlobalDraft {
        name: name.to_owned(),
        image: index,
        addr: Some(memory.addr()),
        layout: None,
        memory,
    });
    Ok((image, globals.collect()))
}
