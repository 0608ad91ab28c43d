//! The mock's address space: which blocks are live, and which have been.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use bytemuck::Pod;

use super::content::Content;
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};
use crate::support::sync;

/// What fresh memory holds, since no driver promises zeros.
const GARBAGE: u8 = 0xa5;

/// What a block of memory came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BlockKind {
    Allocation,
    Mapping,
    Image,
}

/// A [`MockDevice`](super::MockDevice)'s memory, as its kernels see it.
#[derive(Debug)]
pub struct MockMemory {
    live: BTreeMap<DeviceAddr, (AddrRange, BlockKind)>,
    released: Vec<(AddrRange, BlockKind)>,
    content: Content,
    /// A line for the first use of each released block, with its index. Reading adds to this too.
    uses_after_free: Mutex<BTreeMap<usize, String>>,
}

impl MockMemory {
    pub(super) fn empty() -> Self {
        Self {
            live: BTreeMap::new(),
            released: Vec::new(),
            content: Content::default(),
            uses_after_free: Mutex::default(),
        }
    }

    /// Reads a value.
    ///
    /// # Errors
    /// If it does not lie in one live allocation, mapping or variable. If it lies in one that has been
    /// released, that is a [problem](super::MockDevice::problems) too.
    pub fn read<T: Pod>(&self, addr: DeviceAddr) -> Result<T> {
        let mut value = T::zeroed();
        self.read_bytes(addr, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    /// Writes a value.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn write<T: Pod>(&mut self, addr: DeviceAddr, value: T) -> Result<()> {
        let block = self.locate(addr, size_of::<T>() as u64)?;
        self.content.write_small(addr.get(), bytemuck::bytes_of(&value), numbers(block));
        Ok(())
    }

    pub(super) fn read_bytes(&self, addr: DeviceAddr, to: &mut [u8]) -> Result<()> {
        self.locate(addr, to.len() as u64).map(|_| self.content.read(addr.get(), to))
    }

    pub(super) fn fill(&mut self, range: AddrRange, pattern: &[u8]) -> Result<()> {
        self.locate(range.start(), range.len()).map(|_| self.content.fill(numbers(range), pattern))
    }

    pub(super) fn copy(&mut self, from: AddrRange, to: DeviceAddr) -> Result<()> {
        self.locate(from.start(), from.len())?;
        self.locate(to, from.len()).map(|_| self.content.copy(numbers(from), to.get()))
    }

    pub(super) fn add(&mut self, range: AddrRange, kind: BlockKind) {
        self.live.insert(range.start(), (range, kind));
        self.content.fill(numbers(range), &[GARBAGE]);
    }

    /// Removes the block if it is exactly this one.
    pub(super) fn remove(&mut self, range: AddrRange, kind: BlockKind) -> bool {
        let is_live = self.live.get(&range.start()) == Some(&(range, kind));
        if is_live {
            self.released.extend(self.live.remove(&range.start()));
            self.content.clear(numbers(range));
        }
        is_live
    }

    pub(super) fn live(&self) -> impl Iterator<Item = (AddrRange, BlockKind)> {
        self.live.values().copied()
    }

    pub(super) fn uses_after_free(&self) -> Vec<String> {
        sync::lock(&self.uses_after_free).values().cloned().collect()
    }

    /// The block that holds these bytes.
    fn locate(&self, addr: DeviceAddr, len: u64) -> Result<AddrRange> {
        let holds =
            |block: &AddrRange| AddrRange::new(addr, len).is_some_and(|it| block.encloses(it));
        let below = self.live.range(..=addr).next_back().map(|(_, &(block, _))| block);
        below.filter(holds).ok_or_else(|| {
            let is_in_live = below.is_some_and(|block| addr < block.end());
            if let Some(index) =
                self.released.iter().rposition(|(block, _)| !is_in_live && holds(block))
            {
                let (block, kind) = self.released[index];
                let line = || {
                    format!(
                        "use after free: {len} bytes at {addr}, in the released {kind:?} at {block}"
                    )
                };
                sync::lock(&self.uses_after_free).entry(index).or_insert_with(line);
            }
            Error::invalid(format!("the {len} bytes at {addr} are not live memory of the mock"))
        })
    }
}

fn numbers(range: AddrRange) -> Range<u64> {
    range.start().get()..range.end().get()
}
