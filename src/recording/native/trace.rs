//! Allocation traces in the store. Each document holds the steps since the one before it.

use std::sync::{Arc, Mutex};

use crate::bytes::to_usize;
use crate::strategy::Step;
use crate::sync;

/// An alignment and a size, or 0 and the number of the allocation that is freed.
type Entry = [u64; 2];
pub(super) const ENTRY_LEN: u64 = size_of::<Entry>() as u64;

/// More steps than this between two documents end the trace, as they are held in memory: 64 MiB.
const MAX_PENDING: usize = 1 << 22;

/// The most bytes that one document's steps take.
pub(super) const MAX_LEN: u64 = MAX_PENDING as u64 * ENTRY_LEN;

/// The steps that no document holds yet. An arena adds to them, and a writer takes them.
#[derive(Clone, Debug, Default)]
pub(crate) struct PendingSteps(Arc<Mutex<Pending>>);

#[derive(Debug, Default)]
struct Pending {
    entries: Vec<Entry>,
    has_ended: bool,
}

impl PendingSteps {
    /// For a recording without a trace.
    pub(super) fn ended() -> Self {
        Self(Arc::new(Mutex::new(Pending { entries: Vec::new(), has_ended: true })))
    }

    /// Returns whether the trace goes on.
    pub(crate) fn push(&self, step: Step) -> bool {
        let mut pending = sync::lock(&self.0);
        pending.has_ended |= pending.entries.len() == MAX_PENDING;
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
        sync::lock(&self.0).entries.drain(..bytes / size_of::<Entry>());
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
