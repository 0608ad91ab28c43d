//! Counting each kernel's launches, and choosing among them.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::{Capture, KernelSummary};
use crate::recording::KernelTotal;
use crate::shared::protocol::{Choice, Counter, Kernel, Sample, Shape, UNKNOWN_LAUNCH_CALLS};

/// After each idle launch, how many of the kernel's launches later the next one is tried. A
/// simulation that starts at rest may take many steps to reach a kernel's data.
const RETRY_GAPS: [u64; 8] = [1, 1, 1, 2, 4, 8, 16, 32];

/// The search for a launch that changes something.
#[derive(Clone, Copy, Default)]
struct Search {
    /// The first idle launch, which stands for all unless a later one is not idle.
    idle: Option<usize>,
    retries: usize,
    state: SearchState,
}

#[derive(Clone, Copy)]
enum SearchState {
    /// The next try is once the kernel has had this many launches.
    Waiting(u64),
    /// The launch after this many is being recorded, or could not be.
    Trying(u64),
    Done,
}

impl Default for SearchState {
    fn default() -> Self {
        Self::Waiting(0)
    }
}

#[derive(Default)]
pub(super) struct Choices {
    /// In the order of their first launches.
    kernels: Vec<KernelSummary>,
    indices: HashMap<Kernel, usize>,
    /// For each kernel and configuration that has been chosen.
    searches: HashMap<(usize, Shape), Search>,
    /// The others, which came after a kernel had had its share.
    left_out: HashSet<(usize, Shape)>,
    /// Whether any launch was of a wanted kernel, and whether any was chosen.
    pub(super) has_wanted_kernel: bool,
    pub(super) has_chosen: bool,
}

impl Choices {
    /// Counts a launch on `device`, or on the host. Returns `None` if there is no counter left.
    pub(super) fn choose(
        &mut self,
        settings: &Capture,
        counters: &[AtomicU64],
        kernel: &Kernel,
        device: Option<u32>,
        shape: Shape,
    ) -> Option<Choice> {
        let index = self.index_of(kernel)?;
        let kind = match (device, settings.device) {
            (None, _) => Counter::FellBack,
            (Some(device), Some(wanted)) if device != wanted => Counter::OtherDevice,
            _ => Counter::Eligible,
        };
        let counter = index * Counter::PER_KERNEL + kind as usize;
        let earlier = counters[counter].fetch_add(1, Ordering::Relaxed);
        let never_again = Choice {
            record: false,
            occurrence: earlier,
            counter,
            ask_again_at: u64::MAX,
            is_for_this_shape: false,
        };
        if !matches!(kind, Counter::Eligible) || !settings.selection.wants_kernel(&kernel.symbol) {
            return Some(never_again);
        }
        self.has_wanted_kernel = true;
        let (skip, limit) = settings.skip_and_limit_of(&kernel.symbol);
        let window = skip..skip.saturating_add(limit.unwrap_or(u64::MAX));
        let choice = match limit {
            _ if earlier < window.start => Choice { ask_again_at: window.start, ..never_again },
            None if !self.admit(index, shape, settings.configurations) => {
                Choice { is_for_this_shape: true, ..never_again }
            }
            None => {
                let never_again = Choice { is_for_this_shape: true, ..never_again };
                let state = &mut self.searches.entry((index, shape)).or_default().state;
                match *state {
                    SearchState::Waiting(next) if earlier < next => {
                        Choice { ask_again_at: next, ..never_again }
                    }
                    SearchState::Waiting(_) => {
                        *state = SearchState::Trying(earlier);
                        Choice { record: true, ask_again_at: 0, ..never_again }
                    }
                    // The outcome may never come, so this asks ever more seldom.
                    SearchState::Trying(since) => Choice {
                        ask_again_at: earlier.saturating_add(earlier.saturating_sub(since)),
                        ..never_again
                    },
                    SearchState::Done => never_again,
                }
            }
            Some(_) if earlier < window.end => {
                Choice { record: true, ask_again_at: 0, ..never_again }
            }
            Some(_) => never_again,
        };
        self.has_chosen |= choice.record;
        Some(choice)
    }

    /// Whether a configuration is among the first `most` of the kernel with this `index`.
    fn admit(&mut self, index: usize, shape: Shape, most: u64) -> bool {
        let kernel = &mut self.kernels[index];
        if self.searches.contains_key(&(index, shape)) {
            return true;
        }
        if kernel.configurations < most {
            kernel.configurations += 1;
            return true;
        }
        kernel.configurations_left_out += u64::from(self.left_out.insert((index, shape)));
        false
    }

    /// Learns how a recorded launch has ended, and returns the launch that is of no use now, if any.
    pub(super) fn conclude(
        &mut self,
        kernel: &Kernel,
        shape: Shape,
        launch: usize,
        is_idle: bool,
    ) -> Option<usize> {
        let search = self.searches.get_mut(&(*self.indices.get(kernel)?, shape))?;
        let SearchState::Trying(since) = search.state else { return None };
        let gap = RETRY_GAPS.get(search.retries).filter(|_| is_idle);
        search.state =
            gap.map_or(SearchState::Done, |&gap| SearchState::Waiting(since.saturating_add(gap)));
        search.retries += 1;
        if is_idle {
            Some(launch).filter(|_| *search.idle.get_or_insert(launch) != launch)
        } else {
            search.idle
        }
    }

    /// A launch that the driver has refused does not count, so the next one is tried.
    pub(super) fn take_back(&mut self, counters: &[AtomicU64], kernel: &Kernel, shape: Shape) {
        let Some(&index) = self.indices.get(kernel) else { return };
        counters[index * Counter::PER_KERNEL + Counter::Eligible as usize]
            .fetch_sub(1, Ordering::Relaxed);
        if let Some(search) = self.searches.get_mut(&(index, shape)) {
            search.retries += 1;
            search.state = if search.retries < RETRY_GAPS.len() {
                SearchState::Waiting(0)
            } else {
                SearchState::Done
            };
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

    fn index_of(&mut self, kernel: &Kernel) -> Option<usize> {
        if !self.indices.contains_key(kernel)
            && self.kernels.len() < UNKNOWN_LAUNCH_CALLS / Counter::PER_KERNEL
        {
            self.indices.insert(kernel.clone(), self.kernels.len());
            self.kernels.push(KernelSummary::new(kernel));
        }
        self.indices.get(kernel).copied()
    }
}

fn counts(counters: &[AtomicU64], kernel: usize) -> [u64; Counter::PER_KERNEL] {
    counters.as_chunks().0[kernel]
        .each_ref()
        .map(|counter: &AtomicU64| counter.load(Ordering::Relaxed))
}
