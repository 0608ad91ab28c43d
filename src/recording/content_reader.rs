//! Recorded bytes as a stream.

use std::io::{self, BufRead, ErrorKind, Read, Seek, SeekFrom};

use super::Content;
use super::native::CHUNK_LEN;
use crate::error::Result;
use crate::support::bytes::to_usize;

/// From [`Content::reader`]. Damage gives [`ErrorKind::InvalidData`], with this crate's error inside.
#[derive(Clone, Debug)]
pub struct ContentReader {
    content: Content,
    position: u64,
    /// The chunk that was read last, and its offset.
    chunk: Vec<u8>,
    chunk_start: u64,
}

impl ContentReader {
    pub(super) fn new(content: Content) -> Self {
        Self { content, position: 0, chunk: Vec::new(), chunk_start: 0 }
    }

    /// Like [`Content::read`], but many small reads from one chunk read that once.
    pub(crate) fn read_at(&mut self, offset: u64, to: &mut [u8]) -> Result<()> {
        if to.len() < CHUNK_LEN
            && offset < self.content.len()
            && let Some(bytes) = self.rest_of_chunk(offset)?.get(..to.len())
        {
            to.copy_from_slice(bytes);
            return Ok(());
        }
        self.content.read(offset, to)
    }

    /// `position` lies in the content.
    fn rest_of_chunk(&mut self, position: u64) -> Result<&[u8]> {
        let start = position - position % CHUNK_LEN as u64;
        if self.chunk.is_empty() || self.chunk_start != start {
            let mut chunk = vec![0; CHUNK_LEN.min(to_usize(self.content.len() - start))];
            self.content.read(start, &mut chunk)?;
            (self.chunk, self.chunk_start) = (chunk, start);
        }
        Ok(&self.chunk[to_usize(position - start)..])
    }
}

impl BufRead for ContentReader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.position >= self.content.len() {
            return Ok(&[]);
        }
        self.rest_of_chunk(self.position)
            .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
    }

    fn consume(&mut self, count: usize) {
        self.position = self.position.saturating_add(count as u64);
    }
}

impl Read for ContentReader {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(to).inspect(|&count| self.consume(count))
    }
}

impl Seek for ContentReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(distance) => self.content.len().checked_add_signed(distance),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
        };
        self.position = position.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
