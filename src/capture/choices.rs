//! Counting each kernel's launches, and choosing among them.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::schedule::{Decision, Schedule};
use super::sources::{Origin, Sources};
use super::{Capture, KernelSummary};
use crate::names::KernelInfo;
use crate::recording::KernelTotal;
use crate::shared::protocol::{Choice, Counter, Kernel, Sample, Shape, UNKNOWN_LAUNCH_CALLS};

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
        let has_room = self.kernels.len() < UNKNOWN_LAUNCH_CALLS / Counter::PER_KERNEL;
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
        counters: &[AtomicU64],
        kernel: &Kernel,
        device: Option<u32>,
        shape: Shape,
    ) -> Option<Choice> {
        let index = *self.indices.get(kernel)?;
        let kind = match (device, settings.device) {
            (None, _) => Counter::FellBack,
            (Some(device), Some(wanted)) if device != wanted => Counter::OtherDevice,
            _ => Counter::Eligible,
        };
        let counter = index * Counter::PER_KERNEL + kind as usize;
        let occurrence = counters[counter].fetch_add(1, Ordering::Relaxed);
        let new_schedule = || {
            let kernel = KernelInfo::from(self.kernels[index].total());
            let is_wanted = settings.selection.wants_kernel(&kernel);
            is_wanted.then(|| Schedule::new(settings.rules_for(&kernel)))
        };
        let schedule = match kind {
            Counter::Eligible => self.schedules.entry(index).or_insert_with(new_schedule).as_mut(),
            _ => None,
        };
        let decision = schedule.map_or(Decision::NEVER, |it| it.decide(occurrence, shape));
        let record = matches!(decision, Decision::Record);
        self.has_chosen |= record;
        Some(Choice {
            record,
            occurrence,
            counter,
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
    pub(super) fn take_back(&mut self, counters: &[AtomicU64], launch: &Chosen) {
        let Some(index) = self.indices.get(&launch.kernel) else { return };
        counters[index * Counter::PER_KERNEL + Counter::Eligible as usize]
            .fetch_sub(1, Ordering::Relaxed);
        if let Some(Some(schedule)) = self.schedules.get_mut(index) {
            schedule.take_back(launch.occurrence, launch.shape);
        }
    }

    /// For a launch that was recorded.
    pub(super) fn add_time(&self, counters: &[AtomicU64], kernel: &Kernel, time: Duration) {
        self.indices.get(kernel).inspect(|&index| {
            Sample { counter: index * Counter::PER_KERNEL, weight: 1 }.add(counters, time);
        });
    }

    pub(super) fn kernel(&mut self, kernel: &Kernel) -> Option<&mut KernelSummary> {
        self.kernels.get_mut(*self.indices.get(kernel)?)
    }

    /// The launches of all kernels on a chosen device, on another, and on the host instead of one.
    pub(super) fn totals(&self, counters: &[AtomicU64]) -> [u64; 3] {
        let total = |kind| {
            (0..self.kernels.len())
                .map(|index| counts(counters, index)[kind as usize])
                .fold(0, u64::saturating_add)
        };
        [Counter::Eligible, Counter::OtherDevice, Counter::FellBack].map(total)
    }

    pub(super) fn into_summaries(mut self, counters: &[AtomicU64]) -> Vec<KernelSummary> {
        for (index, kernel) in self.kernels.iter_mut().enumerate() {
            let [eligible, elsewhere, fell_back, timed, represented, nanoseconds] =
                counts(counters, index);
            let launches = eligible.saturating_add(elsewhere);
            let estimate =
                (u128::from(nanoseconds) * u128::from(launches)).checked_div(represented.into());
            let schedule = self.schedules.get(&index).and_then(Option::as_ref);
            kernel.configurations_left_out = schedule.map_or(0, Schedule::configurations_left_out);
            self.sources.complete(&mut kernel.total);
            kernel.seen = launches.saturating_add(fell_back);
            kernel.total = KernelTotal {
                launches,
                timed: timed.min(launches),
                time_ns: estimate.map_or(0, |it| it.try_into().unwrap_or(u64::MAX)),
                ..kernel.total.clone()
            };
        }
        self.kernels
    }
}

fn counts(counters: &[AtomicU64], kernel: usize) -> [u64; Counter::PER_KERNEL] {
    counters.as_chunks().0[kernel]
        .each_ref()
        .map(|counter: &AtomicU64| counter.load(Ordering::Relaxed))
}
