//! What the bytes next to a launch's memory hold, so that a write there shows, and a read too.

use std::ops::Range;

use crate::device::Memory;
use crate::error::Result;
use crate::support::bytes::for_each_window;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Paint {
    /// Any addition changes these.
    Zeros,
    /// Large numbers, read as any type, which no sum absorbs. They differ from word to word, so
    /// that a copy from past the end of one array to past the end of another shows.
    Noise,
}

impl Paint {
    pub(super) fn apply(self, memory: &Memory) -> Result<()> {
        for_each_window(memory.len(), |offset, window| {
            for (addr, byte) in (memory.addr().get() + offset..).zip(&mut *window) {
                *byte = self.at(addr);
            }
            memory.device().shared()?.write(memory, offset, window)
        })
    }

    /// The ascending offsets at which `memory` holds something else.
    pub(super) fn find_writes(self, memory: &Memory) -> Result<Vec<Range<u64>>> {
        let mut runs = Vec::<Range<u64>>::new();
        for_each_window(memory.len(), |offset, window| {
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
