//! Putting together a candidate in which each configuration has the sizes that suit it best.

use super::journal::Journal;
use super::{Candidate, Entry, Timing, Trial, Verdict};

/// A configuration gets other sizes than its image's best candidate has only if those are this much faster there.
const MIN_GAIN: f64 = 1.1;

/// The new candidate has to promise this much over the best there is, on all launches together.
const MIN_TOTAL_GAIN: f64 = 1.05;

/// A candidate with its time in each configuration, in seconds, where it is right there.
struct Choice<'a> {
    candidate: &'a Candidate,
    times: Vec<Option<f64>>,
}

impl Choice<'_> {
    fn total(&self) -> Option<f64> {
        self.times.iter().copied().sum()
    }
}

/// The best such candidate among the chosen entries' images, if it promises more than they have. It has yet to be measured.
pub(super) fn combine(journal: &Journal, recorded: &Candidate) -> Option<Candidate> {
    let mut choices = choices_in(journal, recorded)?;
    let to_beat = choices.iter().filter_map(Choice::total).reduce(f64::min)?;
    choices.sort_by_key(|choice| choice.candidate.image_hash());
    let images = choices.chunk_by(|a, b| a.candidate.image_hash() == b.candidate.image_hash());
    let combined = images.filter_map(combine_for_image);
    let (candidate, total) = combined.min_by(|(_, a), (_, b)| a.total_cmp(b))?;
    (total * MIN_TOTAL_GAIN < to_beat).then_some(candidate)
}

/// A time counts as longer if the baseline was faster in its turn than usual, since a machine's speed drifts.
fn choices_in<'a>(journal: &'a Journal, recorded: &'a Candidate) -> Option<Vec<Choice<'a>>> {
    let positions: Vec<Vec<usize>> = journal
        .configurations
        .iter()
        .map(|configuration| {
            let is_in = |at: &usize| {
                configuration.launches.binary_search(&journal.launches[*at].index).is_ok()
            };
            (0..journal.launches.len()).filter(is_in).collect()
        })
        .collect();
    let baseline_in = |positions: &Vec<usize>| {
        let parts = positions.iter().map(|&at| Timing::of_nanoseconds(&journal.baseline_ns[at]));
        Some(Timing::sum(parts)?.median().as_secs_f64())
    };
    let baselines: Vec<f64> = positions.iter().map(baseline_in).collect::<Option<_>>()?;
    let time_in = |entry: &Entry, configuration: usize| {
        let trials = || positions[configuration].iter().map(|&at| &entry.trials[at]);
        if trials().any(Trial::has_failed) {
            return None;
        }
        let ours = Timing::sum(trials().map(Trial::timing))?;
        let theirs = Timing::sum(trials().map(Trial::baseline))?;
        let in_turn = baselines[configuration] / ours.speed_against(&theirs);
        Some(in_turn.max(ours.median().as_secs_f64()))
    };
    let mut choices =
        vec![Choice { candidate: recorded, times: baselines.iter().copied().map(Some).collect() }];
    for entry in
        journal.results.iter().filter(|it| it.is_chosen && it.verdict != Verdict::Duplicate)
    {
        let times =
            (0..baselines.len()).map(|configuration| time_in(entry, configuration)).collect();
        choices.push(Choice { candidate: &entry.candidate, times });
    }
    Some(choices)
}

/// With the time that it promises.
fn combine_for_image(choices: &[Choice<'_>]) -> Option<(Candidate, f64)> {
    let fastest_by = |time: &dyn Fn(&Choice<'_>) -> Option<f64>| {
        let timed = choices.iter().filter_map(|choice| Some((choice, time(choice)?)));
        timed.min_by(|(_, a), (_, b)| a.total_cmp(b))
    };
    let overall = fastest_by(&|choice| choice.total()).map(|(choice, _)| choice);
    let mut candidate = overall.unwrap_or(&choices[0]).candidate.clone();
    let mut total = 0.0;
    for configuration in 0..candidate.sizes.len() {
        let (best, time) = fastest_by(&|choice| choice.times[configuration])?;
        match overall.and_then(|choice| choice.times[configuration]) {
            Some(usual) if usual < time * MIN_GAIN => total += usual,
            _ => {
                total += time;
                candidate.sizes[configuration] = best.candidate.sizes[configuration];
                candidate.parameters.retain(|it| best.candidate.parameters.contains(it));
            }
        }
    }
    Some((candidate, total))
}
