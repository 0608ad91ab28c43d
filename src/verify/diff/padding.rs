//! What two recordings show about the bytes that a type calls padding. No code is run here, so only recorded facts count.

use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr};
use crate::recording::{Content, Launch};
use crate::verify::{Offsets, Window};

/// Takes the padding out of a `window` whose expected bytes are the first run's and whose actual bytes are the second's.
/// Returns whether any of it may be data: a kernel has changed it from its `inputs`, and not to a part of an address of its process.
///
/// Without `inputs`, the window is of an input itself.
pub(super) fn take_out(
    window: &mut Window<'_>,
    launches: [&Launch; 2],
    inputs: Option<[&Content; 2]>,
) -> Result<bool> {
    let [padding, _] = window.differing_slack();
    let mut written = Offsets::default();
    if let Some(inputs) = inputs
        && !padding.is_empty()
    {
        for (input, result) in inputs.into_iter().zip([&*window.expected, window.actual]) {
            let input = input.slice(window.offset, result.len() as u64)?.to_vec()?;
            written =
                written.union(&Offsets::where_true(window.offset, &input, result, |a, b| a != b));
        }
        let addresses = window.words_where(|first, second| {
            ends_like_address(launches[0], first) || ends_like_address(launches[1], second)
        });
        written = written.intersection(&padding).without(&addresses);
    }
    window.accept_all(&padding);
    Ok(!written.is_empty())
}

/// Whether the upper half of `word` is that of an address which the recorded process had. A member may have overwritten the lower.
fn ends_like_address(launch: &Launch, word: u64) -> bool {
    const HALF: u64 = 1 << 32;
    let alike = AddrRange::new(DeviceAddr::new(word - word % HALF), HALF);
    word >= 1 << 46
        && alike.is_some_and(|range| range.parts_in(&launch.address_space).next().is_some())
}
