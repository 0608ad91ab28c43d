//! Content of any length as a tree of chunks.
//!
//! The leaves are the content, 64 KiB at a time. Each inner node lists up to 128 children and is a
//! chunk itself, so two snapshots share their lists too, and a small change costs one leaf and a
//! few lists. The shape follows from the length alone.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::pack::{CHUNK_LEN, Chunk, PackReader, PackWriter, hash_of};
use crate::error::{Error, Result};
use crate::model::encoding;
use crate::support::bytes::{to_usize, zeroed_vec};

const FAN_OUT: u64 = 128;
const ENTRY_LEN: usize = 32;

/// Stored content, or a subtree of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(in crate::recording) struct Tree {
    pub(in crate::recording) length: u64,
    /// `None` stands for all zeros.
    #[serde(with = "encoding::nullable")]
    root: Option<Chunk>,
}

impl Tree {
    pub(in crate::recording) fn zeros(length: u64) -> Self {
        Self { length, root: None }
    }

    /// Stores `length` bytes, which `fill` provides a chunk at a time, given its offset.
    pub(super) fn write(
        packs: &mut PackWriter,
        length: u64,
        mut fill: impl FnMut(u64, &mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let mut leaf = zeroed_vec(to_usize(length).min(CHUNK_LEN))?;
        Self::of_leaves(packs, length, |packs, offset, len| {
            fill(offset, &mut leaf[..len])?;
            packs.put(&leaf[..len])
        })
    }

    /// Stores the lists of `length` bytes, of which `leaf` gives each chunk in order, by its offset and its length.
    pub(super) fn of_leaves(
        packs: &mut PackWriter,
        length: u64,
        mut leaf: impl FnMut(&mut PackWriter, u64, usize) -> Result<Option<Chunk>>,
    ) -> Result<Self> {
        Ok(Self { length, root: write_node(packs, 0, length, &mut leaf)? })
    }

    /// Fills `to` with the bytes from `offset` on, all of which lie inside the content.
    pub(in crate::recording) fn read(
        &self,
        packs: &PackReader,
        offset: u64,
        to: &mut [u8],
    ) -> Result<()> {
        let Some(root) = self.root else {
            to.fill(0);
            return Ok(());
        };
        let Some(span) = child_span(self.length) else {
            if to.len() as u64 == self.length {
                return packs.get(root, to);
            }
            let mut leaf = zeroed_vec(to_usize(self.length))?;
            packs.get(root, &mut leaf)?;
            to.copy_from_slice(&leaf[to_usize(offset)..][..to.len()]);
            return Ok(());
        };

        let children = self.children(packs, span)?;
        let (mut offset, mut rest) = (offset, to);
        while !rest.is_empty() {
            let (index, inside) = (offset / span, offset % span);
            let child = children[to_usize(index)];
            let (part, later) = rest.split_at_mut(rest.len().min(to_usize(child.length - inside)));
            child.read(packs, inside, part)?;
            (offset, rest) = (offset + part.len() as u64, later);
        }
        Ok(())
    }

    /// Appends the hash of each leaf, or 0 for one of zeros.
    pub(in crate::recording) fn list_hashes(
        &self,
        packs: &PackReader,
        hashes: &mut Vec<u128>,
    ) -> Result<()> {
        let Some(span) = child_span(self.length) else {
            hashes.push(self.root.map_or(0, |chunk| chunk.hash));
            return Ok(());
        };
        self.children(packs, span)?.iter().try_for_each(|child| child.list_hashes(packs, hashes))
    }

    /// The chunk that holds the content, or else the list of its subtrees.
    #[cfg(feature = "archive")]
    pub(super) fn root(&self) -> Option<Chunk> {
        self.root
    }

    /// Adds this tree and all below it to `found`, but for those of zeros. Only lists are read, each of them once.
    #[cfg(feature = "archive")]
    pub(super) fn collect_subtrees(
        &self,
        packs: &PackReader,
        found: &mut std::collections::HashSet<Self>,
    ) -> Result<()> {
        let is_new = self.root.is_some() && found.insert(*self);
        let Some(span) = child_span(self.length).filter(|_| is_new) else { return Ok(()) };
        self.children(packs, span)?.iter().try_for_each(|it| it.collect_subtrees(packs, found))
    }

    /// Adds the parts of `within` whose chunks differ in `other`, which is as long. This subtree starts
    /// at `start`. Only lists are read.
    pub(in crate::recording) fn find_differences(
        &self,
        other: &Self,
        packs: &PackReader,
        start: u64,
        within: &Range<u64>,
        found: &mut Vec<Range<u64>>,
    ) -> Result<()> {
        let part = start.max(within.start)..(start + self.length).min(within.end);
        if part.is_empty()
            || self.root.map(|chunk| chunk.hash) == other.root.map(|chunk| chunk.hash)
        {
            return Ok(());
        }
        let Some(span) = child_span(self.length) else {
            let joined =
                found.pop_if(|last| last.end == part.start).map_or(part.start, |last| last.start);
            // A few shared lists can describe more ranges than there is room for.
            found.try_reserve(1).map_err(|_| Error::HostOutOfMemory {
                requested: 2 * size_of_val(&found[..]) as u64,
            })?;
            found.push(joined..part.end);
            return Ok(());
        };
        let pairs = self.children(packs, span)?.into_iter().zip(other.children(packs, span)?);
        (0..).zip(pairs).try_for_each(|(index, (ours, theirs))| {
            ours.find_differences(&theirs, packs, start + index * span, within, found)
        })
    }

    /// Whether the bytes from `offset` on are `bytes`. Whole chunks are told by their hashes, and not read.
    pub(in crate::recording) fn matches(
        &self,
        packs: &PackReader,
        mut offset: u64,
        mut bytes: &[u8],
    ) -> Result<bool> {
        let Some(span) = child_span(self.length) else {
            if bytes.len() as u64 == self.length {
                return Ok(hash_of(bytes) == self.root.map(|chunk| chunk.hash));
            }
            let mut recorded = zeroed_vec(bytes.len())?;
            return self.read(packs, offset, &mut recorded).map(|()| recorded == bytes);
        };
        let children = self.children(packs, span)?;
        while !bytes.is_empty() {
            let (child, inside) = (children[to_usize(offset / span)], offset % span);
            let (part, later) = bytes.split_at(bytes.len().min(to_usize(child.length - inside)));
            if !child.matches(packs, inside, part)? {
                return Ok(false);
            }
            (offset, bytes) = (offset + part.len() as u64, later);
        }
        Ok(true)
    }

    /// Stores content that differs from this only in `changes`, which are ascending ranges of whole
    /// chunks. `fill` provides just those. This subtree starts at `start`.
    pub(super) fn update(
        &self,
        (from, to): (&PackReader, &mut PackWriter),
        start: u64,
        changes: &[Range<u64>],
        fill: &mut impl FnMut(u64, &mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let changes = &changes[changes.partition_point(|change| change.end <= start)..];
        match (
            changes.first().filter(|change| change.start < start + self.length),
            child_span(self.length),
        ) {
            (None, _) => Ok(*self),
            (Some(change), Some(span))
                if change.start > start || change.end < start + self.length =>
            {
                let children = (0..).zip(self.children(from, span)?);
                let entries = children.map(|(index, child)| {
                    Ok(encode(child.update((from, to), start + index * span, changes, fill)?.root))
                });
                let entries = entries.collect::<Result<Vec<_>>>()?;
                Ok(Self { length: self.length, root: to.put(entries.as_flattened())? })
            }
            _ => Self::write(to, self.length, |offset, leaf| fill(start + offset, leaf)),
        }
    }

    /// The subtrees of a node, each but the last of which covers `span` bytes.
    fn children(&self, packs: &PackReader, span: u64) -> Result<Vec<Self>> {
        let mut entries = vec![[0; ENTRY_LEN]; to_usize(self.length.div_ceil(span))];
        self.root.map(|root| packs.get(root, entries.as_flattened_mut())).transpose()?;
        Ok((0..)
            .zip(entries)
            .map(|(index, entry)| Self {
                length: span.min(self.length - index * span),
                root: decode(entry),
            })
            .collect())
    }
}

fn write_node(
    packs: &mut PackWriter,
    offset: u64,
    length: u64,
    leaf: &mut impl FnMut(&mut PackWriter, u64, usize) -> Result<Option<Chunk>>,
) -> Result<Option<Chunk>> {
    let Some(span) = child_span(length) else {
        return leaf(packs, offset, to_usize(length));
    };
    let entries = (0..length)
        .step_by(to_usize(span))
        .map(|start| write_node(packs, offset + start, span.min(length - start), leaf).map(encode))
        .collect::<Result<Vec<_>>>()?;
    packs.put(entries.as_flattened())
}

/// How many bytes each child of a node covers, or `None` if the node is a leaf.
fn child_span(length: u64) -> Option<u64> {
    std::iter::successors(Some(CHUNK_LEN as u64), |span| span.checked_mul(FAN_OUT))
        .take_while(|&span| span < length)
        .last()
}

fn encode(child: Option<Chunk>) -> [u8; ENTRY_LEN] {
    let halves = child.map_or([0, 0], |Chunk { hash, offset, pack, length }| {
        [hash, u128::from(offset) | u128::from(pack) << 64 | u128::from(length) << 96]
    });
    bytemuck::cast(halves.map(u128::to_le_bytes))
}

#[expect(clippy::cast_possible_truncation, reason = "the casts pick out the fields")]
fn decode(entry: [u8; ENTRY_LEN]) -> Option<Chunk> {
    let [hash, place] = bytemuck::cast::<_, [[u8; 16]; 2]>(entry).map(u128::from_le_bytes);
    (entry != [0; ENTRY_LEN]).then_some(Chunk {
        hash,
        offset: place as u64,
        pack: (place >> 64) as u32,
        length: (place >> 96) as u32,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{ProptestConfig, any, prop, prop_assert, proptest};

    use super::*;

    const CHUNK: u64 = CHUNK_LEN as u64;
    const LIST: u64 = CHUNK * FAN_OUT;

    /// Every third chunk is zero, and no two others are alike.
    fn generate(offset: u64, to: &mut [u8]) {
        for (at, byte) in (offset..).zip(to) {
            let noise = at.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()[0];
            *byte = if at / CHUNK % 3 == 2 { 0 } else { noise };
        }
    }

    #[test]
    fn zeros_take_no_space() {
        let directory = tempfile::tempdir().unwrap();
        let zeros = |_, to: &mut [u8]| {
            to.fill(0);
            Ok(())
        };
        let tree = Tree::write(&mut PackWriter::new(directory.path().to_owned()), 3 * LIST, zeros)
            .unwrap();
        assert_eq!(tree, Tree { length: 3 * LIST, root: None });
        assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn the_largest_length_has_a_shape() {
        assert!(u64::MAX.div_ceil(child_span(u64::MAX).unwrap()) <= FAN_OUT);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(48))]

        #[test]
        fn any_range_reads_back(
            boundary in prop::sample::select(vec![2, CHUNK, 2 * CHUNK, LIST, LIST + CHUNK, 2 * LIST]),
            excess in 0..3_u64,
            ends in any::<[prop::sample::Index; 2]>(),
        ) {
            let length = boundary + excess - 1;
            let directory = tempfile::tempdir().unwrap();
            let fill = |offset, to: &mut [u8]| {
                generate(offset, to);
                Ok(())
            };
            let tree = Tree::write(&mut PackWriter::new(directory.path().to_owned()), length, fill).unwrap();

            let [a, b] = ends.map(|end| end.index(to_usize(length) + 1));
            for (start, end) in [(a.min(b), a.max(b)), (a, to_usize(length))] {
                let (mut actual, mut expected) = (vec![7; end - start], vec![0; end - start]);
                tree.read(&PackReader::new(directory.path().to_owned()), start as u64, &mut actual).unwrap();
                generate(start as u64, &mut expected);
                prop_assert!(actual == expected, "{start}..{end} of {length}");
            }
        }
    }
}
