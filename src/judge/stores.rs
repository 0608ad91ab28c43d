//! Whether an overrun, or a store that changes nothing, is the change's own doing.

use super::Note;
use super::doubt::Doubt;
use super::inquiry::Inquiry;
use super::lab::Lab;
use super::zeros::{POISONS, patient};
use crate::error::Result;
use crate::replay::experiment::{Conditions, Stores};
use crate::verify::{ByteSet, Overrun, Place, Poison, Verification};

impl<L: Lab> Inquiry<'_, L> {
    /// Marks the overruns of a run under `conditions` that the recorded kernel makes too, and adds the `stores` that it never makes.
    pub(super) fn rule_on_stores(
        &mut self,
        verification: &mut Verification,
        stores: &Stores,
        conditions: &Conditions,
    ) -> Result<()> {
        if !stores.unwatched.is_empty() {
            self.note(Note::StoresPartlyWatched(stores.unwatched.clone()));
        }
        if verification.overruns.is_empty() && stores.seen.is_empty() {
            return Ok(());
        }
        match self.control()? {
            Ok(plain) => verification.excuse(&plain.verification.overruns),
            Err(why) => {
                if let Some(store) = stores.seen.first() {
                    self.doubt(Doubt::Store(store.place().clone(), why));
                }
                return Ok(());
            }
        }
        let mut own = Stores::default();
        if conditions.is_disturbed() {
            let same = patient(conditions.clone());
            let mut control = self.try_control(&same)?;
            if control.is_none() && same.poison.is_some() {
                control = self.try_control(&Conditions { poison: None, ..same })?;
            }
            if let Some(control) = control {
                verification.excuse(&control.verification.overruns);
                own = control.stores;
            }
            if !verification.overruns.is_empty()
                && verification.overruns.iter().all(Overrun::is_own)
            {
                self.own_overruns.clone_from(&verification.overruns);
            }
        }
        for store in &stores.seen {
            if self.is_stray(store.place(), &own)? {
                verification.overruns.push(store.clone());
            }
        }
        Ok(())
    }

    /// Whether the recorded kernel never writes `place`. It may do so for other values only, where a change has dropped a branch.
    fn is_stray(&mut self, place: &Place, own: &Stores) -> Result<bool> {
        let all = self.case.allocated();
        if own.has(place) || self.stores_with_poison(place, &all.in_places(|it| it == place))? {
            return Ok(false);
        }
        // With poison in its indices too, the recorded kernel may have gone astray itself.
        if own.unwatched.contains(place) || self.stores_with_poison(place, &all)? {
            self.doubt(Doubt::ConditionalStore(place.clone()));
            return Ok(false);
        }
        Ok(true)
    }

    /// Whether the recorded kernel stores into `place` if these `bytes` hold any of the poisons.
    fn stores_with_poison(&mut self, place: &Place, bytes: &ByteSet) -> Result<bool> {
        for value in POISONS {
            let poisoned = self.limited(Poison { bytes: bytes.clone(), value });
            let run = self.try_control(&Conditions { watches_stores: true, ..poisoned })?;
            if run.is_some_and(|run| run.stores.has(place)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
