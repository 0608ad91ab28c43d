//! The ranges of addresses that a launch's regions are placed in, and keeping those free until then.

use crate::backend::RESERVATION_UNITS;
use crate::device::{Device, Residence};
use crate::error::{Error, Result};
use crate::model::AddrRange;
use crate::os::pages::{self, Reservation};
use crate::recording::Launch;

/// NVIDIA's mapping granularity, and AMD's is less. It stands in where a device's is not known.
const GPU_GRANULARITY: u64 = 2 << 20;

/// Regions that are placed together: from the first byte of the first to the last byte of the last.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub(super) range: AddrRange,
    pub(super) residence: Residence,
}

/// Keeps a launch's addresses free in this process, until [`Regions::place`](super::regions::Regions::place) takes them over. A
/// GPU's granularity cannot be asked before its driver is loaded.
pub(super) fn reserve(launch: &Launch, is_for_gpu: bool) -> Result<Vec<Reservation>> {
    let granularity = if is_for_gpu { GPU_GRANULARITY } else { pages::size() };
    let reserve = |span: AddrRange| {
        let pages = span
            .round_out(granularity)
            .ok_or_else(|| Error::address_taken(span.start(), span.len()));
        Reservation::new(pages?)
    };
    let spans = spans(launch, granularity, false);
    if !is_for_gpu {
        return spans
            .into_iter()
            .map(|span| span.range)
            .chain(image_extents(launch))
            .map(reserve)
            .collect();
    }
    let mut reservations = Vec::new();
    for group in spans.chunk_by(are_near) {
        // The driver may need the room round the spans too. Only they themselves are worth another start.
        let mut widened =
            RESERVATION_UNITS.iter().rev().filter_map(|&unit| widen(hull(group), unit));
        match widened.find_map(|range| Reservation::new(range).ok()) {
            Some(all) => reservations.push(all),
            None => {
                reservations.extend(
                    group.iter().map(|span| reserve(span.range)).collect::<Result<Vec<_>>>()?,
                );
            }
        }
    }
    Ok(reservations)
}

/// What a driver may need in order to reserve `range` in multiples of `unit`: to align it, one more.
fn widen(range: AddrRange, unit: u64) -> Option<AddrRange> {
    let aligned = range.round_out(unit)?;
    AddrRange::new(aligned.start(), aligned.len().checked_add(unit)?)
}

/// Whether a reservation for one of two spans may stand in the way of one for the other.
pub(super) fn are_near(lower: &Span, higher: &Span) -> bool {
    let [.., unit] = RESERVATION_UNITS;
    widen(lower.range, unit)
        .zip(widen(higher.range, unit))
        .is_some_and(|(lower, higher)| lower.overlaps(higher))
}

/// From the first of some ascending spans to the last.
pub(super) fn hull(spans: &[Span]) -> AddrRange {
    let (start, end) = (spans[0].range.start(), spans[spans.len() - 1].range.end());
    AddrRange::new(start, end.get() - start.get()).expect("the range ends where a span does")
}

/// Where those images were that the host can load at an address.
pub(super) fn image_extents(launch: &Launch) -> impl Iterator<Item = AddrRange> {
    launch
        .images()
        .iter()
        .filter(|image| launch.is_captured() && !image.is_replacement)
        .filter_map(|image| image.extent)
}

/// A launch's ascending spans on a device.
pub(super) fn on(device: &Device, launch: &Launch) -> Vec<Span> {
    spans(launch, device.va_granularity().unwrap_or(GPU_GRANULARITY), device.can_pin())
}

/// Regions are unaligned, so those that share a page are one span. So are those on adjacent pages, if both or neither are pinned.
fn spans(launch: &Launch, granularity: u64, can_pin: bool) -> Vec<Span> {
    let mut spans: Vec<Span> = Vec::new();
    for region in launch.regions() {
        let Some(range) = region.range().filter(|range| !range.is_empty()) else { continue };
        let residence =
            if can_pin && launch.is_pinned(region) { Residence::Pinned } else { Residence::Device };
        let first_page = range.start().get() / granularity;
        let joins = |last: &mut Span| {
            let next_page = last.range.end().get().div_ceil(granularity);
            first_page < next_page || first_page == next_page && last.residence == residence
        };
        let span = Span { range, residence };
        let joined = spans.pop_if(joins).map(|last| Span {
            range: hull(&[last, span]),
            residence: if last.residence == residence { residence } else { Residence::Device },
        });
        spans.push(joined.unwrap_or(span));
    }
    spans
}
