//! Noticing when each process of the program ends, since a kernel that it was running has run until then, and one that
//! outlives the program may launch more.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags};

use crate::shared::board::Board;

/// Each takes a descriptor. A kernel that any further process ends in has no time.
const MAX_WATCHED: usize = 256;

/// The live processes that have spoken to the recorder.
#[derive(Default)]
pub(super) struct Processes(HashMap<Pid, OwnedFd>);

impl Processes {
    pub(super) fn watch(&mut self, process: Pid) {
        if self.0.len() < MAX_WATCHED
            && !self.0.contains_key(&process)
            && let Ok(ending) = rustix::process::pidfd_open(process, PidfdFlags::empty())
        {
            self.0.insert(process, ending);
        }
    }

    /// Each becomes readable when its process ends.
    pub(super) fn endings(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.0.values().map(AsFd::as_fd)
    }

    /// Closes the accounts of those that have ended.
    pub(super) fn forget_ended(&mut self, board: &Board) {
        let has_ended = |ending: &OwnedFd| {
            let at_once = Timespec::default();
            rustix::event::poll(&mut [PollFd::new(ending, PollFlags::IN)], Some(&at_once)) == Ok(1)
        };
        for (process, _) in self.0.extract_if(|_, ending| has_ended(ending)) {
            board.end_all_of(process.as_raw_pid().unsigned_abs());
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The run is over, also for what it has left in the background. Returns one of those processes.
    pub(super) fn forget_all(mut self, board: &Board) -> Option<Pid> {
        self.forget_ended(board);
        for process in self.0.keys() {
            board.end_all_of(process.as_raw_pid().unsigned_abs());
        }
        self.0.into_keys().next()
    }
}
