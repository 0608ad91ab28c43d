//! The mock's address space. It is sparse, so that gigabytes cost little until they are written.

use std::collections::BTreeMap;

use bytemuck::Pod;

use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};
use crate::support::bytes::to_usize;

const PAGE: u64 = 4096;

/// What fresh memory holds, since no driver promises zeros.
const GARBAGE: u8 = 0xa5;

/// What a block of memory came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BlockKind {
    Allocation,
    Mapping,
    Image,
}

#[derive(Debug)]
struct Block {
    range: AddrRange,
    source: BlockKind,
    /// What the pages that have never been written hold.
    background: u8,
    /// By offset. An empty one is all zeros.
    pages: BTreeMap<u64, Vec<u8>>,
}

/// A [`MockDevice`](super::MockDevice)'s memory, as its kernels see it.
#[derive(Debug)]
pub struct MockMemory {
    blocks: BTreeMap<DeviceAddr, Block>,
}

impl MockMemory {
    pub(super) fn empty() -> Self {
        Self { blocks: BTreeMap::new() }
    }

    /// Reads a value.
    ///
    /// # Errors
    /// If it does not lie in one live allocation, mapping or variable.
    pub fn read<T: Pod>(&self, addr: DeviceAddr) -> Result<T> {
        let mut value = T::zeroed();
        self.read_bytes(addr, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    /// Writes a value.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn write<T: Pod>(&mut self, addr: DeviceAddr, value: T) -> Result<()> {
        self.write_bytes(addr, bytemuck::bytes_of(&value))
    }

    pub(super) fn read_bytes(&self, addr: DeviceAddr, to: &mut [u8]) -> Result<()> {
        let (start, offset) = self.locate(addr, to.len() as u64)?;
        let block = &self.blocks[&start];
        for (page, in_page, part) in parts(offset, to.len()) {
            match block.pages.get(&page) {
                Some(bytes) if bytes.is_empty() => to[part].fill(0),
                Some(bytes) => to[part.clone()].copy_from_slice(&bytes[in_page..][..part.len()]),
                None => to[part].fill(block.background),
            }
        }
        Ok(())
    }

    pub(super) fn write_bytes(&mut self, addr: DeviceAddr, from: &[u8]) -> Result<()> {
        let (start, offset) = self.locate(addr, from.len() as u64)?;
        self.blocks.entry(start).and_modify(|block| {
            for (page, in_page, part) in parts(offset, from.len()) {
                let bytes = block
                    .pages
                    .entry(page)
                    .or_insert_with(|| vec![block.background; to_usize(PAGE)]);
                bytes.resize(to_usize(PAGE), 0);
                bytes[in_page..][..part.len()].copy_from_slice(&from[part]);
            }
        });
        Ok(())
    }

    pub(super) fn zero(&mut self, range: AddrRange) -> Result<()> {
        let (start, offset) = self.locate(range.start(), range.len())?;
        if let Some(whole) = self.blocks.get_mut(&start).filter(|block| block.range == range) {
            (whole.background, whole.pages) = (0, BTreeMap::new());
            return Ok(());
        }
        for (page, _, part) in parts(offset, to_usize(range.len())) {
            if part.len() as u64 == PAGE {
                self.blocks
                    .entry(start)
                    .and_modify(|block| drop(block.pages.insert(page, Vec::new())));
            } else {
                let addr = range.try_slice(part.start as u64, 0)?.start();
                self.write_bytes(addr, &vec![0; part.len()])?;
            }
        }
        Ok(())
    }

    pub(super) fn add(&mut self, range: AddrRange, source: BlockKind) {
        let block = Block { range, source, background: GARBAGE, pages: BTreeMap::new() };
        self.blocks.insert(range.start(), block);
    }

    /// Removes the block if it is exactly this one.
    pub(super) fn remove(&mut self, range: AddrRange, source: BlockKind) -> bool {
        self.live().any(|live| live == (range, source))
            && self.blocks.remove(&range.start()).is_some()
    }

    pub(super) fn live(&self) -> impl Iterator<Item = (AddrRange, BlockKind)> {
        self.blocks.values().map(|block| (block.range, block.source))
    }

    /// The start of the block that holds these bytes, and their offset in it.
    fn locate(&self, addr: DeviceAddr, len: u64) -> Result<(DeviceAddr, u64)> {
        let found = self.blocks.range(..=addr).next_back().and_then(|(&start, block)| {
            let offset = block.range.offset_of(addr)?;
            block.range.slice(offset, len).map(|_| (start, offset))
        });
        found.ok_or_else(|| {
            Error::invalid(format!("the {len} bytes at {addr} are not live memory of the mock"))
        })
    }
}

/// For each page that `len` bytes at `offset` touch: its offset, where they start in it, and which
/// of them it holds.
fn parts(offset: u64, len: usize) -> impl Iterator<Item = (u64, usize, std::ops::Range<usize>)> {
    let end = offset + len as u64;
    (offset - offset % PAGE..end).step_by(to_usize(PAGE)).map(move |page| {
        let (from, to) = (page.max(offset), end.min(page + PAGE));
        (page, to_usize(from - page), to_usize(from - offset)..to_usize(to - offset))
    })
}
