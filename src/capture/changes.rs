//! Reading a snapshot into the store, without what provably has not changed since the last one.
//!
//! Only the host's pages can be watched. A GPU's memory may be written by calls that never pass OpenMP.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;

use rustix::process::{self, Pid, PidfdFlags, PidfdGetfdFlags};

use super::conversation::Conversation;
use crate::error::Result;
use crate::model::AddrRange;
use crate::os::page_watch::PageWatch;
use crate::recording::native::{CHUNK_LEN, Tree, Writer};

/// Smaller ranges are read again sooner than they are watched.
const MIN_WATCHED: u64 = 4 << 20;

/// The first write to a watched page costs as much as reading about this many. So where more than
/// one in this many are written, they stay unprotected.
const FAULT_COST: u64 = 8;

/// Each takes two descriptors.
const MAX_PROCESSES: usize = 64;

#[derive(Default)]
pub(super) struct Changes(HashMap<Pid, Process>);

#[derive(Default)]
struct Process {
    watch: Option<PageWatch>,
    /// The large ranges of its last snapshot, with their content if they have been watched since.
    last: HashMap<AddrRange, Option<Tree>>,
}

impl Changes {
    /// Stores ranges of a device, which is the host if `process` is given.
    pub(super) fn store(
        &mut self,
        conversation: &mut Conversation<'_>,
        writer: &mut Writer,
        process: Option<Pid>,
        ranges: &[AddrRange],
    ) -> Result<Vec<Tree>> {
        // Unless this snapshot is completed, nothing is known afterwards.
        let mut known = process.and_then(|process| self.0.remove(&process)).unwrap_or_default();
        let last = std::mem::take(&mut known.last);
        let process = process.filter(|_| ranges.iter().any(|range| range.len() >= MIN_WATCHED));
        if let Some(process) = process.filter(|_| known.watch.is_none() && !last.is_empty()) {
            known.watch = open_watch(conversation, process);
        }
        known.watch.take_if(|_| process.is_none_or(has_pinned_pages));

        let plans: Vec<Plan> = ranges
            .iter()
            .map(|&range| Plan::new(range, known.watch.as_ref(), last.get(&range)))
            .collect();
        conversation.request(plans.iter().flat_map(Plan::reads));
        let mut trees = Vec::new();
        for plan in &plans {
            let read = |_, to: &mut [u8]| conversation.read(to);
            let tree = match &plan.update {
                Some((earlier, changes)) => writer.store_changes(*earlier, changes, read),
                None => writer.store(plan.range.len(), read),
            }?;
            known.last.extend(
                (plan.range.len() >= MIN_WATCHED)
                    .then_some((plan.range, plan.is_watched.then_some(tree))),
            );
            trees.push(tree);
        }
        // The process may have become another program, whose pages this watch does not reach.
        known.watch.take_if(|_| plans.iter().any(|plan| plan.has_failed));
        if let Some(process) = process {
            if self.0.len() == MAX_PROCESSES {
                self.0.clear();
            }
            self.0.insert(process, known);
        }
        Ok(trees)
    }
}

/// How one range is read.
struct Plan {
    range: AddrRange,
    /// Its earlier content, and the chunks that may have changed.
    update: Option<(Tree, Vec<Range<u64>>)>,
    is_watched: bool,
    has_failed: bool,
}

impl Plan {
    /// Watching starts with a range's second snapshot, so that the first launch is timed undisturbed.
    fn new(range: AddrRange, watch: Option<&PageWatch>, last: Option<&Option<Tree>>) -> Self {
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

    fn reads(&self) -> Vec<AddrRange> {
        self.update.as_ref().map_or_else(
            || vec![self.range],
            |(_, chunks)| {
                chunks
                    .iter()
                    .filter_map(|chunks| self.range.slice(chunks.start, chunks.end - chunks.start))
                    .collect()
            },
        )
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
