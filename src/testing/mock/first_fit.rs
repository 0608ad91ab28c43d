//! Finding the lowest hole that is large enough, in a time that hardly grows with the number of holes.
//!
//! This is a treap: a search tree by address, kept shallow by being a heap of pseudo-random ranks too. Each node knows the longest
//! hole under it.

use std::cmp::Ordering;

use fastrand::Rng;

/// The lengths of some holes, by their starts.
#[derive(Debug, Default)]
pub(super) struct FirstFit(Option<Box<Node>>);

#[derive(Debug)]
struct Node {
    start: u64,
    len: u64,
    rank: u64,
    longest: u64,
    below: FirstFit,
    above: FirstFit,
}

impl FirstFit {
    pub(super) fn insert(&mut self, start: u64, len: u64) {
        let rank = Rng::with_seed(start).u64(..);
        let (below, above) = Self(self.0.take()).split(start);
        let node = Node { start, len, rank, longest: len, below: Self(None), above: Self(None) };
        *self = below.join(Self::of(Box::new(node))).join(above);
    }

    pub(super) fn remove(&mut self, start: u64) {
        let Some(mut node) = self.0.take() else { return };
        match start.cmp(&node.start) {
            Ordering::Less => node.below.remove(start),
            Ordering::Greater => node.above.remove(start),
            Ordering::Equal => return *self = node.below.join(node.above),
        }
        *self = Self::of(node);
    }

    /// The lowest start from `from` on of a hole that has `len` bytes.
    pub(super) fn find(&self, from: u64, len: u64) -> Option<u64> {
        let node = self.0.as_ref().filter(|node| node.longest >= len)?;
        if node.start < from {
            return node.above.find(from, len);
        }
        let own = (node.len >= len).then_some(node.start);
        node.below.find(from, len).or(own).or_else(|| node.above.find(from, len))
    }

    fn of(mut node: Box<Node>) -> Self {
        node.longest = node.len.max(node.below.longest()).max(node.above.longest());
        Self(Some(node))
    }

    fn longest(&self) -> u64 {
        self.0.as_ref().map_or(0, |node| node.longest)
    }

    /// The holes that start below `at`, and the others.
    fn split(self, at: u64) -> (Self, Self) {
        let Some(mut node) = self.0 else { return (Self(None), Self(None)) };
        let rest;
        if node.start < at {
            (node.above, rest) = Self(node.above.0.take()).split(at);
            (Self::of(node), rest)
        } else {
            (rest, node.below) = Self(node.below.0.take()).split(at);
            (rest, Self::of(node))
        }
    }

    /// All holes of `higher` lie above these.
    fn join(self, higher: Self) -> Self {
        match (self.0, higher.0) {
            (Some(mut low), Some(high)) if low.rank > high.rank => {
                low.above = Self(low.above.0.take()).join(Self(Some(high)));
                Self::of(low)
            }
            (low, Some(mut high)) => {
                high.below = Self(low).join(Self(high.below.0.take()));
                Self::of(high)
            }
            (low, None) => Self(low),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn depth(tree: &FirstFit) -> u32 {
        tree.0.as_ref().map_or(0, |node| 1 + depth(&node.below).max(depth(&node.above)))
    }

    #[test]
    fn holes_at_regular_addresses_leave_the_tree_shallow() {
        for step in [256, 1 << 16, 1 << 30] {
            let mut holes = FirstFit::default();
            (0..100_000).for_each(|index| holes.insert((1 << 32) + index * step, 1));
            assert!(depth(&holes) < 60, "{} levels for a step of {step}", depth(&holes));
        }
    }
}
