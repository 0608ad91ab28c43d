//! Giving each recorded launch its place in the run, and what the host did since the launch before.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::Pid;

use crate::model::DeviceAddr;
use crate::recording::{History, HostAccess};
use crate::shared::board::Board;
use crate::shared::protocol::{self, Span};

#[derive(Default)]
pub(super) struct Histories {
    processes: HashMap<Pid, Process>,
}

struct Process {
    id: u64,
    /// How many launches came before its last recorded one.
    last_position: Option<u64>,
}

impl Histories {
    /// For a process that has started another program, and so has other memory.
    pub(super) fn forget(&mut self, process: Pid) {
        self.processes.remove(&process);
    }

    /// The history of the launch that a `thread` of `process` is about to make, after these `accesses`.
    pub(super) fn next(
        &mut self,
        (process, thread): (Pid, u32),
        board: &Board,
        accesses: &[protocol::HostAccess],
    ) -> History {
        let new = || Process { id: History::new_process(), last_position: None };
        let process = self.processes.entry(process).or_insert_with(new);
        let position = launches_so_far(board);
        let follows_recorded_launch =
            process.last_position.is_some_and(|last| last.checked_add(1) == position);
        process.last_position = position;
        // After a launch that the driver has refused there is no gap, but the accesses before that one went with it.
        let accesses = if follows_recorded_launch {
            accesses.iter().copied().map(to_recorded).collect()
        } else {
            vec![HostAccess::ANY]
        };
        History {
            process: process.id,
            thread: Some(thread),
            launches_before: position,
            accesses,
            is_extract: false,
        }
    }
}

/// Returns `None` once the program has a way to launch that is not counted.
pub(super) fn launches_so_far(board: &Board) -> Option<u64> {
    let load = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
    let missed = &board.missed;
    if load(&missed.unknown_launch_calls) > 0 || load(&missed.rival_look_ups) > 0 {
        return None;
    }
    let counters = [
        &board.launches_made,
        &missed.unseen_launches,
        &missed.graph_launches,
        &missed.obsolete_launches,
    ];
    counters.into_iter().map(load).try_fold(0, u64::checked_add)
}

fn to_recorded(access: protocol::HostAccess) -> HostAccess {
    let address = |addr: usize| DeviceAddr::new(addr as u64);
    match access {
        protocol::HostAccess::Write { span: Span { addr, len } } => {
            HostAccess::Write { addr: address(addr), length: len as u64 }
        }
        protocol::HostAccess::Read { span: Span { addr, len } } => {
            HostAccess::Read { addr: address(addr), length: len as u64 }
        }
        protocol::HostAccess::Copy { to: Span { addr, len }, from } => {
            HostAccess::Copy { addr: address(addr), length: len as u64, from: address(from) }
        }
        protocol::HostAccess::Unseen { span: Span { addr, len } } => {
            HostAccess::Unseen { addr: address(addr), length: len as u64 }
        }
    }
}
