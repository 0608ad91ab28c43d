//! Input that a replay has overwritten. Where the recorded kernel left a value alone, its patch is what is expected.

use std::ops::Range;

use super::Part;
use crate::error::Result;
use crate::model::AddrRange;
use crate::support::bytes::to_usize;

/// In the order in which they were written.
#[derive(Debug, Default)]
pub(crate) struct Patches<'a>(Vec<(AddrRange, &'a [u8])>);

/// One of them, by its offset in a part.
pub(crate) type Patch<'a> = (u64, &'a [u8]);

impl<'a> Patches<'a> {
    pub(crate) fn add(&mut self, range: AddrRange, bytes: &'a [u8]) {
        self.0.push((range, bytes));
    }

    /// As much of each as lies in `memory`.
    pub(crate) fn within(&self, memory: AddrRange) -> Vec<Patch<'_>> {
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
}

/// Adjusts the `expected` bytes of a `window` of `part`.
pub(super) fn expect(
    patches: &[Patch<'_>],
    part: &Part,
    window: &Range<u64>,
    expected: &mut [u8],
    actual: &[u8],
) -> Result<()> {
    let mut before = vec![0; expected.len()];
    part.snapshot.before().read(window.start, &mut before)?;
    let mut input = before.clone();
    for &(offset, bytes) in patches {
        for (offset, &byte) in (offset..).zip(bytes).filter(|(offset, _)| window.contains(offset)) {
            input[to_usize(offset - window.start)] = byte;
        }
    }
    // A value counts as a whole, as a kernel that changes it need not change all of its bytes.
    for at in (0..input.len()).filter(|&at| input[at] != before[at]) {
        let word = || at - at % 8..input.len().min(at - at % 8 + 8);
        let value = part.layout.as_ref().map_or_else(word, |layout| {
            let bytes = layout.leaf_at(window.start + at as u64, window).1;
            to_usize(bytes.start - window.start)..to_usize(bytes.end - window.start)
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
