//! A device as the source of what is stored in a recording, or compared with one.

use crate::device::{Access, Memory};
use crate::error::Result;
use crate::recording::{MemorySource, Reading};

impl MemorySource for &Access<'_> {
    type Piece = Memory;

    fn plan(&mut self, pieces: &[Memory]) -> Result<Vec<Reading>> {
        Ok(pieces.iter().map(|memory| Reading::Whole(memory.len())).collect())
    }

    fn read(&self, memory: &Memory, offset: u64, to: &mut [u8]) -> Result<()> {
        Access::read(self, memory, offset, to)
    }
}
