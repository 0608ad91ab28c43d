//! Reporting the steps of a sequence as they are taken, and then its verdict.

use std::ops::RangeInclusive;

use offload_rr::judge::{Answer, Coverage, Judgement, Step, Verdict};
use offload_rr::names::{KernelInfo, KernelNames};
use offload_rr::{Difference, Error, PlacementStep, Recording, Verification};
use serde_json::{Value, json};

use super::outcome::{describe_faults, describe_variation, overrun_json, status_of};
use crate::{Failure, Status, difference, print, remedy};

pub(super) struct Report<'a> {
    launches: RangeInclusive<usize>,
    recording: &'a Recording,
    names: KernelNames,
    is_json: bool,
    steps: usize,
    /// The first launch after which the state does not match.
    first_mismatch: Option<usize>,
    /// The first launch after which anything differs and the last of all, each with its error in words.
    first_error: Option<(usize, String)>,
    last_error: Option<(usize, String)>,
}

impl<'a> Report<'a> {
    pub(super) fn new(
        launches: RangeInclusive<usize>,
        recording: &'a Recording,
        names: KernelNames,
        is_json: bool,
    ) -> Self {
        Self {
            launches,
            recording,
            names,
            is_json,
            steps: 0,
            first_mismatch: None,
            first_error: None,
            last_error: None,
        }
    }

    pub(super) fn steps(&self) -> usize {
        self.steps
    }

    /// Prints a step.
    pub(super) fn add(&mut self, step: &Step) -> Result<(), Failure> {
        let index = step.launch().index();
        self.steps += 1;
        if !step.verification().is_match() {
            self.first_mismatch.get_or_insert(index);
        }
        let error = describe_error(step);
        if !step.differences().is_empty() {
            self.first_error.get_or_insert_with(|| (index, error.clone()));
        }
        self.last_error = Some((index, error));
        let name = self.names.of(&KernelInfo::from(step.launch()));
        if self.is_json {
            print::json(&step_json(step, &name))
        } else {
            print::result(step_text(step, &name))
        }
    }

    /// Prints the verdict, and returns the exit status.
    pub(super) fn finish(&self, judgement: &Judgement) -> Result<Status, Failure> {
        let error = judgement.error().map(|error| self.explain(error));
        if self.is_json {
            print::json(&self.to_json(judgement, error.as_deref()))?;
        } else {
            print::result(self.to_text(judgement))?;
        }
        for note in judgement.notes() {
            print::diagnostic("note", note);
        }
        if is_relocated(judgement) {
            print::diagnostic(
                "note",
                "Memory was relocated, and pointers to it were found by their values.",
            );
        }
        if let Some(error) = error {
            print::diagnostic("error", error);
        }
        Ok(status_of(judgement))
    }

    fn coverage(&self) -> Coverage {
        Coverage::of_sequence(self.recording, self.steps)
    }

    /// The launch that could not be run to its end, if there is one.
    fn failed_launch(&self) -> Option<usize> {
        self.launches.clone().nth(self.steps)
    }

    fn explain(&self, error: &Error) -> String {
        let text = remedy::explain(error);
        match self.failed_launch() {
            Some(index) => format!("launch {index}: {text}"),
            None => text,
        }
    }

    fn to_text(&self, judgement: &Judgement) -> String {
        let verdict = match (judgement.answer(), judgement.verdict()) {
            (Answer::CannotTell, Verdict::NotVerified) => "cannot tell".to_owned(),
            (_, verdict) => verdict.to_string().replace('_', " "),
        };
        let is_wrong = judgement.verification().is_some_and(|it| !it.is_match());
        let since = match self.first_mismatch {
            Some(index) if is_wrong => format!(", first after launch {index}"),
            _ => String::new(),
        };
        let mut lines = vec![format!(
            "sequence of launches {} to {}: {verdict}{since}; {}, {}",
            self.launches.start(),
            self.launches.end(),
            self.coverage(),
            print::count(judgement.runs(), "run", "runs")
        )];
        lines.extend(judgement.verification().into_iter().flat_map(describe_faults));
        lines.extend(describe_variation(judgement).map(|it| format!("  {it}")));
        if let Some(((first, at_first), (last, at_last))) =
            self.first_error.as_ref().zip(self.last_error.as_ref())
            && first != last
        {
            lines.push(format!("  after launch {first}: {at_first}"));
            lines.push(format!("  after launch {last}: {at_last}"));
        }
        lines.join("\n")
    }

    fn to_json(&self, judgement: &Judgement, error: Option<&str>) -> Value {
        let differences = judgement.verification().map_or(&[][..], Verification::differences);
        json!({
            "sequence": { "first": self.launches.start(), "last": self.launches.end() },
            "verdict": judgement.verdict().to_string(),
            "answer": judgement.answer().to_string(),
            "covers": self.coverage().to_string(),
            "launches_judged": self.steps,
            "launches_in_run": self.coverage().launches_in_run(),
            "runs": judgement.runs(),
            "first_mismatch": self.first_mismatch,
            "failed_launch": self.failed_launch(),
            "relocated": is_relocated(judgement),
            "differences": differences.iter().map(difference::to_json).collect::<Value>(),
            "suggested_tolerances": judgement.suggested_tolerances(),
            "probable_race": judgement.is_probable_race(),
            "notes": judgement.notes().collect::<Value>(),
            "error": error,
        })
    }
}

fn is_relocated(judgement: &Judgement) -> bool {
    judgement.placements().iter().any(|it| it.step() == PlacementStep::Relocate)
}

/// How the state after a step compares, which is no verdict yet.
fn comparison(verification: &Verification) -> Verdict {
    if !verification.is_match() {
        Verdict::Mismatch
    } else if verification.values_tolerated() > 0 {
        Verdict::WithinTolerance
    } else {
        Verdict::Match
    }
}

fn values_differing(step: &Step) -> u64 {
    step.differences().iter().map(Difference::values_differing).sum()
}

fn describe_error(step: &Step) -> String {
    let mut text = print::count(values_differing(step), "value differs", "values differ");
    let errors = [(step.max_absolute_error(), "absolute"), (step.max_relative_error(), "relative")];
    let errors: Vec<_> = errors
        .iter()
        .filter_map(|(error, kind)| Some(format!("{:.1e} {kind}", (*error)?)))
        .collect();
    if !step.differences().is_empty() && !errors.is_empty() {
        text = format!("{text}, by at most {}", errors.join(" and "));
    }
    text
}

fn step_text(step: &Step, name: &str) -> String {
    let replaced = if step.is_changed() { " (replaced)" } else { "" };
    let mut facts = vec![comparison(step.verification()).to_string().replace('_', " ")];
    if !step.differences().is_empty() {
        facts.push(describe_error(step));
    }
    facts.push(format!("ran in {:.1?}", step.time()));
    format!("launch {} {name}{replaced}: {}", step.launch().index(), facts.join(", "))
}

fn step_json(step: &Step, name: &str) -> Value {
    let verification = step.verification();
    json!({
        "launch": step.launch().index(),
        "kernel": step.launch().kernel_name(),
        "name": name,
        "rank": step.launch().rank(),
        "replaced": step.is_changed(),
        "comparison": comparison(verification).to_string(),
        "time_ns": print::nanoseconds(step.time()),
        "bytes_carried": step.bytes_carried(),
        "bytes_compared": verification.bytes_compared(),
        "values_differing": values_differing(step),
        "values_tolerated": verification.values_tolerated(),
        "max_absolute_error": step.max_absolute_error(),
        "max_relative_error": step.max_relative_error(),
        "max_ulp_error": step.max_ulp_error(),
        "differences": step.differences().iter().map(difference::to_json).collect::<Value>(),
        "overruns": verification.overruns().iter().map(overrun_json).collect::<Value>(),
        "host_doubt": step.host_doubt().map(ToString::to_string),
    })
}
