//! Content that is stored while it grows, and whose length is only known at the end.

use super::Tree;
use super::pack::{CHUNK_LEN, Chunk, PackWriter};
use crate::error::Result;

#[derive(Default)]
pub(super) struct Stream {
    leaves: Vec<Option<Chunk>>,
    /// Less than a chunk.
    tail: Vec<u8>,
}

impl Stream {
    pub(super) fn len(&self) -> u64 {
        (self.leaves.len() * CHUNK_LEN + self.tail.len()) as u64
    }

    pub(super) fn append(&mut self, packs: &mut PackWriter, mut bytes: &[u8]) -> Result<()> {
        while self.tail.len() + bytes.len() >= CHUNK_LEN {
            let (part, rest) = bytes.split_at(CHUNK_LEN - self.tail.len());
            let leaf = if self.tail.is_empty() {
                packs.put(part)?
            } else {
                packs.put(&[&self.tail, part].concat())?
            };
            self.leaves.push(leaf);
            self.tail.clear();
            bytes = rest;
        }
        self.tail.extend_from_slice(bytes);
        Ok(())
    }

    /// Fills the last chunk up with zeros, so that what follows can share its chunks with other content.
    pub(super) fn align(&mut self, packs: &mut PackWriter) -> Result<()> {
        let padding = self.tail.len().next_multiple_of(CHUNK_LEN) - self.tail.len();
        self.append(packs, &vec![0; padding])
    }

    pub(super) fn finish(self, packs: &mut PackWriter) -> Result<Tree> {
        let len = self.len();
        let mut leaves = self.leaves.into_iter();
        Tree::of_leaves(packs, len, |packs, _, _| {
            leaves.next().map_or_else(|| packs.put(&self.tail), Ok)
        })
    }
}
