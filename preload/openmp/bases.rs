//! The values that pointers to an allocation have although they lie outside it, as the base of `a[4000:10]` does.

use crate::shared::protocol::Span;

/// A program that moves a window over an array has ever new bases. The latest of them are kept.
const MAX_BASES: usize = 64;

#[derive(Default)]
pub(crate) struct Bases(Vec<usize>);

impl Bases {
    /// Keeps `base` if it is for data at `addr` in `memory`.
    pub(crate) fn add(&mut self, memory: Span, addr: usize, base: usize) {
        let holds = |addr: usize| addr.wrapping_sub(memory.addr) < memory.len;
        if holds(addr) && !holds(base) {
            self.0.retain(|&known| known != base);
            self.0.insert(0, base);
            self.0.truncate(MAX_BASES);
        }
    }

    /// The latest comes first.
    pub(crate) fn as_slice(&self) -> &[usize] {
        &self.0
    }

    pub(crate) fn to_vec(&self) -> Vec<usize> {
        self.0.clone()
    }
}
