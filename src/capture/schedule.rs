//! Which of one kernel's launches are recorded.
//!
//! The choice depends only on the launches' numbers and configurations, so two runs of a program get the same one.

use std::collections::{HashMap, HashSet};

use crate::shared::protocol::Shape;

/// The launches that are sampled by default, counted from the first that is not skipped: two, and then one soon after each
/// power of eight. Each falls on a least sampled phase of a cycle of 2, 3, 4, 6 or 8 launches, such as a time step's stages.
const SAMPLES: [u64; 13] = [
    0,
    1,
    11,
    70,
    519,
    4100,
    32_770,
    262_149,
    2_097_152,
    16_777_217,
    134_217_738,
    1_073_741_827,
    8_589_934_596,
];

/// Unless the user says how many, this many configurations of a kernel have their first launch recorded.
const DEFAULT_CONFIGURATIONS: u64 = 8;

/// Each refused launch costs a snapshot, so only this many of a kernel's samples are made up for.
const MAX_REFUSALS: u32 = 8;

/// The number of a launch that never comes.
const NEVER: u64 = u64::MAX;

/// What the user has asked for one kernel.
#[derive(Clone, Copy, Default)]
pub(super) struct Rules {
    pub(super) skip: u64,
    pub(super) limit: Option<u64>,
    /// It is not 0.
    pub(super) every: Option<u64>,
    pub(super) configurations: Option<u64>,
}

/// What to do about a launch, and about those that follow it.
#[derive(Clone, Copy)]
pub(super) enum Decision {
    Record,
    /// No launch is wanted before the one with this number.
    WaitFor(u64),
    /// The same, for the launches that have this one's configuration.
    WaitWithThisShapeFor(u64),
}

impl Decision {
    /// No later launch is wanted either.
    pub(super) const NEVER: Self = Self::WaitFor(NEVER);
}

/// Chooses among a kernel's launches, which are numbered from 0.
pub(super) struct Schedule {
    skip: u64,
    plan: Plan,
}

enum Plan {
    /// `count` launches, each `period` after the one before.
    Periodic {
        period: u64,
        count: u64,
    },
    Sampled(Sampler),
    /// These launches, which ascend.
    Listed(Vec<u64>),
}

impl Schedule {
    pub(super) fn new(rules: Rules) -> Self {
        let plan = match (rules.every, rules.limit) {
            (None, None) => Plan::Sampled(Sampler::new(rules.configurations)),
            (every, limit) => {
                Plan::Periodic { period: every.unwrap_or(1), count: limit.unwrap_or(u64::MAX) }
            }
        };
        Self { skip: rules.skip, plan }
    }

    /// One that chooses just these `launches`, which ascend.
    pub(super) fn listed(launches: Vec<u64>) -> Self {
        Self { skip: 0, plan: Plan::Listed(launches) }
    }

    /// Decides on the launch with this number. It need not be called for those that an earlier decision has ruled out.
    pub(super) fn decide(&mut self, launch: u64, shape: Shape) -> Decision {
        let Some(position) = launch.checked_sub(self.skip) else {
            return Decision::WaitFor(self.skip);
        };
        let number_at = |position: u64| position.saturating_add(self.skip);
        match &mut self.plan {
            &mut Plan::Periodic { period, count } => {
                let index = position.div_ceil(period);
                let next = index.saturating_mul(period);
                if index >= count {
                    Decision::NEVER
                } else if next == position {
                    Decision::Record
                } else {
                    Decision::WaitFor(number_at(next))
                }
            }
            Plan::Listed(launches) => {
                match launches.get(launches.partition_point(|&it| it < launch)) {
                    Some(&next) if next == launch => Decision::Record,
                    next => next.map_or(Decision::NEVER, |&it| Decision::WaitFor(it)),
                }
            }
            Plan::Sampled(sampler) => match sampler.next_wanted(position, shape) {
                next if next == position => Decision::Record,
                next => Decision::WaitWithThisShapeFor(number_at(next)),
            },
        }
    }

    /// The driver has refused a chosen launch, whose number the next one gets.
    pub(super) fn take_back(&mut self, launch: u64, shape: Shape) {
        if let Plan::Sampled(sampler) = &mut self.plan {
            sampler.take_back(launch.saturating_sub(self.skip), shape);
        }
    }

    /// How many configurations had no launch chosen because the kernel has too many.
    pub(super) fn configurations_left_out(&self) -> u64 {
        match &self.plan {
            Plan::Periodic { .. } | Plan::Listed(_) => 0,
            Plan::Sampled(sampler) => sampler.left_out.len() as u64,
        }
    }
}

/// Chooses the [`SAMPLES`], and the first launch of each configuration. Positions count from the first launch that is not skipped.
struct Sampler {
    /// The user's limit, which samples keep to as well. The default one does not bind them, or a kernel whose grid keeps
    /// changing would be recorded only at the start of the run.
    max_configurations: Option<u64>,
    /// The position from which the next sample is due.
    due: u64,
    /// Each configuration that has been chosen, with the position of its first chosen launch.
    chosen: HashMap<Shape, u64>,
    left_out: HashSet<Shape>,
    refusals: u32,
}

impl Sampler {
    fn new(max_configurations: Option<u64>) -> Self {
        Self {
            max_configurations,
            due: 0,
            chosen: HashMap::new(),
            left_out: HashSet::new(),
            refusals: 0,
        }
    }

    /// The position from which a launch of this shape is wanted. If that is `position`, the launch now counts as chosen.
    fn next_wanted(&mut self, position: u64, shape: Shape) -> u64 {
        let is_due = position >= self.due;
        let is_new = !self.chosen.contains_key(&shape);
        let room = self.max_configurations.unwrap_or(DEFAULT_CONFIGURATIONS);
        let has_room = (self.chosen.len() as u64) < room;
        if is_new && !has_room {
            self.left_out.insert(shape);
            if self.max_configurations.is_some() {
                return NEVER;
            }
        }
        if !(is_due || is_new && has_room) {
            return self.due;
        }
        self.left_out.remove(&shape);
        self.chosen.entry(shape).or_insert(position);
        self.due = first_sample_from(position.saturating_add(1));
        position
    }

    fn take_back(&mut self, position: u64, shape: Shape) {
        if self.refusals == MAX_REFUSALS {
            return;
        }
        self.refusals += 1;
        self.due = self.due.min(first_sample_from(position));
        if self.chosen.get(&shape) == Some(&position) {
            self.chosen.remove(&shape);
        }
    }
}

fn first_sample_from(position: u64) -> u64 {
    SAMPLES.into_iter().find(|&sample| sample >= position).unwrap_or(NEVER)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn teams(count: u64) -> Shape {
        Shape { teams: [count.try_into().unwrap(), 1, 1], ..Shape::default() }
    }

    /// The launches that are recorded of a program that asks only when it has to, and how often it has asked.
    fn run(rules: Rules, launches: u64, teams_of: fn(u64) -> u64) -> (Vec<u64>, usize) {
        let mut schedule = Schedule::new(rules);
        let mut waits = HashMap::new();
        let mut recorded = Vec::new();
        let mut questions = 0;
        for launch in 0..launches {
            let shape = teams(teams_of(launch));
            let is_ruled_out = |key| waits.get(&key).is_some_and(|&until| launch < until);
            if is_ruled_out(None) || is_ruled_out(Some(shape)) {
                continue;
            }
            questions += 1;
            match schedule.decide(launch, shape) {
                Decision::Record => recorded.push(launch),
                Decision::WaitFor(until) => _ = waits.insert(None, until),
                Decision::WaitWithThisShapeFor(until) => _ = waits.insert(Some(shape), until),
            }
        }
        (recorded, questions)
    }

    #[test]
    fn samples_follow_the_powers_of_eight_and_visit_each_phase_in_turn() {
        for (power, sample) in (0..).zip(&SAMPLES[1..]) {
            assert!(sample - 8_u64.pow(power) <= 10, "{sample}");
        }
        for period in [2, 3, 4, 6, 8] {
            for round in SAMPLES.chunks(period) {
                let phases: HashSet<_> = round.iter().map(|it| it % period as u64).collect();
                assert_eq!(phases.len(), round.len(), "{round:?} in a cycle of {period}");
            }
        }
    }

    #[test]
    fn a_long_run_costs_few_launches_and_few_questions() {
        let (recorded, questions) = run(Rules::default(), 10_000, |_| 1);
        assert_eq!(recorded, [0, 1, 11, 70, 519, 4100]);
        assert_eq!(questions, 11);
    }

    #[test]
    fn sampling_starts_after_the_skipped_launches() {
        let rules = Rules { skip: 40, ..Rules::default() };
        assert_eq!(run(rules, 200, |_| 1).0, [40, 41, 51, 110]);
    }

    #[test]
    fn a_new_configuration_is_recorded_and_moves_no_sample() {
        let recorded = run(Rules::default(), 100, |launch| 1 + launch / 30).0;
        assert_eq!(recorded, [0, 1, 11, 30, 60, 70, 90]);
    }

    #[test]
    fn a_grid_that_keeps_changing_is_sampled_to_the_end() {
        let recorded = run(Rules::default(), 100, |launch| launch).0;
        assert_eq!(recorded, [0, 1, 2, 3, 4, 5, 6, 7, 11, 70]);
    }

    #[test]
    fn a_sample_waits_for_a_configuration_within_the_user_s_limit() {
        let rules = Rules { configurations: Some(1), ..Rules::default() };
        assert_eq!(run(rules, 100, |launch| launch % 2).0, [0, 2, 12, 70]);
    }

    #[test]
    fn a_period_counts_from_the_skip_and_ends_at_the_limit() {
        let every = Rules { skip: 3, every: Some(10), ..Rules::default() };
        assert_eq!(run(every, 40, |launch| launch), (vec![3, 13, 23, 33], 9));
        assert_eq!(run(Rules { limit: Some(2), ..every }, 40, |_| 1).0, [3, 13]);
        assert_eq!(run(Rules { every: Some(u64::MAX), ..every }, 40, |_| 1).0, [3]);
    }

    #[test]
    fn a_refused_sample_is_made_up_for_but_not_for_ever() {
        let mut schedule = Schedule::new(Rules::default());
        let mut attempts = 0;
        while attempts < 100 && matches!(schedule.decide(0, teams(1)), Decision::Record) {
            schedule.take_back(0, teams(1));
            attempts += 1;
        }
        assert_eq!(attempts, MAX_REFUSALS + 1);
    }
}
