//! What came of replaying one launch, and how that is reported.

use std::path::PathBuf;
use std::time::Duration;

use offload_rr::judge::{Answer, Coverage, Judgement, Summary, Verdict};
use offload_rr::tune::Timing;
use offload_rr::{
    DeviceAddr, Diagnosis, Difference, Error, Overrun, Placement, PlacementStep, Tolerance,
    Verification,
};
use serde_json::{Value, json};

use crate::difference;
use crate::print::{self, printable};
use crate::{Failure, Status, remedy};

/// The text names this many places that differ. JSON has them all.
const MAX_DIFFERENCES_SHOWN: usize = 20;

#[derive(Debug)]
pub(super) struct Outcome {
    launch: usize,
    coverage: Coverage,
    /// The kernel's symbol, and its name for people.
    pub(super) kernel: Option<String>,
    pub(super) name: Option<String>,
    pub(super) rank: Option<u32>,
    pub(super) device: Option<String>,
    pub(super) judgement: Judgement,
    notes_printed: usize,
    pub(super) saved_output: Option<PathBuf>,
    /// One that is the command's own, or that came after the verdict.
    failure: Option<Failure>,
}

impl Outcome {
    pub(super) fn new(launch: usize, coverage: Coverage) -> Self {
        Self {
            launch,
            coverage,
            kernel: None,
            name: None,
            rank: None,
            device: None,
            judgement: Judgement::default(),
            notes_printed: 0,
            saved_output: None,
            failure: None,
        }
    }

    pub(super) fn fail(&mut self, failure: Failure) {
        match failure {
            Failure::Library(error) if self.judgement.runs() == 0 => self.judgement = error.into(),
            other => self.failure = Some(other),
        }
    }

    pub(super) fn add_to(&self, summary: &mut Summary) {
        if self.failure.is_some() { summary.add_failure() } else { summary.add(&self.judgement) }
    }

    pub(super) fn status(&self) -> Status {
        self.failure.as_ref().map_or_else(|| status_of(&self.judgement), Failure::status)
    }

    /// Whether all has run, and the judge cannot tell.
    pub(super) fn is_in_doubt(&self) -> bool {
        let has_doubt = matches!(
            self.judgement.error(),
            Some(Error::CannotTell { .. } | Error::BaselineDiffers { .. })
        );
        self.failure.is_none() && has_doubt && self.judgement.answer() == Answer::CannotTell
    }

    /// The notes that are known before the kernel runs must not wait for it to end.
    pub(super) fn print_early_notes(&mut self, notes: &[String]) {
        for note in notes {
            self.print_note(note);
        }
        self.notes_printed = notes.len();
    }

    fn print_note(&self, note: &str) {
        print::diagnostic("note", format_args!("launch {}: {note}", self.launch));
    }

    fn error(&self) -> Option<String> {
        let of_command = self.failure.as_ref().map(ToString::to_string);
        of_command.or_else(|| self.judgement.error().map(remedy::explain))
    }

    pub(super) fn print(&self, as_json: bool) -> Result<(), Failure> {
        if as_json { print::json(&self.to_json()) } else { print::result(self.to_text()) }?;
        self.judgement.notes().skip(self.notes_printed).for_each(|note| self.print_note(note));
        let launch = self.launch;
        for overrun in self.overruns().iter().filter(|it| it.is_own()).take(MAX_DIFFERENCES_SHOWN) {
            print::diagnostic(
                "warning",
                format_args!(
                    "launch {launch}: the kernel wrote {overrun}, as it does in the recorded program"
                ),
            );
        }
        // Without an earlier failure, relocation is what was asked for.
        for placement in self.relocations().filter(|placement| !placement.failures().is_empty()) {
            print::diagnostic("warning", format_args!("launch {launch}: placed {placement}"));
        }
        let total = self.judgement.moved_pointers().total();
        let guessed = self.judgement.moved_pointers().guessed();
        let has_failed = self.status() != Status::Success;
        if self.relocations().next().is_some() {
            let blame =
                if has_failed { " Relocation may be the cause of the failure." } else { "" };
            print::diagnostic(
                "note",
                format_args!(
                    "launch {launch}: memory was relocated. Pointers moved: {total}, of which guessed from their values: {guessed}.{blame}"
                ),
            );
        } else if total > 0 && has_failed {
            print::diagnostic(
                "note",
                format_args!(
                    "launch {launch}: {total} pointers were moved along with the image or a library."
                ),
            );
        }
        if let Some(error) = self.error() {
            print::diagnostic("error", format_args!("launch {launch}: {error}"));
        }
        Ok(())
    }

    /// What the runs after a mismatch say.
    fn conclusion(&self, diagnosis: &Diagnosis) -> String {
        let runs = diagnosis.runs();
        if !diagnosis.is_noise()
            && self.judgement.is_changed()
            && let Some(tolerances) = diagnosis.rounding_tolerances()
        {
            return format!(
                "In all {runs} replays, it differs by no more than rounding explains, as when a sum is reordered. If that will do, give: {}",
                as_flags(&tolerances)
            );
        } else if let Some(variation) = describe_variation(&self.judgement) {
            return variation;
        }
        let cause = match (!self.judgement.is_changed(), self.relocations().next()) {
            (false, _) => "",
            (true, None) => {
                " The code is the recorded one, so it reads something that was not recorded, such as an uninitialised variable or memory that is not mapped."
            }
            (true, Some(_)) => {
                " The code is the recorded one, so relocation has failed, or it reads something that was not recorded."
            }
        };
        format!("In all {runs} replays, some values are off by the same or nearly so.{cause}")
    }

    fn relocations(&self) -> impl Iterator<Item = &Placement> {
        self.judgement
            .placements()
            .iter()
            .filter(|placement| placement.step() == PlacementStep::Relocate)
    }

    fn differences(&self) -> &[Difference] {
        self.judgement.verification().map_or(&[], Verification::differences)
    }

    fn overruns(&self) -> &[Overrun] {
        self.judgement.verification().map_or(&[], Verification::overruns)
    }

    fn stray_write(&self) -> Option<DeviceAddr> {
        self.judgement.verification()?.stray_write()
    }

    fn to_text(&self) -> String {
        let kernel = self.name.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
        let rank = self.rank.map(|rank| format!(" of rank {rank}")).unwrap_or_default();
        let mut facts = vec![self.judgement.verdict().to_string().replace('_', " ")];
        facts.extend(self.judgement.verification().map(|verification| {
            format!(
                "{} compared, {} changed",
                print::size(verification.bytes_compared()),
                print::size(verification.bytes_changed())
            )
        }));
        facts.extend(describe_times(self.judgement.times()));
        facts.extend(self.saved_output.as_ref().map(|path| format!("saved as {}", path.display())));

        let mut lines = vec![format!("launch {}{kernel}{rank}: {}", self.launch, facts.join(", "))];
        lines.extend(self.judgement.verification().into_iter().flat_map(describe_faults));
        lines.extend(self.judgement.diagnosis().map(|it| format!("  {}", self.conclusion(it))));
        lines.join("\n")
    }

    fn to_json(&self) -> Value {
        let (signal, fault_addr) = match self.judgement.error() {
            Some(Error::Fault { signal, addr, .. }) => (Some(*signal), *addr),
            _ => (None, None),
        };
        json!({
            "launch": self.launch,
            "kernel": self.kernel,
            "name": self.name,
            "rank": self.rank,
            "device": self.device,
            "verdict": self.judgement.verdict().to_string(),
            "answer": self.judgement.answer().to_string(),
            "covers": self.coverage.to_string(),
            "launches_judged": self.coverage.launches(),
            "launches_in_run": self.coverage.launches_in_run(),
            "runs": self.judgement.runs(),
            "relocated": self.relocations().next().is_some(),
            "placements": self.judgement.placements().iter().map(placement_json).collect::<Value>(),
            "moved_pointers": self.judgement.moved_pointers().total(),
            "guessed_pointers": self.judgement.moved_pointers().guessed(),
            "times_ns": self.judgement.times().iter().copied().map(print::nanoseconds).collect::<Value>(),
            "bytes_compared": self.judgement.verification().map(Verification::bytes_compared),
            "bytes_changed": self.judgement.verification().map(Verification::bytes_changed),
            "values_tolerated": self.judgement.verification().map(Verification::values_tolerated),
            "suggested_tolerances": self.judgement.suggested_tolerances(),
            "probable_race": self.judgement.is_probable_race(),
            "idle": self.judgement.verification().map(Verification::is_idle),
            "overruns": self.overruns().iter().map(overrun_json).collect::<Value>(),
            "differences": self.differences().iter().map(difference::to_json).collect::<Value>(),
            "stray_write": self.stray_write().map(|addr| addr.to_string()),
            "notes": self.judgement.notes().collect::<Value>(),
            "saved_output": self.saved_output.as_ref().map(|path| path.to_string_lossy()),
            "error": self.error(),
            "signal": signal,
            "fault_addr": fault_addr.map(|addr| addr.to_string()),
        })
    }
}

pub(super) fn status_of(judgement: &Judgement) -> Status {
    match (judgement.error(), judgement.verdict()) {
        // Unless the kernel is only noisy, the recording is of no use for judging a change.
        (Some(Error::BaselineDiffers { .. }), Verdict::NotVerified) => Status::BadInput,
        (Some(error), _) => Status::of(error),
        _ if judgement.answer() == Answer::Differs => Status::Mismatch,
        _ => Status::Success,
    }
}

/// The indented lines on a changed kernel's overruns, and on the places that differ.
pub(super) fn describe_faults(verification: &Verification) -> Vec<String> {
    let overruns =
        verification.overruns().iter().filter(|it| !it.is_own()).take(MAX_DIFFERENCES_SHOWN);
    let mut lines: Vec<_> =
        overruns.map(|overrun| format!("  the kernel wrote {overrun}")).collect();
    let differences = verification.differences();
    let shown = differences.iter().take(MAX_DIFFERENCES_SHOWN);
    lines.extend(
        shown.map(|difference| format!("  {}", difference.to_string().replace('\n', "\n  "))),
    );
    if let Some(more @ 1..) = differences.len().checked_sub(MAX_DIFFERENCES_SHOWN) {
        lines.push(format!("  and {more} more places, which --json lists"));
    }
    lines
}

/// What the runs after a mismatch say, if the result varies among them.
pub(super) fn describe_variation(judgement: &Judgement) -> Option<String> {
    let diagnosis = judgement.diagnosis()?;
    let runs = diagnosis.runs();
    if diagnosis.is_noise() {
        let flags = as_flags(diagnosis.suggestions());
        Some(format!("The result varies among {runs} replays, which support: {flags}"))
    } else if judgement.is_probable_race() {
        Some(format!(
            "The result varies among {runs} replays by more than rounding explains. That is a probable race, which no tolerance should hide."
        ))
    } else if judgement.is_unsteady() {
        Some(format!(
            "The result varies among {runs} replays, although a single thread computes it. So it reads something that was not recorded, such as an uninitialised variable."
        ))
    } else {
        None
    }
}

fn as_flags(tolerances: &[Tolerance]) -> String {
    let flags = tolerances.iter().map(|it| format!("--tolerance {}", printable(&it.to_string())));
    flags.collect::<Vec<_>>().join(" ")
}

pub(super) fn overrun_json(overrun: &Overrun) -> Value {
    json!({ "addr": overrun.addr().to_string(), "extent": overrun.to_string(), "own": overrun.is_own() })
}

fn placement_json(placement: &Placement) -> Value {
    let name = |step: PlacementStep| step.to_string().to_lowercase().replace(' ', "_");
    let range =
        |(addr, bytes): (DeviceAddr, u64)| json!({ "addr": addr.to_string(), "bytes": bytes });
    let failures = placement
        .failures()
        .iter()
        .map(|(step, reason)| json!({ "step": name(*step), "reason": reason }));
    json!({
        "step": name(placement.step()),
        "asked": range(placement.asked()),
        "granted": range(placement.granted()),
        "padding": placement.padding(),
        "pointer_offset": placement.pointer_offset().to_string(),
        "failures": failures.collect::<Value>(),
    })
}

fn describe_times(times: &[Duration]) -> Option<String> {
    let timing = Timing::of(times.iter().copied())?;
    Some(match timing.times() {
        all @ [fastest, .., slowest] => format!(
            "ran {} times in {fastest:.1?} to {slowest:.1?} with a median of {:.1?}",
            all.len(),
            timing.median()
        ),
        _ => format!("ran in {:.1?}", timing.median()),
    })
}
