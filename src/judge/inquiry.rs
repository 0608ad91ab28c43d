//! The policy by which one run becomes a verdict.
//!
//! A match is only believed if it survives a [probe](crate::replay::probe). A failure is only believed if the
//! control does better: the launch as it was recorded, under the same conditions.

use std::time::Duration;

use super::Note;
use super::budget::Budget;
use super::lab::{Lab, Subject};
use crate::error::{Error, ErrorKind, Result};
use crate::model::Geometry;
use crate::openmp::TargetRegion;
use crate::recording::Launch;
use crate::replay::probe::{POISONS, Probe};
use crate::replay::worker::Remote;
use crate::verify::{Diagnosis, Overrun, Verification, unrecorded_cause};

/// How often a probe is narrowed before its poison is given up.
const MAX_NARROWINGS: usize = 3;

/// A race may spare some runs, so other code that matches is run again.
const FOR_RACES: Budget = Budget { runs: 16, time: Duration::from_millis(200) };

/// A launch that was wrong in a shared worker must not get away with one second try.
const FOR_DOUBTED: Budget = Budget { runs: 50, time: Duration::from_secs(2) };

/// How far a judgement goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depth {
    /// The run is compared, as for code that has had its verdict.
    Comparison,
    /// Other code also has to pass the experiments.
    Experiments,
}

/// What is being judged.
pub(super) struct Case {
    launch: Launch,
    is_relocated: bool,
}

impl Case {
    pub(super) fn of(remote: &Remote) -> Self {
        Self { launch: remote.launch.clone(), is_relocated: remote.is_relocated() }
    }
}

/// What earlier inquiries have shown, which holds as long as the tolerances do.
#[derive(Debug, Default)]
pub(super) struct Knowledge {
    control: Option<Control>,
    /// The geometries that have been run again and again.
    retried: Vec<Geometry>,
    /// The result under a probe, for each geometry that has had one.
    probed: Vec<(Geometry, Option<Finding>)>,
    has_tried_alternatives: bool,
}

impl Knowledge {
    pub(super) fn forget_change(&mut self) {
        self.probed.clear();
    }
}

#[derive(Clone, Debug)]
enum Control {
    /// It verifies, also under this probe, and makes these overruns.
    Verifies(Probe, Vec<Overrun>),
    Fails {
        reason: String,
        tolerances: Vec<String>,
    },
    /// It cannot be run or verified here, as when its image is for another device.
    Unavailable,
}

/// The comparison that decides, and what led to it.
#[derive(Clone, Debug)]
pub(super) struct Finding {
    pub(super) verification: Verification,
    pub(super) notes: Vec<Note>,
}

impl Finding {
    fn of(verification: Verification) -> Self {
        Self { verification, notes: Vec::new() }
    }

    pub(super) fn into_verification(mut self) -> Verification {
        self.verification.notes.extend(self.notes.iter().map(ToString::to_string));
        self.verification
    }
}

pub(super) struct Inquiry<'a, L> {
    lab: &'a mut L,
    case: Case,
    knowledge: &'a mut Knowledge,
    /// Those that explain an error.
    notes: Vec<Note>,
}

impl<'a, L: Lab> Inquiry<'a, L> {
    pub(super) fn new(lab: &'a mut L, case: Case, knowledge: &'a mut Knowledge) -> Self {
        Self { lab, case, knowledge, notes: Vec::new() }
    }

    pub(super) fn into_notes(self) -> Vec<Note> {
        self.notes
    }

    pub(super) fn judge(&mut self, mut first: Verification, depth: Depth) -> Result<Finding> {
        if depth == Depth::Comparison {
            return Ok(Finding::of(first));
        }
        let launch = &self.case.launch;
        let is_changed = launch.is_changed();
        let geometry = launch.current_geometry();
        let is_patched = !launch.changes.patches.is_empty();
        let has_other_code = launch.has_other_code() && !is_patched;
        let may_write_zeros =
            first.is_idle() && !is_patched && Probe::of(launch, false).has_poison();
        if has_other_code
            && !first.has_wrong_values()
            && !self.knowledge.retried.contains(&geometry)
        {
            self.knowledge.retried.push(geometry);
            first = self.repeat(FOR_RACES, Verification::has_wrong_values)?.unwrap_or(first);
        }
        if is_changed && !first.is_match() {
            if let Control::Verifies(_, own) = self.control()? {
                first.excuse(&own);
            }
            if first.has_wrong_values() {
                self.try_alternatives()?;
            }
        }
        if !(has_other_code || may_write_zeros) || !first.is_match() {
            return Ok(Finding::of(first));
        }
        let mut finding = Finding::of(first);
        if let Some(probed) = self.probed(geometry)? {
            let written = probed.verification.bytes_poisoned;
            if !probed.verification.is_right_but_for_rounding() {
                finding = probed;
            } else if !probed.verification.overruns.is_empty() {
                finding.verification.overruns = probed.verification.overruns;
            }
            if may_write_zeros {
                finding.verification.add_changes(written);
            }
        }
        Ok(finding)
    }

    pub(super) fn diagnose(&mut self, finding: &Finding) -> Result<Diagnosis> {
        Diagnosis::by_replaying(&finding.verification, || {
            let run = self.lab.run(Subject::Change, None)?;
            Ok(self.judge(run, Depth::Experiments)?.verification)
        })
    }

    /// The first wrong run of a launch that was wrong in a shared worker, and right in a fresh one.
    pub(super) fn repeat_doubted(&mut self) -> Result<Option<Verification>> {
        self.repeat(FOR_DOUBTED, |run| !run.is_match() || run.stray_write().is_some())
    }

    pub(super) fn check_control(&mut self) -> Result<()> {
        self.control().map(drop)
    }

    fn repeat(
        &mut self,
        budget: Budget,
        is_wrong: impl Fn(&Verification) -> bool,
    ) -> Result<Option<Verification>> {
        let start = self.lab.now();
        let mut runs = 0;
        while budget.allows(runs, self.lab.now() - start) {
            let run = self.lab.run(Subject::Change, None)?;
            if is_wrong(&run) {
                return Ok(Some(run));
            }
            runs += 1;
        }
        Ok(None)
    }

    /// A kernel is found by its place in its function, so it may be the wrong one if regions have been moved. Refuses
    /// the image if another that could be meant gives the recorded result.
    fn try_alternatives(&mut self) -> Result<()> {
        if self.knowledge.has_tried_alternatives {
            return Ok(());
        }
        let line =
            |launch: &Launch| TargetRegion::of_symbol(launch.entry()).map_or(0, TargetRegion::line);
        for (index, alternative) in self.case.launch.alternatives().iter().enumerate() {
            let run = self.lab.run(Subject::Alternative(index), None);
            if run.is_ok_and(|it| it.is_match() && !it.is_idle()) {
                return Err(Error::bad_image(format!(
                    "the kernel at line {} is in the recorded one's place and gives another result, but another at line {} gives the \
                     recorded result; keep the regions in their order, or record the rebuilt program",
                    line(&self.case.launch),
                    line(alternative)
                )));
            }
        }
        self.knowledge.has_tried_alternatives = true;
        Ok(())
    }

    fn probed(&mut self, geometry: Geometry) -> Result<Option<Finding>> {
        if let Some((_, known)) = self.knowledge.probed.iter().find(|(it, _)| *it == geometry) {
            return Ok(known.clone());
        }
        let finding = if self.case.launch.is_changed() {
            self.probe_change()?
        } else {
            self.calibrate()?.1.map(Finding::of)
        };
        self.knowledge.probed.push((geometry, finding.clone()));
        Ok(finding)
    }

    /// The result of the changed kernel under the strongest probe that the recorded one passes.
    fn probe_change(&mut self) -> Result<Option<Finding>> {
        // Most kernels pass the whole probe, and then the control is not needed.
        if self.knowledge.control.is_none()
            && let Ok(result) = self.run_probe(Subject::Change, &Probe::of(&self.case.launch, true))
            && result.is_right_but_for_rounding()
        {
            return Ok(Some(Finding::of(result)));
        }
        let Control::Verifies(probe, own) = self.control()? else { return Ok(None) };
        let result = self.run_probe(Subject::Change, &probe);
        let mut finding =
            Finding::of(result.inspect_err(|_| self.notes.push(Note::ReliesOnUndefinedZeros))?);
        finding.verification.excuse(&own);
        if !finding.verification.differences().is_empty() {
            finding.notes.push(Note::ReliesOnUndefinedZeros);
        }
        Ok(Some(finding))
    }

    /// The strongest probe under which the control verifies, and its result there.
    fn calibrate(&mut self) -> Result<(Probe, Option<Verification>)> {
        for paints in [true, false] {
            let mut probe = Probe::of(&self.case.launch, paints);
            for round in 0.. {
                let narrower = match self.run_probe(Subject::Control, &probe) {
                    Ok(result) if result.is_right_but_for_rounding() => {
                        return Ok((probe, Some(result)));
                    }
                    Ok(_) if round < MAX_NARROWINGS => self.lab.narrow_probe(Subject::Control)?,
                    Err(error) if error.kind() == ErrorKind::Recording => return Err(error),
                    _ => probe.without_poison(),
                };
                if !probe.has_poison() {
                    break;
                }
                probe = if narrower == probe { probe.without_poison() } else { narrower };
            }
        }
        Ok((Probe::default(), None))
    }

    /// Runs with each poison in turn, and returns the first result that has wrong values, or else the last.
    fn run_probe(&mut self, subject: Subject, probe: &Probe) -> Result<Verification> {
        let [first, others @ ..] = POISONS;
        let mut result = self.lab.run(subject, Some((probe, first)))?;
        for poison in others {
            if probe.has_poison() && !result.has_wrong_values() {
                result = self.lab.run(subject, Some((probe, poison)))?;
            }
        }
        Ok(result)
    }

    /// How the launch does as it was recorded. It is an error if it does not verify.
    fn control(&mut self) -> Result<Control> {
        let known = self.knowledge.control.take();
        let control = known.unwrap_or_else(|| match self.run_control() {
            Ok(control) => control,
            Err(Error::BaselineDiffers { reason, tolerances }) => {
                Control::Fails { reason, tolerances }
            }
            Err(error) if error.kind() == ErrorKind::Kernel => Control::Fails {
                reason: format!("{error}; {}", unrecorded_cause(self.case.is_relocated)),
                tolerances: Vec::new(),
            },
            Err(_) => Control::Unavailable,
        });
        match self.knowledge.control.insert(control).clone() {
            Control::Fails { reason, tolerances } => {
                Err(Error::BaselineDiffers { reason, tolerances })
            }
            control => Ok(control),
        }
    }

    fn run_control(&mut self) -> Result<Control> {
        let mut first = self.lab.run(Subject::Control, None)?;
        if !first.is_match() {
            let diagnosis =
                Diagnosis::by_replaying(&first, || self.lab.run(Subject::Control, None))?;
            return Err(baseline_differs(&first, &diagnosis));
        }
        let (probe, result) = self.calibrate()?;
        first.overruns.extend(result.into_iter().flat_map(|it| it.overruns));
        Ok(Control::Verifies(probe, first.overruns))
    }
}

/// The error for a launch whose `first` run as it was recorded did not verify.
pub(super) fn baseline_differs(first: &Verification, diagnosis: &Diagnosis) -> Error {
    let (reason, tolerances) = diagnosis.explain(first);
    Error::BaselineDiffers { reason, tolerances }
}
