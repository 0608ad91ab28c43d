//! Telling a kernel that is not deterministic from one that is wrong.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::difference::Word;
use super::float::{Errors, Float};
use super::{Difference, Place, Target, Tolerance, Verification};
use crate::error::Result;
use crate::model::ValueType;

/// Noise needs a few runs to show its size. More are made only while they are cheap.
const MIN_RUNS: usize = 4;
const MAX_RUNS: usize = 24;
const BUDGET: Duration = Duration::from_secs(2);

/// An error that varies by less than one part in this many is no noise, unless it is below as many ulp.
const NOISE_RATIO: u16 = 1000;

/// Where Linux puts heaps and mappings. Addresses from one process share their upper half.
const ADDRESSES: Range<u64> = 1 << 44..1 << 48;

/// The next run's error may be larger than any so far.
const MARGIN: f64 = 10.0;

/// A larger relative error comes from numbers near zero, for which an absolute one says more.
const MAX_RELATIVE: f64 = 1e-3;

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
    suggestions: Vec<Tolerance>,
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
        let mut diagnosis =
            Self { runs: runs.len(), varies: false, wrong: Vec::new(), suggestions: Vec::new() };
        let mut by_place = BTreeMap::<_, Vec<&Difference>>::new();
        for difference in runs.iter().flat_map(Verification::differences) {
            by_place.entry(difference.place()).or_default().push(difference);
        }
        for (place, differences) in by_place {
            let sometimes_matches = differences.len() < runs.len();
            let varies = sometimes_matches
                || differences.iter().any(|other| other.digest != differences[0].digest);
            let floats = as_floats(&differences);
            diagnosis.varies |= varies;
            if !varies
                || !sometimes_matches
                    && (floats.as_ref().is_some_and(|(_, errors)| is_systematic(errors))
                        || has_steady_error(&differences))
            {
                diagnosis.wrong.push(place.clone());
            } else {
                diagnosis.suggestions.extend(suggest(place, floats));
            }
        }
        diagnosis
    }

    /// How many runs were compared.
    pub fn runs(&self) -> usize {
        self.runs
    }

    /// Whether the kernel is not deterministic, and that accounts for all that differs.
    pub fn is_noise(&self) -> bool {
        self.varies && self.wrong.is_empty()
    }

    /// The places with a value that was off in every run, and by the same or nearly so.
    pub fn wrong_places(&self) -> &[Place] {
        &self.wrong
    }

    /// For each place that varies, a tolerance with ten times the largest error seen, or one that
    /// ignores the place if it does not hold floating-point numbers.
    pub fn suggestions(&self) -> &[Tolerance] {
        &self.suggestions
    }
}

/// The errors of each run, for the type that explains them all.
fn as_floats(differences: &[&Difference]) -> Option<(Float, Vec<Errors>)> {
    let readings = Float::ALL.into_iter().rev().filter_map(|float| {
        Some((
            float,
            differences
                .iter()
                .map(|difference| difference.errors_as(float))
                .collect::<Option<Vec<_>>>()?,
        ))
    });
    let largest =
        |errors: &[Errors]| errors.iter().map(|errors| errors.relative).fold(0.0, f64::max);
    readings.min_by(|(_, a), (_, b)| largest(a).total_cmp(&largest(b)))
}

fn is_systematic(errors: &[Errors]) -> bool {
    let absolute = errors.iter().map(|errors| errors.absolute);
    let (least, most) = (absolute.clone().fold(f64::MAX, f64::min), absolute.fold(0.0, f64::max));
    errors.iter().all(|errors| errors.ulp > NOISE_RATIO.into())
        && least > f64::from(NOISE_RATIO) * (most - least)
}

/// Whether one value is the same in all runs and far from the recorded one, which noise in its
/// neighbours must not hide.
fn has_steady_error(differences: &[&Difference]) -> bool {
    let value_type = differences[0].value_type();

    let is_near = |float: Float, word: &Word, shift: u32| {
        let [expected, actual] =
            [word.expected, word.actual].map(|bits| (bits >> shift).to_le_bytes());
        let (size, is_guessed) = (float.size(), value_type == ValueType::Raw);
        let errors = float.distance(is_guessed, &expected[..size], &actual[..size]);
        (is_guessed || value_type == float.value_type())
            && errors.is_some_and(|errors| errors.ulp <= NOISE_RATIO.into())
    };
    differences[0].words.iter().any(|first| {
        let in_each_run = differences.iter().map(|Difference { words, .. }| {
            Some(&words[words.binary_search_by_key(&first.offset, |word| word.offset).ok()?])
        });
        let Some(words) = in_each_run.collect::<Option<Vec<_>>>() else { return false };
        // Without a type, 8 bytes may be two values, each given as its first bit and its bytes.
        let is_one = match value_type {
            ValueType::Raw => {
                [first.expected, first.actual].iter().all(|word| ADDRESSES.contains(word))
            }
            known => known.size() == 8,
        };
        let values: &[(u32, usize)] = if is_one { &[(0, 8)] } else { &[(0, 4), (32, 4)] };
        values.iter().any(|&(shift, size)| {
            let value = |bits: u64| (bits >> shift) & (u64::MAX >> (64 - 8 * size));
            value(first.actual) != value(first.expected)
                && words.iter().all(|word| value(word.actual) == value(first.actual))
                && !is_near(Float::F32, first, shift)
                && !words.iter().any(|word| is_near(Float::F64, word, 0))
        })
    })
}

fn suggest(place: &Place, floats: Option<(Float, Vec<Errors>)>) -> Option<Tolerance> {
    let is_plain = |name: &&str| {
        !name.starts_with("0x")
            && name.chars().all(|it| it.is_ascii_alphanumeric() || "_.".contains(it))
    };
    let target = match (place.name().filter(is_plain), place.addr()) {
        (None, Some(addr)) => addr.into(),
        _ => Target::from(place.name()?),
    };
    let Some((float, errors)) = floats else { return Some(Tolerance::ignore(target)) };
    let largest = errors.into_iter().fold(Errors::default(), Errors::max);
    let round_up = |error: f64| {
        format!("1e{}", (error * MARGIN).log10().ceil().clamp(-307.0, 308.0))
            .parse()
            .unwrap_or(error)
    };
    let tolerance = if largest.relative <= MAX_RELATIVE {
        Tolerance::relative(round_up(largest.relative))
    } else {
        Tolerance::absolute(round_up(largest.absolute))
    };
    Some(tolerance.of_type(float.value_type()).on(target))
}
