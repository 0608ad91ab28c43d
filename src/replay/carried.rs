//! Taking what one run has left into the input of the next, which may be in another worker.

use super::bindings::{Bindings, Unrecorded, read_all};
use super::relocation::Relocation;
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};
use crate::support::bytes;
use crate::verify::{Binding, Deviation, flip};

/// How a replay's state differs from the recorded one. Its pointers are recorded addresses, so that it fits any worker.
#[derive(Clone, Debug, Default)]
pub(crate) struct Carried {
    pub(crate) recorded: Deviation,
    /// The same for the variables that only the loaded images have, from their initial values. They count as lying back to back from address 0.
    pub(crate) unrecorded: Deviation,
}

impl Carried {
    pub(crate) fn is_empty(&self) -> bool {
        self.recorded.is_empty() && self.unrecorded.is_empty()
    }

    /// Returns where the payload's second part starts, and the payload.
    pub(super) fn pack(&self) -> (usize, Vec<u8>) {
        let mut payload = Vec::new();
        let boundary = self.recorded.pack(&mut payload);
        self.unrecorded.pack(&mut payload);
        (boundary, payload)
    }

    pub(super) fn unpack(boundary: usize, payload: &[u8]) -> Result<Self> {
        let (recorded, unrecorded) = payload.split_at(boundary.min(payload.len()));
        Ok(Self {
            recorded: Deviation::unpack(recorded)?,
            unrecorded: Deviation::unpack(unrecorded)?,
        })
    }
}

impl Bindings {
    /// The recorded addresses of all that is restored and has a recorded result.
    pub(super) fn compared_ranges(&self) -> Vec<AddrRange> {
        let compared = self.recorded.iter().filter(|it| it.part.snapshot.after().is_some());
        AddrRange::merge(compared.filter_map(|it| it.part.range()))
    }

    /// Makes memory, which has just been restored, deviate from the recorded input as `carried` says.
    pub(super) fn carry_in(&self, carried: &Carried) -> Result<()> {
        let mut scratch = Vec::new();
        for binding @ Binding { part, memory } in &self.recorded {
            for (window, range) in part.windows() {
                if carried.recorded.first_in(range).is_some() {
                    let content = bytes::fit(&mut scratch, &window);
                    part.snapshot.before().read(window.start, content)?;
                    carried.recorded.apply(range, content);
                    self.move_pointers(binding, window.start, content)?;
                    memory.device().shared()?.write(memory, window.start, content)?;
                }
            }
        }
        for (range, Unrecorded { memory, initial, .. }) in self.unrecorded_back_to_back() {
            if carried.unrecorded.first_in(range).is_some() {
                let mut content = initial.clone();
                carried.unrecorded.apply(range, &mut content);
                memory.device().shared()?.write(memory, 0, &content)?;
            }
        }
        Ok(())
    }

    /// How memory deviates from the recorded result. `back` leads from the present addresses to the recorded ones.
    pub(super) fn recorded_deviation(&self, back: &Relocation) -> Result<Deviation> {
        let mut deviation = Deviation::default();
        let mut scratch = [Vec::new(), Vec::new()];
        for binding @ Binding { part, memory } in &self.recorded {
            let Some(result) = part.snapshot.after() else { continue };
            for (window, range) in part.windows() {
                let [actual, recorded] = scratch.each_mut().map(|it| bytes::fit(it, &window));
                memory.device().shared()?.read(memory, window.start, actual)?;
                if result.matches(window.start, actual)? {
                    continue;
                }
                result.read(window.start, recorded)?;
                if part.value_type().may_hold_pointers() {
                    // A pointer that is the recorded one, moved, is no deviation. Any other word has to be compared as a recorded address.
                    self.excuse_moved_pointers(binding, window.start, recorded, actual);
                    let addr = memory.range_at(window.start, 0)?.start();
                    back.apply_to_other_words(addr, actual, recorded)
                        .map_err(|_| cannot_carry(&part.place.to_string()))?;
                }
                flip(actual, recorded);
                deviation.flip(range.start(), actual);
            }
        }
        Ok(deviation)
    }

    /// How the variables that the recording lacks deviate from their initial values.
    pub(super) fn unrecorded_deviation(&self, back: &Relocation) -> Result<Deviation> {
        let mut deviation = Deviation::default();
        for (range, Unrecorded { name, memory, initial }) in self.unrecorded_back_to_back() {
            let mut actual = read_all(memory)?;
            // Nothing would move a pointer in there to its target in the next worker.
            if !matches!(back.apply_to_other_words(memory.addr(), &mut actual, initial), Ok(0)) {
                let name = name.as_deref().unwrap_or("without a symbol");
                return Err(cannot_carry(&format!("new variable `{name}`")));
            }
            flip(&mut actual, initial);
            deviation.flip(range.start(), &actual);
        }
        Ok(deviation)
    }

    fn unrecorded_back_to_back(&self) -> impl Iterator<Item = (AddrRange, &Unrecorded)> {
        self.unrecorded.iter().scan(DeviceAddr::new(0), |next, variable| {
            let range = AddrRange::new(*next, variable.memory.len())?;
            *next = range.end();
            Some((range, variable))
        })
    }
}

fn cannot_carry(place: &str) -> Error {
    Error::CannotTell {
        reason: format!(
            "the kernel leaves a pointer in the {place} that cannot be carried to the next launch, as its target has no recorded \
             address or has moved; store an index instead, or record the rebuilt program"
        ),
        setting: None,
    }
}
