//! Summing a recorded program's run up for its recording.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;

use super::histories::launches_so_far;
use super::{Capture, KernelSummary};
use crate::openmp::TargetRegion;
use crate::recording::Run;
use crate::recording::native::StoredResults;
use crate::shared::board::Board;

pub(super) struct Ending<'a> {
    pub(super) status: ExitStatus,
    /// Whether no launch and no process has gone unseen.
    pub(super) saw_all: bool,
    pub(super) kernels: &'a [KernelSummary],
}

impl Ending<'_> {
    /// The `results` are left out unless they are those of each copy that OpenMP has made.
    pub(super) fn describe(
        &self,
        settings: &Capture,
        board: &Board,
        results: Option<StoredResults>,
    ) -> Run {
        let is_openmp = |kernel: &KernelSummary| TargetRegion::of_symbol(kernel.name()).is_some();
        let has_cuda = !self.kernels.iter().all(is_openmp);
        let has_only_cuda = has_cuda && !self.kernels.iter().any(is_openmp);
        let missed = [&board.missed.results, &board.missed.untold_launches];
        let saw_copies = self.saw_all && missed.iter().all(|it| it.load(Relaxed) == 0);
        let mut results = results.filter(|_| saw_copies && !has_only_cuda);
        if let Some(results) = &mut results {
            results.is_partial = has_cuda;
            results.has_all_content = settings.result_budget == u64::MAX;
        }
        let copies = board.all_copies.copies.load(Relaxed);
        let (timed, time_ns) = board.all_copies.times.over(copies);
        let is_timed = saw_copies && !has_cuda && (timed > 0 || copies == 0);
        Run {
            launches: launches_so_far(board),
            status: Some(self.status.into_raw()),
            device: settings.device,
            copy_time_ns: is_timed.then_some(time_ns),
            results,
        }
    }
}
