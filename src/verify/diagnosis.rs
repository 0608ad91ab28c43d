//! Telling rounding from a race, and both from a result that is simply wrong.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::float::{Errors, Float};
use super::{Difference, Place, Target, Tolerance, Verification};
use crate::error::Result;

/// Noise needs a few runs to show its size. More are made only while they are cheap.
const MIN_RUNS: usize = 4;
const MAX_RUNS: usize = 24;
const BUDGET: Duration = Duration::from_secs(2);

/// What several runs of a launch say about a mismatch.
///
/// ```no_run
/// # use offload_rr::{Diagnosis, Recording, worker::Isolation};
/// # let mut replay = Isolation::new().replay(&Recording::open("run.rr")?.launch(0)?)?;
/// let mut run = || replay.repeat(1).and_then(|_| replay.verify());
/// let first = run()?;
/// if !first.is_match() {
///     let diagnosis = Diagnosis::by_replaying(&first, run)?;
///     println!("{}: {:?}", diagnosis.is_noise(), diagnosis.suggestions());
/// }
/// # Ok::<(), offload_rr::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Diagnosis {
    runs: usize,
    varies: bool,
    wrong: Vec<Place>,
    /// The places that vary by more than rounding explains.
    unsteady: Vec<Place>,
    is_single_threaded: bool,
    suggestions: Vec<Tolerance>,
    /// The tolerances for the places in `wrong`, unless rounding does not explain one of them.
    steady_rounding: Option<Vec<Tolerance>>,
}

impl Diagnosis {
    /// Calls `run`, which restores, runs and verifies, between 3 and 23 more times.
    ///
    /// # Errors
    /// The first that `run` gives.
    pub fn by_replaying(
        first: &Verification,
        mut run: impl FnMut() -> Result<Verification>,
    ) -> Result<Self> {
        let (mut runs, start) = (vec![first.clone()], Instant::now());
        while runs.len() < MIN_RUNS || runs.len() < MAX_RUNS && start.elapsed() < BUDGET {
            runs.push(run()?);
        }
        Ok(Self::of(&runs))
    }

    /// Judges runs that have been made already.
    pub fn of(runs: &[Verification]) -> Self {
        let mut diagnosis = Self {
            runs: runs.len(),
            varies: false,
            wrong: Vec::new(),
            unsteady: Vec::new(),
            is_single_threaded: runs.iter().all(|run| run.is_single_threaded),
            suggestions: Vec::new(),
            steady_rounding: Some(Vec::new()),
        };
        let mut by_place = BTreeMap::<_, Vec<&Difference>>::new();
        for difference in runs.iter().flat_map(Verification::differences) {
            by_place.entry(difference.place()).or_default().push(difference);
        }
        for (place, differences) in by_place {
            let sometimes_matches = differences.len() < runs.len();
            let varies = sometimes_matches
                || differences.iter().any(|other| other.digest != differences[0].digest);
            diagnosis.varies |= varies;
            let rounding: Option<Vec<_>> =
                differences.iter().map(|it| it.rounding_errors()).collect();
            if !varies
                || !sometimes_matches
                    && (is_systematic(&differences) || has_steady_error(&differences))
            {
                diagnosis.wrong.push(place.clone());
                let both = diagnosis.steady_rounding.take().zip(rounding);
                diagnosis.steady_rounding =
                    both.map(|(known, errors)| [known, suggest(place, &errors.concat())].concat());
            } else if let Some(errors) = rounding {
                diagnosis.suggestions.extend(suggest(place, &errors.concat()));
            } else {
                diagnosis.unsteady.push(place.clone());
            }
        }
        diagnosis.suggestions.retain(|_| diagnosis.unsteady.is_empty());
        diagnosis
    }

    /// For runs of a launch as it was recorded: why the `first` did not verify, and the tolerances that would help.
    pub(crate) fn explain(&self, first: &Verification) -> (String, Vec<String>) {
        let fault = first.first_fault().unwrap_or_default();
        if self.is_noise() {
            let tolerances: Vec<_> = self.suggestions.iter().map(ToString::to_string).collect();
            let reason = format!(
                "the kernel is not deterministic; give the tolerances that its runs support: `{}`",
                tolerances.join("`, `")
            );
            return (reason, tolerances);
        }
        let cause = if !self.raced_places().is_empty() && self.wrong.is_empty() {
            "that varies by more than rounding explains, which is probably a race"
        } else {
            unrecorded_cause(first.is_after_relocation)
        };
        (
            [format!("{fault}; {cause}")]
                .into_iter()
                .chain(first.notes.iter().cloned())
                .collect::<Vec<_>>()
                .join(". "),
            Vec::new(),
        )
    }

    /// How many runs were compared.
    pub fn runs(&self) -> usize {
        self.runs
    }

    /// Whether the result varies from run to run, and rounding accounts for all that differs.
    pub fn is_noise(&self) -> bool {
        self.varies && self.wrong.is_empty() && self.unsteady.is_empty()
    }

    /// The places that vary from run to run by more than rounding explains: with a NaN, a lost update,
    /// or other integers. No tolerance should hide that.
    pub fn unsteady_places(&self) -> &[Place] {
        &self.unsteady
    }

    /// The same, which is probably a race, unless the kernel is known to run on a single thread.
    pub fn raced_places(&self) -> &[Place] {
        if self.is_single_threaded { &[] } else { &self.unsteady }
    }

    /// The places with a value that was off in every run, and by the same or nearly so.
    pub fn wrong_places(&self) -> &[Place] {
        &self.wrong
    }

    /// For each place that varies by rounding, tolerances with ten times the largest errors seen, or twice for 16-bit floats.
    /// There are none if a place is [unsteady](Self::unsteady_places), since the cause may have reached any place.
    pub fn suggestions(&self) -> &[Tolerance] {
        &self.suggestions
    }

    /// Tolerances for all that differs, if rounding explains it, even where each run is off by the same. Other code
    /// may add up in another order, and whether that will do is for its author to say.
    pub fn rounding_tolerances(&self) -> Option<Vec<Tolerance>> {
        let steady = self.steady_rounding.as_deref().filter(|_| self.unsteady.is_empty())?;
        Some([steady, &self.suggestions].concat())
    }
}

/// What may be wrong with a launch that fails as it was recorded.
pub(crate) fn unrecorded_cause(is_relocated: bool) -> &'static str {
    if is_relocated {
        "relocation may have failed, by missing a pointer or changing a number, or the launch reads something that was not recorded"
    } else {
        "the launch reads something that was not recorded, such as an uninitialised variable, memory that is not mapped, or the clock"
    }
}

/// Whether the largest error is far off in each run, and nearly the same.
fn is_systematic(runs: &[&Difference]) -> bool {
    let mut least = f64::MAX;
    let mut most = 0.0_f64;
    let mut far_ulp = 0;
    for run in runs {
        let reading = match run.rounding_errors().and_then(|it| it.first().copied()) {
            // 16-bit floats have so few values that noise often has the same size in each run.
            Some((float, _)) if float.is_half() => return false,
            Some(reading) => Some(reading),
            None => run.readings().find(|(_, errors)| errors.are_numbers()),
        };
        let Some((float, errors)) = reading.filter(|(float, it)| it.ulp > float.far_ulp().into())
        else {
            return false;
        };
        least = least.min(errors.absolute);
        most = most.max(errors.absolute);
        far_ulp = far_ulp.max(float.far_ulp());
    }
    least > f64::from(far_ulp) * (most - least)
}

/// Whether one value is the same in all runs and far from the recorded one, which noise in its
/// neighbours must not hide.
fn has_steady_error(runs: &[&Difference]) -> bool {
    runs[0]
        .outliers
        .iter()
        .any(|outlier| runs.iter().all(|run| run.outliers.binary_search(outlier).is_ok()))
}

pub(super) fn suggest(place: &Place, errors: &[(Float, Errors)]) -> Vec<Tolerance> {
    // A name with other letters would need quotes in a shell.
    let is_plain = |name: &&str| {
        !name.is_empty()
            && !name.starts_with("0x")
            && name.chars().all(|it| it.is_ascii_alphanumeric() || "_.".contains(it))
    };
    let target = match (place.name().filter(is_plain), place.addr()) {
        (None, Some(addr)) => addr.into(),
        _ => Target::from(place.name().unwrap_or_default()),
    };
    let mut tolerances = Vec::new();
    for float in Float::ALL {
        let Some(largest) =
            errors.iter().filter(|(it, _)| *it == float).map(|&(_, it)| it).reduce(Errors::max)
        else {
            continue;
        };
        let absolute = (largest.other_absolute > 0.0)
            .then(|| Tolerance::absolute(limit_for(float, largest.other_absolute)));
        let relative = (largest.rounding_relative > 0.0 || absolute.is_none())
            .then(|| Tolerance::relative(limit_for(float, largest.rounding_relative)));
        tolerances.extend(
            relative
                .into_iter()
                .chain(absolute)
                .map(|it| it.of_type(float.value_type()).on(target.clone())),
        );
    }
    tolerances
}

/// A round limit with room to spare, as the next run's error may be larger than any so far.
fn limit_for(float: Float, error: f64) -> f64 {
    let exponent = |number: f64| number.log10().clamp(-308.0, 307.0);
    let text = if float.is_half() && error > 0.0 {
        // Ten times a few ulp would let a doubled value pass.
        let exponent = exponent(2.0 * error).floor();
        format!("{}e{exponent}", (2.0 * error / 10_f64.powf(exponent)).ceil())
    } else {
        format!("1e{}", exponent(error).ceil() + 1.0)
    };
    text.parse().unwrap_or(error)
}
