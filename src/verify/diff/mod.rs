//! Whether two recorded runs compute the same, and where they part.

mod comparer;
mod constants;
mod errors;
mod launches;
mod results;

use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

pub use launches::{Divergence, KernelStretch, LaunchCount, Stretch};
pub use results::{CopyPosition, ResultDifference};

use self::errors::{ErrorTally, MEASURES};
use self::launches::{LaunchDiff, Survey};
use self::results::ResultDiff;
use super::{Answer, Difference, Tolerance};
use crate::error::{Error, Result, Setting};
use crate::recording::{KernelTotal, Recording};

/// The outcome of comparing two runs, as before and after an edit or a change of flags.
///
/// Their [results](Recording::results) decide: what each program has got back from its devices. So kernels may be fused or split,
/// and copies moved. The recorded launches only find the cause. Where there are no results, as for a CUDA program or a
/// [`Recorder`](crate::Recorder), the launches decide, and a sample of them is never equal.
///
/// ```no_run
/// use offload_rr::{Diff, Recording};
///
/// let diff = Diff::between(&Recording::open("O0.rr")?, &Recording::open("O3.rr")?, &["rel:1e-12".parse()?])?;
/// for result in diff.result_differences() {
///     println!("{result}");
/// }
/// if let Some(first) = diff.divergence() {
///     println!("launch {}: {:?}", first.launches()[0], first.output());
/// }
/// assert!(diff.is_equal());
/// # Ok::<(), offload_rr::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a difference is not an error: ask `is_equal`"]
pub struct Diff {
    findings: Arc<Findings>,
    demands_launches: bool,
}

#[derive(Debug)]
pub(crate) struct Findings {
    results: Option<ResultDiff>,
    launches: LaunchDiff,
    stretch: Option<Stretch>,
    statuses: Option<[ExitStatus; 2]>,
    totals: [Vec<KernelTotal>; 2],
    copy_times: [Option<Duration>; 2],
    /// Why the recorded launches cannot stand for the runs, or for each other.
    sample: Option<Error>,
    unpaired: Option<Error>,
    /// What running the second program has added.
    pub(crate) zeros: Option<ZeroCheck>,
    pub(crate) problems: Vec<Error>,
}

/// Whether the second build's launches rely on the zeros that the recorder puts into new memory, where the first's do not.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ZeroCheck {
    /// How many of its recorded launches have memory that nothing wrote, and were run with other bytes there.
    pub launches_tried: usize,
    /// The first that relies on zeros, in a sentence.
    pub reliance: Option<String>,
}

impl Diff {
    /// Compares two recordings. No code is run. Tolerances name results, or else what is in the launches of `first`.
    ///
    /// # Errors
    /// If a recording is damaged, a tolerance applies to nothing, or the runs have neither results nor a launch in common.
    pub fn between(
        first: &Recording,
        second: &Recording,
        tolerances: &[Tolerance],
    ) -> Result<Self> {
        Findings::of([first, second], tolerances).map(Self::from)
    }

    /// Makes the recorded launches count too where results decide: each has to have an equal counterpart, and each kernel has to
    /// run as often.
    pub fn demanding_launches(self) -> Self {
        Self { demands_launches: true, ..self }
    }

    /// Whether the runs are shown to be the same.
    pub fn is_equal(&self) -> bool {
        self.answer() == Answer::Same
    }

    /// What is known. If that is neither, there are [doubts](Self::doubts).
    pub fn answer(&self) -> Answer {
        let Findings { results, launches, zeros, .. } = &*self.findings;
        let have_same_kernels = launches.other_counts.is_empty();
        let differs = results.as_ref().is_some_and(|it| !it.differences.is_empty())
            || launches.shows_undecided && have_same_kernels
            || self.launches_count() && (launches.divergence.is_some() || !have_same_kernels)
            || self.other_statuses().is_some()
            || zeros.as_ref().is_some_and(|it| it.reliance.is_some());
        match self.doubts().next() {
            _ if differs => Answer::Differs,
            Some(_) => Answer::CannotTell,
            None => Answer::Same,
        }
    }

    /// What keeps the runs from being shown to be the same, short of a difference. Each says what would settle it.
    pub fn doubts(&self) -> impl Iterator<Item = &Error> {
        let Findings { results, launches, sample, unpaired, problems, .. } = &*self.findings;
        let of_launches = launches.doubt.iter().chain(unpaired).filter(|_| self.launches_count());
        let of_results = results.iter().flat_map(|it| &it.doubts);
        of_results.chain(of_launches).chain(sample).chain(problems)
    }

    /// How many results each run has, if results decide.
    pub fn results(&self) -> Option<[u64; 2]> {
        self.findings.results.as_ref().map(|it| it.counts)
    }

    /// Whether the recorded launches decide, alone or beside the results. Otherwise they only find the cause.
    pub fn launches_count(&self) -> bool {
        self.demands_launches || self.findings.results.as_ref().is_none_or(|it| it.is_partial)
    }

    /// One for each variable that the runs get back differently, the earliest first.
    pub fn result_differences(&self) -> &[ResultDifference] {
        self.findings.results.as_ref().map_or(&[], |it| &it.differences)
    }

    /// How both programs ended, if that differs.
    pub fn other_statuses(&self) -> Option<[ExitStatus; 2]> {
        self.findings.statuses
    }

    /// Whether a number that counts has only passed by a tolerance.
    pub fn has_tolerated(&self) -> bool {
        self.tallies().any(|it| it.has_tolerated)
    }

    /// Of all results or launches that count, the difference with the largest [absolute error](Difference::max_absolute_error),
    /// and that with the largest [relative one](Difference::max_relative_error), tolerated or not.
    pub fn largest_errors(&self) -> [Option<&Difference>; 2] {
        [0, 1].map(|kind| {
            let error = |it: &Difference| MEASURES[kind](it).unwrap_or_default();
            let candidates = self.tallies().filter_map(|it| it.largest[kind].as_ref());
            candidates.max_by(|a, b| error(a).total_cmp(&error(b)))
        })
    }

    /// The further tolerances that would accept each number that differs, if rounding explains all of them.
    pub fn suggested_tolerances(&self) -> Vec<Tolerance> {
        let is_rounding = self.tallies().all(ErrorTally::is_all_rounding);
        self.tallies().filter(|_| is_rounding).flat_map(ErrorTally::suggestions).collect()
    }

    /// How many launches each recording has, and of how many.
    pub fn launch_counts(&self) -> [LaunchCount; 2] {
        self.findings.launches.counts
    }

    /// How many pairs of launches are equal, before the first that is not.
    pub fn equal_launches(&self) -> usize {
        self.findings.launches.equal_launches()
    }

    /// The first pair of launches that have written other values.
    ///
    /// Launches are paired by rank, kernel and [occurrence](crate::Launch::occurrence), or else by their order. Those of several
    /// threads or devices may come in any order.
    pub fn divergence(&self) -> Option<&Divergence> {
        self.findings.launches.divergence.as_ref()
    }

    /// The launches that were not recorded, and in which the first difference may have begun.
    pub fn stretch(&self) -> Option<&Stretch> {
        self.findings.stretch.as_ref().filter(|_| !self.is_equal())
    }

    /// The kernels that one run has launched more often than the other, by both recordings' [totals](Recording::totals). Each
    /// has its symbol and both counts.
    pub fn other_counts(&self) -> &[(String, [u64; 2])] {
        &self.findings.launches.other_counts
    }

    /// For each recording, the indices of the launches that the other lacks.
    pub fn unpaired(&self) -> [&[usize]; 2] {
        self.findings.launches.unpaired.each_ref().map(Vec::as_slice)
    }

    /// The [totals](Recording::totals) of each run.
    pub fn totals(&self) -> [&[KernelTotal]; 2] {
        self.findings.totals.each_ref().map(Vec::as_slice)
    }

    /// The [time in copies](Recording::time_in_copies) of each run.
    pub fn times_in_copies(&self) -> [Option<Duration>; 2] {
        self.findings.copy_times
    }

    /// What has been found by running the second build's launches. A comparison of two recordings runs none, and neither does one
    /// whose results differ.
    pub fn zero_check(&self) -> Option<&ZeroCheck> {
        self.findings.zeros.as_ref()
    }

    /// Those of what counts.
    fn tallies(&self) -> impl Iterator<Item = &ErrorTally> {
        let of_launches = self.launches_count().then_some(&self.findings.launches.errors);
        self.findings.results.iter().map(|it| &it.errors).chain(of_launches)
    }
}

impl From<Findings> for Diff {
    fn from(findings: Findings) -> Self {
        Self { findings: Arc::new(findings), demands_launches: false }
    }
}

impl Findings {
    pub(crate) fn of(recordings: [&Recording; 2], tolerances: &[Tolerance]) -> Result<Self> {
        let ours = Survey::of(recordings[0], tolerances)?;
        let theirs = Survey::of(recordings[1], &[])?;
        let results =
            ResultDiff::between(recordings, tolerances, [&ours.addresses, &theirs.addresses])?;
        for (index, tolerance) in tolerances.iter().enumerate() {
            if !ours.applies[index] && results.as_ref().is_none_or(|it| !it.applies[index]) {
                return Err(Error::invalid(format!(
                    "the tolerance `{tolerance}` applies to nothing; name a result, or an allocation or a global of the first recording, \
                     and give the type (f64:rel:1e-9) for raw memory"
                )));
            }
        }
        let undecided = results.as_ref().map_or(&[][..], |it| &it.undecided);
        let launches = LaunchDiff::between([&ours, &theirs], tolerances, undecided)?;
        if results.is_none() {
            launches.check_has_pair([&ours, &theirs])?;
        }
        let of_results = results.as_ref().and_then(ResultDiff::first_position);
        let has_cause_inside = launches.divergence.as_ref().is_some_and(|it| !it.has_other_input());
        let end = match (launches.diverges_at, of_results) {
            (Some(launch), Some(result)) if launch.0 == result.0 && result.1 < launch.1 => {
                Some(result)
            }
            (Some(launch), _) => Some(launch).filter(|_| !has_cause_inside),
            (None, result) => result,
        };
        let is_whole = results.as_ref().is_some_and(|it| !it.is_partial);
        Ok(Self {
            stretch: end.and_then(|(rank, end)| launches.stretch_before(&ours, rank, end)),
            statuses: other_statuses(recordings),
            totals: recordings.map(Recording::totals),
            copy_times: recordings.map(Recording::time_in_copies),
            sample: doubt_about_sample(launches.counts).filter(|_| !is_whole),
            unpaired: launches.unpaired.iter().any(|it| !it.is_empty()).then(|| Error::CannotTell {
                reason: "some launches have no counterpart in the other recording, and are not compared; record both with the same \
                         --skip, --limit and --every"
                    .to_owned(),
                setting: None,
            }),
            results,
            launches,
            zeros: None,
            problems: Vec::new(),
        })
    }

    /// Whether the runs differ, whatever else is found.
    #[cfg(feature = "capture")]
    pub(crate) fn has_other_results(&self) -> bool {
        self.statuses.is_some()
            || self.results.as_ref().is_some_and(|it| !it.differences.is_empty())
    }
}

/// Those of the first rank that has ended in another way.
fn other_statuses(recordings: [&Recording; 2]) -> Option<[ExitStatus; 2]> {
    let [ours, theirs] = recordings.map(Recording::stores);
    ours.iter().find_map(|(rank, store)| {
        let (_, other) = theirs.iter().find(|(other, _)| other == rank)?;
        Some([store.run()?.exit_status()?, other.run()?.exit_status()?]).filter(|[a, b]| a != b)
    })
}

fn doubt_about_sample(counts: [LaunchCount; 2]) -> Option<Error> {
    let [ours, theirs] = counts.map(|LaunchCount { recorded, made, .. }| match made {
        Some(made) => format!("{recorded} of {made}"),
        None => format!("{recorded} of an unknown number of"),
    });
    counts.iter().any(|it| it.is_sample).then(|| Error::CannotTell {
        reason: format!(
            "the runs have no results to go by, or not all, and their launches are a sample: the first recording has {ours} launches, and the \
             second {theirs} launches; record all launches of both"
        ),
        setting: Some(Setting::AllLaunches),
    })
}
