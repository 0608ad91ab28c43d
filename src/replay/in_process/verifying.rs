//! Judging a replay's last run against the recorded result.

use super::{Loaded, Replay, Stage};
use crate::error::Result;
use crate::replay::probe::Probe;
use crate::replay::{explanations, host_writes};
use crate::verify::{Comparison, Gap, Overrun, Prevents, Tolerance, Verification};

impl Replay {
    /// Compares memory and globals with what the recorded launch left.
    ///
    /// This judges the last run alone. With another image, geometry or patch, any overrun is a mismatch.
    /// [`IsolatedReplay::verify`](crate::worker::IsolatedReplay::verify) makes further runs, to be sure of such a verdict.
    ///
    /// # Errors
    /// If the kernel has not run since the last restore, or the recorded result is absent or
    /// damaged. [`Error::Unrecorded`](crate::Error::Unrecorded) if no comparison could tell right from wrong, which the
    /// [notes](Self::notes) say from loading on, and [`Error::UntypedMemory`](crate::Error::UntypedMemory). A mismatch is not an error.
    pub fn verify(&self) -> Result<Verification> {
        self.launch.check_has_output()?;
        self.require(&[Stage::Output], "call `run` before `verify`")?;
        let Loaded { kernel, bindings, ignored, gaps, .. } = self.loaded()?;
        Gap::check(gaps, Prevents::Verifying)?;
        let comparison = if let Some(planned) = self.comparison.get() {
            planned
        } else {
            let planned = Comparison::plan(
                &self.launch,
                &bindings.recorded,
                &[&self.tolerances[..], ignored].concat(),
            )?;
            self.comparison.get_or_init(|| planned)
        };
        let touched = self.restorer.touched();
        let patches = self.patches()?;
        let mut verification = comparison.run(
            &&self.session.device().shared()?,
            &bindings.recorded,
            |memory| patches.within(memory.range()),
            |memory, bytes| {
                let range = memory.range().slice(bytes.start, bytes.end - bytes.start);
                touched
                    .as_ref()
                    .zip(range)
                    .is_some_and(|(touched, range)| range.parts_in(touched).next().is_none())
            },
            |binding, offset, expected, actual| {
                bindings.excuse_moved_pointers(binding, offset, expected, actual);
            },
        )?;
        verification.is_after_relocation = self.session.regions.is_relocated();
        verification.overruns = self.overruns()?;
        if self.probe.has_poison() {
            verification.bytes_poisoned =
                self.probe.poisoned_bytes_in(&comparison.ranges(&bindings.recorded));
        }
        host_writes::excuse(
            &self.launch,
            &self.session.regions,
            self.launch.is_changed(),
            &mut verification,
        )?;
        verification.unverified_globals = bindings.unverified_globals();
        if self.launch.is_changed() {
            explanations::note_unwritten_output(&self.launch, self.poison, &mut verification);
        } else if !verification.is_match() {
            Gap::check(gaps, Prevents::Blaming)?;
        }
        if self.session.device().is_host() {
            explanations::note_foreign_addresses(&self.launch, &mut verification);
            if !verification.is_match() {
                explanations::note_unrecorded_input(kernel.program().image(), &mut verification);
            }
        }
        Ok(verification)
    }

    /// Sets how far later results may be from the recorded one. By default, they have to be exact.
    ///
    /// # Errors
    /// If one of them is not valid, or [applies](Tolerance::applies_to) to nothing.
    pub fn set_tolerances(&mut self, tolerances: &[Tolerance]) -> Result<()> {
        tolerances.iter().try_for_each(|tolerance| tolerance.check_applies_to(&self.launch))?;
        tolerances.clone_into(&mut self.tolerances);
        self.comparison.take();
        Ok(())
    }

    pub(in crate::replay) fn probe(&mut self, probe: Probe, poison: u8) -> Result<()> {
        self.require(&[Stage::Input], "call `restore` first")?;
        self.session.regions.prepare_margins()?;
        self.loaded()?.bindings.margins.paint(probe.paint())?;
        (self.poison, self.probe) = (if probe.has_poison() { poison } else { 0 }, probe);
        self.probe.apply(&self.session.regions, poison)
    }

    pub(in crate::replay) fn narrow_probe(&self) -> Result<Probe> {
        self.probe.narrow(&self.launch, &self.session.regions, self.poison, &self.verify()?)
    }

    pub(super) fn overruns(&self) -> Result<Vec<Overrun>> {
        let (paint, is_own) = (self.probe.paint(), !self.launch.is_changed());
        let mut overruns =
            Overrun::all_in(&self.launch, &self.session.regions.find_stray_writes(paint)?, is_own)?;
        overruns.extend(self.loaded()?.bindings.margins.find_overruns(paint, is_own)?);
        Ok(overruns)
    }
}
