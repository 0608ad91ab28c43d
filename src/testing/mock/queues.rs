//! The work in the mock's queues, and the order in which it is taken up.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use fastrand::Rng;

use super::races::{Clock, Point};
use crate::backend::Command;
use crate::error::{Error, Result};
use crate::model::QueueId;

pub(super) enum Item {
    /// With its entry in the log, and what its queue had waited for by then.
    Command(Command, usize, Clock),
    Reach(Arc<Mark>),
    WaitFor(Arc<Mark>),
}

/// What stands behind an event.
pub(super) struct Mark {
    pub(super) point: Point,
    pub(super) after: Clock,
    /// When it was reached, or what the work before it has failed with.
    pub(super) outcome: OnceLock<Result<Instant>>,
}

impl Mark {
    pub(super) fn is_reached(&self) -> bool {
        self.outcome.get().is_some()
    }
}

#[derive(Default)]
pub(super) struct MockQueue {
    pub(super) id: QueueId,
    items: VecDeque<Item>,
    /// What work that is given to it now comes after, by its events.
    pub(super) after: Clock,
    /// A failure that no wait has seen. As on a GPU, the work behind it never runs.
    pub(super) unseen_failure: Option<Error>,
    /// What a wait for the whole device has seen of its work.
    pub(super) seen_failure: Option<Error>,
}

#[derive(Default)]
pub(super) struct Queues {
    pub(super) all: Vec<MockQueue>,
    /// The indices of those that have items.
    busy: BTreeSet<usize>,
    /// The indices of those that have had a failure since the device was last waited for.
    pub(super) failed: BTreeSet<usize>,
    commands: usize,
    /// With this, any queue may make progress during a wait for another.
    pub(super) random: Option<Rng>,
}

impl Queues {
    /// The number of commands that have not run.
    pub(super) fn commands(&self) -> usize {
        self.commands
    }

    pub(super) fn is_busy(&self, queue: usize) -> bool {
        self.busy.contains(&queue)
    }

    /// The newest goes first, to expose code that counts on an order between queues.
    pub(super) fn newest_busy(&self) -> Option<usize> {
        self.busy.last().copied()
    }

    pub(super) fn push(&mut self, queue: usize, item: Item) {
        self.commands += usize::from(matches!(item, Item::Command(..)));
        self.all[queue].items.push_back(item);
        self.busy.insert(queue);
    }

    /// Which queue is to make progress while `wanted` is waited for, and by how many items.
    pub(super) fn choose(&mut self, wanted: usize) -> (usize, usize) {
        let Some(random) = &mut self.random else { return (wanted, 1) };
        let ends = self.busy.first().zip(self.busy.last());
        let from = ends.map_or(wanted, |(&first, &last)| random.usize(first..=last));
        let queue = self.busy.range(from..).next().copied().unwrap_or(wanted);
        // Single steps interleave the queues finely, and long runs let one overtake another.
        let most = if random.bool() { 1 } else { self.all[queue].items.len().max(1) };
        (queue, random.usize(1..=most))
    }

    /// The queue that has to make progress for `queue` to make any: itself, unless it is waiting for an event.
    fn blocker_of(&self, mut queue: usize) -> usize {
        while let Some(Item::WaitFor(mark)) = self.all[queue].items.front()
            && !mark.is_reached()
        {
            queue = mark.point.queue;
        }
        queue
    }

    /// Whether `queue` can only go on by running a command.
    pub(super) fn needs_command(&self, queue: usize) -> bool {
        matches!(self.all[self.blocker_of(queue)].items.front(), Some(Item::Command(..)))
    }

    /// Takes the next item on the way to `queue`'s end, with the index of the queue that it was in.
    pub(super) fn pop(&mut self, queue: usize) -> Option<(usize, Item)> {
        let queue = self.blocker_of(queue);
        let item = self.all[queue].items.pop_front()?;
        self.commands -= usize::from(matches!(item, Item::Command(..)));
        if self.all[queue].items.is_empty() {
            self.busy.remove(&queue);
        }
        Some((queue, item))
    }
}
