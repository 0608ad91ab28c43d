//! Reading a snapshot into the store, without what provably has not changed since the last one.
//!
//! The host's pages are watched. A GPU's memory may be written by calls that never pass us, so it is hashed where it is.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::{fs, mem};

use rustix::process::{self, Pid, PidfdFlags, PidfdGetfdFlags};

use super::conversation::Conversation;
use crate::error::Result;
use crate::model::AddrRange;
use crate::os::page_watch::PageWatch;
use crate::recording::ReadInOrder;
use crate::recording::native::CHUNK_LEN;
use crate::recording::{MemorySource, Reading, Stored};
use crate::shared::bulk;
use crate::support::bytes::to_usize;

/// Smaller ranges are read again sooner than they are watched.
const MIN_WATCHED: u64 = 4 << 20;

/// The first write to a watched page costs as much as reading about this many. So where more than
/// one in this many are written, they stay unprotected.
const FAULT_COST: u64 = 8;

/// Watching slows the kernels down, so that their times cannot be trusted. It only starts once large ranges of this size together
/// have been read, which takes a fraction of a second.
const READ_BEFORE_WATCHING: u64 = 1 << 30;

/// Each takes two descriptors.
const MAX_PROCESSES: usize = 64;

#[derive(Default)]
pub(super) struct Changes {
    processes: HashMap<Pid, Process>,
    /// The bytes of all large ranges in the host's snapshots so far.
    large_bytes: u64,
    has_watched: bool,
}

#[derive(Default)]
struct Process {
    watch: Option<PageWatch>,
    /// The large ranges of its last snapshot, with their content if they have been watched since.
    last: HashMap<AddrRange, Option<Stored>>,
}

/// A recorded program as a source of memory, for one snapshot. The bytes come through the shared ring.
pub(super) struct ProgramMemory<'a, 'socket> {
    changes: &'a mut Changes,
    conversation: RefCell<&'a mut Conversation<'socket>>,
    /// The process, if the device is the host.
    process: Option<Pid>,
    known: Process,
    plans: Vec<Plan>,
}

impl Changes {
    /// Whether pages of any process may be write-protected.
    pub(super) fn has_watched(&self) -> bool {
        self.has_watched
    }

    pub(super) fn source<'a, 'socket>(
        &'a mut self,
        conversation: &'a mut Conversation<'socket>,
        process: Option<Pid>,
    ) -> ProgramMemory<'a, 'socket> {
        // Unless this snapshot is completed, nothing is known afterwards.
        let known = process.and_then(|process| self.processes.remove(&process)).unwrap_or_default();
        ProgramMemory {
            changes: self,
            conversation: conversation.into(),
            process,
            known,
            plans: Vec::new(),
        }
    }
}

impl MemorySource for ProgramMemory<'_, '_> {
    type Piece = AddrRange;

    fn plan(&mut self, ranges: &[AddrRange]) -> Result<Vec<Reading>> {
        let (known, conversation) = (&mut self.known, self.conversation.get_mut());
        let last = mem::take(&mut known.last);
        self.process.take_if(|_| ranges.iter().all(|range| range.len() < MIN_WATCHED));
        let is_due = !last.is_empty() && self.changes.large_bytes >= READ_BEFORE_WATCHING;
        if let Some(process) = self.process.filter(|_| known.watch.is_none() && is_due) {
            known.watch = open_watch(conversation, process);
        }
        known.watch.take_if(|_| self.process.is_none_or(has_pinned_pages));
        self.changes.has_watched |= known.watch.is_some();

        self.plans = ranges
            .iter()
            .map(|&range| Plan::new(range, known.watch.as_ref(), last.get(&range)))
            .collect();
        let reading = |plan: &Plan| match plan.update.clone() {
            Some((since, ranges)) => Reading::Changes { since, ranges },
            None => Reading::Whole(plan.range.len()),
        };
        Ok(self.plans.iter().map(reading).collect())
    }

    fn read(&self, _: &AddrRange, _: u64, to: &mut [u8]) -> Result<()> {
        self.conversation.borrow_mut().read(to)
    }

    fn hash(&self, ranges: &[&AddrRange]) -> Result<Vec<Option<Vec<u128>>>> {
        if self.process.is_some()
            || ranges.iter().map(|it| to_usize(it.len())).fold(0, usize::saturating_add)
                < bulk::MIN_LEN
        {
            return Ok(vec![None; ranges.len()]);
        }
        self.conversation.borrow_mut().hash(ranges)
    }

    fn in_order(&self, parts: &[(&AddrRange, Range<u64>)]) -> Result<impl ReadInOrder<AddrRange>> {
        self.conversation.borrow_mut().request(
            parts.iter().filter_map(|(whole, it)| whole.slice(it.start, it.end - it.start)),
        );
        Ok(|range: &AddrRange, offset, to: &mut [u8]| self.read(range, offset, to))
    }

    fn remember(&mut self, stored: &[Option<Stored>]) {
        let Some(process) = self.process else { return };
        let mut known = mem::take(&mut self.known);
        let large =
            self.plans.iter().zip(stored).filter(|(plan, _)| plan.range.len() >= MIN_WATCHED);
        self.changes.large_bytes += large.clone().map(|(plan, _)| plan.range.len()).sum::<u64>();
        known
            .last
            .extend(large.map(|(plan, stored)| (plan.range, stored.filter(|_| plan.is_watched))));
        // The process may have become another program, whose pages this watch does not reach.
        known.watch.take_if(|_| self.plans.iter().any(|plan| plan.has_failed));
        if self.changes.processes.len() == MAX_PROCESSES {
            self.changes.processes.clear();
        }
        self.changes.processes.insert(process, known);
    }
}

/// How one range is read.
struct Plan {
    range: AddrRange,
    /// Its earlier content, and the chunks that may have changed.
    update: Option<(Stored, Vec<Range<u64>>)>,
    is_watched: bool,
    has_failed: bool,
}

impl Plan {
    /// Watching starts with a range's second snapshot at the earliest, since most ranges have no third.
    fn new(range: AddrRange, watch: Option<&PageWatch>, last: Option<&Option<Stored>>) -> Self {
        let whole = Self { range, update: None, is_watched: false, has_failed: false };
        let (Some(watch), Some(last), Some(pages)) =
            (watch, last, range.round_in(rustix::param::page_size() as u64))
        else {
            return whole;
        };
        let update = last.and_then(|earlier| {
            let mut touched = range.without(watch.untouched(pages)?);
            if touched.iter().map(|part| part.len()).sum::<u64>() * FAULT_COST <= range.len() {
                // A thread of the host may have written more since.
                touched.extend(watch.take_written(pages)?);
            }
            Some((earlier, chunks_of(range, touched)))
        });
        let is_watched = update.is_some() || watch.watch(pages);
        Self { update, is_watched, has_failed: !is_watched, ..whole }
    }
}

/// The offsets of the chunks of `whole` that `parts` reach into.
fn chunks_of(whole: AddrRange, parts: Vec<AddrRange>) -> Vec<Range<u64>> {
    const CHUNK: u64 = CHUNK_LEN as u64;
    let widened = parts.into_iter().filter_map(|part| {
        let Range { start, end } = whole.offsets_of(part);
        let start = start - start % CHUNK;
        whole.slice(start, end.next_multiple_of(CHUNK).min(whole.len()) - start)
    });
    AddrRange::merge(widened).into_iter().map(|part| whole.offsets_of(part)).collect()
}

fn open_watch(conversation: &mut Conversation<'_>, process: Pid) -> Option<PageWatch> {
    PageWatch::new(&process.as_raw_pid().to_string(), || {
        let (theirs, process) =
            (conversation.share_faults()?, process::pidfd_open(process, PidfdFlags::empty()).ok()?);
        process::pidfd_getfd(process, theirs, PidfdGetfdFlags::empty()).ok()
    })
}

/// A network card writes to pinned pages without the kernel noticing.
fn has_pinned_pages(process: Pid) -> bool {
    let status =
        fs::read_to_string(format!("/proc/{}/status", process.as_raw_pid())).unwrap_or_default();
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmPin:"))
        .is_none_or(|pinned| pinned.trim() != "0 kB")
}
