//! Noting what comes between two launches: other launches, and the host's accesses to device memory.

use super::observer::Observer;
use super::queries;
use super::transfer::{Source, Transfer};
use crate::common::origins;
use crate::openmp;
use crate::shared::cuda::Status;
use crate::shared::protocol::{CudaLaunch, HostAccess, Span};

impl Observer {
    /// Counts a launch among all of the run, unless the driver has refused it with this `status`.
    pub(super) fn count_launch(&self, status: Status) {
        if status.is_success() {
            self.link.recorder.board().count_launch();
        }
    }

    pub(super) fn add_to_journal(&self, transfer: Transfer) {
        let memory = &mut self.state().memory;
        let Transfer::Rows { extent, to, from } = transfer else {
            return memory.journal.note_unknown_access();
        };
        let is_to_device = memory.kind_at(to.addr).is_some();
        let source = match from {
            Source::Device(place) | Source::Unified(place) => Some(place),
            Source::Host | Source::Fill => None,
            // An array may hold what an earlier kernel has computed.
            Source::Opaque => return memory.journal.note_unknown_access(),
        };
        let access = |written: Span, read: Span| match source {
            None => HostAccess::Write { span: written },
            Some(_) if is_to_device => HostAccess::Copy { to: written, from: read.addr },
            Some(_) => HostAccess::Read { span: read },
        };
        let from = source.unwrap_or(to);
        if extent.is_contiguous(to) && extent.is_contiguous(from) {
            memory.journal.add(access(extent.hull(to), extent.hull(from)));
        } else if memory.journal.has_room_for(extent.row_count()) {
            for (written, read) in extent.rows(to).zip(extent.rows(from)) {
                memory.journal.add(access(written, read));
            }
        } else {
            memory.journal.note_unknown_access();
        }
    }

    /// Fills in the accesses since the last recorded launch. No other thread may be writing to the device.
    pub(super) fn add_accesses(&self, launch: &mut CudaLaunch) {
        // OpenMP's plugin may reach the driver without us.
        if openmp::is_in_use() || origins::has_unseen_writer() {
            self.state().memory.journal.note_side_channel();
        }
        launch.accesses = self.state().memory.journal.take();
        let open = launch.blocks.iter().filter(|block| queries::is_open_to_host(block));
        launch.accesses.extend(open.map(|block| HostAccess::Unseen { span: block.span }));
    }
}
