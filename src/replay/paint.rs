//! What the bytes next to a launch's memory hold, so that a write there shows, and a read too.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::device::Memory;
use crate::error::Result;
use crate::recording::native::{CHUNK_LEN, hash_of};
use crate::support::bytes::{for_each_window, to_usize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Paint {
    /// Any addition changes these.
    #[default]
    Zeros,
    /// Large numbers, read as any type, which no sum absorbs. They differ from word to word, so
    /// that a copy from past the end of one array to past the end of another shows.
    Noise,
}

impl Paint {
    pub(super) fn apply(self, memory: &Memory) -> Result<()> {
        for_each_window(memory.len(), |offset, window| {
            self.fill(memory, offset, window);
            memory.device().shared()?.write(memory, offset, window)
        })
    }

    /// The ascending offsets at which `memory` holds something else.
    pub(super) fn find_writes(self, memory: &Memory) -> Result<Vec<Range<u64>>> {
        self.find_writes_by(memory, None)
    }

    /// The same without reading the chunks whose `hashes` are those of the paint.
    pub(super) fn find_writes_by(
        self,
        memory: &Memory,
        hashes: Option<&[u128]>,
    ) -> Result<Vec<Range<u64>>> {
        let mut runs = Vec::<Range<u64>>::new();
        for_each_window(memory.len(), |offset, window| {
            if hashes.is_some_and(|all| {
                self.has_hashes(memory, offset, window, &all[to_usize(offset) / CHUNK_LEN..])
            }) {
                return Ok(());
            }
            memory.device().shared()?.read(memory, offset, window)?;
            if self == Self::Zeros && window.iter().fold(0, |any, byte| any | byte) == 0 {
                return Ok(());
            }
            for (offset, &byte) in (offset..).zip(&*window) {
                if byte != self.at(memory.addr().get() + offset) {
                    // Some bytes of a value may happen to be the paint.
                    let joined = runs.pop_if(|last| offset - last.end < 8);
                    runs.push(joined.map_or(offset, |last| last.start)..offset + 1);
                }
            }
            Ok(())
        })?;
        Ok(runs)
    }

    /// Whether the paint of a window has the first of `hashes`. The window is scratch space.
    fn has_hashes(self, memory: &Memory, offset: u64, window: &mut [u8], hashes: &[u128]) -> bool {
        if self == Self::Zeros {
            return hashes[..window.len().div_ceil(CHUNK_LEN)].iter().all(|&it| it == 0);
        }
        self.fill(memory, offset, window);
        window.chunks(CHUNK_LEN).zip(hashes).all(|(chunk, &hash)| hash_of(chunk) == Some(hash))
    }

    fn fill(self, memory: &Memory, offset: u64, window: &mut [u8]) {
        for (addr, byte) in (memory.addr().get() + offset..).zip(window) {
            *byte = self.at(addr);
        }
    }

    fn at(self, addr: u64) -> u8 {
        /// As the top byte of an `f32` it gives about 1e9, and of an `f64` about 1e70.
        const TOP: u8 = 0x4e;
        match self {
            Self::Zeros => 0,
            Self::Noise if addr % 4 == 3 => TOP,
            Self::Noise => addr.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()[0].max(1),
        }
    }
}
