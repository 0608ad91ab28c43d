//! Making pointers follow what does not come back at its recorded address.
//!
//! The loader puts an image, and the libraries that it uses, where it likes, and memory may have been
//! relocated. Any aligned 8-byte word that points at one of those is taken for a pointer: they are so
//! small a part of the address space that other data hardly ever does.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr, ValueType};
use crate::support::bytes::to_usize;

/// How many arguments and words of memory a replay changed, to follow what they point to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MovedPointers {
    typed: u64,
    guessed: u64,
}

impl MovedPointers {
    /// All of them.
    pub fn total(self) -> u64 {
        self.typed.saturating_add(self.guessed)
    }

    /// Those that the recording does not know to be pointers. Only their values suggest it.
    pub fn guessed(self) -> u64 {
        self.guessed
    }

    pub(super) fn add(&mut self, count: u64, value_type: ValueType) {
        *(if value_type == ValueType::Ptr { &mut self.typed } else { &mut self.guessed }) += count;
    }
}

#[derive(Debug, Default)]
pub(super) struct Relocation {
    /// What has moved and where to, in order of recorded address.
    moves: Vec<(AddrRange, DeviceAddr)>,
    /// The length of the longest of them, which bounds the search for those that hold an address.
    longest_move: u64,
    /// Where only `moves` have a counterpart.
    replaced: Vec<AddrRange>,
    /// The lowest and the highest address in either list, which rule out most words at once.
    bounds: Option<(DeviceAddr, DeviceAddr)>,
}

impl Relocation {
    /// Pointers into `recorded`, or just past it, have to follow it to `addr`.
    pub(super) fn add_move(&mut self, recorded: AddrRange, addr: DeviceAddr) {
        self.moves
            .insert(self.moves.partition_point(|&(other, _)| other < recorded), (recorded, addr));
        self.longest_move = self.longest_move.max(recorded.len());
        self.widen_bounds(recorded);
    }

    /// Another image stands in for the one at `recorded`, so what is not moved there is gone.
    pub(super) fn add_replaced(&mut self, recorded: AddrRange) {
        self.replaced.push(recorded);
        self.widen_bounds(recorded);
    }

    /// What a recorded word has to be now, or an error if its target no longer exists.
    pub(super) fn translate(&self, word: u64) -> Result<u64> {
        let addr = DeviceAddr::new(word);
        if self.bounds.is_none_or(|(lowest, highest)| addr < lowest || addr > highest) {
            return Ok(word);
        }
        match self.move_of(addr) {
            Some(moved) => Ok(moved.get()),
            None if self.replaced.iter().any(|range| range.offset_of(addr).is_some()) => {
                Err(Error::bad_image(format!(
                    "the launch holds a pointer to {addr}, a function or constant of the recorded image that cannot be \
                 found in this one; record again with the new image"
                )))
            }
            None => Ok(word),
        }
    }

    /// Translates the recorded bytes that belong at `addr`, and returns how many words changed.
    pub(super) fn apply(&self, addr: DeviceAddr, bytes: &mut [u8]) -> Result<u64> {
        let (mut moved, skipped) = (0, self.skipped(addr, bytes));
        let words = bytes[skipped..].as_chunks_mut::<8>().0;
        let Some((lowest, highest)) =
            self.bounds.map(|(lowest, highest)| (lowest.get(), highest.get()))
        else {
            return Ok(0);
        };
        // Most blocks hold nothing near an address, which vector instructions find out from the upper halves.
        #[expect(clippy::cast_possible_truncation, reason = "they are upper halves")]
        let (first, count) = ((lowest >> 32) as u32, ((highest >> 32) - (lowest >> 32)) as u32);
        let is_near = |word: &[u8; 8]| {
            ((u64::from_le_bytes(*word) >> 32) as u32).wrapping_sub(first) <= count
        };
        let blocks = words
            .chunks_mut(256)
            .filter(|block| block.iter().fold(false, |any, word| any | is_near(word)));
        for word in blocks.flatten() {
            let recorded = u64::from_le_bytes(*word);
            let current = self.translate(recorded)?;
            if current != recorded {
                *word = current.to_le_bytes();
                moved += 1;
            }
        }
        Ok(moved)
    }

    /// Translates the words among the `bytes` at `addr` that are not the `expected` ones, and returns how many changed.
    pub(super) fn apply_to_other_words(
        &self,
        addr: DeviceAddr,
        bytes: &mut [u8],
        expected: &[u8],
    ) -> Result<u64> {
        let skipped = self.skipped(addr, bytes);
        let words = bytes[skipped..].as_chunks_mut::<8>().0.iter_mut();
        let mut moved = 0;
        for (word, expected) in words.zip(expected[skipped..].as_chunks::<8>().0) {
            if word != expected {
                let translated = self.translate(u64::from_le_bytes(*word))?.to_le_bytes();
                moved += u64::from(translated != *word);
                *word = translated;
            }
        }
        Ok(moved)
    }

    /// The way back to the recorded addresses. In the `replacements`, where other images are loaded, only what has moved there has one.
    pub(super) fn reversed(&self, replacements: impl Iterator<Item = AddrRange>) -> Self {
        let mut reversed = Self::default();
        for &(recorded, addr) in &self.moves {
            if let Some(now) = AddrRange::new(addr, recorded.len()) {
                reversed.add_move(now, recorded.start());
            }
        }
        replacements.for_each(|extent| reversed.add_replaced(extent));
        reversed
    }

    /// Sets each expected word to the actual one where that is the same pointer, moved.
    pub(super) fn excuse(&self, addr: DeviceAddr, expected: &mut [u8], actual: &[u8]) {
        let skipped = self.skipped(addr, actual);
        let actual = actual[skipped..].as_chunks::<8>().0;
        for (expected, actual) in expected[skipped..].as_chunks_mut::<8>().0.iter_mut().zip(actual)
        {
            if expected != actual
                && self
                    .translate(u64::from_le_bytes(*expected))
                    .is_ok_and(|word| word.to_le_bytes() == *actual)
            {
                *expected = *actual;
            }
        }
    }

    /// Where `addr` is now. Moves may nest, as a member's does in its structure's, and then the innermost
    /// counts. A pointer just past the end of a move follows it, unless it lies inside another.
    fn move_of(&self, addr: DeviceAddr) -> Option<DeviceAddr> {
        let begun = &self.moves[..self.moves.partition_point(|(range, _)| range.start() <= addr)];
        let near = begun
            .iter()
            .rev()
            .take_while(|(range, _)| addr.get() - range.start().get() <= self.longest_move);
        let reaching = near.filter(|(range, _)| addr <= range.end());
        // A move without a length is a function's, of which only the start counts.
        let (range, to) = reaching
            .min_by_key(|(range, _)| (addr == range.end() && !range.is_empty(), range.len()))?;
        to.checked_add(range.offset_of(addr)?)
    }

    fn widen_bounds(&mut self, range: AddrRange) {
        let (lowest, highest) = self.bounds.unwrap_or((range.start(), range.end()));
        self.bounds = Some((lowest.min(range.start()), highest.max(range.end())));
    }

    /// How many of the bytes at `addr` lie before the first aligned word: all, if nothing has moved.
    fn skipped(&self, addr: DeviceAddr, bytes: &[u8]) -> usize {
        self.bounds.map_or(usize::MAX, |_| to_usize(addr.get().wrapping_neg() % 8)).min(bytes.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(start: u64, len: u64) -> AddrRange {
        AddrRange::new(DeviceAddr::new(start), len).unwrap()
    }

    #[test]
    fn only_aligned_words_that_point_at_what_moved_change() {
        let mut relocation = Relocation::default();
        relocation.add_move(range(0x9000, 0), DeviceAddr::new(0x2000));
        relocation.add_move(range(0x5000, 0x100), DeviceAddr::new(0x1000));
        let mut words = [0x4fff_u64, 0x5000, 0x5100, 0x5101, 0x9000, 0x9001, u64::MAX];
        assert_eq!(
            relocation.apply(DeviceAddr::new(4), bytemuck::cast_slice_mut(&mut words)).unwrap(),
            0
        );
        assert_eq!(
            relocation.apply(DeviceAddr::new(8), bytemuck::cast_slice_mut(&mut words)).unwrap(),
            3
        );
        assert_eq!(words, [0x4fff, 0x1000, 0x1100, 0x5101, 0x2000, 0x9001, u64::MAX]);
    }

    #[test]
    fn a_pointer_follows_the_innermost_move_that_holds_it() {
        let mut relocation = Relocation::default();
        relocation.add_move(range(0x5010, 8), DeviceAddr::new(0x9000));
        relocation.add_move(range(0x5000, 0x100), DeviceAddr::new(0x1000));
        relocation.add_move(range(0x5000, 8), DeviceAddr::new(0x8000));
        let moved = [0x5000, 0x5008, 0x5014, 0x5018, 0x5080, 0x5100, 0x5101]
            .map(|word| relocation.translate(word).unwrap());
        assert_eq!(moved, [0x8000, 0x1008, 0x9004, 0x1018, 0x1080, 0x1100, 0x5101]);
    }

    #[test]
    fn the_start_of_a_variable_wins_over_the_end_of_another() {
        let mut relocation = Relocation::default();
        relocation.add_replaced(range(0x5000, 0x100));
        relocation.add_move(range(0x5008, 8), DeviceAddr::new(0x2000));
        relocation.add_move(range(0x5000, 8), DeviceAddr::new(0x1000));
        assert_eq!(relocation.translate(0x5008).unwrap(), 0x2000);
        assert_eq!(relocation.translate(0x5010).unwrap(), 0x2008);
        assert!(matches!(relocation.translate(0x5011), Err(Error::BadImage { .. })));
    }
}
