//! The entries of a construct's `map` clauses.

use std::ffi::CStr;
use std::ops::RangeInclusive;
use std::ptr;

use crate::shared::openmp_abi::{Maps, map};

/// One entry of a launch's `map` clauses.
pub(crate) struct MapEntry {
    pub(crate) base: usize,
    pub(crate) begin: usize,
    pub(crate) size: usize,
    pub(crate) bits: u64,
    pub(crate) has_mapper: bool,
    pub(crate) name: String,
}

impl MapEntry {
    /// # Safety
    /// The arrays have `count` entries.
    pub(crate) unsafe fn list(maps: Maps, count: u32) -> Vec<Self> {
        let Maps { bases, begins, sizes, types, names, mappers } = maps;
        // SAFETY: each array has `count` entries, and a name is null or a C string.
        let read = |index| unsafe {
            let name = if names.is_null() { ptr::null() } else { *names.add(index) };
            Self {
                base: *bases.add(index),
                begin: *begins.add(index),
                size: *sizes.add(index),
                bits: *types.add(index),
                has_mapper: !mappers.is_null() && !(*mappers.add(index)).is_null(),
                name: if name.is_null() {
                    String::new()
                } else {
                    CStr::from_ptr(name).to_string_lossy().into_owned()
                },
            }
        };
        (0..count as usize).map(read).collect()
    }

    /// The host's addresses that the runtime takes to mean its data. For a section, they start at the array's.
    pub(crate) fn host_range(&self) -> RangeInclusive<usize> {
        // The base of the others is the place of a pointer.
        let is_plain = self.bits & (map::PTR_AND_OBJ | map::ATTACH) == 0;
        let len = if self.has(map::ATTACH) { 0 } else { self.size.saturating_sub(1) };
        (if is_plain { self.base.min(self.begin) } else { self.begin })
            ..=self.begin.saturating_add(len)
    }

    /// The host's addresses whose copies it may lead to. A mapper may map anything.
    pub(crate) fn reach(&self) -> RangeInclusive<usize> {
        if self.has_mapper { 0..=usize::MAX } else { self.host_range() }
    }

    /// The word that a kernel may get as it is, if that could be an address: a value, or a pointer that may not be mapped.
    pub(crate) fn possible_device_address(&self) -> Option<usize> {
        /// No address has more bits, and most floating-point numbers do.
        const ADDRESS_BITS: u32 = 57;
        let is_whole_value = self.has(map::LITERAL) && self.size >= size_of::<usize>();
        ((is_whole_value || self.size == 0) && self.base >> ADDRESS_BITS == 0).then_some(self.base)
    }

    pub(crate) fn is_named(&self) -> bool {
        !self.name.is_empty() && !self.name.contains(";unknown;")
    }

    /// The one among the `earlier` entries that holds the pointer to this one's data. flang names an array's descriptor, which starts with that, and not its data.
    pub(crate) fn descriptor_among<'a>(&self, earlier: &'a [Self]) -> Option<&'a Self> {
        earlier.iter().rfind(|it| it.is_named() && it.begin == self.base)
    }

    pub(crate) fn unknown_bits(&self) -> u64 {
        self.bits & !map::KNOWN
    }

    /// Whether it only keeps a place among the kernel's arguments.
    pub(crate) fn is_placeholder(&self) -> bool {
        self.has(map::LITERAL | map::TARGET_PARAM) && self.base == 0
    }

    /// Whether it is a private pointer or Fortran descriptor, which has to lead to the device's copy of its target. Its
    /// `base` and `size` are those of the pointer, and its `begin` is in the target.
    pub(crate) fn is_private_pointer(&self) -> bool {
        self.has(map::PRIVATE | map::ATTACH)
    }

    /// The index of the entry for the structure that this is a member of.
    pub(crate) fn parent(&self) -> Option<usize> {
        usize::try_from(self.bits >> map::MEMBER_OF_SHIFT).ok()?.checked_sub(1)
    }

    pub(crate) fn has(&self, bits: u64) -> bool {
        self.bits & bits == bits
    }
}
