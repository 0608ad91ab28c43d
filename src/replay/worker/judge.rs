//! Making sure of a verdict on another image, geometry or patch.
//!
//! A match is only believed if it survives a [probe](crate::replay::probe). A failure is only believed if the
//! control does better: the launch as it was recorded, under the same conditions. There is one worker at a
//! time, since a GPU may have room for no more.

use std::time::Duration;

use serde::de::IgnoredAny;

use super::IsolatedReplay;
use super::protocol::Step;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Geometry, PlacementStep};
use crate::replay::probe::Probe;
use crate::verify::{Diagnosis, Overrun, Verification, unrecorded_cause};

/// How often a probe is narrowed before its poison is given up.
const MAX_NARROWINGS: usize = 3;

const FAILS_PROBE: &str = "This kernel is right only as long as undefined memory, and the bytes next to its allocations, hold zeros. \
     The recorded one does not depend on that.";

/// What further runs have shown, which holds as long as the tolerances do.
#[derive(Debug, Default)]
pub(super) struct Findings {
    control: Option<Control>,
    /// For each geometry that has been probed: the result, and the number of undefined bytes that it has to write.
    probed: Vec<(Geometry, Option<Verification>, u64)>,
}

impl Findings {
    pub(super) fn forget_probes(&mut self) {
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

impl IsolatedReplay {
    /// Turns the `verification` of the last run into a verdict. Memory holds the result of such a run afterwards.
    pub(super) fn judge(&mut self, mut verification: Verification) -> Result<Verification> {
        let (is_changed, launch) = (self.current.is_changed(), &self.current.launch);
        let may_write_zeros =
            verification.is_idle() && Probe::of(launch, false).poisoned_bytes() > 0;
        let needs_probe =
            (self.current.has_other_code() || may_write_zeros) && self.current.writes.is_empty();
        let mut has_other_runs = false;
        if is_changed && !verification.is_match() {
            has_other_runs = self.current.findings.control.is_none();
            let control = self.control();
            if let Control::Verifies(_, own) = &control {
                verification.excuse(own);
            } else if let Err(error) = control.check() {
                return self.run_again_if(has_other_runs).and(Err(error));
            }
        }
        if needs_probe && verification.is_match() {
            let geometry = self.current.geometry;
            let known =
                self.current.findings.probed.iter().position(|(probed, ..)| *probed == geometry);
            if known.is_none() {
                has_other_runs = true;
                let (result, written) = if is_changed {
                    self.probe_change()?
                } else {
                    (None, self.calibrate()?.0.poisoned_bytes())
                };
                self.current.findings.probed.push((geometry, result, written));
            }
            let probed = &self.current.findings.probed;
            let (_, result, written) = &probed[known.unwrap_or(probed.len() - 1)];
            match result {
                Some(failed) if !failed.is_right_but_for_rounding() => {
                    verification = failed.clone();
                }
                Some(passed) if !passed.overruns.is_empty() => {
                    verification.overruns.clone_from(&passed.overruns);
                }
                _ => {}
            }
            if may_write_zeros {
                verification.add_changes(*written);
            }
        }
        self.run_again_if(has_other_runs).map(|()| verification)
    }

    /// Passes on the `error` of a run, unless that is not the change's fault.
    pub(super) fn blame(&mut self, error: Error) -> Result<Duration> {
        if error.kind() == ErrorKind::Kernel
            && self.current.is_changed()
            && self.current.launch.has_output()
        {
            self.control().check()?;
        }
        Err(error)
    }

    /// The result of the changed kernel under the strongest probe that the recorded one passes, and how many bytes that poisons.
    fn probe_change(&mut self) -> Result<(Option<Verification>, u64)> {
        let mut tried = None;
        // Most kernels pass the whole probe, and then the control is not needed.
        if self.current.findings.control.is_none() {
            let whole = Probe::of(&self.current.launch, true);
            match self.run_probe(&whole) {
                Ok(result) if result.is_right_but_for_rounding() => {
                    return Ok((None, whole.poisoned_bytes()));
                }
                result => tried = Some((whole, result)),
            }
        }
        let control = self.control();
        let Control::Verifies(probe, own) = &control else {
            return control.check().map(|()| (None, 0));
        };
        let result = tried
            .filter(|(whole, _)| whole == probe)
            .map_or_else(|| self.run_probe(probe), |(_, result)| result);
        let mut result = result.inspect_err(|_| self.current.note(FAILS_PROBE.to_owned()))?;
        result.excuse(own);
        result.notes.extend((!result.differences().is_empty()).then(|| FAILS_PROBE.to_owned()));
        Ok((Some(result), probe.poisoned_bytes()))
    }

    /// For a replay as it was recorded: the strongest probe under which it verifies, and its overruns there.
    fn calibrate(&mut self) -> Result<(Probe, Vec<Overrun>)> {
        for paints in [true, false] {
            let mut probe = Probe::of(&self.current.launch, paints);
            for round in 0.. {
                let narrower = match self.run_probe(&probe) {
                    Ok(result) if result.is_right_but_for_rounding() => {
                        return Ok((probe, result.overruns));
                    }
                    Ok(_) if round < MAX_NARROWINGS => self.call(Step::NarrowProbe, &[])?.0,
                    Err(error) if error.kind() == ErrorKind::Recording => return Err(error),
                    _ => probe.without_poison(),
                };
                if probe.poisoned_bytes() == 0 {
                    break;
                }
                probe = if narrower == probe { probe.without_poison() } else { narrower };
            }
        }
        Ok((Probe::default(), Vec::new()))
    }

    fn run_probe(&mut self, probe: &Probe) -> Result<Verification> {
        self.claim_worker()?;
        self.restore_or_restart()?;
        self.call::<()>(Step::Probe(probe.clone()), &[])?;
        let result = self
            .call::<IgnoredAny>(Step::Run, &[])
            .and_then(|_| self.call::<Verification>(Step::Verify, &[]));
        // After a fault, a GPU's context is of no use even if its process lives.
        result.map(|(result, _)| result).inspect_err(|_| self.process.kill())
    }

    fn restore_or_restart(&mut self) -> Result<()> {
        if self.process.has_ended() { self.restart() } else { self.restore_with_writes() }
    }

    fn run_again_if(&mut self, is_needed: bool) -> Result<()> {
        if is_needed {
            self.restore_or_restart().and_then(|()| self.run_alone().map(drop))
        } else {
            Ok(())
        }
    }

    /// The first call ends the worker.
    fn control(&mut self) -> Control {
        if let Some(known) = &self.current.findings.control {
            return known.clone();
        }
        self.process.kill();
        let is_relocated = self.placements().iter().any(|it| it.step() == PlacementStep::Relocate);
        let control = match self.run_control(is_relocated) {
            Ok(control) => control,
            Err(error) if error.kind() == ErrorKind::Kernel => Control::Fails {
                reason: format!("{error}; {}", unrecorded_cause(is_relocated)),
                tolerances: Vec::new(),
            },
            Err(_) => Control::Unavailable,
        };
        self.current.findings.control.insert(control).clone()
    }

    fn run_control(&self, is_relocated: bool) -> Result<Control> {
        let isolation =
            self.isolation.clone().device(self.isolation.device_for(&self.current.launch)?);
        let isolation =
            if is_relocated { isolation.require(PlacementStep::Relocate) } else { isolation };
        let mut control = isolation.replay(&self.current.launch.as_recorded())?;
        control.set_tolerances(&self.current.tolerances)?;
        let mut run = || control.repeat(1).and_then(|_| control.verify_alone());
        let mut first = run()?;
        if first.is_match() {
            let (probe, mut own) = control.calibrate()?;
            own.append(&mut first.overruns);
            return Ok(Control::Verifies(probe, own));
        }
        let diagnosis = Diagnosis::by_replaying(&first, run)?;
        let (reason, tolerances) = diagnosis.explain(&first);
        Ok(Control::Fails { reason, tolerances })
    }
}

impl Control {
    fn check(&self) -> Result<()> {
        match self.clone() {
            Self::Fails { reason, tolerances } => {
                Err(Error::BaselineDiffers { reason, tolerances })
            }
            Self::Verifies(..) | Self::Unavailable => Ok(()),
        }
    }
}
