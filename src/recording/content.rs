//! Recorded bytes, wherever they are stored.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::Pod;
use twox_hash::XxHash3_128;

use super::native::{CHUNK_LEN, PackReader, Tree, hash_of};
use super::{ContentReader, differing_chunks, file};
use crate::error::{Error, Result};
use crate::support::bytes::{self, to_usize};
use crate::support::parallel;

/// Recorded bytes, which are read on demand and so may be of any size.
///
/// Content from a native recording is checked against its hashes as it is read.
#[derive(Clone)]
pub struct Content {
    source: Storage,
    start: u64,
    len: u64,
}

#[derive(Clone)]
enum Storage {
    Zeros,
    Memory(Arc<Vec<u8>>),
    File(Arc<PathBuf>),
    Store(Arc<PackReader>, Tree),
}

impl Content {
    /// Calls `search` with the offset and the bytes of one window after another, until it finds something. The windows overlap, so
    /// that each 8 bytes of which one is in the `ranges` lie in one of them, aligned or not.
    pub(crate) fn search_words<T>(
        &self,
        ranges: Vec<Range<u64>>,
        mut search: impl FnMut(u64, &[u8]) -> Option<T>,
    ) -> Result<Option<T>> {
        const OVERLAP: u64 = 7;
        let mut buffer = Vec::new();
        for range in ranges {
            for starts in bytes::windows(range.start.saturating_sub(OVERLAP)..range.end) {
                let window = starts.start..self.len().min(starts.end + OVERLAP);
                let content = bytes::fit(&mut buffer, &window);
                self.read(window.start, content)?;
                if let Some(found) = search(window.start, content) {
                    return Ok(Some(found));
                }
            }
        }
        Ok(None)
    }

    pub(crate) fn zeros(len: u64) -> Self {
        Self { start: 0, len, source: Storage::Zeros }
    }

    pub(crate) fn in_memory(bytes: Vec<u8>) -> Self {
        Self { start: 0, len: bytes.len() as u64, source: Storage::Memory(Arc::new(bytes)) }
    }

    pub(super) fn in_file(path: &Path, len: u64) -> Self {
        Self { start: 0, len, source: Storage::File(Arc::new(path.to_owned())) }
    }

    pub(super) fn in_store(packs: &Arc<PackReader>, tree: Tree) -> Self {
        Self { start: 0, len: tree.length, source: Storage::Store(Arc::clone(packs), tree) }
    }

    /// The number of bytes.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Fills `to` with the bytes from `offset` on.
    ///
    /// # Errors
    /// If the range is out of bounds, or the recording is damaged there.
    pub fn read(&self, offset: u64, to: &mut [u8]) -> Result<()> {
        let start = self.position(offset, to.len() as u64)?;
        match &self.source {
            Storage::Zeros => {
                to.fill(0);
                Ok(())
            }
            Storage::Memory(bytes) => {
                to.copy_from_slice(&bytes[to_usize(start)..][..to.len()]);
                Ok(())
            }
            Storage::File(path) => file::read_exact_at(&file::open(path)?, path, start, to),
            Storage::Store(packs, tree) => tree.read(packs, start, to),
        }
    }

    /// Reads all of it into memory.
    ///
    /// # Errors
    /// If there is no room for it, or the recording is damaged.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut all = bytes::zeroed_vec(to_usize(self.len))?;
        self.read(0, &mut all)?;
        Ok(all)
    }

    /// Reads all of it as values of `T`, whatever it was recorded as.
    ///
    /// # Errors
    /// As for [`to_vec`](Self::to_vec), and if it is no whole number of those.
    pub fn values<T: Pod>(&self) -> Result<Vec<T>> {
        const { bytes::assert_is_element::<T>() };
        let (len, size) = (to_usize(self.len), size_of::<T>());
        if !len.is_multiple_of(size) {
            return Err(Error::invalid(format!(
                "{len} bytes are no whole number of values of {size}; use another type"
            )));
        }
        let mut all = bytes::zeroed_vec(len / size)?;
        self.read(0, bytemuck::cast_slice_mut(&mut all)).map(|()| all)
    }

    /// A stream of the bytes, which has a buffer of its own.
    pub fn reader(&self) -> ContentReader {
        ContentReader::new(self.clone())
    }

    pub(crate) fn slice(&self, offset: u64, len: u64) -> Result<Self> {
        Ok(Self { source: self.source.clone(), start: self.position(offset, len)?, len })
    }

    /// The file that this is a part of, if it is one of LLVM's.
    pub(crate) fn file(&self) -> Option<&Path> {
        match &self.source {
            Storage::File(path) => Some(path),
            Storage::Zeros | Storage::Memory(_) | Storage::Store(..) => None,
        }
    }

    /// A hash of all bytes. A store has it from the hashes of its chunks, without reading those.
    pub(crate) fn digest(&self) -> Result<u128> {
        Ok(XxHash3_128::oneshot_with_seed(self.len, bytemuck::cast_slice(&self.chunk_hashes()?)))
    }

    /// The hash of each chunk, 0 for one of zeros, if that can be had without reading them.
    pub(crate) fn stored_hashes(&self) -> Result<Option<Vec<u128>>> {
        let (Storage::Store(packs, tree), mut hashes) = (&self.source, Vec::new()) else {
            return Ok(None);
        };
        (tree.length == self.len)
            .then(|| tree.list_hashes(packs, &mut hashes).map(|()| hashes))
            .transpose()
    }

    /// The same for any content.
    pub(crate) fn chunk_hashes(&self) -> Result<Vec<u128>> {
        self.stored_hashes()?.map_or_else(
            || {
                let hashes = parallel::map(
                    &bytes::windows(0..self.len).collect::<Vec<_>>(),
                    self.len,
                    |window, scratch| {
                        let content = bytes::fit(scratch, window);
                        self.read(window.start, content)?;
                        Ok(content
                            .chunks(CHUNK_LEN)
                            .map(|chunk| hash_of(chunk).unwrap_or(0))
                            .collect::<Vec<_>>())
                    },
                );
                Ok(hashes?.concat())
            },
            Ok,
        )
    }

    pub(crate) fn is_zero(&self) -> Result<bool> {
        let mut is_zero = true;
        self.for_each_stored(|_, window| {
            is_zero &= window.iter().all(|&byte| byte == 0);
            Ok(())
        })?;
        Ok(is_zero)
    }

    /// Calls `visit` with the offset and the bytes of parts outside which all is zero.
    pub(crate) fn for_each_stored(
        &self,
        mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        self.stored_ranges()?.into_iter().try_for_each(|range| {
            bytes::for_each_window(range.end - range.start, |offset, window| {
                self.read(range.start + offset, window)?;
                visit(range.start + offset, window)
            })
        })
    }

    /// Whether both hold the same bytes.
    pub(crate) fn equals(&self, other: &Self) -> Result<bool> {
        if self.len != other.len {
            return Ok(false);
        }
        let mut scratch = Vec::new();
        for window in self.ranges_that_may_differ(other)?.into_iter().flat_map(bytes::windows) {
            let ours = bytes::fit(&mut scratch, &window);
            self.read(window.start, ours)?;
            if !other.matches(window.start, ours)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the bytes from `offset` on are `bytes`. A store tells by its hashes, without being read.
    pub(crate) fn matches(&self, offset: u64, bytes: &[u8]) -> Result<bool> {
        if let Storage::Store(packs, tree) = &self.source {
            return tree.matches(packs, self.position(offset, bytes.len() as u64)?, bytes);
        }
        let mut recorded = vec![0; bytes.len()];
        self.read(offset, &mut recorded).map(|()| recorded == bytes)
    }

    /// Ascending ranges outside which `other`, which is as long, has the same bytes.
    pub(crate) fn ranges_that_may_differ(&self, other: &Self) -> Result<Vec<Range<u64>>> {
        let mut ranges = Vec::new();
        match (&self.source, &other.source) {
            (Storage::Store(packs, ours), Storage::Store(other_packs, theirs))
                if Arc::ptr_eq(packs, other_packs)
                    && (self.start, ours.length) == (other.start, theirs.length) =>
            {
                ours.find_differences(
                    theirs,
                    packs,
                    0,
                    &(self.start..self.start + self.len),
                    &mut ranges,
                )?;
                for range in &mut ranges {
                    *range = range.start - self.start..range.end - self.start;
                }
            }
            _ => ranges.push(0..self.len),
        }
        Ok(ranges)
    }

    /// The same for contents of any two stores, by the hashes of their chunks.
    pub(crate) fn ranges_with_other_hashes([one, other]: [&Self; 2]) -> Result<Vec<Range<u64>>> {
        let hashes = one.stored_hashes()?.zip(other.stored_hashes()?);
        Ok(differing_chunks(one.len, |chunk| {
            hashes.as_ref().is_none_or(|(ours, theirs)| ours[chunk] != theirs[chunk])
        }))
    }

    /// Ascending ranges outside which all bytes are zero.
    pub(crate) fn stored_ranges(&self) -> Result<Vec<Range<u64>>> {
        let source = match &self.source {
            Storage::Store(packs, tree) => {
                Storage::Store(Arc::clone(packs), Tree::zeros(tree.length))
            }
            other => other.clone(),
        };
        self.ranges_that_may_differ(&Self { source, ..*self })
    }

    /// Where a range starts in the source.
    fn position(&self, offset: u64, len: u64) -> Result<u64> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(self.start + offset),
            _ => Err(Error::OutOfBounds { offset, len, size: self.len }),
        }
    }
}

impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Content({} bytes)", self.len)
    }
}
