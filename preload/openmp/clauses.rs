//! Finding the `map` clause that a copy or an allocation is for.

use std::collections::HashMap;
use std::ffi::CStr;

use crate::openmp::map_entry::MapEntry;
use crate::shared::openmp_abi::{Maps, map};

/// The `map` clauses of a construct.
pub(super) struct Clauses {
    maps: Maps,
    count: u32,
    /// They are read when they are first needed, since most launches neither copy nor allocate.
    entries: Option<Vec<Mapped>>,
    /// What user-defined mappers have added, by address, with the index of the entry that has the mapper.
    components: HashMap<usize, (usize, Mapped)>,
    mapped_last: Option<usize>,
}

struct Mapped {
    entry: MapEntry,
    /// See [`Clause::base`]. It is read before any copy can overwrite a pointer.
    base: usize,
}

/// What a construct says of some of the host's data.
#[derive(Clone, Copy)]
pub(super) struct Clause {
    /// It is empty if the compiler gives none.
    pub(super) name: &'static CStr,
    /// What a user-defined mapper of that variable calls the data, or nothing.
    pub(super) component: &'static CStr,
    /// The start of the variable. It is only worked out for data that the construct may copy back.
    pub(super) base: usize,
    /// Whether that is the present value of a pointer, which may have had another when the data was mapped.
    pub(super) is_indirect: bool,
}

impl Clauses {
    /// # Safety
    /// The arrays have `count` entries for as long as the result lives.
    pub(super) unsafe fn new(maps: Maps, count: u32) -> Self {
        Self { maps, count, entries: None, components: HashMap::new(), mapped_last: None }
    }

    /// A user-defined mapper has added `component`.
    pub(super) fn add_component(&mut self, component: MapEntry) {
        // A mapper starts with the variable itself, and goes on to what that leads to.
        let is_owner = |Mapped { entry, .. }: &Mapped| {
            entry.has_mapper && (entry.holds(component.begin) || entry.holds(component.base))
        };
        self.mapped_last = self.entries().iter().position(is_owner).or(self.mapped_last);
        if let Some(owner) = self.mapped_last.filter(|_| component.holds(component.begin)) {
            self.components.insert(component.begin, (owner, Mapped::new(component)));
        }
    }

    /// That of the entry that has brought the host's data at `addr`: by its mapper, or else as the smallest that holds it.
    pub(super) fn find(&mut self, addr: usize) -> Option<Clause> {
        self.entries();
        let entries = self.entries.as_deref()?;
        let (index, mapped, component) = if let Some((owner, it)) = self.components.get(&addr) {
            (*owner, it, it.entry.name)
        } else {
            let index = smallest_holder(entries, addr).or_else(|| strided_array(entries, addr))?;
            (index, &entries[index], c"")
        };
        let entry = &entries[index].entry;
        let earlier = entries[..index].iter().map(|it| &it.entry);
        let named = if entry.is_named() { Some(entry) } else { entry.descriptor_among(earlier) };
        Some(Clause {
            name: named.map_or(c"", |it| it.name),
            component,
            base: mapped.base,
            is_indirect: mapped.entry.has(map::PTR_AND_OBJ),
        })
    }

    /// Whether the construct may copy back some of a new allocation for the `len` bytes at `addr`, without having filled all of it.
    pub(super) fn may_return_unfilled(&mut self, addr: usize, len: usize) -> bool {
        let all = self.entries();
        let entries = || all.iter().map(|it| &it.entry);
        let fills =
            |it: &MapEntry| it.has(map::TO) && !it.has_mapper && it.begin == addr && it.size >= len;
        let may_return = |it: &MapEntry| it.has_mapper || it.has(map::FROM) && !it.has(map::TO);
        entries().any(may_return) && !entries().any(fills)
    }

    fn entries(&mut self) -> &[Mapped] {
        self.entries.get_or_insert_with(|| {
            // SAFETY: the caller of `new` vouches for the arrays.
            unsafe { MapEntry::list(self.maps, self.count) }.into_iter().map(Mapped::new).collect()
        })
    }
}

impl Mapped {
    fn new(entry: MapEntry) -> Self {
        // The base of a member is that of its structure, whose layout is no part of a result.
        let is_whole_member = entry.parent().is_some()
            && !entry.has(map::PTR_AND_OBJ)
            && !entry.name.to_bytes().iter().any(|letter| b"[(".contains(letter));
        let has_base = entry.has(map::FROM) && !is_whole_member;
        let base = has_base.then(|| entry.variable_start()).flatten().unwrap_or(entry.begin);
        Self { entry, base }
    }
}

fn smallest_holder(entries: &[Mapped], addr: usize) -> Option<usize> {
    let holders = (0..entries.len()).filter(|&index| entries[index].entry.holds(addr));
    holders.min_by_key(|&index| {
        let entry = &entries[index].entry;
        (entry.size, !entry.has(map::FROM), !entry.is_named())
    })
}

/// The entry for a section with a stride has no address but its array's.
fn strided_array(entries: &[Mapped], addr: usize) -> Option<usize> {
    let is_below = |it: &Mapped| it.entry.has(map::NON_CONTIGUOUS) && it.entry.base <= addr;
    (0..entries.len()).filter(|&it| is_below(&entries[it])).max_by_key(|&it| entries[it].entry.base)
}

impl MapEntry {
    fn holds(&self, addr: usize) -> bool {
        self.bits & (map::LITERAL | map::ATTACH | map::NON_CONTIGUOUS) == 0
            && addr.wrapping_sub(self.begin) < self.size
    }
}
