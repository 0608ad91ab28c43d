//! Making sure of a verdict on another image, geometry or patch.
//!
//! A match is only believed if it survives a [probe](crate::replay::probe). A failure is only believed if the
//! control does better: the launch as it was recorded, under the same conditions. There is one worker at a
//! time, since a GPU may have room for no more.

use std::time::{Duration, Instant};

use serde::de::IgnoredAny;

use super::IsolatedReplay;
use super::protocol::Step;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{AddrRange, DeviceAddr, Geometry, PlacementStep};
use crate::openmp::TargetRegion;
use crate::recording::{Launch, Region};
use crate::replay::probe::{POISONS, Probe};
use crate::verify::{Diagnosis, Overrun, Verification, unrecorded_cause};

/// From further off, the nearest allocation says nothing about the one that was meant.
const MAX_BLAMED_DISTANCE: u64 = 16 << 20;

/// How often a probe is narrowed before its poison is given up.
const MAX_NARROWINGS: usize = 3;

/// A race may spare some runs, so other code that matches is run up to this often again, while that is cheap.
const RETRIALS: usize = 16;
const RETRIAL_BUDGET: Duration = Duration::from_millis(200);

const FAILS_PROBE: &str = "This kernel is right only as long as undefined memory, and the bytes next to its allocations, hold zeros. \
     The recorded one does not depend on that.";

/// What further runs have shown, which holds as long as the tolerances do.
#[derive(Debug, Default)]
pub(super) struct Findings {
    control: Option<Control>,
    /// The geometries that have been run again and again.
    retried: Vec<Geometry>,
    /// The result under a probe, for each geometry that has had one.
    probed: Vec<(Geometry, Option<Verification>)>,
    /// Whether the image's similar kernels have been seen not to give the recorded result.
    has_tried_rivals: bool,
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
        let (is_changed, launch) = (self.current.launch.is_changed(), &self.current.launch);
        let may_write_zeros = verification.is_idle() && Probe::of(launch, false).has_poison();
        let (has_other_code, is_patched) =
            (self.current.launch.has_other_code(), !self.current.launch.changes.patches.is_empty());
        if has_other_code && !is_patched && !verification.has_wrong_values() {
            verification = self.look_for_race()?.unwrap_or(verification);
        }
        let mut has_other_runs = false;
        if is_changed && !verification.is_match() {
            has_other_runs = self.current.findings.control.is_none();
            let control = self.control();
            if let Control::Verifies(_, own) = &control {
                verification.excuse(own);
            } else if let Err(error) = control.check() {
                return self.run_again_if(has_other_runs).and(Err(error));
            }
            if verification.has_wrong_values() && !self.current.findings.has_tried_rivals {
                has_other_runs |= !self.current.launch.alternatives().is_empty();
                self.try_rivals()?;
            }
        }
        if (has_other_code || may_write_zeros) && !is_patched && verification.is_match() {
            let geometry = self.current.launch.current_geometry();
            let known = self.current.findings.probed.iter().find(|(probed, _)| *probed == geometry);
            let result = if let Some((_, result)) = known {
                result.clone()
            } else {
                has_other_runs = true;
                let result = if is_changed { self.probe_change()? } else { self.calibrate()?.1 };
                self.current.findings.probed.push((geometry, result.clone()));
                result
            };
            if let Some(result) = result {
                let written = result.bytes_poisoned;
                if !result.is_right_but_for_rounding() {
                    verification = result;
                } else if !result.overruns.is_empty() {
                    verification.overruns = result.overruns;
                }
                if may_write_zeros {
                    verification.add_changes(written);
                }
            }
        }
        self.run_again_if(has_other_runs).map(|()| verification)
    }

    /// The first of some further runs that is wrong, if any is. This is done once for each geometry.
    fn look_for_race(&mut self) -> Result<Option<Verification>> {
        if self.current.findings.retried.contains(&self.current.launch.current_geometry()) {
            return Ok(None);
        }
        self.current.findings.retried.push(self.current.launch.current_geometry());
        let start = Instant::now();
        for _ in (0..RETRIALS).take_while(|_| start.elapsed() < RETRIAL_BUDGET) {
            self.restore_or_restart()?;
            let result = self.run().and_then(|_| self.verify_alone())?;
            if result.has_wrong_values() {
                return Ok(Some(result));
            }
        }
        Ok(None)
    }

    /// A kernel is found by its place in its function, so it may be the wrong one if regions have been moved. Refuses
    /// the image if another that could be meant gives the recorded result.
    fn try_rivals(&mut self) -> Result<()> {
        for rival in self.current.launch.alternatives() {
            self.process.kill();
            let result = self.isolation.replay(&rival).and_then(|mut replay| {
                replay.set_tolerances(&self.current.tolerances)?;
                replay
                    .restore()
                    .and_then(|()| replay.run_alone())
                    .and_then(|_| replay.verify_alone())
            });
            if result.is_ok_and(|it| it.is_match() && !it.is_idle()) {
                let [taken, other] = [&self.current.launch, &rival]
                    .map(|it| TargetRegion::of_symbol(it.entry()).map_or(0, TargetRegion::line));
                return Err(Error::bad_image(format!(
                    "the kernel at line {taken} is in the recorded one's place and gives another result, but another at line {other} gives the \
                     recorded result; keep the regions in their order, or record the rebuilt program"
                )));
            }
        }
        self.current.findings.has_tried_rivals = true;
        Ok(())
    }

    /// Passes on the `error` of a run, unless that is not the change's fault.
    pub(super) fn blame(&mut self, error: Error) -> Result<Duration> {
        if error.kind() == ErrorKind::Kernel
            && self.current.launch.is_changed()
            && self.current.launch.has_output()
        {
            self.control().check()?;
            if let Error::Fault { addr: Some(addr), .. } = error
                && let Some(byte) = AddrRange::new(addr, 1).filter(|_| addr.is_plausible())
                && is_near_memory(&self.current.launch, addr)
                && let Some(overrun) = Overrun::at(&self.current.launch, byte, false)?
            {
                self.current.note(format!(
                    "The recorded kernel does not crash. This one has reached {overrun}."
                ));
            }
        }
        Err(error)
    }

    /// The result of the changed kernel under the strongest probe that the recorded one passes.
    fn probe_change(&mut self) -> Result<Option<Verification>> {
        let mut tried = None;
        // Most kernels pass the whole probe, and then the control is not needed.
        if self.current.findings.control.is_none() {
            let whole = Probe::of(&self.current.launch, true);
            match self.run_probe(&whole) {
                Ok(result) if result.is_right_but_for_rounding() => {
                    return Ok(Some(result));
                }
                result => tried = Some((whole, result)),
            }
        }
        let control = self.control();
        let Control::Verifies(probe, own) = &control else {
            return control.check().map(|()| None);
        };
        let result = tried
            .filter(|(whole, _)| whole == probe)
            .map_or_else(|| self.run_probe(probe), |(_, result)| result);
        let mut result = result.inspect_err(|_| self.current.note(FAILS_PROBE.to_owned()))?;
        result.excuse(own);
        result.notes.extend((!result.differences().is_empty()).then(|| FAILS_PROBE.to_owned()));
        Ok(Some(result))
    }

    /// For a replay as it was recorded: the strongest probe under which it verifies, and its result there.
    fn calibrate(&mut self) -> Result<(Probe, Option<Verification>)> {
        for paints in [true, false] {
            let mut probe = Probe::of(&self.current.launch, paints);
            for round in 0.. {
                let narrower = match self.run_probe(&probe) {
                    Ok(result) if result.is_right_but_for_rounding() => {
                        return Ok((probe, Some(result)));
                    }
                    Ok(_) if round < MAX_NARROWINGS => self.call(Step::NarrowProbe, &[])?.0,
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
    fn run_probe(&mut self, probe: &Probe) -> Result<Verification> {
        let [first, others @ ..] = POISONS;
        let mut result = self.run_poisoned(probe, first)?;
        for poison in others.into_iter().filter(|_| probe.has_poison()) {
            if !result.has_wrong_values() {
                result = self.run_poisoned(probe, poison)?;
            }
        }
        Ok(result)
    }

    fn run_poisoned(&mut self, probe: &Probe, poison: u8) -> Result<Verification> {
        self.claim_worker()?;
        self.restore_or_restart()?;
        self.call::<()>(Step::Probe(probe.clone(), poison), &[])?;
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

    /// How the launch does as it was recorded. The first call finds out, and ends this replay's worker to make room.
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
            let (probe, result) = control.calibrate()?;
            first.overruns.extend(result.into_iter().flat_map(|it| it.overruns));
            return Ok(Control::Verifies(probe, first.overruns));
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

fn is_near_memory(launch: &Launch, addr: DeviceAddr) -> bool {
    let ranges = launch.regions().iter().filter_map(Region::range);
    let mut ends = ranges.flat_map(|range| [range.start(), range.end()]);
    ends.any(|end| addr.get().abs_diff(end.get()) <= MAX_BLAMED_DISTANCE)
}
