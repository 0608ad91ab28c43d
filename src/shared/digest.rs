//! The two hashes of a copy from a device: of all that it brings, and of what it changes in the host's memory.
//!
//! Recordings hold them, so the function is part of their format. It is built like XXH3's loop for long input, which the
//! preload library cannot link, and it makes both hashes in one pass over memory.

use super::wire::{Wire, wire};

/// A longer copy is hashed in pieces of this size, which threads can share.
pub(crate) const PIECE_LEN: usize = 1 << 20;

const LANES: usize = 8;
const STRIPE_LEN: usize = 8 * LANES;
const STRIPES_PER_BLOCK: usize = 16;
const BLOCK_LEN: usize = STRIPE_LEN * STRIPES_PER_BLOCK;

type Lanes = [u64; LANES];

/// One for each stripe of a block, then one between blocks, and two for the end.
static KEYS: [Lanes; STRIPES_PER_BLOCK + 3] = keys();

wire! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    struct Digest {
        whole: u128,
        /// That of the 8-byte words that it changes, in their places. It is 0 if and only if the copy changes nothing.
        written: u64,
    }
}

impl Digest {
    /// That of a copy of at most [`PIECE_LEN`] bytes, which replaces `old` by `new`.
    pub(crate) fn of_piece(old: &[u8], new: &[u8]) -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            #[target_feature(enable = "avx2")]
            fn with_avx2(old: &[u8], new: &[u8]) -> Digest {
                hash(old, new)
            }
            // SAFETY: the processor has these instructions.
            return unsafe { with_avx2(old, new) };
        }
        hash(old, new)
    }

    /// That of a copy with these pieces, in their order.
    pub(crate) fn of_pieces(pieces: &[Self]) -> Self {
        if let [only] = pieces {
            return *only;
        }
        let of_list = |list: Vec<u8>| hash(&list, &list).whole;
        let whole = of_list(pieces.iter().flat_map(|it| it.whole.to_le_bytes()).collect());
        let written = of_list(pieces.iter().flat_map(|it| it.written.to_le_bytes()).collect());
        Self::new(whole, written, pieces.iter().any(|it| it.is_new()))
    }

    /// Whether the copy changes anything.
    pub(crate) fn is_new(self) -> bool {
        self.written != 0
    }

    fn new(whole: u128, written: u128, is_new: bool) -> Self {
        Self { whole, written: if is_new { fold(written).max(1) } else { 0 } }
    }
}

/// The state of both hashes.
#[derive(Default)]
struct Sums {
    whole: Lanes,
    written: Lanes,
    changed_bits: Lanes,
}

#[expect(clippy::inline_always, reason = "it is compiled for each caller's instructions")]
#[inline(always)]
fn hash(old: &[u8], new: &[u8]) -> Digest {
    let mut sums = Sums::default();
    for (old, new) in old.chunks(BLOCK_LEN).zip(new.chunks(BLOCK_LEN)) {
        let (old_stripes, old_rest) = old.as_chunks();
        let (new_stripes, new_rest) = new.as_chunks();
        for ((old, new), keys) in old_stripes.iter().zip(new_stripes).zip(&KEYS) {
            sums.add(old, new, keys);
        }
        if !new_rest.is_empty() {
            sums.add(&padded(old_rest), &padded(new_rest), &KEYS[new_stripes.len()]);
        }
        scramble(&mut sums.whole);
        scramble(&mut sums.written);
    }
    let is_new = sums.changed_bits != Lanes::default();
    Digest::new(finish(&sums.whole, new.len()), finish(&sums.written, new.len()), is_new)
}

impl Sums {
    #[expect(clippy::inline_always, reason = "it is compiled for each caller's instructions")]
    #[inline(always)]
    fn add(&mut self, old: &[u8; STRIPE_LEN], new: &[u8; STRIPE_LEN], keys: &Lanes) {
        let words = old.as_chunks().0.iter().zip(new.as_chunks().0);
        for (lane, (&old, &new)) in words.enumerate() {
            let [old, new] = [old, new].map(u64::from_le_bytes);
            let mixed = mix(new, keys[lane]);
            let written = if old == new { 0 } else { mixed };
            self.whole[lane] = self.whole[lane].wrapping_add(mixed);
            self.written[lane] = self.written[lane].wrapping_add(written);
            self.changed_bits[lane] |= old ^ new;
        }
    }
}

/// The product depends on the word's place, and the sum keeps the word if a factor is 0.
fn mix(word: u64, key: u64) -> u64 {
    let keyed = word ^ key;
    ((keyed & 0xffff_ffff) * (keyed >> 32)).wrapping_add(word)
}

fn scramble(lanes: &mut Lanes) {
    for (lane, key) in lanes.iter_mut().zip(KEYS[STRIPES_PER_BLOCK]) {
        *lane = (*lane ^ *lane >> 47 ^ key).wrapping_mul(0x9e37_79b1);
    }
}

fn finish(lanes: &Lanes, len: usize) -> u128 {
    let [low, high] = [1, 2].map(|end| {
        let keys = KEYS[STRIPES_PER_BLOCK + end].as_chunks::<2>().0;
        let pairs = lanes.as_chunks::<2>().0.iter().zip(keys);
        let products = pairs.map(|([a, b], [c, d])| fold(u128::from(a ^ c) * u128::from(b ^ d)));
        avalanche(products.fold(len as u64, u64::wrapping_add))
    });
    u128::from(high) << 64 | u128::from(low)
}

#[expect(clippy::cast_possible_truncation, reason = "both halves are used")]
fn fold(wide: u128) -> u64 {
    wide as u64 ^ (wide >> 64) as u64
}

fn padded(rest: &[u8]) -> [u8; STRIPE_LEN] {
    let mut stripe = [0; STRIPE_LEN];
    stripe[..rest.len()].copy_from_slice(rest);
    stripe
}

/// The last step of the generator `SplitMix64`.
const fn avalanche(mut word: u64) -> u64 {
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

const fn keys<const N: usize>() -> [Lanes; N] {
    let mut keys = [[0; LANES]; N];
    let mut index = 0;
    while index < N * LANES {
        let state = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        keys[index / LANES][index % LANES] = avalanche(state);
        index += 1;
    }
    keys
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn counting(len: usize) -> Vec<u8> {
        (1..=251).cycle().take(len).collect()
    }

    #[test]
    fn the_function_is_that_of_the_format() {
        let new = counting(3000);
        let digest = Digest::of_piece(&vec![1; 3000], &new);
        assert_eq!(digest, hash(&vec![1; 3000], &new));
        assert_eq!(format!("{digest:x?}"), "PIN1");
        assert_eq!(format!("{:x?}", Digest::of_pieces(&[digest; 2])), "PIN2");
    }

    #[test]
    fn each_bit_each_length_and_each_order_counts() {
        let zeros = vec![0; 2 * BLOCK_LEN + 12];
        let mut inputs: Vec<_> = (0..=zeros.len()).map(|len| zeros[..len].to_vec()).collect();
        for bit in 0..8 * zeros.len() {
            let mut input = zeros.clone();
            input[bit / 8] = 1 << (bit % 8);
            inputs.push(input);
        }
        // Two signs of `f64` cancel in a plain sum.
        for (first, second) in (0..64).flat_map(|it| (0..it).map(move |other| (it, other))) {
            let mut input = zeros.clone();
            input[32 * first + 7] = 0x80;
            input[32 * second + 7] = 0x80;
            inputs.push(input);
        }
        let hashes: HashSet<_> = inputs.iter().map(|it| Digest::of_piece(it, it).whole).collect();
        assert_eq!(hashes.len(), inputs.len());
    }

    #[test]
    fn what_makes_the_round_trip_is_not_written() {
        let copy = |garbage: u8, value: u8| {
            let old = [garbage; 100];
            let mut new = old;
            new[40..48].fill(value);
            Digest::of_piece(&old, &new)
        };
        assert_eq!(copy(1, 7).written, copy(2, 7).written);
        assert_ne!(copy(1, 7).whole, copy(2, 7).whole);
        assert_ne!(copy(1, 7).written, copy(1, 8).written);
        assert!(copy(1, 0).is_new() && !copy(1, 1).is_new());
        assert!(!Digest::of_pieces(&[copy(1, 1); 2]).is_new());
    }
}
