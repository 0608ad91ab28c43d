//! Telling what the program's own threads wrote during a launch, as one that loads the next batch into pinned memory does.

use super::regions::Regions;
use crate::error::Result;
use crate::recording::{Launch, Region};
use crate::support::bytes;
use crate::verify::{ByteSet, Place, Verification};

/// Takes out the differences in memory that the host can write to, that no pointer leads to, and that the run has left alone.
/// Returns those allocations.
///
/// A kernel may also get there by an offset. So only a run of the recorded kernel shows that it was the host that wrote.
pub(super) fn set_aside(
    launch: &Launch,
    regions: &Regions,
    verification: &mut Verification,
) -> Result<ByteSet> {
    let places: Vec<_> = verification.differences().iter().map(|it| it.place().clone()).collect();
    let addrs: Vec<_> = places.iter().filter_map(Place::addr).collect();
    let mut set_aside = ByteSet::default();
    for region in launch.left_to_host(&addrs)? {
        if let Some(place) = places.iter().find(|place| place.addr() == region.addr())
            && holds_input(region, regions)?
        {
            verification.leave_out(region)?;
            set_aside.append(place, std::iter::once(0..region.len()).collect());
        }
    }
    Ok(set_aside)
}

fn holds_input(region: &Region, regions: &Regions) -> Result<bool> {
    let (input, mut scratch) = (region.snapshot().before(), Vec::new());
    let memory = regions.find(region.addr().unwrap_or_default(), input.len())?;
    for window in bytes::windows(0..input.len()) {
        let now = bytes::fit(&mut scratch, &window);
        memory.device().shared()?.read(&memory, window.start, now)?;
        if !input.matches(window.start, now)? {
            return Ok(false);
        }
    }
    Ok(true)
}
