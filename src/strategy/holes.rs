//! Free blocks, found in constant time by their size or by either of their ends.

use std::iter;
use std::ops::Range;

use rustc_hash::FxHashMap;

/// GPU drivers align allocations to this, and a kernel's speed can depend on it.
pub(super) const GRANULE: u64 = 256;

/// Each doubling of size is cut into 2 to this power of classes.
const CLASS_BITS: u32 = 7;

/// Ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default)]
pub(super) struct Holes {
    nodes: Vec<Node>,
    unused_nodes: Vec<usize>,
    /// Since no two touch, an offset is the start or the end of at most one.
    by_edge: FxHashMap<u64, usize>,
    /// The head of each class's list, which is the hole that came last.
    by_class: Vec<Option<usize>>,
    /// A bit for each class that has a hole.
    occupied: Vec<u64>,
}

#[derive(Clone, Debug)]
struct Node {
    hole: Range<u64>,
    previous: Option<usize>,
    next: Option<usize>,
}

/// Grows with the size, like the exponent and the first digits of a floating-point number.
#[expect(clippy::cast_possible_truncation, reason = "there are a few thousand classes")]
fn class_of(size: u64) -> usize {
    let granules = size.div_ceil(GRANULE);
    let shift = (granules | 1).ilog2().saturating_sub(CLASS_BITS);
    ((u64::from(shift) << CLASS_BITS) + (granules >> shift)) as usize
}

impl Holes {
    /// An empty range is left out.
    pub(super) fn insert(&mut self, hole: Range<u64>) {
        if hole.is_empty() {
            return;
        }
        let class = class_of(hole.end - hole.start);
        if class >= self.by_class.len() {
            self.by_class.resize(class + 1, None);
            self.occupied.resize(class / 64 + 1, 0);
        }
        let index = self.unused_nodes.pop().unwrap_or(self.nodes.len());
        self.by_edge.insert(hole.start, index);
        self.by_edge.insert(hole.end, index);
        self.occupied[class / 64] |= 1 << (class % 64);
        let next = self.by_class[class].replace(index);
        if let Some(next) = next {
            self.nodes[next].previous = Some(index);
        }
        let node = Node { hole, previous: None, next };
        match self.nodes.get_mut(index) {
            Some(unused) => *unused = node,
            None => self.nodes.push(node),
        }
    }

    /// Removes the hole that starts or ends at `edge`.
    pub(super) fn take_at(&mut self, edge: u64) -> Option<Range<u64>> {
        let index = self.by_edge.remove(&edge)?;
        let Node { hole, previous, next } = self.nodes[index].clone();
        self.by_edge.remove(if edge == hole.start { &hole.end } else { &hole.start });
        self.unused_nodes.push(index);
        if let Some(next) = next {
            self.nodes[next].previous = previous;
        }
        if let Some(previous) = previous {
            self.nodes[previous].next = next;
        } else {
            let class = class_of(hole.end - hole.start);
            self.by_class[class] = next;
            self.occupied[class / 64] &= !(u64::from(next.is_none()) << (class % 64));
        }
        Some(hole)
    }

    /// The holes of each class that can have one of at least `size` bytes, the smallest class first.
    pub(super) fn classes_from(
        &self,
        size: u64,
    ) -> impl Iterator<Item = impl Iterator<Item = Range<u64>>> {
        let mut from = class_of(size);
        iter::from_fn(move || {
            let class = self.first_occupied(from)?;
            from = class + 1;
            let indices = iter::successors(self.by_class[class], |&index| self.nodes[index].next);
            Some(indices.map(|index| self.nodes[index].hole.clone()))
        })
    }

    fn first_occupied(&self, from: usize) -> Option<usize> {
        (from / 64..self.occupied.len()).find_map(|word| {
            let bits = self.occupied[word] & (u64::MAX << from.saturating_sub(word * 64));
            (bits != 0).then(|| word * 64 + bits.trailing_zeros() as usize)
        })
    }
}
