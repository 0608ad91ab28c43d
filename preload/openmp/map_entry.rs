//! The entries of a construct's `map` clauses.

use std::ffi::{CStr, c_char};
use std::ops::RangeInclusive;
use std::ptr;

use crate::common::host_memory;
use crate::shared::openmp_abi::{Maps, map};
use crate::shared::protocol::Span;

/// One entry of a launch's `map` clauses.
pub(crate) struct MapEntry {
    pub(crate) base: usize,
    pub(crate) begin: usize,
    pub(crate) size: usize,
    pub(crate) bits: u64,
    pub(crate) has_mapper: bool,
    /// A constant of the program's, which is there for as long as the code that has the clause.
    pub(crate) name: &'static CStr,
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
                name: name_at(name),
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
        const UNKNOWN: &[u8] = b";unknown;";
        !self.name.is_empty()
            && !self.name.to_bytes().windows(UNKNOWN.len()).any(|it| it == UNKNOWN)
    }

    pub(crate) fn owned_name(&self) -> String {
        self.name.to_string_lossy().into_owned()
    }

    /// The host's address of the variable that its data is a section of, if that can be read.
    pub(crate) fn variable_start(&self) -> Option<usize> {
        if self.bits & (map::PTR_AND_OBJ | map::ATTACH) == 0 {
            return Some(self.base);
        }
        let mut pointer = 0_usize;
        let from = Span { addr: self.base, len: size_of_val(&pointer) };
        // SAFETY: the base of such an entry is the address of a pointer, which the runtime reads too.
        unsafe { host_memory::read(from, (&raw mut pointer).expose_provenance()) }
            .then_some(pointer)
    }

    /// The one among the `earlier` entries that holds the pointer to this one's data. flang names an array's descriptor, which starts with that, and not its data.
    pub(crate) fn descriptor_among<'a>(
        &self,
        mut earlier: impl DoubleEndedIterator<Item = &'a Self>,
    ) -> Option<&'a Self> {
        earlier.rfind(|it| it.begin == self.base && it.is_named())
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

/// # Safety
/// `name` is null, or a C string among the program's constants.
pub(crate) unsafe fn name_at(name: *const c_char) -> &'static CStr {
    // SAFETY: the caller vouches for it.
    if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } }
}
