//! Input that a replay has overwritten. Where the recorded kernel left a value alone, its patch is what is expected.

use super::Window;
use crate::error::Result;
use crate::model::AddrRange;
use crate::support::bytes::to_usize;

/// In the order in which they were written.
#[derive(Debug, Default)]
pub(crate) struct Patches<'a>(Vec<(AddrRange, &'a [u8])>);

impl<'a> Patches<'a> {
    pub(crate) fn add(&mut self, range: AddrRange, bytes: &'a [u8]) {
        self.0.push((range, bytes));
    }

    /// As much of each as lies in `memory`, with its offset there.
    fn within(&self, memory: AddrRange) -> Vec<(u64, &[u8])> {
        let parts = self.0.iter().filter_map(|(range, bytes)| {
            let inside = range.parts_in(&[memory]).next().filter(|it| !it.is_empty());
            inside.map(|it| {
                (
                    memory.offsets_of(it).start,
                    &bytes[to_usize(range.offsets_of(it).start)..][..to_usize(it.len())],
                )
            })
        });
        parts.collect()
    }

    /// Adjusts what is expected in a `window` of the part that is at `memory`.
    pub(crate) fn expect(&self, memory: AddrRange, window: &mut Window<'_>) -> Result<()> {
        let patches = self.within(memory);
        if patches.is_empty() {
            return Ok(());
        }
        let offsets = window.offsets();
        let Window { part, expected, actual, .. } = window;
        let mut before = vec![0; expected.len()];
        part.snapshot.before().read(offsets.start, &mut before)?;
        let mut input = before.clone();
        for (offset, bytes) in patches {
            for (offset, &byte) in
                (offset..).zip(bytes).filter(|(offset, _)| offsets.contains(offset))
            {
                input[to_usize(offset - offsets.start)] = byte;
            }
        }
        // A value counts as a whole, as a kernel that changes it need not change all of its bytes.
        for at in (0..input.len()).filter(|&at| input[at] != before[at]) {
            let word = || at - at % 8..input.len().min(at - at % 8 + 8);
            let value = part.layout.as_ref().map_or_else(word, |layout| {
                let bytes = layout.leaf_at(offsets.start + at as u64, &offsets).1;
                to_usize(bytes.start - offsets.start)..to_usize(bytes.end - offsets.start)
            });
            // The kernel may also store what was there before the patch, as the recorded one may have.
            if expected[value.clone()] == before[value.clone()]
                && actual[value.clone()] != before[value.clone()]
            {
                expected[value.clone()].copy_from_slice(&input[value]);
            }
        }
        Ok(())
    }
}
