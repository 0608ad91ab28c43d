//! What came of replaying one launch, and how that is reported.

use std::path::PathBuf;
use std::time::Duration;

use offload_rr::tune::Timing;
use offload_rr::{
    DeviceAddr, Diagnosis, Difference, Error, ErrorKind, MovedPointers, Overrun, Placement,
    PlacementStep, Tolerance, Verification,
};
use serde_json::{Value, json};

use crate::difference;
use crate::print::{self, printable};
use crate::{Failure, Status, kernel_name};

/// The text names this many places that differ. JSON has them all.
const MAX_DIFFERENCES_SHOWN: usize = 20;

#[derive(Debug, Default)]
pub(super) struct Outcome {
    launch: usize,
    pub(super) kernel: Option<String>,
    pub(super) rank: Option<u32>,
    pub(super) device: Option<String>,
    pub(super) times: Vec<Duration>,
    pub(super) verification: Option<Verification>,
    pub(super) diagnosis: Option<Diagnosis>,
    pub(super) moved_pointers: MovedPointers,
    pub(super) placements: Vec<Placement>,
    pub(super) notes: Vec<String>,
    notes_printed: usize,
    pub(super) saved_output: Option<PathBuf>,
    pub(super) failure: Option<Failure>,
    pub(super) is_as_recorded: bool,
    pub(super) judges_image: bool,
}

impl Outcome {
    pub(super) fn new(launch: usize) -> Self {
        Self { launch, ..Self::default() }
    }

    pub(super) fn status(&self) -> Status {
        match &self.failure {
            // Unless the kernel is only noisy, the recording is of no use for judging a change.
            Some(Failure::Library(Error::BaselineDiffers { tolerances, .. }))
                if tolerances.is_empty() =>
            {
                Status::BadInput
            }
            Some(failure) => failure.status(),
            None if self.verification.as_ref().is_none_or(Verification::is_match) => {
                Status::Success
            }
            None => Status::Mismatch,
        }
    }

    /// Those that are known before the kernel runs must not wait for it to end.
    pub(super) fn print_new_notes(&mut self) {
        for note in self.all_notes().skip(self.notes_printed) {
            print::diagnostic("note", format_args!("launch {}: {note}", self.launch));
        }
        self.notes_printed = self.all_notes().count();
    }

    pub(super) fn print(&mut self, as_json: bool) -> Result<(), Failure> {
        if as_json { print::json(&self.to_json()) } else { print::result(self.to_text()) }?;
        self.print_new_notes();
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
        let (total, guessed) = (self.moved_pointers.total(), self.moved_pointers.guessed());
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
        if let Some(failure) = &self.failure {
            print::diagnostic("error", format_args!("launch {launch}: {failure}"));
        }
        Ok(())
    }

    /// The replay's own notes, and what may explain its verdict.
    fn all_notes(&self) -> impl Iterator<Item = &str> {
        self.notes
            .iter()
            .chain(self.verification.iter().flat_map(Verification::notes))
            .map(String::as_str)
    }

    fn suggestions(&self) -> Vec<String> {
        if let Some(Failure::Library(Error::BaselineDiffers { tolerances, .. })) = &self.failure {
            return tolerances.clone();
        }
        let noise = self.diagnosis.iter().filter(|it| it.is_noise());
        noise.flat_map(Diagnosis::suggestions).map(ToString::to_string).collect()
    }

    fn is_probable_race(&self) -> bool {
        self.diagnosis
            .as_ref()
            .is_some_and(|it| !it.raced_places().is_empty() && it.wrong_places().is_empty())
    }

    /// What the runs after a mismatch say.
    fn conclusion(&self, diagnosis: &Diagnosis) -> String {
        let runs = diagnosis.runs();
        let flags = |tolerances: &[Tolerance]| {
            let flags =
                tolerances.iter().map(|it| format!("--tolerance {}", printable(&it.to_string())));
            flags.collect::<Vec<_>>().join(" ")
        };
        if diagnosis.is_noise() {
            return format!(
                "The result varies among {runs} replays, which support: {}",
                flags(diagnosis.suggestions())
            );
        } else if let Some(tolerances) =
            diagnosis.rounding_tolerances().filter(|_| !self.is_as_recorded)
        {
            return format!(
                "In all {runs} replays, it differs by no more than rounding explains, as when a sum is reordered. If that will do, give: {}",
                flags(&tolerances)
            );
        } else if self.is_probable_race() {
            return format!(
                "The result varies among {runs} replays by more than rounding explains. That is a probable race, which no tolerance should hide."
            );
        }
        let cause = match (self.is_as_recorded, self.relocations().next()) {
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

    fn verdict(&self) -> &'static str {
        match (&self.failure, &self.verification) {
            (Some(Failure::Library(Error::Timeout { .. })), _) => "timeout",
            (Some(Failure::Library(error)), _) if error.kind() == ErrorKind::Kernel => "fault",
            (Some(Failure::Library(error)), _) if error.kind() == ErrorKind::Recording => "damaged",
            _ if self.is_probable_race() || !self.suggestions().is_empty() => "nondeterministic",
            (_, Some(verification)) if !verification.is_match() => "mismatch",
            // Saving comes after the last comparison.
            (None | Some(Failure::File { .. }), Some(verification)) => {
                if verification.values_tolerated() > 0 { "within_tolerance" } else { "match" }
            }
            _ => "not_verified",
        }
    }

    fn relocations(&self) -> impl Iterator<Item = &Placement> {
        self.placements.iter().filter(|placement| placement.step() == PlacementStep::Relocate)
    }

    fn differences(&self) -> &[Difference] {
        self.verification.as_ref().map_or(&[], Verification::differences)
    }

    fn overruns(&self) -> &[Overrun] {
        self.verification.as_ref().map_or(&[], Verification::overruns)
    }

    fn stray_write(&self) -> Option<DeviceAddr> {
        self.verification.as_ref()?.stray_write()
    }

    fn to_text(&self) -> String {
        let kernel = self
            .kernel
            .as_deref()
            .map(|kernel| format!(" {}", kernel_name::short_label(kernel)))
            .unwrap_or_default();
        let rank = self.rank.map(|rank| format!(" of rank {rank}")).unwrap_or_default();
        let mut facts = vec![self.verdict().replace('_', " ")];
        facts.extend(self.verification.as_ref().map(|verification| {
            format!(
                "{} compared, {} changed",
                print::size(verification.bytes_compared()),
                print::size(verification.bytes_changed())
            )
        }));
        facts.extend(describe_times(&self.times));
        facts.extend(self.saved_output.as_ref().map(|path| format!("saved as {}", path.display())));

        let mut lines = vec![format!("launch {}{kernel}{rank}: {}", self.launch, facts.join(", "))];
        let overruns = self.overruns().iter().filter(|it| !it.is_own()).take(MAX_DIFFERENCES_SHOWN);
        lines.extend(overruns.map(|overrun| format!("  the kernel wrote {overrun}")));
        let shown = self.differences().iter().take(MAX_DIFFERENCES_SHOWN);
        lines.extend(
            shown.map(|difference| format!("  {}", difference.to_string().replace('\n', "\n  "))),
        );
        if let Some(more @ 1..) = self.differences().len().checked_sub(MAX_DIFFERENCES_SHOWN) {
            lines.push(format!("  and {more} more places, which --json lists"));
        }
        lines.extend(self.diagnosis.as_ref().map(|it| format!("  {}", self.conclusion(it))));
        lines.join("\n")
    }

    fn to_json(&self) -> Value {
        let (signal, fault_addr) = match &self.failure {
            Some(Failure::Library(Error::Fault { signal, addr, .. })) => (Some(*signal), *addr),
            _ => (None, None),
        };
        json!({
            "launch": self.launch,
            "kernel": self.kernel,
            "rank": self.rank,
            "device": self.device,
            "verdict": self.verdict(),
            "relocated": self.relocations().next().is_some(),
            "placements": self.placements.iter().map(placement_json).collect::<Value>(),
            "moved_pointers": self.moved_pointers.total(),
            "guessed_pointers": self.moved_pointers.guessed(),
            "times_ns": self.times.iter().copied().map(print::nanoseconds).collect::<Value>(),
            "bytes_compared": self.verification.as_ref().map(Verification::bytes_compared),
            "bytes_changed": self.verification.as_ref().map(Verification::bytes_changed),
            "values_tolerated": self.verification.as_ref().map(Verification::values_tolerated),
            "suggested_tolerances": self.suggestions(),
            "probable_race": self.is_probable_race(),
            "idle": self.verification.as_ref().map(Verification::is_idle),
            "overruns": self.overruns().iter().map(overrun_json).collect::<Value>(),
            "differences": self.differences().iter().map(difference::to_json).collect::<Value>(),
            "stray_write": self.stray_write().map(|addr| addr.to_string()),
            "notes": self.all_notes().collect::<Value>(),
            "saved_output": self.saved_output.as_ref().map(|path| path.to_string_lossy()),
            "error": self.failure.as_ref().map(ToString::to_string),
            "signal": signal,
            "fault_addr": fault_addr.map(|addr| addr.to_string()),
        })
    }
}

fn overrun_json(overrun: &Overrun) -> Value {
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
