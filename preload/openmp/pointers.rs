//! Saying where the device addresses in a result lead, since the addresses themselves differ from run to run.

use std::collections::HashMap;
use std::ffi::c_int;
use std::ops::RangeInclusive;

use crate::openmp::call::{Call, Target};
use crate::openmp::guest::Guest;
use crate::openmp::memory::Pointee;
use crate::openmp::result_log::ResultLog;
use crate::shared::protocol::{Label, Span};
use crate::shared::result_log::{Name, Pointer};
use crate::shared::wire::Wire;

const WORD: usize = size_of::<usize>();

/// In a longer copy, only aligned words are looked at.
const MAX_UNALIGNED_LEN: usize = 64 << 10;

/// Each call that gets an address back names all allocations. Those beyond a few count towards a limit, or the cost would be quadratic.
const FEW: usize = 64;
const MAX_NAMED: usize = 4 << 20;

/// What a copy brings.
#[derive(Clone, Copy)]
pub(super) struct Copied<'a> {
    /// Where it goes on the host.
    pub(super) addr: usize,
    pub(super) bytes: &'a [u8],
    /// It has a bit for each byte that it changes.
    pub(super) mask: &'a [u8],
}

impl Copied<'_> {
    /// The offset and the value of each word that is among these `addresses`, and that the copy changes.
    fn words_in(self, addresses: RangeInclusive<usize>) -> impl Iterator<Item = (usize, usize)> {
        let Self { addr, bytes, mask } = self;
        let step = if bytes.len() > MAX_UNALIGNED_LEN { WORD } else { 1 };
        let offsets = (addr.wrapping_neg() % step..bytes.len()).step_by(step);
        let words =
            offsets.map_while(|at| Some((at, usize::from_le_bytes(*bytes[at..].first_chunk()?))));
        let is_changed = |offset: usize| mask[offset / 8] >> (offset % 8) & 1 == 1;
        words
            .filter(move |&(at, word)| addresses.contains(&word) && (at..at + WORD).any(is_changed))
    }
}

impl Guest {
    /// The encoded [`Pointer`] for each word of a copy that the device has written, and that is an address in an allocation on `device`.
    pub(super) fn find_pointers(
        &self,
        device: c_int,
        copied: Copied<'_>,
        call: &mut Call,
        log: &mut ResultLog,
    ) -> Option<Vec<u8>> {
        let extent = if let Some(all) = &call.targets {
            addresses_of(all.first().into_iter().chain(all.last()).map(|it| it.span))
        } else {
            let live = self.state().memory.extent_of(device);
            addresses_of(live.into_iter().chain(call.freed.iter().map(|it| it.span)))
        };
        let mut candidates = copied.words_in(extent).peekable();
        let mut encoded = Vec::new();
        if call.targets.is_none() && candidates.peek().is_some() && log.named_targets < MAX_NAMED {
            let mut pointees = self.state().memory.pointees_of(device);
            pointees.extend(call.freed.iter().cloned());
            log.named_targets += pointees.len().saturating_sub(FEW);
            call.targets = Some(name_all(pointees, call));
        }
        let Some(targets) = &call.targets else { return Some(encoded) };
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
