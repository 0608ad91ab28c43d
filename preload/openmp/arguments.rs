//! Working out the words that the runtime would give a kernel.
//!
//! A mistake here changes the program, so each step mirrors what the runtime does before a launch.

use std::ffi::c_int;
use std::ptr;

use crate::openmp::guest::Guest;
use crate::openmp::map_entry::MapEntry;
use crate::openmp::mapping::Purpose;
use crate::shared::openmp_abi::{Location, map};
use crate::shared::protocol::{Argument, ArgumentKind, Obstacle, Span};

/// A launch's data on its device.
pub(crate) struct Resolver<'a> {
    guest: &'a Guest,
    location: Location,
    device: c_int,
    /// The private copies, which are freed on drop.
    private: Vec<usize>,
    pub(crate) obstacle: Option<Obstacle>,
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(guest: &'a Guest, location: Location, device: c_int) -> Self {
        Self { guest, location, device, private: Vec::new(), obstacle: None }
    }

    /// Whether the runtime will end the program over data that is not `present`, or that reaches beyond
    /// what is mapped. It should then do so in its own words, which differ for a launch.
    pub(crate) fn will_be_refused(&self, entries: &[MapEntry]) -> bool {
        let distance = |addr: usize| {
            // SAFETY: this only looks the address up. It would complain about null.
            let mapped = (addr != 0)
                .then(|| unsafe { (self.guest.runtime.mapped_addr)(addr, self.device) })?;
            (mapped != 0).then(|| mapped.wrapping_sub(addr))
        };
        let mut explicit = entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| entry.bits & map::NOT_MAPPED == 0 && !entry.has_mapper);
        explicit.any(|(index, entry)| {
            let is_mapped_earlier = || {
                entries[..index]
                    .iter()
                    .any(|earlier| entry.begin.wrapping_sub(earlier.begin) <= earlier.size)
            };
            match (
                distance(entry.begin),
                distance(entry.begin.wrapping_add(entry.size.saturating_sub(1))),
            ) {
                (None, None) => {
                    entry.has(map::PRESENT)
                        && !is_mapped_earlier()
                        && self.look_up(entry.begin, entry.size).is_none()
                }
                (first, last) => first != last && !entry.has(map::IMPLICIT),
            }
        })
    }

    /// Allocates and fills the private copies. This comes first, as the only step that can fail.
    ///
    /// # Safety
    /// The entries describe memory of the host.
    pub(crate) unsafe fn copy_private(&mut self, entries: &[MapEntry]) -> Result<(), Obstacle> {
        for entry in entries
            .iter()
            .filter(|entry| entry.has(map::TARGET_PARAM | map::PRIVATE) && !entry.has(map::LITERAL))
        {
            let runtime = &self.guest.runtime;
            let original = if entry.is_private_pointer() {
                Some(entry.base)
            } else {
                entry.has(map::TO).then_some(entry.begin)
            };
            // SAFETY: the copy goes from the entry's memory to an allocation that is as large.
            let is_ready = unsafe {
                let copy =
                    Purpose::Private.during(|| (runtime.allocate)(entry.size.max(1), self.device));
                self.private.push(copy);
                copy != 0
                    && original.is_none_or(|addr| {
                        runtime.write(self.device, copy, Span { addr, len: entry.size })
                    })
            };
            if !is_ready {
                return Err(Obstacle::NoDeviceMemory);
            }
        }
        Ok(())
    }

    /// # Safety
    /// The entries describe memory of the host, are mapped, and have their private copies.
    pub(crate) unsafe fn resolve(&mut self, entries: Vec<MapEntry>) -> Vec<Argument> {
        let mut private = self.private.clone().into_iter();
        // For each entry, how far the device's copy is from the host's.
        let mut distances = vec![None; entries.len()];
        let mut arguments = Vec::new();
        for (index, mut entry) in entries.into_iter().enumerate() {
            if !entry.has(map::TARGET_PARAM) {
                if let Some(&Some(distance)) =
                    entry.parent().and_then(|parent| distances.get(parent))
                {
                    // SAFETY: the entry is one of the program's own for this launch, so the memory that it describes is live.
                    unsafe { self.patch_capture(&entry, distance) };
                }
                continue;
            }
            let (base, on_device) = match entry.bits {
                _ if entry.has(map::LITERAL) => (entry.base, None),
                _ if entry.is_private_pointer() => {
                    let copy = private.next();
                    // SAFETY: the entry is the program's own, and that is its copy.
                    copy.inspect(|&copy| unsafe { self.attach(&entry, copy) });
                    // From here on, it is an ordinary private copy of the pointer.
                    entry.begin = entry.base;
                    (entry.base, copy)
                }
                _ if entry.has(map::PRIVATE) => (entry.base, private.next()),
                // SAFETY: the base of such an entry is the address of a pointer.
                _ if entry.has(map::PTR_AND_OBJ) => (
                    unsafe { ptr::with_exposed_provenance::<usize>(entry.base).read_unaligned() },
                    self.look_up(entry.begin, entry.size),
                ),
                _ => (entry.base, self.look_up(entry.begin, entry.size)),
            };
            distances[index] = on_device.map(|begin| begin.wrapping_sub(entry.begin));
            let origin = match on_device {
                Some(begin) => ArgumentKind::Mapped { begin: self.first_mapped(&entry, begin) },
                None if entry.has(map::LITERAL) => ArgumentKind::Literal,
                None => ArgumentKind::Unmapped,
            };
            let word = base.wrapping_add(distances[index].unwrap_or(0));
            // The rest of a small value's word is whatever the program's stack held.
            let is_small =
                origin == ArgumentKind::Literal && (1..size_of::<usize>()).contains(&entry.size);
            let used_bits = if is_small { (1 << (8 * entry.size)) - 1 } else { usize::MAX };
            arguments.push(Argument { word, used_bits, origin, name: entry.owned_name() });
        }
        arguments
    }

    /// Where the device has the first byte of `entry` that it has at all. If only a later section or member is
    /// there, the entry's own `begin` on the device lies before that, and perhaps in another allocation.
    fn first_mapped(&self, entry: &MapEntry, begin: usize) -> usize {
        // SAFETY: this only looks the address up.
        let is_mapped =
            || unsafe { (self.guest.runtime.mapped_addr)(entry.begin, self.device) } == begin;
        if entry.has(map::PRIVATE) || is_mapped() && self.is_own(begin, entry) {
            return begin;
        }
        self.guest
            .state()
            .memory
            .next_at_distance((self.device, begin), begin.wrapping_sub(entry.begin))
            .unwrap_or(0)
    }

    /// Whether `begin` lies in no allocation that stands for other memory of the host.
    fn is_own(&self, begin: usize, entry: &MapEntry) -> bool {
        self.guest
            .state()
            .memory
            .distance_at((self.device, begin))
            .is_none_or(|it| it == begin.wrapping_sub(entry.begin))
    }

    /// Points the private `copy` of a pointer at the device's copy of its target, if there is one.
    ///
    /// # Safety
    /// The entry's base is the address of a pointer, and `copy` that of one on the device.
    unsafe fn attach(&mut self, entry: &MapEntry, copy: usize) {
        let Some(target) = (entry.begin != 0).then(|| self.look_up(entry.begin, 0)).flatten()
        else {
            return;
        };
        // SAFETY: the caller vouches for both pointers.
        unsafe {
            let on_host = ptr::with_exposed_provenance::<usize>(entry.base).read_unaligned();
            self.write_pointer(copy, on_host.wrapping_add(target.wrapping_sub(entry.begin)));
        }
    }

    /// Points the device's copy of a closure at the device's copy of what it has captured.
    unsafe fn patch_capture(&mut self, entry: &MapEntry, closure_distance: usize) {
        let Some(captured) =
            entry.has(map::LAMBDA_CAPTURE).then(|| self.look_up(entry.begin, entry.size)).flatten()
        else {
            return;
        };
        // SAFETY: the entry's base is the place of that pointer in the host's closure.
        unsafe { self.write_pointer(entry.base.wrapping_add(closure_distance), captured) };
    }

    /// # Safety
    /// `to` is the address of a pointer on the device.
    unsafe fn write_pointer(&mut self, to: usize, value: usize) {
        let from = Span { addr: (&raw const value).expose_provenance(), len: size_of_val(&value) };
        // SAFETY: the caller vouches for the destination, and the source is a local.
        if !unsafe { self.guest.runtime.write(self.device, to, from) } {
            self.obstacle = Some(Obstacle::NoDeviceMemory);
        }
    }

    /// Where the device has these bytes of the host. `omp_get_mapped_ptr` would only ask for the first,
    /// and miss an array or a structure of which a later part is mapped.
    fn look_up(&self, begin: usize, size: usize) -> Option<usize> {
        let allocations = self.guest.state().memory.allocations();
        let found = Purpose::Unseen.during(|| {
            self.guest.runtime.map_briefly(
                self.location,
                self.device,
                Span { addr: begin, len: size },
            )
        });
        // For a miss, the runtime allocates, or gives null or the host's address.
        (self.guest.state().memory.allocations() == allocations && found != 0 && found != begin)
            .then_some(found)
    }
}

impl Drop for Resolver<'_> {
    fn drop(&mut self) {
        for &copy in &self.private {
            // SAFETY: the copy is ours, and its kernel has ended.
            unsafe { (self.guest.runtime.free)(copy, self.device) };
        }
    }
}
