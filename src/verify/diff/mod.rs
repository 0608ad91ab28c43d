//! Finding where two recorded runs part.

mod addresses;
mod kernels;
mod late_types;
mod launches;
mod padding;
mod pairing;

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

pub use launches::Divergence;

use super::Tolerance;
use crate::error::{Error, Result};
use crate::recording::{KernelTotal, Recording};
use kernels::{Build, Identity};
use late_types::LateTypes;
use launches::Outcome;

/// The outcome of comparing two recordings, as before and after a change of compiler or flags. No code is run.
///
/// Launches are paired by rank, kernel and [occurrence](crate::Launch::occurrence), or else by their order. Addresses, padding that no kernel writes, undefined bytes and the numbers of teams and
/// threads are no difference, so two runs of a deterministic program are equal.
///
/// ```no_run
/// use offload_rr::{Diff, Recording};
///
/// let diff = Diff::between(&Recording::open("O0.rr")?, &Recording::open("O3.rr")?, &["rel:1e-12".parse()?])?;
/// if let Some(first) = diff.divergence() {
///     println!("launch {}: {:?}", first.launches()[0], first.output());
/// }
/// # Ok::<(), offload_rr::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a difference is not an error: ask `is_equal`"]
pub struct Diff {
    equal: usize,
    divergence: Option<Divergence>,
    unpaired: [Vec<usize>; 2],
    counts: Vec<(String, [u64; 2])>,
}

impl Diff {
    /// Compares the results of the launches in the order of `first`, until two differ. Tolerances name what is in `first`.
    ///
    /// # Errors
    /// If the recordings have no launch in common, a launch is damaged or has no output, a result cannot be paired, or a
    /// tolerance applies to no launch. [`Error::CannotTell`] if all that differs is padding that a kernel has written.
    pub fn between(
        first: &Recording,
        second: &Recording,
        tolerances: &[Tolerance],
    ) -> Result<Self> {
        let mut waiting = HashMap::<_, VecDeque<_>>::new();
        let (ours, theirs) = (Survey::of(first, tolerances)?, Survey::of(second, &[])?);
        let identity_of = |side, symbol: &str| {
            if side == 0 {
                Identity::of(symbol)
            } else {
                theirs.build.translate(symbol, &ours.build)
            }
        };
        let has_occurrences =
            ours.launches.iter().chain(&theirs.launches).all(|(.., it)| it.is_some());
        let key = |side, (rank, symbol, occurrence): &(_, String, Option<u64>)| {
            (*rank, identity_of(side, symbol), occurrence.filter(|_| has_occurrences))
        };
        for (index, launch) in theirs.launches.iter().enumerate() {
            waiting.entry(key(1, launch)).or_default().push_back(index);
        }
        let counterpart = |launch| waiting.get_mut(&key(0, launch))?.pop_front();
        let counterparts: Vec<_> = ours.launches.iter().map(counterpart).collect();
        if counterparts.iter().all(Option::is_none) {
            let kernels: HashSet<_> =
                waiting.keys().map(|(rank, kernel, _)| (*rank, kernel.clone())).collect();
            let is_shared = |(rank, symbol, _): &(_, String, _)| {
                kernels.contains(&(*rank, Identity::of(symbol)))
            };
            let remedy = if ours.launches.iter().any(is_shared) {
                "they hold other launches of the same kernels, so record both with the same choice of launches"
            } else {
                "compare two runs of one program, with the same kernels chosen"
            };
            return Err(Error::invalid(format!(
                "the recordings have no launch in common; {remedy}"
            )));
        }
        let unpaired = [
            (0..counterparts.len()).filter(|&index| counterparts[index].is_none()).collect(),
            waiting.into_values().flatten().collect::<BTreeSet<_>>().into_iter().collect(),
        ];
        let mut diff = Self {
            equal: 0,
            divergence: None,
            unpaired,
            counts: other_counts([&first.totals(), &second.totals()], identity_of),
        };
        let mut doubt = None;
        for (index, counterpart) in
            counterparts.into_iter().enumerate().filter_map(|(index, it)| Some((index, it?)))
        {
            let outcome = Divergence::between(
                [&first.launch(index)?, &second.launch(counterpart)?],
                [&ours.types, &theirs.types],
                tolerances,
            )?;
            match outcome {
                Outcome::Equal => {}
                Outcome::PaddingDiffers(place) => doubt = doubt.or(Some((index, place))),
                Outcome::Diverges(divergence) => {
                    diff.divergence = Some(divergence);
                    return Ok(diff);
                }
            }
            diff.equal += 1;
        }
        match doubt {
            Some((index, place)) if diff.counts.is_empty() => Err(Error::CannotTell {
                reason: format!(
                    "the runs differ only in what the type of the {place} calls padding, but launch {index} writes those bytes, so they may be \
                     data; `replay --image` asks the recorded kernel, and a tolerance that ignores the place accepts them"
                ),
                setting: None,
            }),
            _ => Ok(diff),
        }
    }

    /// Whether each launch has a counterpart with the same result, and each kernel ran as often in both runs.
    pub fn is_equal(&self) -> bool {
        self.divergence.is_none()
            && self.counts.is_empty()
            && self.unpaired.iter().all(Vec::is_empty)
    }

    /// How many pairs of launches are equal, before the first that is not.
    pub fn equal_launches(&self) -> usize {
        self.equal
    }

    /// The first pair of launches whose results differ.
    pub fn divergence(&self) -> Option<&Divergence> {
        self.divergence.as_ref()
    }

    /// The kernels that one run has launched more often than the other, by both recordings' [totals](Recording::totals). Each
    /// has its symbol and both counts.
    pub fn other_counts(&self) -> &[(String, [u64; 2])] {
        &self.counts
    }

    /// For each recording, the indices of the launches that the other lacks.
    pub fn unpaired(&self) -> [&[usize]; 2] {
        self.unpaired.each_ref().map(Vec::as_slice)
    }
}

/// Each launch's rank, kernel and occurrence, and the build that they are from.
#[derive(Default)]
struct Survey {
    launches: Vec<(Option<u32>, String, Option<u64>)>,
    types: LateTypes,
    build: Build,
}

impl Survey {
    /// This reads all launches, and so also finds a tolerance that applies to none.
    fn of(recording: &Recording, tolerances: &[Tolerance]) -> Result<Self> {
        let (mut survey, mut is_used) = (Self::default(), vec![false; tolerances.len()]);
        for total in recording.totals() {
            survey.build.add_launched(total.name());
        }
        for launch in recording.launches() {
            let launch = launch?;
            for (tolerance, is_used) in tolerances.iter().zip(&mut is_used) {
                *is_used = *is_used || tolerance.applies_to(&launch)?;
            }
            survey.build.add_launched(launch.kernel_name());
            survey.build.add_image_of(&launch)?;
            survey.launches.push((
                launch.rank(),
                launch.kernel_name().to_owned(),
                launch.occurrence(),
            ));
            survey.types.add(&launch)?;
        }
        match tolerances.iter().zip(is_used).find(|(_, is_used)| !is_used) {
            Some((tolerance, _)) => Err(Error::invalid(format!(
                "the tolerance `{tolerance}` applies to nothing in the first recording; name one of its allocations or globals, and give the type (f64:rel:1e-9) for raw memory"
            ))),
            None => Ok(survey),
        }
    }
}

fn other_counts(
    totals: [&[KernelTotal]; 2],
    identity_of: impl Fn(usize, &str) -> Identity,
) -> Vec<(String, [u64; 2])> {
    let mut counts = HashMap::new();
    for (side, all) in totals.iter().enumerate().filter(|_| totals.iter().all(|it| !it.is_empty()))
    {
        for total in *all {
            let count = &mut counts
                .entry(identity_of(side, total.name()))
                .or_insert_with(|| (total.name().to_owned(), [0_u64; 2]))
                .1[side];
            *count = count.saturating_add(total.launches());
        }
    }
    let mut differing: Vec<_> =
        counts.into_values().filter(|(_, [first, second])| first != second).collect();
    differing.sort();
    differing
}
