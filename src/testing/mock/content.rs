//! The bytes in the mock's memory, kept so that a terabyte of one value costs no more than a word.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::support::bytes::to_usize;

const PAGE: u64 = 4096;

/// Stretches of addresses that do not overlap, by their starts.
#[derive(Debug, Default)]
pub(super) struct Content(BTreeMap<u64, Stretch>);

/// Bytes that repeat, unless they are as many as it is long.
#[derive(Clone, Debug)]
struct Stretch {
    len: u64,
    pattern: Arc<[u8]>,
    /// The index in that of its first byte.
    phase: u64,
}

impl Stretch {
    fn part(&self, offsets: Range<u64>) -> Self {
        let period = self.pattern.len() as u64;
        Self {
            len: offsets.end - offsets.start,
            pattern: Arc::clone(&self.pattern),
            phase: (self.phase + offsets.start % period) % period,
        }
    }

    fn is_continued_by(&self, next: &Self) -> bool {
        Arc::ptr_eq(&self.pattern, &next.pattern)
            && self.part(self.len..self.len).phase == next.phase
    }
}

impl Content {
    pub(super) fn read(&self, addr: u64, mut to: &mut [u8]) {
        for (_, Stretch { len, pattern, phase }) in self.parts(addr..addr + to.len() as u64) {
            let part;
            (part, to) = to.split_at_mut(to_usize(len));
            let (head, rest) = part.split_at_mut(part.len().min(pattern.len() - to_usize(phase)));
            head.copy_from_slice(&pattern[to_usize(phase)..][..head.len()]);
            match *pattern {
                [byte] => rest.fill(byte),
                _ => rest
                    .chunks_mut(pattern.len())
                    .for_each(|it| it.copy_from_slice(&pattern[..it.len()])),
            }
        }
    }

    /// The first address in `range` that does not hold `byte`.
    pub(super) fn find_other_than(&self, range: Range<u64>, byte: u8) -> Option<u64> {
        self.parts(range).into_iter().find_map(|(start, Stretch { len, pattern, phase })| {
            let (before, from_phase) = pattern.split_at(to_usize(phase));
            let mut one_period = from_phase.iter().chain(before).take(to_usize(len));
            one_period.position(|&other| other != byte).map(|offset| start + offset as u64)
        })
    }

    /// `pattern` starts with the range, and is not empty unless that is.
    pub(super) fn fill(&mut self, range: Range<u64>, pattern: &[u8]) {
        self.put(
            range.start,
            Stretch { len: range.end - range.start, pattern: pattern.into(), phase: 0 },
        );
    }

    /// For a kernel's small writes into the live memory `within`. They go to a page's own copy, so as not to leave a stretch each.
    pub(super) fn write_small(&mut self, addr: u64, bytes: &[u8], within: Range<u64>) {
        if let Some((start, Stretch { len, pattern, phase })) =
            self.0.range_mut(..=addr).next_back()
            && addr - start + bytes.len() as u64 <= *len
            && *len <= pattern.len() as u64 - *phase
            && let Some(own) = Arc::get_mut(pattern)
        {
            return own[to_usize(*phase + (addr - start))..][..bytes.len()].copy_from_slice(bytes);
        }
        let start = within.start.max(addr - addr % PAGE);
        let end = within.end.min(((addr + bytes.len() as u64) | (PAGE - 1)).saturating_add(1));
        let mut page = vec![0; to_usize(end - start)];
        self.read(start, &mut page);
        page[to_usize(addr - start)..][..bytes.len()].copy_from_slice(bytes);
        self.fill(start..end, &page);
    }

    pub(super) fn copy(&mut self, from: Range<u64>, to: u64) {
        for (start, part) in self.parts(from.clone()) {
            self.put(to + (start - from.start), part);
        }
    }

    /// Takes what lies in `range` out, as if that started at 0.
    pub(super) fn cut_out(&mut self, range: Range<u64>) -> Self {
        let parts = self.parts(range.clone());
        self.clear(range.clone());
        Self(parts.into_iter().map(|(start, part)| (start - range.start, part)).collect())
    }

    /// Puts in what has been [cut out](Self::cut_out).
    pub(super) fn insert(&mut self, start: u64, content: Self) {
        for (offset, part) in content.0 {
            self.put(start + offset, part);
        }
    }

    fn clear(&mut self, range: Range<u64>) {
        for (start, _) in self.parts(range.clone()) {
            let Some(&first) = self.0.range(..=start).next_back().map(|(first, _)| first) else {
                continue;
            };
            let Some(whole) = self.0.remove(&first) else { continue };
            let rests = [0..range.start.saturating_sub(first), range.end - first..whole.len];
            self.0.extend(
                rests
                    .into_iter()
                    .filter(|it| !it.is_empty())
                    .map(|it| (first + it.start, whole.part(it))),
            );
        }
    }

    fn put(&mut self, start: u64, stretch: Stretch) {
        if stretch.len == 0 {
            return;
        }
        self.clear(start..start + stretch.len);
        match self.0.range_mut(..start).next_back() {
            Some((&before, last))
                if before + last.len == start && last.is_continued_by(&stretch) =>
            {
                last.len += stretch.len;
            }
            _ => drop(self.0.insert(start, stretch)),
        }
    }

    /// What lies in `range`, in order, each with its start.
    fn parts(&self, range: Range<u64>) -> Vec<(u64, Stretch)> {
        let first =
            self.0.range(..=range.start).next_back().map_or(range.start, |(&start, _)| start);
        let part = |(&start, whole): (&u64, &Stretch)| {
            let (from, to) = (start.max(range.start), range.end.min(start + whole.len));
            (from < to).then(|| (from, whole.part(from - start..to - start)))
        };
        self.0.range(first..range.end).filter_map(part).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{any, prop, prop_assert_eq, proptest};

    use super::*;

    proptest! {
        #[test]
        fn it_holds_what_a_plain_array_would(
            steps in prop::collection::vec((0..3_u8, 0..5000_usize, 0..5000_usize, 1..5000_usize, prop::collection::vec(any::<u8>(), 1..9)), 0..30),
        ) {
            const LEN: usize = 10_000;
            let (mut content, mut plain) = (Content::default(), vec![7; LEN]);
            content.fill(0..LEN as u64, &[7]);
            for (kind, to, from, len, bytes) in steps {
                if kind == 0 {
                    content.fill(to as u64..(to + len) as u64, &bytes);
                    plain.splice(to..to + len, bytes.iter().copied().cycle().take(len));
                } else if kind == 1 {
                    content.write_small(to as u64, &bytes, 0..LEN as u64);
                    plain[to..][..bytes.len()].copy_from_slice(&bytes);
                } else {
                    content.copy(from as u64..(from + len) as u64, to as u64);
                    plain.copy_within(from..from + len, to);
                }
            }
            let mut read = vec![0; LEN - 1];
            content.read(1, &mut read);
            prop_assert_eq!(&read, &plain[1..]);
            for from in (0..LEN).step_by(499) {
                let other = (from..LEN).find(|&index| plain[index] != plain[from]);
                prop_assert_eq!(content.find_other_than(from as u64..LEN as u64, plain[from]), other.map(|it| it as u64));
            }
        }
    }
}
