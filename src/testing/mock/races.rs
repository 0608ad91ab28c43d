//! Finding accesses from two queues that nothing orders.
//!
//! Work is ordered by being in one queue, by an event, or by the host, which has waited for the one before it gave the other.
//! All of that is known when the later work is queued, so the answer does not depend on which has run first.

use std::collections::BTreeMap;
use std::sync::Arc;

use rangemap::RangeMap;

use super::memory::Footprint;
use crate::model::{AddrRange, DeviceAddr};

/// A place in a queue's work: the index of the queue, and that of an entry of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Point {
    pub(super) queue: usize,
    pub(super) entry: usize,
}

/// A vector clock: for some queues, the entry of the log before which all their work has ended.
pub(super) type Clock = Arc<BTreeMap<usize, usize>>;

/// One command's use of some bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Use {
    /// The command's entry in the log.
    pub(super) entry: usize,
    pub(super) is_write: bool,
}

#[derive(Debug)]
pub(super) struct Race {
    /// The first bytes that were found to be used by both.
    pub(super) bytes: AddrRange,
    /// In the order of the log.
    pub(super) uses: [Use; 2],
}

/// The host has known since the entry `since` that a queue's work before the entry `before` has ended.
#[derive(Clone, Copy)]
struct Knowledge {
    before: usize,
    since: usize,
}

#[derive(Default)]
pub(super) struct RaceDetector {
    /// The last command to write each byte.
    writers: RangeMap<DeviceAddr, Point>,
    /// Those that have read it since, less any that is ordered before another of them.
    readers: RangeMap<DeviceAddr, Vec<Point>>,
    /// For each queue, with both numbers ascending.
    host_knows: BTreeMap<usize, Vec<Knowledge>>,
    /// By the entries of the two commands.
    races: BTreeMap<[usize; 2], Race>,
}

impl RaceDetector {
    pub(super) fn races(&self) -> impl Iterator<Item = &Race> {
        self.races.values()
    }

    /// The host has learnt, when the log had `now` entries, that the work before `point` has ended, and so has all that it waited for.
    pub(super) fn note_wait(&mut self, point: Point, after: &Clock, now: usize) {
        let waited_for = after.iter().map(|(&queue, &entry)| Point { queue, entry });
        for point in waited_for.chain([point]) {
            if !self.is_known_to_host(point) {
                let knowledge = Knowledge { before: point.entry, since: now };
                self.host_knows.entry(point.queue).or_default().push(knowledge);
            }
        }
    }

    /// The host has waited for all work, which therefore comes before all that follows.
    pub(super) fn note_idle(&mut self) {
        self.writers.clear();
        self.readers.clear();
    }

    /// For memory that is released.
    pub(super) fn forget(&mut self, range: AddrRange) {
        self.writers.remove(range.bounds());
        self.readers.remove(range.bounds());
    }

    /// What a queue whose clock is `own` comes after once it waits for `point`, which comes after `its`. What the host knows is left out,
    /// which keeps clocks small.
    pub(super) fn join(&self, own: &Clock, point: Point, its: &Clock) -> Clock {
        let mut joined = BTreeMap::new();
        let both = own.iter().chain(its.iter()).map(|(&queue, &entry)| Point { queue, entry });
        for Point { queue, entry } in both.chain([point]).filter(|&it| !self.is_known_to_host(it)) {
            let latest = joined.entry(queue).or_insert(entry);
            *latest = entry.max(*latest);
        }
        Arc::new(joined)
    }

    /// Holds the accesses of a command that has just run against those of all that ran before it.
    pub(super) fn check(&mut self, command: Point, after: &Clock, footprint: &Footprint) {
        for bytes in footprint.read.iter().cloned().map(AddrRange::between) {
            self.find_races(command, after, bytes, false);
            self.add_reader(command, after, bytes);
        }
        for bytes in footprint.written.iter().cloned().map(AddrRange::between) {
            self.find_races(command, after, bytes, true);
            self.readers.remove(bytes.bounds());
            self.writers.insert(bytes.bounds(), command);
        }
    }

    fn find_races(&mut self, command: Point, after: &Clock, bytes: AddrRange, is_write: bool) {
        let writers = self.writers.overlapping(bytes.bounds());
        let mut others: Vec<_> = writers.map(|(range, &writer)| (range, writer, true)).collect();
        if is_write {
            for (range, readers) in self.readers.overlapping(bytes.bounds()) {
                others.extend(readers.iter().map(|&reader| (range, reader, false)));
            }
        }
        others.retain(|&(_, other, _)| !self.is_ordered(other, command, after));
        for (range, other, other_writes) in others {
            let mut uses = [
                Use { entry: other.entry, is_write: other_writes },
                Use { entry: command.entry, is_write },
            ];
            uses.sort_by_key(|it| it.entry);
            let bytes = AddrRange::between(range.clone()).intersection(bytes).unwrap_or(bytes);
            self.races.entry(uses.map(|it| it.entry)).or_insert(Race { bytes, uses });
        }
    }

    fn add_reader(&mut self, command: Point, after: &Clock, bytes: AddrRange) {
        let mut shared = Vec::new();
        for (range, readers) in self.readers.overlapping(bytes.bounds()) {
            let mut readers = readers.clone();
            readers.retain(|&other| !self.is_ordered(other, command, after));
            readers.push(command);
            shared.push((range.start.max(bytes.start())..range.end.min(bytes.end()), readers));
        }
        self.readers.insert(bytes.bounds(), vec![command]);
        self.readers.extend(shared);
    }

    /// Whether `earlier`, which has run, had to run before `later`, whose queue had waited for `after`.
    fn is_ordered(&self, earlier: Point, later: Point, after: &Clock) -> bool {
        let by_host = || {
            let known = self.host_knows.get(&earlier.queue)?;
            let first = known.get(known.partition_point(|it| it.before <= earlier.entry))?;
            Some(first.since <= later.entry)
        };
        earlier.queue == later.queue
            || after.get(&earlier.queue).is_some_and(|&before| earlier.entry < before)
            || by_host() == Some(true)
    }

    /// Whether the host knows that the work before `point` has ended.
    fn is_known_to_host(&self, point: Point) -> bool {
        let latest = self.host_knows.get(&point.queue).and_then(|it| it.last());
        latest.is_some_and(|it| it.before >= point.entry)
    }
}
