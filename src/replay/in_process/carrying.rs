//! Running on from an earlier launch's result.

use super::{Replay, Stage};
use crate::error::Result;
use crate::model::AddrRange;
use crate::replay::Carried;
use crate::verify::Deviation;

impl Replay {
    /// Follows a restore, and holds until the next.
    pub(in crate::replay) fn carry_in(&mut self, carried: &Carried) -> Result<()> {
        self.require(&[Stage::Input], "call `restore` first")?;
        self.loaded()?.bindings.carry_in(carried)
    }

    /// How the last run's result deviates, and the recorded addresses for which that is told.
    ///
    /// `exact_bytes` is how many bytes a comparison has found to be exactly right, which saves reading them if those are all.
    pub(in crate::replay) fn carry_out(
        &self,
        exact_bytes: u64,
    ) -> Result<(Carried, Vec<AddrRange>)> {
        self.require(&[Stage::Output], "call `run` first")?;
        let bindings = &self.loaded()?.bindings;
        let images = self.launch.images().iter().zip(&self.session.programs);
        let replacements = images.filter(|(image, _)| image.is_replacement);
        let back = bindings.relocation.reversed(replacements.filter_map(|(_, it)| it.extent()));
        let all_bytes: u64 = bindings.recorded.iter().map(|it| it.part.len()).sum();
        let recorded = if exact_bytes == all_bytes {
            Deviation::default()
        } else {
            bindings.recorded_deviation(&back)?
        };
        let unrecorded = bindings.unrecorded_deviation(&back)?;
        Ok((Carried { recorded, unrecorded }, bindings.compared_ranges()))
    }
}
