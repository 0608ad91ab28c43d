//! Saying where the device addresses in a result lead, since the addresses themselves differ from run to run.

use std::collections::HashMap;
use std::ffi::c_int;
use std::ops::RangeInclusive;

use crate::openmp::call::Call;
use crate::openmp::guest::Guest;
use crate::openmp::memory::Pointee;
use crate::openmp::result_log::ResultLog;
use crate::shared::protocol::{Label, Span};
use crate::shared::result_log::{Name, Pointer};
use crate::shared::wire::Wire;

const WORD: usize = size_of::<usize>();

/// The offset and the value of each aligned word of a copy to `addr` in which the `mask` has a changed byte.
pub(super) fn written_words(
    bytes: &[u8],
    mask: &[u8],
    addr: usize,
) -> impl Iterator<Item = (usize, usize)> {
    let first = (addr.wrapping_neg() % WORD).min(bytes.len());
    let is_changed = |offset: usize| mask[offset / 8] >> (offset % 8) & 1 == 1;
    let words = bytes[first..].as_chunks::<WORD>().0.iter().map(|it| usize::from_le_bytes(*it));
    let words = (first..).step_by(WORD).zip(words);
    words.filter(move |&(offset, _)| (offset..offset + WORD).any(is_changed))
}

impl Guest {
    /// The encoded [`Pointer`] for each of the `words` that is an address in an allocation on `device`.
    pub(super) fn find_pointers(
        &self,
        device: c_int,
        words: impl Iterator<Item = (usize, usize)>,
        call: &mut Call,
        log: &mut ResultLog,
    ) -> Option<Vec<u8>> {
        let live = self.state().memory.extent_of(device);
        let extent = addresses_of(live.into_iter().chain(call.freed.iter().map(|it| it.span)));
        let mut candidates = words.filter(|(_, word)| extent.contains(word)).peekable();
        let mut encoded = Vec::new();
        if candidates.peek().is_none() {
            return Some(encoded);
        }
        let mut pointees = self.state().memory.pointees_of(device);
        pointees.extend(call.freed.iter().cloned());
        let targets = name_all(pointees, call);
        for (offset, word) in candidates {
            let below = &targets[..targets.partition_point(|it| it.span.addr <= word)];
            if let Some(target) = below.last().filter(|it| word <= it.span.end()) {
                let name = log.number_of_name(&target.name)?;
                let target_offset = word - target.span.addr;
                Pointer { offset, name, ordinal: target.ordinal, target_offset }.put(&mut encoded);
            }
        }
        Some(encoded)
    }
}

/// An allocation, as another run knows it too.
struct Target {
    span: Span,
    name: Name,
    ordinal: u32,
}

/// From the lowest of the `spans` to just past the highest.
fn addresses_of(spans: impl Iterator<Item = Span>) -> RangeInclusive<usize> {
    let widen = |(start, end): (usize, usize), it: Span| (start.min(it.addr), end.max(it.end()));
    let (start, end) = spans.fold((usize::MAX, 0), widen);
    start..=end
}

/// By address.
fn name_all(mut pointees: Vec<Pointee>, call: &mut Call) -> Vec<Target> {
    pointees.sort_by_key(|it| it.number);
    let mut counts = HashMap::<Name, u32>::new();
    let mut targets = Vec::new();
    for Pointee { span, label, original, .. } in pointees {
        let clause = match label {
            Label::Whole { name } | Label::Member { name } | Label::Descriptor { name } => {
                Some(name)
            }
            // The allocations of a launch that is not recorded have no labels.
            Label::None => {
                let clause = call.clauses.as_mut().and_then(|it| it.find(original));
                clause.map(|it| it.name.to_string_lossy().into_owned())
            }
        };
        let mapped = |clause| Name::Mapped { clause, component: String::new() };
        let name = clause.filter(|it| !it.is_empty()).map_or(Name::None, mapped);
        let count = counts.entry(name.clone()).or_default();
        *count += 1;
        targets.push(Target { span, name, ordinal: *count });
    }
    for target in targets.iter_mut().filter(|it| counts[&it.name] == 1) {
        target.ordinal = 0;
    }
    targets.sort_by_key(|it| it.span.addr);
    targets
}
