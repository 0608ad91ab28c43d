//! Finding the first recorded launch that has written something else than its counterpart.

mod addresses;
mod arguments;
mod candidates;
mod divergence;
mod kernels;
mod pairing;
mod stretch;
mod survey;

use std::collections::{BTreeMap, HashMap};

pub use divergence::Divergence;
pub use stretch::{KernelStretch, Stretch};
pub use survey::LaunchCount;
pub(super) use survey::Survey;

use self::candidates::Waiting;
use self::divergence::Outcome;
use super::errors::ErrorTally;
use super::results::Undecided;
use crate::error::{Error, Result};
use crate::recording::{KernelTotal, Launch};
use crate::verify::Tolerance;

/// How the recorded launches of two runs compare.
#[derive(Debug)]
pub(super) struct LaunchDiff {
    /// For each launch of the first recording, whether it is shown to be equal and comes before the divergence.
    is_equal: Vec<bool>,
    pub(super) divergence: Option<Divergence>,
    /// The rank of that launch, and how many launches it completes.
    pub(super) diverges_at: Option<(Option<u32>, u64)>,
    /// Whether a launch shows that a result differs whose content was not kept.
    pub(super) shows_undecided: bool,
    /// Why the first pair that is neither equal nor different is so.
    pub(super) doubt: Option<Error>,
    pub(super) errors: ErrorTally,
    pub(super) unpaired: [Vec<usize>; 2],
    /// The kernels that one run has launched more often than the other.
    pub(super) other_counts: Vec<(String, [u64; 2])>,
    pub(super) counts: [LaunchCount; 2],
    /// The symbol that each kernel of the first run has in the second build.
    symbols: HashMap<String, String>,
}

/// Goes through the launches of the first recording.
struct Walk<'a> {
    surveys: [&'a Survey<'a>; 2],
    tolerances: &'a [Tolerance],
    undecided: &'a [Undecided],
    diff: LaunchDiff,
}

impl LaunchDiff {
    /// Compares launches until one differs. It goes on while that may be rounding, or none shows how an `undecided` result differs.
    pub(super) fn between(
        surveys @ [ours, theirs]: [&Survey<'_>; 2],
        tolerances: &[Tolerance],
        undecided: &[Undecided],
    ) -> Result<Self> {
        let mut symbols = HashMap::new();
        for symbol in ours
            .totals
            .iter()
            .map(KernelTotal::name)
            .chain(ours.entries.iter().map(|it| &*it.symbol))
        {
            symbols.entry(symbol).or_insert_with(|| ours.build.find(symbol, &theirs.build));
        }
        let symbols = symbols
            .into_iter()
            .filter_map(|(symbol, found)| Some((symbol.to_owned(), found?)))
            .collect();
        let diff = Self {
            is_equal: vec![false; ours.entries.len()],
            divergence: None,
            diverges_at: None,
            shows_undecided: false,
            doubt: None,
            errors: ErrorTally::default(),
            unpaired: [Vec::new(), Vec::new()],
            other_counts: other_counts(surveys, &symbols),
            counts: surveys.map(Survey::count),
            symbols,
        };
        Walk { surveys, tolerances, undecided, diff }.run()
    }

    pub(super) fn equal_launches(&self) -> usize {
        self.is_equal.iter().filter(|&&it| it).count()
    }

    /// For runs that nothing else can compare.
    pub(super) fn check_has_pair(&self, [ours, theirs]: [&Survey<'_>; 2]) -> Result<()> {
        let is_shared = |symbol| {
            self.symbols
                .get(symbol)
                .is_some_and(|it| theirs.entries.iter().any(|other| other.symbol == *it))
        };
        if self.unpaired[0].len() < ours.entries.len() {
            return Ok(());
        }
        let remedy = if ours.entries.iter().any(|it| is_shared(&it.symbol)) {
            "they hold other launches of the same kernels, so record both with the same choice of launches"
        } else {
            "compare two runs of one program, with the same kernels chosen"
        };
        Err(Error::invalid(format!("the recordings have no launch in common; {remedy}")))
    }
}

impl Walk<'_> {
    fn run(mut self) -> Result<LaunchDiff> {
        let [ours, theirs] = self.surveys;
        let by_occurrence =
            ours.entries.iter().chain(&theirs.entries).all(|it| it.occurrence.is_some());
        let [our_numbers, their_numbers] = self.surveys.map(|it| it.numbers(by_occurrence));
        let mut kernels = HashMap::<_, Waiting>::new();
        for (index, (entry, &number)) in theirs.entries.iter().zip(&their_numbers).enumerate() {
            kernels
                .entry((entry.rank, entry.symbol.clone()))
                .or_default()
                .add(entry, (number, index));
        }
        let [our_traits, their_traits] = self.surveys.map(traits_of);
        for (index, (entry, &number)) in ours.entries.iter().zip(&our_numbers).enumerate() {
            let symbol = self.diff.symbols.get(&entry.symbol).cloned().unwrap_or_default();
            let traits = [our_traits.get(&*entry.symbol), their_traits.get(&*symbol)];
            let Some(waiting) = kernels.get_mut(&(entry.rank, symbol)) else {
                self.diff.unpaired[0].push(index);
                continue;
            };
            waiting.is_threaded = traits.iter().flatten().any(|it| it.is_threaded);
            waiting.is_whole = traits.iter().all(|it| it.is_some_and(|it| it.is_whole));
            let candidates = waiting.candidates(entry, number);
            match self.choose(index, &candidates, waiting)? {
                Some(key) => waiting.pair(entry, &theirs.entries[key.1], key),
                None => self.diff.unpaired[0].push(index),
            }
        }
        self.diff.unpaired[1] = kernels.values().flat_map(Waiting::indices).collect();
        self.diff.unpaired[1].sort_unstable();
        Ok(self.diff)
    }

    /// Compares a launch with its `candidates`, and returns the one that is its counterpart.
    fn choose(
        &mut self,
        index: usize,
        candidates: &[(u64, usize)],
        waiting: &Waiting,
    ) -> Result<Option<(u64, usize)>> {
        let Some(&first) = candidates.first().filter(|_| self.goes_on()) else {
            return Ok(candidates.first().copied());
        };
        let [ours, theirs] = self.surveys;
        let launch = ours.recording.launch(index)?;
        let mut best = None::<(u8, _, Outcome)>;
        for &key in candidates {
            let other = theirs.recording.launch(key.1)?;
            if let Some(lacking) = [&launch, &other].into_iter().find(|it| !it.has_output()) {
                self.diff.doubt.get_or_insert_with(|| lack_of_output(lacking));
                return Ok(Some(key));
            }
            let outcome = Outcome::of(
                [&launch, &other],
                self.surveys.map(|it| &it.addresses.constants),
                waiting.is_threaded,
                self.tolerances,
            )?;
            // Another thread's launch differs too, so a sample's is only known for the counterpart by its input.
            let closeness = match &outcome.divergence {
                None if outcome.doubt.is_none() => 0,
                Some(divergence) if !divergence.has_other_input() => 1,
                _ if key == first && (waiting.is_whole || !waiting.is_threaded) => 2,
                _ => continue,
            };
            if best.as_ref().is_none_or(|&(known, ..)| closeness < known) {
                best = Some((closeness, key, outcome));
            }
            if closeness == 0 {
                break;
            }
        }
        let Some((_, key, outcome)) = best else { return Ok(None) };
        self.note(index, outcome);
        Ok(Some(key))
    }

    fn goes_on(&self) -> bool {
        let diff = &self.diff;
        diff.divergence.is_none()
            || diff.errors.is_all_rounding()
            || !self.undecided.is_empty() && !diff.shows_undecided
    }

    fn note(&mut self, index: usize, Outcome { comparisons, divergence, doubt }: Outcome) {
        let (diff, entry) = (&mut self.diff, &self.surveys[0].entries[index]);
        for comparison in &comparisons {
            diff.errors.add(comparison);
        }
        if let Some(reason) = doubt {
            let reason = format!("in launch {index}, {reason}");
            diff.doubt.get_or_insert(Error::CannotTell { reason, setting: None });
            return;
        }
        let Some(divergence) = divergence else {
            diff.is_equal[index] = diff.divergence.is_none();
            return;
        };
        if !divergence.sizes().is_empty() {
            diff.errors.add_other_difference();
        }
        let position = entry.position.unwrap_or(u64::MAX);
        diff.shows_undecided |= self.undecided.iter().any(|result| {
            result.rank == entry.rank
                && divergence.output().iter().any(|it| result.is_written_in(it.place(), position))
        });
        if diff.divergence.is_none() {
            diff.diverges_at = entry.position.map(|it| (entry.rank, it.saturating_add(1)));
            diff.divergence = Some(divergence);
        }
    }
}

/// What a run's totals say of one kernel.
struct Traits {
    is_threaded: bool,
    /// Whether each of its launches is recorded.
    is_whole: bool,
}

fn traits_of<'a>(survey: &'a Survey<'_>) -> HashMap<&'a str, Traits> {
    let mut lacking = HashMap::<_, (bool, i128)>::new();
    for total in &survey.totals {
        let (is_threaded, count) = lacking.entry(total.name()).or_default();
        *is_threaded |= total.is_threaded;
        *count += i128::from(total.launches());
    }
    for entry in &survey.entries {
        lacking.entry(&entry.symbol).and_modify(|(_, count)| *count -= 1);
    }
    let traits = |(is_threaded, count)| Traits { is_threaded, is_whole: count <= 0 };
    lacking.into_iter().map(|(symbol, it)| (symbol, traits(it))).collect()
}

/// A kernel has its symbol in the first run, if it has one there.
fn other_counts(
    [ours, theirs]: [&Survey<'_>; 2],
    symbols: &HashMap<String, String>,
) -> Vec<(String, [u64; 2])> {
    if ours.totals.is_empty() || theirs.totals.is_empty() {
        return Vec::new();
    }
    let mut counts = BTreeMap::<_, (&str, [u64; 2])>::new();
    for (side, survey) in [ours, theirs].into_iter().enumerate() {
        for total in &survey.totals {
            let symbol = total.name();
            let in_second =
                if side == 0 { symbols.get(symbol).map(String::as_str) } else { Some(symbol) };
            let count =
                &mut counts.entry(in_second.ok_or(symbol)).or_insert((symbol, [0; 2])).1[side];
            *count = count.saturating_add(total.launches());
        }
    }
    let differing = counts.into_values().filter(|(_, [first, second])| first != second);
    let mut differing: Vec<_> =
        differing.map(|(symbol, counts)| (symbol.to_owned(), counts)).collect();
    differing.sort();
    differing
}

fn lack_of_output(launch: &Launch) -> Error {
    let reason = launch.no_output.as_deref().unwrap_or_default();
    Error::NoOutput {
        index: launch.index(),
        reason: format!("in {}, {reason}", launch.path().display()),
    }
}
