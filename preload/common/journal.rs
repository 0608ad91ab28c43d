//! What the host does to device memory between two launches.

use std::mem;

use crate::shared::protocol::{HostAccess, MAX_HOST_ACCESSES, Span};

/// The accesses since the last recorded launch, in order.
#[derive(Default)]
pub(crate) struct Journal {
    accesses: Vec<HostAccess>,
    /// Whether `accesses` lacks some, because they were too many or their extent is not known.
    is_incomplete: bool,
    /// Whether the program has a lasting way to device memory that is not intercepted.
    has_side_channel: bool,
}

impl Journal {
    pub(crate) fn add(&mut self, access: HostAccess) {
        // Many programs copy an array piece by piece.
        if let (Some(HostAccess::Write { span: last }), HostAccess::Write { span })
        | (Some(HostAccess::Read { span: last }), HostAccess::Read { span }) =
            (self.accesses.last_mut(), access)
            && (last.addr..=last.end()).contains(&span.addr)
        {
            last.len = last.end().max(span.end()) - last.addr;
        } else if self.has_room_for(1) {
            self.accesses.push(access);
        } else {
            self.is_incomplete = true;
        }
    }

    pub(crate) fn has_room_for(&self, count: usize) -> bool {
        count <= MAX_HOST_ACCESSES - self.accesses.len()
    }

    /// Something may have read or written any memory.
    pub(crate) fn note_unknown_access(&mut self) {
        self.is_incomplete = true;
    }

    /// From now on, something may read or write any memory at any time.
    pub(crate) fn note_side_channel(&mut self) {
        self.has_side_channel = true;
    }

    /// Returns the accesses so far, and starts a new list.
    pub(crate) fn take(&mut self) -> Vec<HostAccess> {
        let mut accesses = mem::take(&mut self.accesses);
        if mem::take(&mut self.is_incomplete) || self.has_side_channel {
            accesses.push(HostAccess::Unseen { span: Span { addr: 0, len: usize::MAX } });
        }
        accesses
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends_with_unseen(accesses: &[HostAccess]) -> bool {
        matches!(accesses.last(), Some(HostAccess::Unseen { span }) if span.len == usize::MAX)
    }

    #[test]
    fn only_accesses_of_one_kind_that_touch_become_one() {
        let write = |addr, len| HostAccess::Write { span: Span { addr, len } };
        let read = |addr, len| HostAccess::Read { span: Span { addr, len } };
        let mut journal = Journal::default();
        for access in
            [write(8, 8), write(16, 8), write(10, 2), write(25, 1), read(26, 1), read(27, 1)]
        {
            journal.add(access);
        }
        let wanted = [write(8, 16), write(25, 1), read(26, 2)];
        assert_eq!(format!("{:?}", journal.take()), format!("{wanted:?}"));
    }

    #[test]
    fn a_full_list_says_so_once_and_a_side_channel_each_time() {
        let mut journal = Journal::default();
        for addr in 0..2 * MAX_HOST_ACCESSES {
            journal.add(HostAccess::Write { span: Span { addr: 2 * addr, len: 1 } });
        }
        let full = journal.take();
        assert_eq!(full.len(), MAX_HOST_ACCESSES + 1);
        assert!(ends_with_unseen(&full));
        assert!(journal.take().is_empty());

        journal.note_side_channel();
        assert!(ends_with_unseen(&journal.take()));
        assert!(ends_with_unseen(&journal.take()));
    }
}
