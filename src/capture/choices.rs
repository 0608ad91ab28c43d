//! Counting each kernel's launches, and choosing among them.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use super::schedule::{Decision, Schedule};
use super::sources::Sources;
use super::{Capture, KernelSummary};
use crate::names::KernelInfo;
use crate::shared::board::{Board, MAX_KERNELS};
use crate::shared::protocol::{Choice, Kernel, Origin, Shape, Site};

#[derive(Default)]
pub(super) struct Choices {
    /// In the order of their first launches.
    kernels: Vec<KernelSummary>,
    indices: HashMap<Kernel, usize>,
    sources: Sources,
    /// For each kernel that has been launched on a chosen device, by its index. It is `None` if that is not wanted.
    schedules: HashMap<usize, Option<Schedule>>,
    /// Whether any launch was chosen.
    pub(super) has_chosen: bool,
}

/// A launch that has been chosen.
pub(super) struct Chosen {
    pub(super) kernel: Kernel,
    pub(super) occurrence: u64,
    pub(super) shape: Shape,
}

impl Choices {
    /// Takes note of a kernel, unless it is known or there is no counter left for it.
    pub(super) fn add_kernel(&mut self, settings: &Capture, kernel: &Kernel, origin: Origin) {
        let has_room = self.kernels.len() < MAX_KERNELS;
        if self.indices.contains_key(kernel) || !has_room {
            return;
        }
        let mut summary = KernelSummary::new(kernel);
        self.sources.add(&mut summary.total, origin);
        if settings.has_filters() {
            self.sources.complete(&mut summary.total);
        }
        self.indices.insert(kernel.clone(), self.kernels.len());
        self.kernels.push(summary);
    }

    /// Counts a launch on `device`, or on the host. Returns `None` if its kernel has not been added.
    pub(super) fn choose(
        &mut self,
        settings: &Capture,
        board: &Board,
        kernel: &Kernel,
        device: Option<u32>,
        shape: Shape,
    ) -> Option<Choice> {
        let index = *self.indices.get(kernel)?;
        let site = match (device, settings.device) {
            (None, _) => Site::Host,
            (Some(device), Some(wanted)) if device != wanted => Site::OtherDevice,
            _ => Site::ChosenDevice,
        };
        let occurrence = board.kernels[index].launches(site).fetch_add(1, Ordering::Relaxed);
        let new_schedule = || {
            let earlier = self.kernels[..index].iter().map(KernelSummary::name);
            let guide = settings.guide.as_ref();
            if let Some(launches) = guide.and_then(|it| it.occurrences(&kernel.symbol, earlier)) {
                return Some(Schedule::listed(launches));
            }
            let kernel = KernelInfo::from(self.kernels[index].total());
            let is_wanted = settings.selection.wants_kernel(&kernel);
            is_wanted.then(|| Schedule::new(settings.rules_for(&kernel)))
        };
        let schedule = match site {
            Site::ChosenDevice => self.schedules.entry(index).or_insert_with(new_schedule).as_mut(),
            _ => None,
        };
        let decision = schedule.map_or(Decision::NEVER, |it| it.decide(occurrence, shape));
        let record = matches!(decision, Decision::Record);
        self.has_chosen |= record;
        Some(Choice {
            record,
            occurrence,
            row: index,
            site,
            ask_again_at: match decision {
                Decision::Record => 0,
                Decision::WaitFor(launch) | Decision::WaitWithThisShapeFor(launch) => launch,
            },
            is_for_this_shape: matches!(decision, Decision::WaitWithThisShapeFor(_)),
        })
    }

    /// Whether any launch on a chosen device was of a wanted kernel.
    pub(super) fn has_wanted_kernel(&self) -> bool {
        self.schedules.values().any(Option::is_some)
    }

    /// A launch that the driver has refused does not count, so the next one takes its place.
    pub(super) fn take_back(&mut self, board: &Board, launch: &Chosen) {
        let Some(index) = self.indices.get(&launch.kernel) else { return };
        board.kernels[*index].launches(Site::ChosenDevice).fetch_sub(1, Ordering::Relaxed);
        if let Some(Some(schedule)) = self.schedules.get_mut(index) {
            schedule.take_back(launch.occurrence, launch.shape);
        }
    }

    pub(super) fn kernel(&mut self, kernel: &Kernel) -> Option<&mut KernelSummary> {
        self.kernels.get_mut(*self.indices.get(kernel)?)
    }

    /// The launches of all kernels on a chosen device, on another, and on the host instead of one.
    pub(super) fn totals(&self, board: &Board) -> [u64; 3] {
        let total = |site| {
            (0..self.kernels.len())
                .map(|index| launches(board, index, site))
                .fold(0, u64::saturating_add)
        };
        [Site::ChosenDevice, Site::OtherDevice, Site::Host].map(total)
    }

    /// `saw_all` says whether every launch of the run has been counted.
    pub(super) fn into_summaries(mut self, board: &Board, saw_all: bool) -> Vec<KernelSummary> {
        for (index, kernel) in self.kernels.iter_mut().enumerate() {
            let at = |site| launches(board, index, site);
            let on_devices = at(Site::ChosenDevice).saturating_add(at(Site::OtherDevice));
            let schedule = self.schedules.get(&index).and_then(Option::as_ref);
            kernel.configurations_left_out = schedule.map_or(0, Schedule::configurations_left_out);
            kernel.seen = on_devices.saturating_add(at(Site::Host));
            let total = &mut kernel.total;
            self.sources.complete(total);
            total.launches = on_devices;
            (total.timed, total.time_ns) = board.kernels[index].times.over(on_devices);
            total.is_comparable = saw_all;
            total.is_threaded = board.kernels[index].has_several_threads();
        }
        self.kernels
    }
}

fn launches(board: &Board, kernel: usize, site: Site) -> u64 {
    board.kernels[kernel].launches(site).load(Ordering::Relaxed)
}
