//! Finding functions and mappings in this process.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, mem, ptr};

use crate::loaded;

const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;
const RTLD_NEXT: *mut c_void = ptr::without_provenance_mut(usize::MAX);

/// `Dl_info`
#[repr(C)]
struct Definition {
    path: *const c_char,
    rest: [usize; 3],
}

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dladdr(addr: *const c_void, definition: &mut Definition) -> c_int;
    safe fn dlerror() -> *const c_char;
}

/// A library that is never closed.
#[derive(Clone, Copy)]
pub(crate) struct Library(*mut c_void);

impl Library {
    /// The libraries that come after this one in the search order.
    pub(crate) const NEXT: Self = Self(RTLD_NEXT);

    /// # Safety
    /// The library's initialisers are sound to run.
    pub(crate) unsafe fn load(path: &Path) -> Option<Self> {
        // SAFETY: the contract is the same.
        unsafe { Self::open(path, RTLD_LAZY) }
    }

    /// The program, and all libraries in its search order.
    pub(crate) fn program() -> Option<Self> {
        Self::already_loaded("".as_ref())
    }

    pub(crate) fn already_loaded(path: &Path) -> Option<Self> {
        // SAFETY: nothing is loaded, so nothing runs.
        unsafe { Self::open(path, RTLD_LAZY | RTLD_NOLOAD) }
    }

    unsafe fn open(path: &Path, flags: c_int) -> Option<Self> {
        let path = CString::new(path.as_os_str().as_bytes()).ok()?;
        // SAFETY: the path is a C string, and the caller vouches for the library.
        found(unsafe { dlopen(path.as_ptr(), flags) }).map(Self)
    }

    /// A function of this library or of one that it needs.
    ///
    /// # Safety
    /// `F` is a pointer to a function of that function's type.
    pub(crate) unsafe fn get<F>(self, name: &CStr) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        // SAFETY: the caller vouches for the type.
        self.address(name).map(|function| unsafe { mem::transmute_copy(&function) })
    }

    pub(crate) fn address(self, name: &CStr) -> Option<*mut c_void> {
        // SAFETY: the library is open, and the name is a C string.
        found(unsafe { dlsym(self.0, name.as_ptr()) })
    }

    /// Where the program's call of `name` would have gone without us. A runtime that came with a
    /// `dlopen` is not in the search order, so every library is asked then.
    pub(crate) fn behind_us(name: &CStr) -> Option<Self> {
        let ours = path_of(Self::behind_us as *const c_void);
        let others = || {
            loaded::objects().into_iter().filter_map(|object| Self::already_loaded(&object.path))
        };
        let defines = |library: &Self| library.address(name).is_some_and(|it| path_of(it) != ours);
        Some(Self::NEXT).filter(defines).or_else(|| others().find(defines))
    }
}

/// The path of the library that `addr` lies in.
pub(crate) fn path_of(addr: *const c_void) -> Option<String> {
    let mut definition = Definition { path: ptr::null(), rest: [0; 3] };
    // SAFETY: any address may be asked about, and an answer has a path.
    unsafe {
        (dladdr(addr, &mut definition) != 0)
            .then(|| CStr::from_ptr(definition.path).to_string_lossy().into_owned())
    }
}

/// The text of `/proc/self/maps`.
pub(crate) fn memory_map() -> String {
    String::from_utf8_lossy(&fs::read("/proc/self/maps").unwrap_or_default()).into_owned()
}

/// The program must not find an error of ours with its next `dlerror`.
fn found(pointer: *mut c_void) -> Option<*mut c_void> {
    if pointer.is_null() {
        dlerror();
    }
    (!pointer.is_null()).then_some(pointer)
}
