//! Storing memory from a source, of which only that is read which the store may lack.

use std::collections::HashSet;
use std::ops::Range;

use super::pack::{CHUNK_LEN, PackWriter};
use super::{PackReader, Tree};
use crate::error::{Error, Result};
use crate::recording::{MemorySource, Reading, Stored, differing_chunks};
use crate::support::bytes::to_usize;

/// Returns what each piece is stored as. `earlier` reads what `packs` has written.
pub(super) fn store<S: MemorySource>(
    earlier: &PackReader,
    packs: &mut PackWriter,
    pieces: &[S::Piece],
    source: &mut S,
) -> Result<Vec<Option<Tree>>> {
    let readings = source.plan(pieces)?;
    let hashes = source.hash(&Vec::from_iter(pieces))?;
    let mut coming = HashSet::new();
    let wanted = readings.iter().zip(&hashes).map(|it| match it {
        (&Reading::Whole(len), Some(hashes)) => differing_chunks(len, |chunk| {
            hashes[chunk] != 0
                && packs.find(hashes[chunk]).is_none()
                && coming.insert(hashes[chunk])
        }),
        (&Reading::Whole(len), None) => std::iter::once(0..len).collect(),
        (Reading::Changes { ranges, .. }, _) => ranges.clone(),
        (Reading::Unknown, _) => Vec::new(),
    });
    let wanted: Vec<_> = wanted.collect();
    let parts: Vec<_> = pieces
        .iter()
        .zip(&wanted)
        .flat_map(|(piece, all)| all.iter().map(move |it| (piece, it.clone())))
        .collect();

    let (mut read, mut stored) = (source.in_order(&parts)?, Vec::new());
    for ((piece, wanted), (reading, hashes)) in
        pieces.iter().zip(&wanted).zip(readings.into_iter().zip(hashes))
    {
        let mut fill = |offset, to: &mut [u8]| read(piece, offset, to);
        let tree = match (reading, hashes) {
            (Reading::Whole(len), Some(hashes)) => {
                Some(store_hashed(packs, len, &hashes, wanted, fill)?)
            }
            (Reading::Whole(len), None) => Some(Tree::write(packs, len, fill)?),
            (Reading::Changes { since, .. }, _) => {
                Some(since.0.update((earlier, packs), 0, wanted, &mut fill)?)
            }
            (Reading::Unknown, _) => None,
        };
        stored.push(tree.map(Stored));
    }
    drop(read);
    source.remember(&stored);
    Ok(stored.into_iter().map(|stored| Some(stored?.0)).collect())
}

/// `fill` provides the `wanted` chunks. The store has all others by the time that they come.
fn store_hashed(
    packs: &mut PackWriter,
    len: u64,
    hashes: &[u128],
    wanted: &[Range<u64>],
    mut fill: impl FnMut(u64, &mut [u8]) -> Result<()>,
) -> Result<Tree> {
    let mut bytes = Vec::new();
    Tree::of_leaves(packs, len, |packs, offset, len| {
        let hash = hashes[to_usize(offset) / CHUNK_LEN];
        if wanted
            .get(wanted.partition_point(|it| it.end <= offset))
            .is_some_and(|it| it.start <= offset)
        {
            bytes.resize(len, 0);
            return fill(offset, &mut bytes).and_then(|()| packs.put(&bytes));
        }
        match packs.find(hash) {
            None if hash != 0 => Err(Error::invalid(
                "the device's memory changed while it was being recorded; let no other process or GPU write to it then",
            )),
            found => Ok(found),
        }
    })
}
