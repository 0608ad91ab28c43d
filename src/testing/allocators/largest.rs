//! Finding the longest block that a new allocator gives. Asking for it again later shows the smallest leak.

use super::AllocatorConformance;
use super::case::Bench;
use super::operation::Request;
use super::referee::Referee;
use super::subject::Factory;
use crate::support::bisect::bisect;
use crate::testing::Counterexample;

pub(super) fn find(
    settings: &AllocatorConformance,
    factory: &dyn Factory,
) -> Result<u64, Counterexample> {
    let most = settings.max_len.min(settings.memory_size);
    let least = most.div_ceil(4);
    // With this, the referee takes a refusal of `least` for a fault, and of nothing longer.
    let bench = Bench { settings, factory, largest: least };
    let is_granted = |len| {
        let request = Request { len, align: settings.usual_align() };
        Referee::watch(&bench, &bench.mock(None), |referee| referee.allocate(None, 0, request))
    };
    is_granted(least)?;
    if is_granted(most)? {
        return Ok(most);
    }
    let shortest_refused = bisect(least, most, |len| is_granted(len).map(|granted| !granted))?;
    Ok(shortest_refused - 1)
}
