//! The two hashes of a copy from a device: of all that it brings, and of what it changes in the host's memory.
//!
//! Recordings hold them, so the function is part of their format. It is built like XXH3's loop for long input, which the
//! preload library cannot link, and it makes both hashes in one pass over memory.

use std::{iter, mem};

use super::wire::{Wire, wire};

/// A longer copy is hashed in pieces of this size, which threads can share.
pub(crate) const PIECE_LEN: usize = 1 << 20;

const LANES: usize = 8;
const STRIPE_LEN: usize = 8 * LANES;
const STRIPES_PER_BLOCK: usize = 64;

type Lanes = [u64; LANES];
type Stripe = [u8; STRIPE_LEN];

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
    /// That of a copy of at most [`PIECE_LEN`] bytes, which replaces `old` by as many `new` ones.
    pub(crate) fn of_piece(old: &[u8], new: &[u8]) -> Self {
        let (stripes, rest) = old.as_chunks();
        hash(stripes.iter(), rest, new)
    }

    /// The same, and makes the copy on the way.
    pub(crate) fn of_copying(old: &mut [u8], new: &[u8]) -> Self {
        let (stripes, rest) = old.as_chunks_mut();
        let digest = hash(stripes.iter_mut(), rest, new);
        rest.copy_from_slice(new.as_chunks::<STRIPE_LEN>().1);
        digest
    }

    /// That of a copy with these pieces, in their order.
    pub(crate) fn of_pieces(pieces: &[Self]) -> Self {
        if let [only] = pieces {
            return *only;
        }
        let of_list = |list: Vec<u8>| Self::of_piece(&list, &list).whole;
        let whole = of_list(pieces.iter().flat_map(|it| it.whole.to_le_bytes()).collect());
        let written = of_list(pieces.iter().flat_map(|it| it.written.to_le_bytes()).collect());
        Self::new(whole, written, pieces.iter().any(|it| it.is_new()))
    }

    /// That of a copy with the same bytes, if only the hash of the `old` ones is known. It changes all words or none.
    pub(crate) fn replacing(self, old: u128) -> Self {
        Self::new(self.whole, self.whole, self.whole != old)
    }

    /// Whether the copy changes anything.
    pub(crate) fn is_new(self) -> bool {
        self.written != 0
    }

    fn new(whole: u128, written: u128, is_new: bool) -> Self {
        Self { whole, written: if is_new { fold(written).max(1) } else { 0 } }
    }
}

/// What the stripes of one block add to both hashes.
#[derive(Debug, Default, PartialEq)]
struct Sums {
    whole: Lanes,
    written: Lanes,
    has_change: bool,
}

/// A stripe of the memory that a copy replaces.
trait Old {
    /// Returns what it holds. One that may be written holds `new` afterwards.
    fn exchange(self, new: Stripe) -> Stripe;
}

impl Old for &Stripe {
    fn exchange(self, _: Stripe) -> Stripe {
        *self
    }
}

impl Old for &mut Stripe {
    fn exchange(self, new: Stripe) -> Stripe {
        mem::replace(self, new)
    }
}

/// The bytes after the last whole stripe are filled up with zeros, and are a block of their own.
fn hash(mut old: impl Iterator<Item: Old>, old_rest: &[u8], new: &[u8]) -> Digest {
    let (stripes, new_rest) = new.as_chunks();
    let mut all = Sums::default();
    for block in stripes.chunks(STRIPES_PER_BLOCK) {
        all.absorb(&Sums::of(&mut old, block));
    }
    if !new_rest.is_empty() {
        all.absorb(&Sums::of(&mut iter::once(&padded(old_rest)), &[padded(new_rest)]));
    }
    Digest::new(finish(&all.whole, new.len()), finish(&all.written, new.len()), all.has_change)
}

impl Sums {
    /// Takes as many `old` stripes as there are `new` ones.
    fn of(old: &mut impl Iterator<Item: Old>, new: &[Stripe]) -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has these instructions.
            return unsafe { avx2::sums_of(old, new) };
        }
        Self::word_by_word(old, new)
    }

    fn word_by_word(old: &mut impl Iterator<Item: Old>, new: &[Stripe]) -> Self {
        let mut sums = Self::default();
        for ((new, keys), old) in new.iter().zip(&KEYS).zip(old) {
            sums.add(&old.exchange(*new), new, keys);
        }
        sums
    }

    /// Adds those of the next block, and scrambles the result, so that the order of blocks counts.
    fn absorb(&mut self, block: &Self) {
        self.has_change |= block.has_change;
        for (lanes, sums) in [(&mut self.whole, &block.whole), (&mut self.written, &block.written)]
        {
            for ((lane, sum), key) in lanes.iter_mut().zip(sums).zip(&KEYS[STRIPES_PER_BLOCK]) {
                let sum = lane.wrapping_add(*sum);
                *lane = (sum ^ sum >> 47 ^ key).wrapping_mul(0x9e37_79b1);
            }
        }
    }

    fn add(&mut self, old: &Stripe, new: &Stripe, keys: &Lanes) {
        let words = old.as_chunks().0.iter().zip(new.as_chunks().0);
        for (lane, (&old, &new)) in words.enumerate() {
            let [old, new] = [old, new].map(u64::from_le_bytes);
            let mixed = mix(new, keys[lane]);
            self.whole[lane] = self.whole[lane].wrapping_add(mixed);
            if old != new {
                self.written[lane] = self.written[lane].wrapping_add(mixed);
                self.has_change = true;
            }
        }
    }
}

/// The compiler does not vectorise [`Sums::word_by_word`] by itself.
#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::{
        __m256i, _mm256_add_epi64, _mm256_and_si256, _mm256_andnot_si256, _mm256_cmpeq_epi64,
        _mm256_movemask_epi8, _mm256_mul_epu32, _mm256_set1_epi8, _mm256_setzero_si256,
        _mm256_srli_epi64, _mm256_xor_si256,
    };
    use std::mem::transmute;

    use super::{KEYS, Lanes, Old, Stripe, Sums};

    type Halves = [__m256i; 2];

    #[target_feature(enable = "avx2")]
    pub(super) fn sums_of(old: &mut impl Iterator<Item: Old>, new: &[Stripe]) -> Sums {
        let [mut whole, mut written] = [[_mm256_setzero_si256(); 2]; 2];
        let mut all_equal = _mm256_set1_epi8(-1);
        for ((&new, &keys), old) in new.iter().zip(&KEYS).zip(old) {
            let old = old.exchange(new);
            // SAFETY: each is 64 bytes, and any bits are valid.
            let [old, new, keys] = unsafe {
                [
                    transmute::<Stripe, Halves>(old),
                    transmute::<Stripe, Halves>(new),
                    transmute::<Lanes, Halves>(keys),
                ]
            };
            for half in 0..2 {
                let keyed = _mm256_xor_si256(new[half], keys[half]);
                let product = _mm256_mul_epu32(keyed, _mm256_srli_epi64::<32>(keyed));
                let mixed = _mm256_add_epi64(product, new[half]);
                let equal = _mm256_cmpeq_epi64(old[half], new[half]);
                whole[half] = _mm256_add_epi64(whole[half], mixed);
                written[half] = _mm256_add_epi64(written[half], _mm256_andnot_si256(equal, mixed));
                all_equal = _mm256_and_si256(all_equal, equal);
            }
        }
        // SAFETY: as above.
        let [whole, written] = unsafe { transmute::<[Halves; 2], [Lanes; 2]>([whole, written]) };
        Sums { whole, written, has_change: _mm256_movemask_epi8(all_equal) != -1 }
    }
}

/// The product depends on the word's place, and the sum keeps the word if a factor is 0.
fn mix(word: u64, key: u64) -> u64 {
    let keyed = word ^ key;
    ((keyed & 0xffff_ffff) * (keyed >> 32)).wrapping_add(word)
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

fn padded(rest: &[u8]) -> Stripe {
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
        let new = counting(9000);
        let mut old = new.clone();
        old[100..5000].fill(1);
        let [old_block, new_block] = [&old, &new].map(|it| &it.as_chunks().0[..STRIPES_PER_BLOCK]);
        assert_eq!(
            Sums::of(&mut old_block.iter(), new_block),
            Sums::word_by_word(&mut old_block.iter(), new_block)
        );
        let digest = Digest::of_piece(&old, &new);
        assert_eq!(Digest::of_copying(&mut old, &new), digest);
        assert_eq!(old, new);
        assert_eq!(
            format!("{digest:x?}"),
            "Digest { whole: a63ff1238170e22ced52682daaf44c4c, written: 8aa8e142cb854bd7 }"
        );
        assert_eq!(
            format!("{:x?}", Digest::of_pieces(&[digest; 2])),
            "Digest { whole: 5301ac2314742c435fbde974548c5a2a, written: 351930e50efb6afb }"
        );
    }

    #[test]
    fn each_bit_each_length_and_each_order_counts() {
        let zeros = vec![0; STRIPE_LEN * STRIPES_PER_BLOCK + 76];
        let mut inputs: Vec<_> = (0..=zeros.len()).map(|len| zeros[..len].to_vec()).collect();
        for bit in (0..8 * zeros.len()).step_by(7) {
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
