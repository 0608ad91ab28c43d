//! Playing a sequence of operations on a new allocator, and making it shorter once it fails.

use super::AllocatorConformance;
use super::operation::Operation;
use super::referee::Referee;
use super::subject::Factory;
use crate::testing::{Counterexample, MockDevice, shrinking};

/// Shrinking settles for what it has once its tries have made this many calls of the device.
const MAX_SHRINKING_CALLS: usize = 500_000;

#[derive(Clone, Debug)]
pub(super) struct Case {
    pub(super) operations: Vec<Operation>,
    /// The mock's seed. Without one, only the work that is waited for runs.
    pub(super) schedule: Option<u64>,
}

/// What all the cases of a check share.
pub(super) struct Bench<'a> {
    pub(super) settings: &'a AllocatorConformance,
    pub(super) factory: &'a dyn Factory,
    /// The length of the longest block that a new allocator gives.
    pub(super) largest: u64,
}

/// A case that has failed.
struct Failed {
    counterexample: Counterexample,
    device_calls: usize,
}

impl Bench<'_> {
    /// Returns how many calls of the device the allocator has made in each operation, and then in the ending.
    pub(super) fn check(&self, case: Case) -> Result<Vec<usize>, Counterexample> {
        self.play(&case).map_err(|first| {
            let cost = |failed: &Failed| failed.device_calls;
            let smaller = |case: &Case| case.smaller(self.settings.usual_align());
            let play = |case: &Case| self.play(case).err();
            shrinking::shrink(case, first, MAX_SHRINKING_CALLS, cost, smaller, play).counterexample
        })
    }

    fn play(&self, case: &Case) -> Result<Vec<usize>, Failed> {
        let mock = self.mock(case.schedule);
        let mut calls = Vec::new();
        let played = Referee::watch(self, &mock, |referee| {
            for &operation in &case.operations {
                referee.perform(operation)?;
                calls.push(referee.take_call_count());
            }
            referee.finish()?;
            calls.push(referee.take_call_count());
            Ok(calls)
        });
        played.map_err(|counterexample| Failed { counterexample, device_calls: mock.call_count() })
    }

    pub(super) fn mock(&self, schedule: Option<u64>) -> MockDevice {
        let AllocatorConformance { memory_size, granularity, .. } = *self.settings;
        let mock = MockDevice::new().memory_size(memory_size).granularity(granularity);
        match schedule {
            Some(seed) => mock.seed(seed),
            None => mock,
        }
    }
}

impl Case {
    fn smaller(&self, usual_align: u64) -> impl Iterator<Item = Self> + use<> {
        let schedule = self.schedule;
        // With no seed, the most work is pending, whatever is taken out of the sequence.
        let unseeded = schedule.map(|_| Self { schedule: None, ..self.clone() });
        let edits = shrinking::edits(self.operations.clone(), move |it| it.simpler(usual_align));
        unseeded.into_iter().chain(edits.map(move |operations| Self { operations, schedule }))
    }
}
