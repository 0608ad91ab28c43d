//! A set of addresses whose size and cost are bounded.

use std::collections::BTreeMap;

use crate::shared::protocol::Span;

/// A set that has more separate spans than this forgets the shorter half of them.
const MAX_SPANS: usize = 1 << 16;

/// A set that may lose addresses, and never gains one that was not inserted.
///
/// A change takes logarithmic time, amortised over all changes.
#[derive(Default)]
pub(crate) struct SpanSet {
    /// The end of each span, by its start. No two overlap or touch.
    ends: BTreeMap<usize, usize>,
}

impl SpanSet {
    pub(crate) fn clear(&mut self) {
        self.ends.clear();
    }

    pub(crate) fn insert(&mut self, span: Span) {
        if self.encloses(span) {
            return;
        }
        let mut joined = span.addr..span.end();
        while let Some((&start, &end)) = self.ends.range(..=joined.end).next_back()
            && end >= joined.start
        {
            self.ends.remove(&start);
            joined = joined.start.min(start)..joined.end.max(end);
        }
        self.ends.insert(joined.start, joined.end);
        self.bound();
    }

    pub(crate) fn remove(&mut self, span: Span) {
        while span.len > 0
            && let Some((&start, &end)) = self.ends.range(..span.end()).next_back()
            && end > span.addr
        {
            self.ends.remove(&start);
            for rest in [start..span.addr, span.end()..end] {
                if !rest.is_empty() {
                    self.ends.insert(rest.start, rest.end);
                }
            }
        }
        self.bound();
    }

    pub(crate) fn encloses(&self, span: Span) -> bool {
        let below = self.ends.range(..=span.addr).next_back();
        span.len == 0 || below.is_some_and(|(_, &end)| end >= span.end())
    }

    /// The ascending parts of `span` that are in the set.
    pub(crate) fn parts_of(&self, span: Span) -> impl Iterator<Item = Span> {
        let below = self.ends.range(..span.addr).next_back();
        let near = below.into_iter().chain(self.ends.range(span.addr..span.end()));
        near.map(move |(&start, &end)| start.max(span.addr)..end.min(span.end()))
            .filter(|part| !part.is_empty())
            .map(|part| Span { addr: part.start, len: part.len() })
    }

    fn bound(&mut self) {
        if self.ends.len() <= MAX_SPANS {
            return;
        }
        let mut spans: Vec<_> = self.ends.iter().map(|(&start, &end)| (start, end)).collect();
        let shorter = spans.len() / 2;
        spans.select_nth_unstable_by_key(shorter, |(start, end)| end - start);
        self.ends = spans.drain(shorter..).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EVERYTHING: Span = Span { addr: 0, len: usize::MAX };

    #[test]
    fn it_agrees_with_a_flag_for_each_address() {
        let mut set = SpanSet::default();
        let mut flags = [false; 96];
        for step in 0..5000_usize {
            let span = Span { addr: step * 7919 % 71, len: step * 104_729 % 23 };
            let is_inserted = step * step % 7 < 2;
            if is_inserted {
                set.insert(span);
            } else {
                set.remove(span);
            }
            flags[span.addr..span.end()].fill(is_inserted);

            let window = Span { addr: step % 61, len: step % 29 };
            let addresses = window.addr..window.end();
            let parts: Vec<_> = set.parts_of(window).collect();
            let found = parts.iter().flat_map(|part| part.addr..part.end());
            assert!(found.eq(addresses.clone().filter(|&addr| flags[addr])), "step {step}");
            assert!(parts.is_sorted_by(|lower, higher| lower.end() < higher.addr));
            assert_eq!(set.encloses(window), flags[addresses].iter().all(|&flag| flag));
        }
    }

    #[test]
    fn too_many_spans_cost_short_ones_and_fill_no_gap() {
        let long = Span { addr: 1 << 40, len: 4096 };
        let mut set = SpanSet::default();
        set.insert(long);
        for index in 0..3 * MAX_SPANS {
            set.insert(Span { addr: 2 * index, len: 1 });
        }
        assert!(set.encloses(long));
        assert!(set.parts_of(EVERYTHING).count() <= MAX_SPANS);
        assert!(set.parts_of(EVERYTHING).all(|part| part.len == 1 || part.addr == long.addr));
    }

    #[test]
    fn holes_are_bounded_too() {
        let mut set = SpanSet::default();
        set.insert(EVERYTHING);
        for index in 0..3 * MAX_SPANS {
            set.remove(Span { addr: 2 * index, len: 1 });
        }
        assert!(set.parts_of(EVERYTHING).count() <= MAX_SPANS);
        assert!(set.parts_of(EVERYTHING).all(|part| part.addr % 2 == 1));
    }
}
