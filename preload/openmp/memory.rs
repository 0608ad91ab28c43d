//! The live allocations of each device, and the steps that led to them.

use std::collections::BTreeMap;
use std::ffi::c_int;

use crate::common::journal::Journal;
use crate::common::steps::Steps;
use crate::openmp::associations::{Associations, Key};
use crate::openmp::bases::Bases;
use crate::openmp::map_entry::MapEntry;
use crate::openmp::writes::{Reach, Writes};
use crate::shared::protocol::{Allocation, HostAccess, Label, Span, Trace};

/// OMPT does not tell. This is what the host plugin gives, and what LLVM's recorder rounds to.
const ALIGNMENT: u64 = 16;

#[derive(Default)]
pub(crate) struct Memory {
    live: BTreeMap<Key, Live>,
    pub(crate) writes: Writes,
    pub(crate) journal: Journal,
    /// Whether the program has got a device address from `omp_target_alloc`, which it may hand to any library.
    pub(crate) has_explicit_allocation: bool,
    /// Whether the program has asked for an asynchronous copy from one device address to another.
    pub(crate) has_async_relay: bool,
    pub(crate) associations: Associations,
    allocations: u64,
    frees: u64,
    pub(crate) steps: Steps,
}

struct Live {
    number: u64,
    len: usize,
    label: Label,
    /// Whether it is from `omp_target_alloc`.
    is_explicit: bool,
    /// How far it is from the host's memory that it stands for, if that is known.
    distance: Option<usize>,
    bases: Bases,
    /// The host's address that it was allocated for, or 0.
    original: usize,
    /// Whether any of it was copied from elsewhere than its original, as an attached pointer is.
    has_foreign_upload: bool,
}

/// The allocation that some device memory lies in.
pub(super) struct Holder<'a> {
    pub(super) span: Span,
    live: &'a Live,
}

/// An allocation that a pointer may lead into.
#[derive(Clone)]
pub(super) struct Pointee {
    pub(super) number: u64,
    pub(super) span: Span,
    pub(super) label: Label,
    pub(super) original: usize,
}

impl Holder<'_> {
    pub(super) fn number(&self) -> u64 {
        self.live.number
    }

    pub(super) fn may_have_attached_pointers(&self) -> bool {
        self.live.has_foreign_upload
    }

    /// `base`, if a pointer to it may have that value on the device, and else the value that it was mapped with.
    pub(super) fn confirm_base(&self, base: usize) -> usize {
        let (bases, is_followed) = (self.live.bases.as_slice(), self.live.distance.is_some());
        let is_inside = base.wrapping_sub(self.span.addr) < self.span.len;
        if is_inside || !is_followed || bases.contains(&base) {
            return base;
        }
        bases.last().copied().unwrap_or(self.span.addr)
    }
}

impl Live {
    fn as_pointee(&self, addr: usize) -> Pointee {
        let span = Span { addr, len: self.len };
        Pointee { number: self.number, span, label: self.label.clone(), original: self.original }
    }
}

impl Memory {
    pub(crate) fn add(&mut self, device: c_int, span: Span, original: usize, is_explicit: bool) {
        self.has_explicit_allocation |= is_explicit;
        self.allocations += 1;
        self.live.insert(
            (device, span.addr),
            Live {
                number: self.allocations,
                len: span.len,
                label: Label::None,
                is_explicit,
                distance: None,
                bases: Bases::default(),
                original,
                has_foreign_upload: false,
            },
        );
        self.writes.forget(span);
        self.journal.add(HostAccess::Write { span });
        self.steps.push(self.allocations, span.len);
    }

    /// Pinned and shared memory may be freed in the name of another device than its own.
    pub(crate) fn remove(&mut self, device: c_int, addr: usize) {
        let removed = self.live.remove(&(device, addr)).or_else(|| {
            let key = *self.live.keys().find(|key| key.1 == addr)?;
            self.live.remove(&key)
        });
        if let Some(Live { number, len, .. }) = removed {
            self.writes.forget(Span { addr, len });
            self.frees += 1;
            self.steps.push(number, 0);
        }
    }

    pub(super) fn holder_of(&self, (device, addr): Key) -> Option<Holder<'_>> {
        let (&(_, start), live) = self.live.range((device, 0)..=(device, addr)).next_back()?;
        (addr - start < live.len)
            .then_some(Holder { span: Span { addr: start, len: live.len }, live })
    }

    pub(super) fn pointee_at(&self, key: Key) -> Option<Pointee> {
        Some(self.live.get(&key)?.as_pointee(key.1))
    }

    pub(super) fn pointees_of(&self, device: c_int) -> Vec<Pointee> {
        let live = self.live.range((device, 0)..=(device, usize::MAX));
        live.map(|(&(_, addr), live)| live.as_pointee(addr)).collect()
    }

    /// From the start of the lowest allocation to the end of the highest.
    pub(super) fn extent_of(&self, device: c_int) -> Option<Span> {
        let live = self.live.range((device, 0)..=(device, usize::MAX));
        let (&(_, addr), _) = live.clone().next()?;
        let (&(_, last), highest) = live.clone().next_back()?;
        Some(Span { addr, len: last + highest.len - addr })
    }

    /// The host's memory at `from` is being copied to `addr`.
    pub(super) fn note_source_of_upload(&mut self, (device, addr): Key, from: usize) {
        let below = self.live.range_mut((device, 0)..=(device, addr)).next_back();
        if let Some((&(_, start), live)) = below.filter(|(key, live)| addr - key.1 < live.len) {
            live.has_foreign_upload |= from.wrapping_sub(live.original) != addr - start;
        }
    }

    /// Says that `entry` is mapped to `addr`, if the allocation there is later than number `since`.
    pub(crate) fn describe(
        &mut self,
        (device, addr): Key,
        since: u64,
        entry: &MapEntry,
        label: Label,
    ) {
        let below = self.live.range_mut((device, 0)..=(device, addr)).next_back();
        if let Some((&allocation, live)) =
            below.filter(|((_, start), live)| addr - start < live.len && live.number > since)
        {
            live.distance = Some(addr.wrapping_sub(entry.begin));
            self.writes.add_original(allocation.1, entry.host_range());
            if matches!((&live.label, &label), (Label::None, _) | (_, Label::Descriptor { .. })) {
                live.label = label;
            }
        }
    }

    /// The host's `original` now stands for `on_device`, which is not followed if it is OpenMP's own memory.
    pub(crate) fn associate(&mut self, original: Key, on_device: Span) {
        // `map` clauses now lead to memory that none has made.
        self.writes.note_side_channel();
        self.journal.note_side_channel();
        if on_device.len > 0 && !self.overlaps_live(original.0, on_device) {
            self.writes.forget(on_device);
            self.allocations += 1;
            self.associations.add(original, self.allocations, on_device);
        }
    }

    fn overlaps_live(&self, device: c_int, span: Span) -> bool {
        let below =
            self.live.range((device, 0)..(device, span.addr.saturating_add(span.len))).next_back();
        below.is_some_and(|((_, start), live)| start + live.len > span.addr)
    }

    /// Says that a pointer with the value `base` stands for the allocation that holds `addr`.
    pub(crate) fn add_base(&mut self, (device, addr): Key, base: usize) {
        let below = self.live.range_mut((device, 0)..=(device, addr)).next_back();
        if let Some((&(_, start), live)) = below {
            live.bases.add(Span { addr: start, len: live.len }, addr, base);
        }
        self.associations.add_base((device, addr), base);
    }

    /// The start of the first allocation above `addr` that is at this `distance` from its original.
    pub(crate) fn next_at_distance(&self, (device, addr): Key, distance: usize) -> Option<usize> {
        let mut above = self.live.range((device, addr)..=(device, usize::MAX));
        above.find(|(_, live)| live.distance == Some(distance)).map(|(&(_, start), _)| start)
    }

    /// How far the allocation that holds `addr` is from its original, if that is known.
    pub(crate) fn distance_at(&self, (device, addr): Key) -> Option<usize> {
        self.holder_of((device, addr))?.live.distance
    }

    /// A copy from the device memory at `from` has written `to`, which may be the host's.
    pub(crate) fn note_copy_from_device(&mut self, device: c_int, to: Span, from: usize) {
        if self.overlaps_live(device, to) {
            self.writes.note_device_copy(to, from);
        } else {
            self.writes.note_opaque_copy(to);
        }
    }

    /// A fill, or a copy from the host's memory, has written `span`.
    pub(crate) fn note_upload(&mut self, span: Span) {
        self.writes.note_upload(span);
        self.journal.add(HostAccess::Write { span });
    }

    /// The program has learnt the device address of mapped data, and may read or write there by any means.
    pub(crate) fn note_exposed_address(&mut self) {
        self.writes.doubt_all();
        self.journal.note_side_channel();
    }

    /// On the host's own `device`, the program can read and write its memory from `omp_target_alloc` without a call.
    pub(crate) fn note_direct_access(&mut self, device: c_int) {
        for (&(_, addr), live) in self.live.range((device, 0)..=(device, usize::MAX)) {
            if live.is_explicit {
                self.journal.add(HostAccess::Unseen { span: Span { addr, len: live.len } });
            }
        }
    }

    /// A kernel with these `entries` has run on `device`.
    pub(crate) fn note_launch(&mut self, device: c_int, entries: &[MapEntry]) {
        let (allocations, others): (Vec<_>, Vec<_>) = entries
            .iter()
            .filter_map(MapEntry::possible_device_address)
            .partition(|&addr| self.live.contains_key(&(device, addr)));
        self.writes.doubt_reachable(&Reach {
            originals: entries.iter().map(MapEntry::reach).collect(),
            allocations,
            highest_unknown: others.into_iter().max().unwrap_or(0),
        });
    }

    /// By address.
    pub(crate) fn of_device(&self, device: c_int) -> Vec<Allocation> {
        let live = self.live.range((device, 0)..=(device, usize::MAX));
        let live = live.map(|(key, live)| Allocation {
            number: live.number,
            span: Span { addr: key.1, len: live.len },
            label: live.label.clone(),
            undefined: Vec::new(),
            copied: Vec::new(),
            bases: live.bases.to_vec(),
            is_foreign: false,
        });
        // The program may have freed such memory and left it associated.
        let foreign = self
            .associations
            .of_device(device)
            .into_iter()
            .filter(|it| !self.overlaps_live(device, it.span));
        let mut all: Vec<_> = live.chain(foreign).collect();
        all.sort_by_key(|it| it.span.addr);
        for allocation in &mut all {
            allocation.undefined.extend(self.writes.origins().undefined_in(allocation.span));
            allocation.copied.extend(self.writes.origins().copied_in(allocation.span));
        }
        all
    }

    pub(crate) fn allocations(&self) -> u64 {
        self.allocations
    }

    pub(crate) fn frees(&self) -> u64 {
        self.frees
    }

    pub(crate) fn take_trace(&mut self) -> Trace {
        self.steps.take(ALIGNMENT)
    }
}
