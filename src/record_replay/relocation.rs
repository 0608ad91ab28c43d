//! Making pointers into an image follow it.
//!
//! Memory comes back at its recorded addresses, but the loader puts an image where it likes. Any
//! aligned 8-byte word that points into the recorded image is taken for a pointer: an image is so
//! small a part of the address space that other data hardly ever does.

use crate::addr::AddrRange;
use crate::bytes::to_usize;
use crate::{DeviceAddr, Error, Result};

#[derive(Debug, Default)]
pub(super) struct Relocation {
    images: Vec<MovedImage>,
}

#[derive(Debug)]
struct MovedImage {
    recorded: AddrRange,
    /// The parts of `recorded` that have a counterpart, and its address.
    parts: Vec<(AddrRange, DeviceAddr)>,
}

impl Relocation {
    /// The recorded image itself is now at `addr`.
    pub(super) fn add_image(&mut self, recorded: AddrRange, addr: DeviceAddr) {
        if recorded.start() != addr {
            self.add_parts(recorded, vec![(recorded, addr)]);
        }
    }

    /// Another image stands in for the recorded one, and only these parts have a counterpart in it.
    pub(super) fn add_parts(&mut self, recorded: AddrRange, parts: Vec<(AddrRange, DeviceAddr)>) {
        self.images.push(MovedImage { recorded, parts });
    }

    /// What a recorded word has to be now, or an error if its target no longer exists.
    pub(super) fn translate(&self, word: u64) -> Result<u64> {
        let addr = DeviceAddr::new(word);
        let Some(image) = self.images.iter().find(|image| image.recorded.offset_of(addr).is_some())
        else {
            return Ok(word);
        };
        // A pointer just past one variable may also be the start of the next, which then wins.
        let moved =
            image.parts.iter().filter_map(|(part, to)| Some((part.offset_of(addr)?, to))).min();
        moved.map(|(offset, to)| to.get() + offset).ok_or_else(|| {
            Error::bad_image(format!(
                "the launch holds a pointer to {addr}, a function or constant of the recorded image that cannot be \
                 found in this one; record again with the new image"
            ))
        })
    }

    /// Translates the recorded bytes that belong at `addr`, and returns how many words changed.
    pub(super) fn apply(&self, addr: DeviceAddr, bytes: &mut [u8]) -> Result<u64> {
        let mut moved = 0;
        for word in self.words(addr, bytes) {
            let recorded = u64::from_le_bytes(*word);
            let current = self.translate(recorded)?;
            if current != recorded {
                *word = current.to_le_bytes();
                moved += 1;
            }
        }
        Ok(moved)
    }

    /// Sets each expected word to the actual one where that is the same pointer, moved.
    pub(super) fn excuse(&self, addr: DeviceAddr, expected: &mut [u8], actual: &mut [u8]) {
        for (expected, actual) in
            self.words(addr, expected).iter_mut().zip(self.words(addr, actual))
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

    /// The aligned words among the bytes at `addr`, or none if nothing has moved.
    fn words<'a>(&self, addr: DeviceAddr, bytes: &'a mut [u8]) -> &'a mut [[u8; 8]] {
        let skipped = if self.images.is_empty() {
            bytes.len()
        } else {
            to_usize(addr.get().wrapping_neg() % 8)
        };
        bytes.get_mut(skipped..).unwrap_or_default().as_chunks_mut().0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(start: u64, len: u64) -> AddrRange {
        AddrRange::new(DeviceAddr::new(start), len).unwrap()
    }

    #[test]
    fn only_aligned_words_that_point_into_the_image_move() {
        let mut relocation = Relocation::default();
        relocation.add_image(range(0x5000, 0x100), DeviceAddr::new(0x1000));
        let mut words = [0x4fff_u64, 0x5000, 0x5100, 0x5101, u64::MAX];
        assert_eq!(
            relocation.apply(DeviceAddr::new(4), bytemuck::cast_slice_mut(&mut words)).unwrap(),
            0
        );
        assert_eq!(
            relocation.apply(DeviceAddr::new(8), bytemuck::cast_slice_mut(&mut words)).unwrap(),
            2
        );
        assert_eq!(words, [0x4fff, 0x1000, 0x1100, 0x5101, u64::MAX]);
    }

    #[test]
    fn the_start_of_a_variable_wins_over_the_end_of_another() {
        let mut relocation = Relocation::default();
        let parts = vec![
            (range(0x5000, 8), DeviceAddr::new(0x1000)),
            (range(0x5008, 8), DeviceAddr::new(0x2000)),
        ];
        relocation.add_parts(range(0x5000, 0x100), parts);
        assert_eq!(relocation.translate(0x5008).unwrap(), 0x2000);
        assert_eq!(relocation.translate(0x5010).unwrap(), 0x2008);
        assert!(matches!(relocation.translate(0x5011), Err(Error::BadImage { .. })));
    }
}
