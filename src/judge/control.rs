//! The control: the launch as it was recorded, run under the conditions that a change gets.

use std::sync::Arc;

use super::Note;
use super::case::Case;
use super::doubt::Doubt;
use super::inquiry::Inquiry;
use super::lab::{Lab, Subject};
use super::note::NoControl;
use crate::error::{Error, ErrorKind, Result};
use crate::openmp::TargetRegion;
use crate::recording::Launch;
use crate::replay::experiment::{Conditions, Observation};
use crate::replay::is_of_runtime;
use crate::verify::{ByteSet, Diagnosis, Verification, unrecorded_cause};

/// What has come of its plain run.
#[derive(Clone, Debug)]
pub(super) enum Control {
    Verifies(Arc<Observation>),
    Fails { reason: String, tolerances: Vec<String> },
    Unavailable(NoControl),
}

impl<L: Lab> Inquiry<'_, L> {
    /// The control's plain run, or why it cannot be made here. If it does not verify, nothing can be judged, and that is the error.
    pub(super) fn control(&mut self) -> Result<Result<Arc<Observation>, NoControl>> {
        let control = match self.knowledge.control.take() {
            Some(known) => known,
            None => self.run_control()?,
        };
        match self.knowledge.control.insert(control).clone() {
            Control::Verifies(run) => Ok(Ok(run)),
            Control::Unavailable(why) => Ok(Err(why)),
            Control::Fails { reason, tolerances } => {
                Err(Error::BaselineDiffers { reason, tolerances })
            }
        }
    }

    /// A further run of a control that verifies. It is `None` if the recorded kernel crashes or hangs under these conditions.
    pub(super) fn try_control(&mut self, conditions: &Conditions) -> Result<Option<Observation>> {
        match self.lab.run(Subject::Control, conditions) {
            Err(error) if is_crash(&error) => Ok(None),
            run => run.map(Some),
        }
    }

    /// Fails if the `result` of a change may differ for another reason than the change.
    pub(super) fn check_change_is_at_fault(&mut self, result: &Verification) -> Result<()> {
        if let Err(why) = self.control()? {
            self.note(Note::NoControl(why));
        }
        if result.has_wrong_values() && !self.knowledge.has_tried_alternatives {
            self.try_alternatives()?;
            self.knowledge.has_tried_alternatives = true;
        }
        Ok(())
    }

    /// Has the control supply the results of globals that the recording lacks, and then repeats the `first` run.
    pub(super) fn complete_globals(&mut self, first: Observation) -> Result<Observation> {
        let launch = self.case.launch;
        if launch.has_other_code()
            && !first.hidden_globals.is_empty()
            && self.control()?.is_ok_and(|control| !control.hidden_globals.is_empty())
        {
            self.doubt(Doubt::HiddenGlobals(first.hidden_globals.clone()));
        }
        let listed = launch.globals().iter().filter(|global| global.snapshot().after().is_none());
        let mut names: Vec<_> = listed.map(|global| global.name().to_owned()).collect();
        names.retain(|name| launch.is_rebuilt() && !is_of_runtime(name));
        names.extend_from_slice(&first.uncompared_globals);
        names.sort_unstable();
        names.dedup();
        if names.is_empty()
            || self.knowledge.has_global_results
            || !self.case.may_lack_global_results()
        {
            return Ok(first);
        }
        if launch.is_changed() {
            match self.control()? {
                Ok(_) => {
                    self.lab.adopt_global_results()?;
                    self.knowledge.has_global_results = true;
                    // It has yet to show that it gives those results again.
                    self.knowledge.control = None;
                    return self.lab.run(Subject::Change, &Conditions::default());
                }
                Err(why) if Case::judges_image(launch) => {
                    self.doubt(Doubt::Globals(names, why));
                }
                Err(_) => {}
            }
        }
        if !first.uncompared_globals.is_empty() {
            self.note(Note::GlobalsNotCompared(first.uncompared_globals.clone()));
        }
        Ok(first)
    }

    /// Refuses a verdict that depends on the values of parameters which have no recorded argument.
    pub(super) fn try_stand_ins(&mut self, first: &Verification) -> Result<()> {
        let Some(refusal) = self.case.launch.unpaired_error() else { return Ok(()) };
        if self.knowledge.has_tried_stand_ins {
            return Ok(());
        }
        for index in 0..self.case.launch.with_other_stand_ins().len() {
            let run = self.lab.run(Subject::StandIn(index), &Conditions::default());
            if !run.is_ok_and(|run| run.verification.differs_as(first)) {
                return Err(refusal);
            }
        }
        self.knowledge.has_tried_stand_ins = true;
        Ok(())
    }

    fn run_control(&mut self) -> Result<Control> {
        let run = match self.lab.run(Subject::Control, &Conditions::default()) {
            Ok(run) => run,
            Err(error) if error.kind() == ErrorKind::Recording => return Err(error),
            Err(error) if error.kind() == ErrorKind::Kernel => {
                let reason = format!("{error}; {}", unrecorded_cause(self.case.is_relocated));
                return Ok(Control::Fails { reason, tolerances: Vec::new() });
            }
            Err(error) => return Ok(Control::Unavailable(NoControl::because_of(&error))),
        };
        let finding =
            self.rule(Subject::Control, run.clone(), Conditions::default(), ByteSet::default())?;
        if finding.verification.is_match() {
            return Ok(Control::Verifies(Arc::new(run)));
        }
        let diagnosis = self.diagnose_subject(Subject::Control, &finding)?;
        let (reason, tolerances) = diagnosis.explain(&finding.verification);
        Ok(Control::Fails { reason, tolerances })
    }

    /// A kernel is found by its place in its function, so it may be the wrong one if regions have been moved. Refuses
    /// the image if another that could be meant gives the recorded result.
    fn try_alternatives(&mut self) -> Result<()> {
        let line =
            |launch: &Launch| TargetRegion::of_symbol(launch.entry()).map_or(0, TargetRegion::line);
        for (index, alternative) in self.case.launch.alternatives().iter().enumerate() {
            let run = self.lab.run(Subject::Alternative(index), &Conditions::default());
            if run.is_ok_and(|it| it.verification.is_match() && !it.verification.is_idle()) {
                return Err(Error::bad_image(format!(
                    "the kernel at line {} is in the recorded one's place and gives another result, but another at line {} gives the \
                     recorded result; keep the regions in their order, or record the rebuilt program",
                    line(self.case.launch),
                    line(alternative)
                )));
            }
        }
        Ok(())
    }
}

/// Whether a kernel has died or hung, or has spoilt its process.
pub(crate) fn is_crash(error: &Error) -> bool {
    error.kind() == ErrorKind::Kernel || matches!(error, Error::Worker { .. })
}

/// The error for a launch whose `first` run as it was recorded did not verify.
pub(super) fn baseline_differs(first: &Verification, diagnosis: &Diagnosis) -> Error {
    let (reason, tolerances) = diagnosis.explain(first);
    Error::BaselineDiffers { reason, tolerances }
}
