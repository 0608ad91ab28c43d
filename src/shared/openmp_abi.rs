//! The interface between a compiled program and libomptarget, from LLVM 19 to 23.

use std::ffi::{c_char, c_int, c_void};

/// The known values of [`KernelArgs::version`]. They have one layout.
pub(crate) mod version {
    /// From clang 19 to 22, and rustc. The runtime puts the hidden argument first.
    pub(crate) const HIDDEN_FIRST: u32 = 3;
    /// From clang 23. The compiler adds a last entry, which the runtime fills with the hidden argument.
    pub(crate) const HIDDEN_LAST: u32 = 5;
    pub(crate) const KNOWN: [u32; 2] = [HIDDEN_FIRST, HIDDEN_LAST];
}

/// The number of teams of a region that has no `teams` construct.
pub(crate) const NO_TEAMS: i32 = -1;

/// The device number that stands for `omp_get_default_device()`.
pub(crate) const DEFAULT_DEVICE: i64 = -1;

/// The bits of [`KernelArgs::flags`].
pub(crate) mod flag {
    pub(crate) const NOWAIT: u64 = 0b1;
    /// What to do without enough dynamic group memory.
    const GROUP_MEMORY_FALLBACK: u64 = 0b1100;
    const COOPERATIVE: u64 = 0x10;
    /// From LLVM 24 on, the first is for the teams only.
    const EXACT_SIZES: u64 = 0x40;
    const EXACT_THREADS: u64 = 0x80;
    /// Those that the runtime alone acts on, and that a replay passes again.
    pub(crate) const PASSED_ON: u64 =
        GROUP_MEMORY_FALLBACK | COOPERATIVE | EXACT_SIZES | EXACT_THREADS;
}

/// The bits of an argument's map type.
pub(crate) mod map {
    pub(crate) const TO: u64 = 0x1;
    pub(crate) const FROM: u64 = 0x2;
    pub(crate) const PTR_AND_OBJ: u64 = 0x10;
    pub(crate) const TARGET_PARAM: u64 = 0x20;
    pub(crate) const RETURN_PARAM: u64 = 0x40;
    pub(crate) const PRIVATE: u64 = 0x80;
    pub(crate) const LITERAL: u64 = 0x100;
    pub(crate) const IMPLICIT: u64 = 0x200;
    pub(crate) const PRESENT: u64 = 0x1000;
    pub(crate) const ATTACH: u64 = 0x4000;
    /// A section with a stride, in `target update`.
    pub(crate) const NON_CONTIGUOUS: u64 = 0x1000_0000_0000;
    /// An entry with any of these stands for no mapped memory of its own.
    pub(crate) const NOT_MAPPED: u64 = LITERAL | PRIVATE | ATTACH;
    /// From this bit on, the index of the parent plus 1.
    pub(crate) const MEMBER_OF_SHIFT: u32 = 48;
    /// What a launch may have: those above but the last, and always, delete, close, hold and null as a fallback, which the runtime alone acts on.
    pub(crate) const KNOWN: u64 = 0xf7ff | u64::MAX << MEMBER_OF_SHIFT;
    /// A variable that a lambda has captured by reference.
    pub(crate) const LAMBDA_CAPTURE: u64 = PTR_AND_OBJ | LITERAL | IMPLICIT;
}

/// The arrays that describe a construct's `map` clauses. The last two may be null.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Maps {
    pub(crate) bases: *mut usize,
    pub(crate) begins: *mut usize,
    pub(crate) sizes: *mut usize,
    pub(crate) types: *mut u64,
    pub(crate) names: *mut *const c_char,
    pub(crate) mappers: *mut *const c_void,
}

impl Maps {
    pub(crate) const NONE: Self = {
        use std::ptr::null_mut as none;
        Self {
            bases: none(),
            begins: none(),
            sizes: none(),
            types: none(),
            names: none(),
            mappers: none(),
        }
    };

    /// Calls one of the runtime's data functions with the first `count` entries.
    ///
    /// # Safety
    /// The arrays have that many entries, which describe memory of the host.
    pub(crate) unsafe fn apply(
        self,
        function: DataCall,
        location: Location,
        device: i64,
        count: u32,
    ) {
        let Self { bases, begins, sizes, types, names, mappers } = self;
        // SAFETY: the caller says that the arrays have `count` entries, which describe memory of the host.
        unsafe { function(location, device, count, bases, begins, sizes, types, names, mappers) };
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct KernelArgs {
    pub(crate) version: u32,
    pub(crate) count: u32,
    pub(crate) maps: Maps,
    pub(crate) trip_count: u64,
    pub(crate) flags: u64,
    pub(crate) teams: [i32; 3],
    pub(crate) threads: [i32; 3],
    pub(crate) dynamic_memory: u32,
}

const _: () = assert!(size_of::<KernelArgs>() == 104);

/// The arrays of a launch whose kernel gets exactly these words, with nothing mapped.
#[derive(Debug)]
pub(crate) struct Literals {
    words: Vec<usize>,
    sizes: Vec<usize>,
    types: Vec<u64>,
}

impl Literals {
    /// `words` are without the hidden argument.
    pub(crate) fn new(mut words: Vec<usize>, version: u32) -> Self {
        words.extend((version == version::HIDDEN_LAST).then_some(0));
        let count = words.len();
        Self {
            words,
            sizes: vec![size_of::<usize>(); count],
            types: vec![map::LITERAL | map::TARGET_PARAM; count],
        }
    }

    /// `request` with these in place of its arguments. It points into `self`.
    pub(crate) fn replace_args_of(&mut self, request: KernelArgs) -> KernelArgs {
        let words = self.words.as_mut_ptr();
        let maps = Maps {
            bases: words,
            begins: words,
            sizes: self.sizes.as_mut_ptr(),
            types: self.types.as_mut_ptr(),
            ..Maps::NONE
        };
        KernelArgs { count: self.words.len().try_into().unwrap_or(u32::MAX), maps, ..request }
    }
}

/// A kernel, a global or a requirement, as LLVM 19 lays it out. Later runtimes accept this too.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct Entry {
    /// What the host knows it by.
    pub(crate) addr: usize,
    pub(crate) name: *const c_char,
    /// 0 for all but globals.
    pub(crate) size: usize,
    pub(crate) flags: u32,
    pub(crate) data: u32,
}

impl Entry {
    /// It stands for an `indirect` function or, from LLVM 23 on, for a virtual table.
    pub(crate) const INDIRECT: u32 = 0x8 | 0x20;
    pub(crate) const REQUIRES: u32 = 0x10;
    /// The bit of a requirement's `data`.
    pub(crate) const UNIFIED_SHARED_MEMORY: u32 = 0x8;
}

/// The same from LLVM 20 on.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct VersionedEntry {
    pub(crate) reserved: u64,
    pub(crate) version: u16,
    pub(crate) kind: u16,
    pub(crate) flags: u32,
    pub(crate) addr: usize,
    pub(crate) name: *const c_char,
    pub(crate) size: usize,
    pub(crate) data: u64,
    pub(crate) auxiliary_addr: usize,
}

impl VersionedEntry {
    pub(crate) const OPENMP: u16 = 1;
}

#[derive(Debug)]
#[repr(C)]
pub(crate) struct DeviceImage {
    pub(crate) start: *const u8,
    pub(crate) end: *const u8,
    pub(crate) entries_start: *const Entry,
    pub(crate) entries_end: *const Entry,
}

/// What a program or a library registers.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Descriptor {
    pub(crate) image_count: u32,
    pub(crate) images: *const DeviceImage,
    pub(crate) entries_start: *const Entry,
    pub(crate) entries_end: *const Entry,
}

/// A place in the source, for the runtime's messages. It may be null.
pub(crate) type Location = *const c_void;

/// `__tgt_register_lib` and `__tgt_unregister_lib`
pub(crate) type RegisterCall = unsafe extern "C" fn(*const Descriptor);
/// `__tgt_target_kernel`: device, teams, threads and the kernel's [`Entry::addr`]. It returns 0 if it ran.
pub(crate) type KernelCall =
    unsafe extern "C" fn(Location, i64, i32, i32, usize, *mut KernelArgs) -> c_int;
/// `__tgt_target_data_begin_mapper`, and those to end and to update
pub(crate) type DataCall = unsafe extern "C" fn(
    Location,
    i64,
    u32,
    *mut usize,
    *mut usize,
    *mut usize,
    *mut u64,
    *mut *const c_char,
    *mut *const c_void,
);
/// `omp_target_memcpy`: destination, source and length, then their two offsets and their two devices
pub(crate) type CopyCall =
    unsafe extern "C" fn(usize, usize, usize, usize, usize, c_int, c_int) -> c_int;
/// `omp_get_mapped_ptr`
pub(crate) type MappedAddrCall = unsafe extern "C" fn(usize, c_int) -> usize;
/// Any of the `omp_get_` functions without arguments
pub(crate) type Query = unsafe extern "C" fn() -> c_int;
