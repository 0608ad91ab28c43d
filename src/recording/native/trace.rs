//! Allocation traces in the store. Each document holds the steps since the one before it.

use std::sync::{Arc, Mutex};

use crate::strategy::Step;
use crate::support::bytes::to_usize;
use crate::support::sync;

/// An alignment and a size, or 0 and the number of the allocation that is freed.
type Entry = [u64; 2];
pub(super) const ENTRY_LEN: u64 = size_of::<Entry>() as u64;

/// More steps than this between two documents end the trace, as they are held in memory: 64 MiB.
const MAX_PENDING: usize = 1 << 22;

/// A trace ends after this many allocations and frees.
const MAX_ENTRIES: usize = 250_000_000;

/// No recorder writes a longer trace, launches included. Reading one would take 6 GiB.
pub(super) const MAX_STEPS: u64 = (MAX_ENTRIES + super::MAX_LAUNCHES) as u64;

/// The most bytes that one document's steps take.
pub(super) const MAX_LEN: u64 = MAX_PENDING as u64 * ENTRY_LEN;

/// The steps that no document holds yet. An arena adds to them, and a writer takes them.
#[derive(Clone, Debug, Default)]
pub(crate) struct PendingSteps(Arc<Mutex<Pending>>);

#[derive(Debug, Default)]
struct Pending {
    entries: Vec<Entry>,
    /// How many entries are in documents.
    written: usize,
    has_ended: bool,
}

impl PendingSteps {
    /// For a recording without a trace.
    pub(crate) fn ended() -> Self {
        Self(Arc::new(Mutex::new(Pending { has_ended: true, ..Pending::default() })))
    }

    /// Returns whether the trace goes on.
    pub(crate) fn push(&self, step: Step) -> bool {
        let mut pending = sync::lock(&self.0);
        let held = pending.entries.len();
        pending.has_ended |= held >= MAX_PENDING || pending.written + held == MAX_ENTRIES;
        if pending.has_ended {
            return false;
        }
        pending.entries.extend(match step {
            Step::Allocate { size, align } => Some([align, size]),
            Step::Free(number) => Some([0, number as u64]),
            // The end of an input's steps stands for it.
            Step::Launch => None,
        });
        true
    }

    /// Returns `None` once the last steps of a trace that has ended are in a document.
    pub(super) fn encode(&self) -> Option<Vec<u8>> {
        let pending = sync::lock(&self.0);
        (!(pending.has_ended && pending.entries.is_empty()))
            .then(|| bytemuck::cast_slice(&pending.entries).to_vec())
    }

    /// Forgets the steps that this many encoded bytes held.
    pub(super) fn discard(&self, bytes: usize) {
        let (mut pending, count) = (sync::lock(&self.0), bytes / size_of::<Entry>());
        pending.entries.drain(..count);
        pending.written += count;
    }

    /// Undoes the last [`discard`](Self::discard), which was for these encoded steps.
    #[cfg(feature = "capture")]
    pub(super) fn restore(&self, bytes: &[u8]) {
        let (entries, _) = bytes.as_chunks::<{ size_of::<Entry>() }>();
        let mut pending = sync::lock(&self.0);
        pending.entries.splice(..0, entries.iter().map(|&entry| bytemuck::cast(entry)));
        pending.written -= entries.len();
    }
}

/// Returns `None` unless these are whole entries.
pub(super) fn decode(bytes: &[u8]) -> Option<impl Iterator<Item = Step>> {
    let (entries, rest) = bytes.as_chunks::<{ size_of::<Entry>() }>();
    rest.is_empty().then(|| {
        entries.iter().map(|&entry| match bytemuck::cast::<_, Entry>(entry) {
            [0, number] => Step::Free(to_usize(number)),
            [align, size] => Step::Allocate { size, align },
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_ends_before_readers_would_refuse_it() {
        let pending = Pending { written: MAX_ENTRIES - 2, ..Pending::default() };
        let steps = PendingSteps(Arc::new(Mutex::new(pending)));
        assert!(steps.push(Step::Free(0)));
        steps.discard(steps.encode().unwrap().len());
        assert_eq!([1, 2].map(|number| steps.push(Step::Free(number))), [true, false]);

        let last = steps.encode().unwrap();
        assert_eq!(decode(&last).unwrap().collect::<Vec<_>>(), [Step::Free(1)]);
        steps.discard(last.len());
        assert_eq!(steps.encode(), None);
    }
}
