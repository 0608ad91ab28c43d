//! How memory differs from what was recorded, bit by bit.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};
use crate::support::bytes::{self, to_usize};

const PAGE_LEN: usize = 4096;

/// A page's number and its bits, as they are sent to or from a worker.
const PACKED_PAGE_LEN: usize = 8 + PAGE_LEN;

type Page = [u8; PAGE_LEN];

/// The exclusive or of some memory and its recorded content, by recorded address. Only pages with a set bit are kept.
///
/// So it moves along with a copy, vanishes under a write, and turns the recorded content into the actual one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Deviation(BTreeMap<u64, Box<Page>>);

impl Deviation {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many bytes differ.
    pub(crate) fn len(&self) -> u64 {
        // Counts that fit in a byte let the compiler compare whole vectors.
        let count =
            |part: &[u8]| part.iter().map(|&it| u8::from(it != 0)).fold(0, u8::wrapping_add);
        self.0.values().flat_map(|page| page.chunks(128)).map(count).map(u64::from).sum()
    }

    /// Flips the `bits` from `addr` on.
    pub(crate) fn flip(&mut self, addr: DeviceAddr, mut bits: &[u8]) {
        let mut next = addr.get();
        while !bits.is_empty() {
            let number = next / PAGE_LEN as u64;
            let start = to_usize(next) % PAGE_LEN;
            let (in_page, rest) = bits.split_at(bits.len().min(PAGE_LEN - start));
            if !is_zero(in_page) {
                let page = self.0.entry(number).or_insert_with(|| Box::new([0; PAGE_LEN]));
                flip(&mut page[start..], in_page);
                self.drop_if_zero(number);
            }
            next = next.wrapping_add(in_page.len() as u64);
            bits = rest;
        }
    }

    /// Flips the bits that `other` has in `range`.
    pub(crate) fn flip_by(&mut self, other: &Self, range: AddrRange) {
        for (addr, bits) in other.pieces(range) {
            self.flip(addr, bits);
        }
    }

    /// Turns the recorded `content` of `range` into the actual one.
    pub(crate) fn apply(&self, range: AddrRange, content: &mut [u8]) {
        for (addr, bits) in self.pieces(range) {
            flip(&mut content[to_usize(addr.get() - range.start().get())..], bits);
        }
    }

    /// Makes `range` hold its recorded content.
    pub(crate) fn erase(&mut self, range: AddrRange) {
        let numbers: Vec<u64> = self.0.range(page_numbers(range)).map(|(&it, _)| it).collect();
        for number in numbers {
            self.0.entry(number).and_modify(|page| page[indices(range, number)].fill(0));
            self.drop_if_zero(number);
        }
    }

    /// Follows a copy of the bytes at `from` to the range `to`.
    pub(crate) fn copy(&mut self, to: AddrRange, from: DeviceAddr) {
        let mut moved = Self::default();
        for (addr, bits) in self.pieces(AddrRange::new(from, to.len()).unwrap_or_default()) {
            moved.flip(DeviceAddr::new(to.start().get() + (addr.get() - from.get())), bits);
        }
        self.erase(to);
        self.flip_by(&moved, to);
    }

    /// The address of the first byte of `range` that differs.
    pub(crate) fn first_in(&self, range: AddrRange) -> Option<DeviceAddr> {
        let (addr, bits) = self.pieces(range).find(|(_, bits)| !is_zero(bits))?;
        addr.checked_add(bits.iter().position(|&byte| byte != 0)? as u64)
    }

    /// Appends it to a message's payload, and returns how many bytes that took.
    pub(crate) fn pack(&self, payload: &mut Vec<u8>) -> usize {
        let len = self.0.len() * PACKED_PAGE_LEN;
        payload.reserve(len);
        for (number, page) in &self.0 {
            payload.extend_from_slice(&number.to_le_bytes());
            payload.extend_from_slice(&page[..]);
        }
        len
    }

    pub(crate) fn unpack(payload: &[u8]) -> Result<Self> {
        let garbled = || Error::worker("the state of a sequence arrived garbled");
        let mut deviation = Self::default();
        for packed in payload.chunks(PACKED_PAGE_LEN) {
            let (number, page) = packed.split_at_checked(8).ok_or_else(garbled)?;
            let page = Box::<[u8]>::from(page).try_into().map_err(|_| garbled())?;
            deviation.0.insert(bytes::word(number), page);
        }
        Ok(deviation)
    }

    /// The ascending parts of `range` outside which no bit is set.
    fn pieces(&self, range: AddrRange) -> impl Iterator<Item = (DeviceAddr, &[u8])> {
        self.0.range(page_numbers(range)).map(move |(&number, page)| {
            let indices = indices(range, number);
            (DeviceAddr::new(number * PAGE_LEN as u64 + indices.start as u64), &page[indices])
        })
    }

    fn drop_if_zero(&mut self, number: u64) {
        if self.0.get(&number).is_some_and(|page| is_zero(&page[..])) {
            self.0.remove(&number);
        }
    }
}

/// Flips the `bits` in the first bytes of `content`.
pub(crate) fn flip(content: &mut [u8], bits: &[u8]) {
    for (byte, bits) in content.iter_mut().zip(bits) {
        *byte ^= bits;
    }
}

/// `bits` is no longer than a page.
fn is_zero(bits: &[u8]) -> bool {
    static ZEROS: Page = [0; PAGE_LEN];
    *bits == ZEROS[..bits.len()]
}

fn page_numbers(range: AddrRange) -> Range<u64> {
    range.start().get() / PAGE_LEN as u64..range.end().get().div_ceil(PAGE_LEN as u64)
}

/// The bytes of the page with this `number` that lie in `range`.
fn indices(range: AddrRange, number: u64) -> Range<usize> {
    let index = |addr: DeviceAddr| {
        to_usize(addr.get().saturating_sub(number * PAGE_LEN as u64)).min(PAGE_LEN)
    };
    index(range.start())..index(range.end())
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = 5 * PAGE_LEN;

    fn range(start: usize, len: usize) -> AddrRange {
        AddrRange::new(DeviceAddr::new(start as u64), len as u64).unwrap()
    }

    #[test]
    fn it_agrees_with_a_plain_array_of_bits() {
        let mut deviation = Deviation::default();
        let mut plain = vec![0_u8; LEN];
        for step in 0..300_usize {
            let len = step * 104_729 % (2 * PAGE_LEN);
            let to = step * 7919 % (LEN - len);
            let from = step * 613 % (LEN - len);
            match step % 4 {
                0 => {
                    let bits: Vec<u8> = (0..len).map(|it| u8::from(it % 97 == step % 5)).collect();
                    deviation.flip(range(to, len).start(), &bits);
                    flip(&mut plain[to..], &bits);
                }
                1 => {
                    deviation.erase(range(to, len));
                    plain[to..to + len].fill(0);
                }
                2 => {
                    deviation.copy(range(to, len), range(from, len).start());
                    plain.copy_within(from..from + len, to);
                }
                _ => {
                    let mut payload = Vec::new();
                    deviation.pack(&mut payload);
                    deviation = Deviation::unpack(&payload).unwrap();
                }
            }
            let mut content = vec![0; len];
            deviation.apply(range(from, len), &mut content);
            assert!(content == plain[from..from + len], "step {step}");
            let first =
                content.iter().position(|&it| it != 0).map(|it| range(from + it, 0).start());
            assert_eq!(deviation.first_in(range(from, len)), first);
            assert_eq!(deviation.len(), plain.iter().filter(|&&it| it != 0).count() as u64);
        }
        deviation.erase(range(0, usize::MAX));
        assert!(deviation.is_empty());
    }

    #[test]
    fn a_payload_that_ends_inside_a_page_is_an_error() {
        for len in [3, 8, PACKED_PAGE_LEN + 9] {
            assert!(matches!(Deviation::unpack(&vec![1; len]), Err(Error::Worker { .. })));
        }
    }
}
