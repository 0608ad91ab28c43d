//! Following the program's `map` clauses: what each allocation is called, and what it starts with.
//!
//! New memory holds whatever was there before: the last launch's answer, or the freed heap. So it is zeroed
//! as it is allocated. Any later, another thread might have written to it.

use std::cell::Cell;
use std::ffi::{c_int, c_long, c_void};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr;

use crate::openmp::guest::Guest;
use crate::openmp::map_entry::MapEntry;
use crate::shared::openmp_abi::{KernelArgs, Location, Maps, map};
use crate::shared::protocol::{Label, Span};

/// Why this thread allocates or copies, if it does now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Any other call of the program's. It may allocate memory that the host writes to directly.
    Program,
    /// For `omp_target_alloc`.
    Explicit,
    /// For a copy from one device to another, which the runtime may take through the host.
    Relay,
    /// For a private copy that only one launch uses.
    Private,
    /// For `map` clauses, which may leave some of it as it is.
    Map,
    /// It is all overwritten at once, or is gone before any launch is recorded. Only a result can show what it held.
    Unseen,
    /// It is this library's own doing, and not followed.
    Ours,
}

thread_local! {
    static PURPOSE: Cell<Purpose> = const { Cell::new(Purpose::Program) };
    /// The sections that user-defined mappers have added to the construct that is being followed, if one is.
    static SECTIONS: Cell<Option<ManuallyDrop<Vec<Section>>>> = const { Cell::new(None) };
}

/// Mapped data that does not begin where the pointer to it points.
struct Section {
    base: usize,
    begin: usize,
}

impl Section {
    fn of(entry: &MapEntry) -> Option<Self> {
        if entry.begin == 0 || entry.bits & (map::LITERAL | map::PRIVATE) != 0 {
            return None;
        }
        let base = entry.variable_start()?;
        (base != 0 && base != entry.begin).then_some(Self { base, begin: entry.begin })
    }
}

/// A user-defined mapper has added `entry` to the construct that this thread is in.
pub(crate) fn note_component(entry: &MapEntry) {
    if let Some(mut sections) = SECTIONS.take() {
        sections.extend(Section::of(entry));
        SECTIONS.set(Some(sections));
    }
}

impl Purpose {
    pub(crate) fn current() -> Self {
        PURPOSE.get()
    }

    pub(crate) fn during<T>(self, work: impl FnOnce() -> T) -> T {
        let outer = PURPOSE.replace(self);
        let result = work();
        PURPOSE.set(outer);
        result
    }
}

impl Guest {
    /// Calls `begin`, which maps the first `count` entries of `maps` to `device`.
    ///
    /// # Safety
    /// The arrays have that many entries.
    pub(crate) unsafe fn follow_mapping(
        &self,
        device: i64,
        maps: Maps,
        count: u32,
        begin: impl FnOnce(),
    ) {
        // SAFETY: the caller vouches for the arrays.
        let entries = unsafe { MapEntry::list(maps, count) };
        let is_copied = |it: &MapEntry| {
            it.size == 0 || it.has(map::TO) && !it.has_mapper && it.parent().is_none()
        };
        let since = self.state().memory.allocations();
        let outer = SECTIONS
            .replace(Some(ManuallyDrop::new(entries.iter().filter_map(Section::of).collect())));
        if entries.iter().all(is_copied) { Purpose::Unseen } else { Purpose::Map }.during(begin);
        let sections = SECTIONS.replace(outer).map(ManuallyDrop::into_inner).unwrap_or_default();

        let Ok(device) = self.runtime.resolve_device(device).try_into() else { return };
        for Section { base, begin } in sections {
            // SAFETY: this only looks the address up.
            let addr = unsafe { (self.runtime.mapped_addr)(begin, device) };
            self.state()
                .memory
                .add_base((device, addr), addr.wrapping_sub(begin).wrapping_add(base));
        }
        if self.state().memory.allocations() != since {
            self.name_allocations(device, &entries, since);
        }
        if entries.iter().any(|entry| entry.has(map::RETURN_PARAM)) {
            self.state().memory.note_exposed_address();
        } else if self.state().memory.writes.has_fresh() {
            // clang 22 asks to attach every pointer, and the runtime does so for those that are on the device.
            // SAFETY: this only looks the address up.
            let is_on_device =
                |addr| addr != 0 && unsafe { (self.runtime.mapped_addr)(addr, device) } != 0;
            let attached = entries.iter().filter(|it| {
                it.has_mapper
                    || it.has(map::PTR_AND_OBJ)
                    || it.has(map::ATTACH) && is_on_device(it.base)
            });
            let ranges: Vec<_> = attached.map(MapEntry::reach).collect();
            self.state().memory.writes.expose(&ranges);
        }
    }

    /// Takes note that a kernel has run on `device` with `args`, or with arguments of an unknown layout.
    ///
    /// # Safety
    /// They are the program's own, and its call has not returned.
    pub(crate) unsafe fn follow_launch(&self, device: c_int, args: Option<&KernelArgs>) {
        let memory = &mut self.state().memory;
        match args {
            _ if !memory.writes.has_fresh() => {}
            Some(args) => {
                // SAFETY: the arrays have as many entries as the arguments say.
                let entries = unsafe {
                    MapEntry::list(Maps { names: ptr::null_mut(), ..args.maps }, args.count)
                };
                memory.note_launch(device, &entries);
            }
            None => memory.writes.doubt_all(),
        }
    }

    /// For the allocations after number `since`, which `entries` have made.
    fn name_allocations(&self, device: c_int, entries: &[MapEntry], since: u64) {
        let describe = |entry: &MapEntry, label| {
            // SAFETY: this only looks the address up.
            let addr = unsafe { (self.runtime.mapped_addr)(entry.begin, device) };
            self.state().memory.describe((device, addr), since, entry, label);
        };
        for (index, entry) in entries.iter().enumerate() {
            if entry.size == 0 || entry.begin == 0 || entry.bits & map::NOT_MAPPED != 0 {
                continue;
            }
            let (name, parent) =
                (entry.owned_name(), entry.parent().and_then(|index| entries.get(index)));
            match (entry.is_named(), parent, entry.has(map::PTR_AND_OBJ)) {
                (true, Some(_), false) => describe(entry, Label::Member { name }),
                (true, ..) => describe(entry, Label::Whole { name }),
                (false, Some(parent), true) => {
                    let descriptor = entry.descriptor_among(entries[..index].iter());
                    describe(
                        entry,
                        descriptor.map_or(Label::None, |it| Label::Whole { name: it.owned_name() }),
                    );
                    // Otherwise the parent is the structure that holds the descriptor.
                    if descriptor.is_some_and(|it| it.name == parent.name) {
                        describe(parent, Label::Descriptor { name: parent.owned_name() });
                    }
                }
                (false, ..) => describe(entry, Label::None),
            }
        }
    }

    /// Whether the runtime gives kernels the host's own memory in place of copies, as it may on AMD's APUs.
    pub(crate) fn is_zero_copy(&self, location: Location, device: c_int) -> bool {
        static UNMAPPED: u64 = 0;
        let addr = (&raw const UNMAPPED).expose_provenance();
        Purpose::Ours.during(|| {
            self.runtime.map_briefly(location, device, Span { addr, len: size_of_val(&UNMAPPED) })
        }) == addr
    }

    /// # Safety
    /// The device has just allocated `span`, and nothing else knows of it yet.
    pub(crate) unsafe fn zero_allocation(&self, device: c_int, span: Span) -> bool {
        const PIECE: usize = 16 << 20;
        if self.state().images.is_host(device) {
            // SAFETY: the host plugin's memory is from `malloc`, and the caller says that it is unused.
            unsafe { zero_on_host(span) };
            return true;
        }
        // A runtime that prints its steps would print ours. A GPU's memory holds nothing of the host's.
        if self.state().is_logging {
            return false;
        }
        let zeros = vec![0_u8; span.len.min(PIECE)];
        Purpose::Ours.during(|| {
            (0..span.len).step_by(PIECE).all(|offset| {
                let from = Span {
                    addr: zeros.as_ptr().expose_provenance(),
                    len: PIECE.min(span.len - offset),
                };
                // SAFETY: the copy is from the vector to a part of the allocation.
                unsafe { self.runtime.write(device, span.addr + offset, from) }
            })
        })
    }
}

/// Whole pages that are not in memory are given back to the system instead of written, so that they take none until they are
/// used. Those that are stay there, or the next kernel would be slowed by faults that it does not have alone.
///
/// # Safety
/// `span` is private, anonymous memory that nothing uses.
unsafe fn zero_on_host(Span { addr, len }: Span) {
    const SC_PAGESIZE: c_int = 30;
    const MADV_DONTNEED: c_int = 4;
    /// Less is written sooner than the system is asked about it.
    const MIN_DISCARDED: usize = 64 << 10;
    unsafe extern "C" {
        safe fn sysconf(name: c_int) -> c_long;
        fn madvise(addr: *mut c_void, len: usize, advice: c_int) -> c_int;
        fn mincore(addr: *mut c_void, len: usize, is_resident: *mut u8) -> c_int;
    }
    let at = ptr::with_exposed_provenance_mut::<c_void>;
    // SAFETY: each part lies in the span, which the caller lets us overwrite.
    let write =
        |part: Range<usize>| unsafe { at(part.start).cast::<u8>().write_bytes(0, part.len()) };
    let (page, end) = (usize::try_from(sysconf(SC_PAGESIZE)).unwrap_or(MIN_DISCARDED), addr + len);
    let pages = addr.next_multiple_of(page)..end - end % page;
    if pages.len() < MIN_DISCARDED {
        return write(addr..end);
    }
    write(addr..pages.start);
    write(pages.end..end);
    let mut states = vec![0_u8; pages.len() / page];
    // SAFETY: the list has a byte for each page. If the call fails, none counts as being in memory.
    unsafe { mincore(at(pages.start), pages.len(), states.as_mut_ptr()) };
    let mut start = pages.start;
    for alike in states.chunk_by(|one, other| one & 1 == other & 1) {
        let part = start..start + alike.len() * page;
        start = part.end;
        // SAFETY: the pages lie in the span, and read as zeros afterwards.
        if alike[0] & 1 == 1 || unsafe { madvise(at(part.start), part.len(), MADV_DONTNEED) } != 0 {
            write(part);
        }
    }
}
