//! Counting and timing the copies to and from a device, by variable, in a profile.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::c_int;
use std::ptr;
use std::time::Instant;

use crate::openmp::guest::Guest;
use crate::openmp::map_entry::MapEntry;
use crate::shared::board::Times;
use crate::shared::openmp_abi::{Maps, map};
use crate::shared::protocol::{Copied, Span, Variable};

/// The `map` clauses of a construct.
struct Construct {
    maps: Maps,
    count: u32,
    /// They are read at the first copy, since most launches make none.
    entries: Option<Vec<MapEntry>>,
    /// The index of the entry whose user-defined mapper has added the data at each address, and of the last such entry.
    components: HashMap<usize, usize>,
    mapped_last: Option<usize>,
}

thread_local! {
    /// The construct that this thread is in, which lives in a frame of [`in_construct`].
    static CONSTRUCT: Cell<*const RefCell<Construct>> = const { Cell::new(ptr::null()) };
    /// This thread's copy that nothing has timed yet, and its start.
    static UNTIMED: Cell<Option<(&'static Times, Instant)>> = const { Cell::new(None) };
}

/// Calls `work`, whose copies are named after the first `count` entries of `maps`.
///
/// # Safety
/// The arrays have that many entries until `work` returns.
pub(super) unsafe fn in_construct<T>(maps: Maps, count: u32, work: impl FnOnce() -> T) -> T {
    let construct = RefCell::new(Construct {
        maps,
        count,
        entries: None,
        components: HashMap::new(),
        mapped_last: None,
    });
    let outer = CONSTRUCT.replace(&raw const construct);
    let result = work();
    CONSTRUCT.set(outer);
    result
}

fn with_construct<T>(work: impl FnOnce(&mut Construct) -> T) -> Option<T> {
    // SAFETY: the pointer is null, or leads into a frame of this thread that has not returned.
    let construct = unsafe { CONSTRUCT.get().as_ref() }?;
    Some(work(&mut construct.borrow_mut()))
}

/// A user-defined mapper has added `entry` to the construct that this thread is in.
pub(super) fn note_component(component: &MapEntry) {
    with_construct(|construct| {
        // A mapper starts with the variable itself, and goes on to what that leads to.
        let is_owner = |entry: &MapEntry| {
            entry.has_mapper && (entry.holds(component.begin) || entry.holds(component.base))
        };
        let owner = construct.entries().iter().position(is_owner).or(construct.mapped_last);
        construct.mapped_last = owner;
        construct.components.extend(owner.map(|owner| (component.begin, owner)));
    });
}

impl Construct {
    fn entries(&mut self) -> &[MapEntry] {
        // SAFETY: the caller of `in_construct` vouches for the arrays.
        self.entries.get_or_insert_with(|| unsafe { MapEntry::list(self.maps, self.count) })
    }

    /// That of the entry that has brought the host's data at `addr`: by its mapper, or else as the smallest that holds it.
    fn name_of(&mut self, addr: usize) -> Option<String> {
        let by_mapper = self.components.get(&addr).copied();
        let entries = self.entries();
        let holders = (0..entries.len()).filter(|&index| entries[index].holds(addr));
        let smallest =
            || holders.min_by_key(|&index| (entries[index].size, !entries[index].is_named()));
        let index = by_mapper.or_else(smallest)?;
        let entry = &entries[index];
        let named =
            if entry.is_named() { entry } else { entry.descriptor_among(&entries[..index])? };
        Some(named.name.clone())
    }
}

impl MapEntry {
    fn holds(&self, addr: usize) -> bool {
        self.bits & (map::LITERAL | map::ATTACH) == 0 && addr.wrapping_sub(self.begin) < self.size
    }
}

impl Guest {
    /// The runtime begins to copy `on_host` to a device, or to fill it from one.
    pub(super) fn begin_copy(&self, on_host: Span, is_to_device: bool) {
        let variable = match with_construct(|construct| construct.name_of(on_host.addr)) {
            Some(Some(name)) => Variable::Mapped { name },
            Some(None) => Variable::Unnamed,
            None => Variable::Explicit,
        };
        if let Some(counters) = self.link.counters_for(Copied { variable, is_to_device }) {
            counters.count(on_host.len);
            UNTIMED.set(Some((&counters.times, Instant::now())));
        }
    }

    /// The runtime has made that copy if `device` is the host, and else has only queued it.
    pub(super) fn end_copy(&self, device: c_int) {
        if let Some((times, start)) = UNTIMED.take() {
            let time = start.elapsed();
            if self.is_host(device) {
                times.add(time);
            }
        }
    }
}

/// Where the time belongs of the copy that the runtime is handing to CUDA's driver on this thread.
pub(crate) fn take_untimed_copy() -> Option<&'static Times> {
    UNTIMED.take().map(|(times, _)| times)
}
