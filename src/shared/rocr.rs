//! ROCr, the runtime under both HIP and LLVM's AMD plugin, for what those two do not tell or reach.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;

use crate::shared::library::Library;

/// An `hsa_status_t`, which is 0 for success.
type Status = u32;

/// `hsa_ven_amd_loader_segment_descriptor_t`
#[derive(Clone, Default)]
#[repr(C)]
struct Segment {
    /// Its agent and its executable, and the kind, address, size and offset of its file.
    origin: [usize; 6],
    addr: usize,
    len: usize,
}

/// `hsa_ven_amd_loader_1_00_pfn_t`
#[derive(Default)]
#[repr(C)]
struct LoaderFunctions {
    host_address: usize,
    segments: Option<unsafe extern "C" fn(*mut Segment, *mut usize) -> Status>,
    executable: usize,
}

/// The runtime that something else has loaded into this process.
#[derive(Clone, Copy)]
pub(crate) struct Rocr {
    get_extension: unsafe extern "C" fn(u16, u16, usize, *mut LoaderFunctions) -> Status,
    copy: unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> Status,
}

impl Rocr {
    pub(crate) const COPY: &str = "hsa_memory_copy";

    pub(crate) fn get() -> Option<Self> {
        let library = Library::keep_loaded("libhsa-runtime64.so.1".as_ref())?;
        // SAFETY: these are the functions' types in `hsa.h`.
        unsafe {
            Some(Self {
                get_extension: library.get(c"hsa_system_get_major_extension_table")?,
                copy: library.get(c"hsa_memory_copy")?,
            })
        }
    }

    /// The addresses of each code object on any GPU, the oldest first. The loader keeps each in one piece.
    pub(crate) fn code_objects(self) -> Vec<Range<usize>> {
        const LOADER_EXTENSION: u16 = 0x201;
        const COUNT_HAS_CHANGED: Status = 0x100d;
        let mut functions = LoaderFunctions::default();
        // SAFETY: the runtime fills in as many bytes as it is told, or none.
        unsafe {
            (self.get_extension)(LOADER_EXTENSION, 1, size_of_val(&functions), &raw mut functions)
        };
        let Some(query) = functions.segments else { return Vec::new() };
        loop {
            let mut count = 0;
            // SAFETY: without a list, this only counts.
            if unsafe { query(ptr::null_mut(), &raw mut count) } != 0 || count == 0 {
                return Vec::new();
            }
            let mut segments = vec![Segment::default(); count];
            // SAFETY: the list is as long as the count says.
            match unsafe { query(segments.as_mut_ptr(), &raw mut count) } {
                0 => return segments.iter().map(|it| it.addr..it.addr + it.len).collect(),
                COUNT_HAS_CHANGED => {}
                _ => return Vec::new(),
            }
        }
    }

    /// Copies between the host and a code object, and waits for that. The error is the runtime's status.
    ///
    /// # Safety
    /// Both sides are valid for `len` bytes during the call.
    pub(crate) unsafe fn copy(self, to: usize, from: usize, len: usize) -> Result<(), Status> {
        let to = ptr::with_exposed_provenance_mut(to);
        // SAFETY: the caller vouches for both sides.
        match unsafe { (self.copy)(to, ptr::with_exposed_provenance(from), len) } {
            0 => Ok(()),
            status => Err(status),
        }
    }
}
