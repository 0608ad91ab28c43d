//! Looking up functions in the libraries of this process.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{mem, ptr};

const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlclose(library: *mut c_void) -> c_int;
    safe fn dlerror() -> *const c_char;
}

/// A library that is never closed, unless [`with_loaded`](Self::with_loaded) has lent it out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Library(usize);

impl Library {
    /// The error is the loader's message.
    ///
    /// # Safety
    /// The library's initialisers are sound to run.
    pub(crate) unsafe fn load(path: &Path) -> Result<Self, String> {
        // SAFETY: the caller vouches for the library's initialisers.
        unsafe { Self::open(path, RTLD_LAZY) }
    }

    /// A library that something else has loaded. It now stays for good, even if the program closes it.
    pub(crate) fn keep_loaded(path: &Path) -> Option<Self> {
        // SAFETY: nothing is loaded, so nothing runs.
        unsafe { Self::open(path, RTLD_LAZY | RTLD_NOLOAD) }.ok()
    }

    /// Lends out a library that something else has loaded, which can still unload it afterwards.
    pub(crate) fn with_loaded<T>(path: &Path, work: impl FnOnce(Self) -> T) -> Option<T> {
        let library = Self::keep_loaded(path)?;
        let result = work(library);
        // SAFETY: this gives back the reference that was taken above.
        unsafe { dlclose(ptr::with_exposed_provenance_mut(library.0)) };
        Some(result)
    }

    pub(crate) fn handle(self) -> usize {
        self.0
    }

    unsafe fn open(path: &Path, flags: c_int) -> Result<Self, String> {
        let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
        // SAFETY: the path is a C string, and the caller vouches for the library.
        let handle = unsafe { dlopen(path.as_ptr(), flags) };
        if !handle.is_null() {
            return Ok(Self(handle.expose_provenance()));
        }
        let message = dlerror();
        if message.is_null() {
            return Err("it is not loaded".to_owned());
        }
        // SAFETY: the message is a C string, which lasts until this thread's next call of the loader.
        Err(unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned())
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
        Self::checked(unsafe { dlsym(ptr::with_exposed_provenance_mut(self.0), name.as_ptr()) })
    }

    /// The program must not find an error of ours with its next `dlerror`.
    pub(crate) fn checked(pointer: *mut c_void) -> Option<*mut c_void> {
        if pointer.is_null() {
            dlerror();
        }
        (!pointer.is_null()).then_some(pointer)
    }
}
