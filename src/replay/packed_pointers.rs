//! Pointers to an AMD code object's functions at unaligned addresses, as in a packed structure.
//!
//! On the host, an image comes back where it was. A code object does not, and [`Relocation`] looks at aligned words only. Any
//! 8 bytes that are exactly the recorded address of one of its functions are taken for a pointer too.

use std::collections::BTreeMap;
use std::ops::Range;

use memchr::memmem;

use super::relocation::Relocation;
use crate::device::Memory;
use crate::error::Result;
use crate::image::{GpuImage, ImageKind};
use crate::model::DeviceAddr;
use crate::recording::{Content, Launch};
use crate::support::bytes::{self, to_usize};
use crate::verify::Binding;

const LEN: u64 = 8;

/// By the address that each has now and its recorded value.
#[derive(Debug, Default)]
pub(super) struct PackedPointers(BTreeMap<(u64, u64), Pointer>);

#[derive(Clone, Copy, Debug)]
struct Pointer {
    moved: u64,
    /// Otherwise the kernel has stored it.
    is_input: bool,
}

impl PackedPointers {
    /// Searches the recorded state, unless no code object of the launch has a function that could be pointed to.
    pub(super) fn find(
        launch: &Launch,
        recorded: &[Binding<Memory>],
        relocation: &Relocation,
    ) -> Result<Self> {
        let mut found = Self::default();
        let functions = functions_of(launch)?;
        if functions.is_empty() {
            return Ok(found);
        }
        for Binding { part, memory } in
            recorded.iter().filter(|it| it.part.value_type().may_hold_pointers())
        {
            let before = part.snapshot.before();
            let mut sides = vec![(before, before.stored_ranges()?, true)];
            if let Some(after) = part.snapshot.after() {
                sides.push((after, part.snapshot.changed_ranges(LEN)?, false));
            }
            for (content, ranges, is_input) in sides {
                for (offset, word) in pointers_in(content, ranges, &functions)? {
                    let addr = memory.addr().get() + offset;
                    if !addr.is_multiple_of(LEN) {
                        let moved = relocation.translate(word)?;
                        found.0.entry((addr, word)).or_insert(Pointer { moved, is_input });
                    }
                }
            }
        }
        Ok(found)
    }

    /// Moves those in the recorded input that belongs at `addr`, and returns how many of them start there.
    pub(super) fn apply(&self, addr: DeviceAddr, bytes: &mut [u8]) -> u64 {
        let mut count = 0;
        for (in_bytes, in_word, recorded, pointer) in self.overlapping(addr, bytes.len()) {
            if pointer.is_input && pointer.moved != recorded {
                count += u64::from(in_word.start == 0);
                bytes[in_bytes].copy_from_slice(&pointer.moved.to_le_bytes()[in_word]);
            }
        }
        count
    }

    /// Sets each expected pointer to the actual one where that is the same pointer, moved.
    pub(super) fn excuse(&self, addr: DeviceAddr, expected: &mut [u8], actual: &[u8]) {
        for (in_bytes, in_word, recorded, pointer) in self.overlapping(addr, actual.len()) {
            let moved = &pointer.moved.to_le_bytes()[in_word.clone()];
            if expected[in_bytes.clone()] == recorded.to_le_bytes()[in_word]
                && actual[in_bytes.clone()] == *moved
            {
                expected[in_bytes].copy_from_slice(moved);
            }
        }
    }

    /// Each that has a byte among the `len` at `addr`: those bytes, the same ones in its word, and its recorded value.
    fn overlapping(
        &self,
        addr: DeviceAddr,
        len: usize,
    ) -> impl Iterator<Item = (Range<usize>, Range<usize>, u64, Pointer)> {
        let start = addr.get();
        let end = start + len as u64;
        let near = self.0.range((start.saturating_sub(LEN - 1), 0)..(end, 0));
        near.map(move |(&(at, recorded), &pointer)| {
            let common = at.max(start)..(at + LEN).min(end);
            let from = |origin| to_usize(common.start - origin)..to_usize(common.end - origin);
            (from(start), from(at), recorded, pointer)
        })
    }
}

/// The offset and the value of each pointer to one of the ascending `functions` that has a byte in one of the `ranges`.
fn pointers_in(
    content: &Content,
    ranges: Vec<Range<u64>>,
    functions: &[DeviceAddr],
) -> Result<Vec<(u64, u64)>> {
    const HALF: usize = 4;
    // There is hardly ever more than one, and searching for it is much faster than looking at each word.
    let mut upper_halves: Vec<_> =
        functions.iter().map(|addr| addr.get().to_le_bytes()[HALF..].to_vec()).collect();
    upper_halves.dedup();
    let mut pointers = Vec::new();
    content.search_words(ranges, |offset, bytes| {
        let hits = upper_halves.iter().flat_map(|half| memmem::find_iter(bytes, half));
        for start in hits.filter_map(|hit| hit.checked_sub(HALF)) {
            let word = bytes::word(&bytes[start..][..2 * HALF]);
            if functions.binary_search(&DeviceAddr::new(word)).is_ok() {
                pointers.push((offset + start as u64, word));
            }
        }
        None::<()>
    })?;
    Ok(pointers)
}

/// The recorded addresses of the functions in the launch's code objects, ascending.
fn functions_of(launch: &Launch) -> Result<Vec<DeviceAddr>> {
    let mut functions = Vec::new();
    for image in &launch.recorded_images {
        if let Some(start) = image.load_addr()
            && image.kind()? == ImageKind::AmdGpu
        {
            functions.extend(GpuImage::parse(&image.content().to_vec()?)?.device_functions(start));
        }
    }
    functions.sort_unstable();
    Ok(functions)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORDED: u64 = 0x7f11_2233_4400;
    const MOVED: u64 = 0x7eaa_bbcc_d400;

    fn with_pointer(value: u64) -> Vec<u8> {
        [9; 3].into_iter().chain(value.to_le_bytes()).chain([9; 5]).collect()
    }

    #[test]
    fn a_pointer_is_moved_and_excused_wherever_its_memory_is_cut() {
        let pointers =
            PackedPointers([((0x1003, RECORDED), Pointer { moved: MOVED, is_input: true })].into());
        for cut in 0..=16 {
            let addrs = [0x1000, 0x1000 + cut as u64].map(DeviceAddr::new);
            let mut bytes = with_pointer(RECORDED);
            let (low, high) = bytes.split_at_mut(cut);
            assert_eq!(pointers.apply(addrs[0], low) + pointers.apply(addrs[1], high), 1);
            assert_eq!(bytes, with_pointer(MOVED));

            for (actual, is_excused) in [(MOVED, true), (MOVED + 4, false)] {
                let actual = with_pointer(actual);
                let mut expected = with_pointer(RECORDED);
                let (low, high) = expected.split_at_mut(cut);
                pointers.excuse(addrs[0], low, &actual[..cut]);
                pointers.excuse(addrs[1], high, &actual[cut..]);
                assert_eq!(expected == actual, is_excused);
            }
        }
    }
}
