//! Comparing a replay's last run with the recorded result.

use super::{Loaded, Replay, Stage};
use crate::device::Memory;
use crate::error::Result;
use crate::recording::Launch;
use crate::replay::experiment::{Observation, Threads};
use crate::replay::{explanations, host_writes};
use crate::verify::{
    Binding, ByteSet, Comparison, Gap, Overrun, Prevents, Sieve, Survey, Tolerance, Verification,
};

impl Replay {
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

    pub(crate) fn launch(&self) -> &Launch {
        &self.launch
    }

    /// Compares the last run, under the conditions that it was given.
    pub(crate) fn observe(&self) -> Result<Observation> {
        self.observe_excusing(self.conditions.excused.as_ref())
    }

    /// The same with other [excused](crate::replay::experiment::Conditions::excused) bytes.
    pub(crate) fn observe_excusing(&self, excused: Option<&ByteSet>) -> Result<Observation> {
        self.launch.check_has_output()?;
        self.require(&[Stage::Output], "call `run` before `verify`")?;
        let Loaded { bindings, gaps, hidden_globals, .. } = self.loaded()?;
        Gap::check(gaps, Prevents::Verifying)?;
        let (mut verification, mut survey) = self.compare(excused)?;
        verification.is_after_relocation = self.session.regions.is_relocated();
        verification.is_single_threaded = self.last_run.threads == Threads::One;
        verification.overruns = self.overruns()?;
        if excused.is_none() {
            survey.left_to_host =
                host_writes::set_aside(&self.launch, &self.session.regions, &mut verification)?;
        }
        self.explain(&mut verification)?;
        let poisoned = match &self.conditions.poison {
            Some(poison) => {
                poison.bytes.intersection(&self.comparison()?.bytes(&bindings.recorded))
            }
            None => ByteSet::default(),
        };
        Ok(Observation {
            verification,
            survey,
            time: self.last_run.time,
            threads: self.last_run.threads,
            bytes_poisoned: poisoned.len(),
            stores: self.last_run.stores.clone(),
            uncompared_globals: bindings.uncompared_globals(),
            hidden_globals: hidden_globals.clone(),
        })
    }

    pub(super) fn comparison(&self) -> Result<&Comparison> {
        if let Some(planned) = self.comparison.get() {
            return Ok(planned);
        }
        let Loaded { bindings, ignored, .. } = self.loaded()?;
        let tolerances = [&self.tolerances[..], ignored].concat();
        let planned = Comparison::plan(&self.launch, &bindings.recorded, &tolerances)?;
        Ok(self.comparison.get_or_init(|| planned))
    }

    fn compare(&self, excused: Option<&ByteSet>) -> Result<(Verification, Survey)> {
        let bindings = &self.loaded()?.bindings;
        let touched = self.restorer.touched();
        let patches = self.patches()?;
        let sieve = Sieve {
            launch: &self.launch,
            poison: self.conditions.poison.as_ref(),
            is_stack_painted: self.conditions.threads.paints_stacks,
            excused,
        };
        let mut survey = Survey::default();
        let mut wrong = ByteSet::default();
        let verification = self.comparison()?.run(
            &&self.session.device().shared()?,
            &bindings.recorded,
            |memory, bytes| {
                let range = memory.range().slice(bytes.start, bytes.end - bytes.start);
                touched
                    .as_ref()
                    .zip(range)
                    .is_some_and(|(touched, range)| range.parts_in(touched).next().is_none())
            },
            |binding: &Binding<Memory>, window| {
                patches.expect(binding.memory.range(), window)?;
                bindings.excuse_moved_pointers(
                    binding,
                    window.offset,
                    window.expected,
                    window.actual,
                );
                sieve.sift(window, &mut survey)
            },
            self.conditions.is_disturbed().then_some(&mut wrong),
        )?;
        Ok((verification, Survey { wrong, ..survey }))
    }

    /// Adds the notes on why a result may differ. It is an error if the recording's gaps are reason enough.
    fn explain(&self, verification: &mut Verification) -> Result<()> {
        let Loaded { kernel, gaps, .. } = self.loaded()?;
        if self.launch.is_changed() {
            let filled = self.conditions.poison.as_ref().map_or(0, |poison| poison.value);
            explanations::note_unwritten_output(&self.launch, filled, verification);
        } else if !verification.is_match() && !self.conditions.is_disturbed() {
            Gap::check(gaps, Prevents::Blaming)?;
        }
        if self.session.device().is_host() {
            explanations::note_foreign_addresses(&self.launch, verification);
            if !verification.is_match() {
                explanations::note_unrecorded_input(kernel.program().image(), verification);
            }
        }
        Ok(())
    }

    pub(super) fn overruns(&self) -> Result<Vec<Overrun>> {
        let paint = self.conditions.surroundings;
        let is_own = !self.launch.is_changed();
        let written = self.session.regions.find_stray_writes(paint)?;
        let mut overruns = Overrun::all_in(&self.launch, &written, is_own)?;
        overruns.extend(self.loaded()?.bindings.margins.find_overruns(paint, is_own)?);
        Ok(overruns)
    }
}
