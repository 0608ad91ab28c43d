//! What two recordings show about the bytes that a type calls padding. No code is run here, so only recorded facts count.

use crate::error::Result;
use crate::recording::{Content, Launch};
use crate::verify::survey::is_foreign_address;
use crate::verify::{Offsets, Slack, Window};

/// Takes the padding out of a `window` whose expected bytes are the first run's and whose actual bytes are the second's.
/// Returns whether any of it may be data: a kernel has changed it from its `inputs`, and not to a part of a stack's or a library's address.
///
/// Without `inputs`, the window is of an input itself.
pub(super) fn take_out(
    window: &mut Window<'_>,
    launches: [&Launch; 2],
    inputs: Option<[&Content; 2]>,
) -> Result<bool> {
    let mut padding = Offsets::default();
    window.for_each_differing_slack(|offset, _, slack| {
        if slack != Slack::Opaque {
            padding.push(offset..offset + 1);
        }
    });
    let mut may_be_data = false;
    if let Some(inputs) = inputs
        && padding != Offsets::default()
    {
        let [first, second] =
            inputs.map(|input| input.slice(window.offset, window.actual.len() as u64)?.to_vec());
        let [first, second] = [first?, second?];
        may_be_data =
            padding.ranges(window.offsets()).flat_map(|range| window.indices(range)).any(|index| {
                let is_written =
                    window.expected[index] != first[index] || window.actual[index] != second[index];
                let mut words = launches.into_iter().zip(window.words_at(index));
                is_written && !words.any(|(launch, word)| is_foreign_address(launch, word))
            });
    }
    padding.ranges(window.offsets()).for_each(|range| window.accept(range));
    Ok(may_be_data)
}
