//! Comparing the bytes that a copy brings with those that it replaces, at the speed of the memory.

use std::mem;
use std::sync::Mutex;

use crate::common::threads;
use crate::shared::digest::{Digest, PIECE_LEN};

/// A further thread is worth starting for this many bytes.
const LEN_PER_THREAD: usize = 2 << 20;

/// A buffer for old bytes is kept for the next copy up to this size, since new pages cost more than filling them does.
const MAX_SPARE_LEN: usize = 256 << 20;

/// It is never waited for, so the child of a `fork` can do without it.
static SPARE: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// That of a copy which replaces `old` by `new`.
pub(crate) fn digest(old: &[u8], new: &[u8]) -> Digest {
    digest_pieces(old.chunks(PIECE_LEN), new, Digest::of_piece)
}

/// The same, and makes the copy on the way.
pub(crate) fn digest_copying(old: &mut [u8], new: &[u8]) -> Digest {
    digest_pieces(old.chunks_mut(PIECE_LEN), new, Digest::of_copying)
}

fn digest_pieces<P>(
    mut old: impl Iterator<Item = P> + Send,
    new: &[u8],
    digest: impl Fn(P, &[u8]) -> Digest + Sync,
) -> Digest {
    if new.len() <= PIECE_LEN
        && let Some(only) = old.next()
    {
        return digest(only, new);
    }
    let mut digests = vec![Digest { whole: 0, written: 0 }; new.len().div_ceil(PIECE_LEN)];
    let pieces = old.zip(new.chunks(PIECE_LEN)).zip(&mut digests);
    let helpers = (new.len() / LEN_PER_THREAD).saturating_sub(1);
    threads::for_each(pieces, helpers, |((old, new), to)| *to = digest(old, new));
    Digest::of_pieces(&digests)
}

/// A bit for each byte that differs, the lowest first. Returns `None` if there is no memory for that.
pub(crate) fn changed_bytes(old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    let mut mask = Vec::new();
    mask.try_reserve_exact(new.len().div_ceil(8)).ok()?;
    let (old_words, old_rest) = old.as_chunks();
    let (new_words, new_rest) = new.as_chunks();
    let differing = |(old, new): (&[u8; 8], &[u8; 8])| {
        nonzero_bytes(u64::from_le_bytes(*old) ^ u64::from_le_bytes(*new))
    };
    mask.extend(old_words.iter().zip(new_words).map(differing));
    let rest = old_rest.iter().zip(new_rest).rev().map(|(old, new)| u8::from(old != new));
    mask.extend(rest.reduce(|higher, bit| higher << 1 | bit));
    Some(mask)
}

/// A bit for each byte of `word` that is not zero.
fn nonzero_bytes(word: u64) -> u8 {
    const LOW_BITS: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    let high_bits = (((word & LOW_BITS) + LOW_BITS) | word) & !LOW_BITS;
    // The product gathers them in its highest byte.
    (high_bits >> 7).wrapping_mul(0x0102_0408_1020_4080).to_le_bytes()[7]
}

/// Returns `None` if there is no memory for it.
pub(crate) fn copy_of(bytes: &[u8]) -> Option<Vec<u8>> {
    let spare = SPARE.try_lock().ok().filter(|_| bytes.len() > PIECE_LEN);
    let mut copy = spare.map(|mut it| mem::take(&mut *it)).unwrap_or_default();
    copy.clear();
    copy.try_reserve_exact(bytes.len()).ok()?;
    copy.extend_from_slice(bytes);
    Some(copy)
}

/// Takes what [`copy_of`] has given.
pub(crate) fn give_back(copy: Vec<u8>) {
    if let Ok(mut spare) = SPARE.try_lock()
        && (spare.capacity()..=MAX_SPARE_LEN).contains(&copy.capacity())
    {
        *spare = copy;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mask_has_a_bit_for_each_byte_that_differs() {
        for index in 0..11 {
            for value in [1, 0x7f, 0x80, 0xff] {
                let mut new = [0; 11];
                new[index] = value;
                assert_eq!(changed_bytes(&[0; 11], &new).unwrap(), (1_u16 << index).to_le_bytes());
            }
        }
    }

    #[test]
    fn threads_give_the_digest_that_one_would() {
        let new: Vec<u8> = (0..=250).cycle().take(2 * LEN_PER_THREAD + 5).collect();
        let mut old = vec![7; new.len()];
        let pieces = old.chunks(PIECE_LEN).zip(new.chunks(PIECE_LEN));
        let in_turn: Vec<_> = pieces.map(|(old, new)| Digest::of_piece(old, new)).collect();
        assert_eq!(digest(&old, &new), Digest::of_pieces(&in_turn));
        assert_eq!(digest_copying(&mut old, &new), Digest::of_pieces(&in_turn));
        assert!(old == new);
    }
}
