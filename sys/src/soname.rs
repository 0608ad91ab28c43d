//! Reading a loaded library's `DT_SONAME`, the one sign of its version that needs no call.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

const DT_NULL: usize = 0;
const DT_STRTAB: usize = 5;
const DT_SONAME: usize = 14;

/// The public start of the loader's `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    _path: *const c_char,
    /// Pairs of tag and value.
    dynamic: *const [usize; 2],
}

/// # Safety
/// `handle` came from `dlopen` and is still open.
pub(crate) unsafe fn of(handle: *mut c_void) -> Option<String> {
    let mut map = ptr::null::<LinkMap>();
    // SAFETY: the handle is open, and this request writes one pointer.
    if unsafe { libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) } != 0 {
        return None;
    }
    // SAFETY: the link map lives as long as the handle.
    let LinkMap { bias, dynamic, .. } = unsafe { map.read() };
    let value_of = |wanted| {
        // SAFETY: the loader has walked this table, which ends with `DT_NULL`.
        let entries = (0..usize::MAX).map(|index| unsafe { dynamic.add(index).read() });
        entries
            .take_while(|&[tag, _]| tag != DT_NULL)
            .find(|&[tag, _]| tag == wanted)
            .map(|[_, value]| value)
    };
    // glibc adds the bias to this entry only if the table is writable.
    let strings = value_of(DT_STRTAB).map(|addr| if addr < bias { addr + bias } else { addr })?;
    // SAFETY: the entry is the offset of a string in the loaded string table.
    let soname =
        unsafe { CStr::from_ptr(ptr::with_exposed_provenance(strings + value_of(DT_SONAME)?)) };
    Some(soname.to_string_lossy().into_owned())
}
