//! What the recording says about the launch that is being judged.

use std::iter;

use crate::error::Result;
use crate::image::ImageKind;
use crate::model::{AddrRange, ValueType};
use crate::recording::{Allocation, Format, Launch};
use crate::support::bytes;
use crate::verify::{ByteSet, Offsets, Part, Place, Slack};

/// The size of a value, in memory that is no array of one type of number.
const UNTYPED_LEN: u64 = 4;

#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    pub(super) launch: &'a Launch,
    pub(super) is_relocated: bool,
}

impl Case<'_> {
    /// All bytes of all allocations.
    pub(super) fn allocated(self) -> ByteSet {
        let mut all = ByteSet::default();
        for allocation in self.launch.allocations() {
            all.append(&Place::of(allocation), iter::once(0..allocation.len()).collect());
        }
        all
    }

    /// The bytes that nothing can have written before the launch.
    pub(super) fn undefined(self) -> ByteSet {
        let mut undefined = ByteSet::default();
        for allocation in self.launch.allocations() {
            undefined.append(&Place::of(allocation), allocation.undefined().collect());
        }
        undefined
    }

    /// The values of the input that are zero, that nothing was seen to write, and that an earlier kernel may have written.
    ///
    /// A buffer of the SDK starts with zeros, and a global with its initial value, so neither has any.
    pub(super) fn unconfirmed_zeros(self) -> Result<ByteSet> {
        let mut zeros = ByteSet::default();
        for region in self.launch.regions() {
            let has_allocations = !region.allocations().is_empty();
            if has_allocations && !self.launch.is_captured() {
                continue;
            }
            for (index, part) in Part::in_region(region)?.iter().enumerate() {
                let candidates = match region.allocations().get(index) {
                    Some(allocation) => unconfirmed_in(allocation),
                    None if has_allocations => continue,
                    None => iter::once(0..part.len()).collect(),
                };
                zeros.append(&part.place, zero_values_in(part, &candidates)?);
            }
        }
        Ok(zeros)
    }

    /// All slack of a `wanted` kind in the places that `set` has bytes of.
    pub(super) fn slack_beside(self, set: &ByteSet, wanted: fn(Slack) -> bool) -> Result<ByteSet> {
        let mut found = ByteSet::default();
        for part in self.parts_of(set)? {
            let mut offsets = Offsets::default();
            if let Some(layout) = &part.layout {
                layout.for_each_slack(0..part.len(), |range, slack| {
                    if wanted(slack) {
                        offsets.push(range);
                    }
                });
            }
            found.append(&part.place, offsets);
        }
        Ok(found)
    }

    /// The bytes of `set` that the recorded launch has changed.
    pub(super) fn changed_among(self, set: &ByteSet) -> Result<ByteSet> {
        self.select(set, |_| 1, |before, after| before != after)
    }

    /// The bytes of `set` that belong to a value that the recorded launch has changed.
    pub(super) fn in_changed_values(self, set: &ByteSet) -> Result<ByteSet> {
        self.select(set, value_len, |before, after| before != after)
    }

    /// The bytes of `set` in which the recorded launch has left a zero.
    pub(super) fn zero_among(self, set: &ByteSet) -> Result<ByteSet> {
        self.select(set, |_| 1, |_, after| after == 0)
    }

    /// Whether the recording may lack the result of a variable of the recorded image, as LLVM's files do.
    pub(super) fn may_lack_global_results(self) -> bool {
        self.launch.format() != Format::Native
            || self.launch.regions().iter().any(|region| region.allocations().is_empty())
            || self.launch.globals().iter().any(|global| global.snapshot().after().is_none())
    }

    /// Whether an image was supplied to be judged. One that the files lack, or one for another device, only makes the launch run here.
    pub(super) fn judges_image(launch: &Launch) -> bool {
        if launch.changes.image.is_none() {
            return false;
        }
        let recorded = launch.recorded_images.first().and_then(|image| image.kind().ok());
        let supplied = launch.images().first().and_then(|image| image.kind().ok());
        [recorded, Some(ImageKind::Ptx)].contains(&supplied)
    }

    fn parts_of(self, set: &ByteSet) -> Result<Vec<Part>> {
        let mut parts = if set.is_empty() { Vec::new() } else { Part::all(self.launch)? };
        parts.retain(|part| set.get(&part.place).is_some());
        Ok(parts)
    }

    /// The bytes of `set` in each `unit` of which `holds` is true of a byte, as it was before and after the recorded launch.
    fn select(
        self,
        set: &ByteSet,
        unit: fn(&Part) -> u64,
        holds: impl Fn(u8, u8) -> bool,
    ) -> Result<ByteSet> {
        let mut selected = ByteSet::default();
        let mut scratch = [Vec::new(), Vec::new()];
        for part @ Part { place, snapshot, .. } in &self.parts_of(set)? {
            let Some(result) = snapshot.after() else { continue };
            for window in bytes::windows(0..snapshot.len()) {
                if set.ranges(place, window.clone()).next().is_some() {
                    let [before, after] = scratch.each_mut().map(|it| bytes::fit(it, &window));
                    snapshot.before().read(window.start, before)?;
                    result.read(window.start, after)?;
                    selected.append(
                        place,
                        Offsets::where_true(window.start, before, after, &holds)
                            .rounded_out(unit(part)),
                    );
                }
            }
        }
        Ok(selected.intersection(set))
    }
}

fn value_len(part: &Part) -> u64 {
    match part.value_type() {
        ValueType::Raw => UNTYPED_LEN,
        number => number.size() as u64,
    }
}

/// The bytes that are neither known to be undefined nor seen to be written.
fn unconfirmed_in(allocation: &Allocation) -> Offsets {
    let known = AddrRange::merge(allocation.undefined.iter().chain(&allocation.copied).copied());
    let rest = allocation.range.without(known);
    rest.into_iter().map(|part| allocation.range.offsets_of(part)).collect()
}

/// Those of the `candidates` that belong to a value of the part's input whose bytes are all zero.
fn zero_values_in(part: &Part, candidates: &Offsets) -> Result<Offsets> {
    let mut written = Offsets::default();
    let mut scratch = Vec::new();
    let input = part.snapshot.before();
    for window in input.stored_ranges()?.into_iter().flat_map(bytes::windows) {
        if candidates.ranges(window.clone()).next().is_some() {
            let content = bytes::fit(&mut scratch, &window);
            input.read(window.start, content)?;
            let not_zero = Offsets::where_true(window.start, content, content, |byte, _| byte != 0);
            written.append(not_zero.rounded_out(value_len(part)));
        }
    }
    Ok(candidates.without(&written))
}
