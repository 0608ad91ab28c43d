//! Telling what the program's own threads wrote during a launch, as one that loads the next batch into pinned memory does.

use super::regions::Regions;
use crate::error::{Error, Result};
use crate::recording::{Launch, Region};
use crate::support::bytes;
use crate::verify::Verification;

/// Takes back the differences in memory that the host can write to, that no pointer leads to, and that the run has left alone.
///
/// A kernel may also get there by an offset. So only the recorded launch proves this, and not one that `is_changed`.
pub(super) fn excuse(
    launch: &Launch,
    regions: &Regions,
    is_changed: bool,
    verification: &mut Verification,
) -> Result<()> {
    let differing: Vec<_> =
        verification.differences().iter().filter_map(|it| it.place().addr()).collect();
    let mut left_alone = Vec::new();
    for region in launch.left_to_host(&differing)? {
        if holds_input(region, regions)? {
            left_alone.push(region);
        }
    }
    let names = left_alone
        .iter()
        .filter_map(|it| it.allocations().first()?.name())
        .collect::<Vec<_>>()
        .join("`, `");
    if left_alone.is_empty() || is_changed && verification.differences().len() > left_alone.len() {
        return Ok(());
    }
    if is_changed {
        return Err(Error::Unrecorded {
            reason: format!(
                "all matches but `{names}`, which this kernel leaves alone, and which either the recorded one or the host wrote to; \
                 if a replay of the recorded kernel says that it was the host, give that memory the tolerance `ignore`"
            ),
        });
    }
    verification.leave_out(&left_alone)?;
    verification.notes.push(format!("`{names}` is not compared: the host wrote to it during the launch, and the kernel does not."));
    Ok(())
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
