//! The shared objects of this process, among which the host plugin's images are.
//!
//! The preload library includes this file, so it uses nothing but `std`.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// How the host plugin names the files that it loads images from, whatever `TMPDIR` says.
pub(crate) const PLUGIN_FILE_PREFIX: &str = "/tmp/tmpfile_";
pub(crate) const PLUGIN_SUFFIX_LEN: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Object {
    pub(crate) path: PathBuf,
    /// What the loader added to the addresses in the file.
    pub(crate) bias: u64,
}

/// All of them, in the order of loading.
pub(crate) fn objects() -> Vec<Object> {
    /// The start of `dl_phdr_info`.
    #[repr(C)]
    struct Info {
        bias: u64,
        path: *const c_char,
    }
    type Visit = unsafe extern "C" fn(&Info, usize, *mut c_void) -> c_int;
    unsafe extern "C" {
        fn dl_iterate_phdr(visit: Visit, objects: *mut c_void) -> c_int;
    }
    unsafe extern "C" fn visit(info: &Info, _size: usize, objects: *mut c_void) -> c_int {
        // SAFETY: the loader gives each object a path, and passes on the pointer to the vector below.
        let (path, objects) =
            unsafe { (CStr::from_ptr(info.path), &mut *objects.cast::<Vec<Object>>()) };
        objects.push(Object { path: OsStr::from_bytes(path.to_bytes()).into(), bias: info.bias });
        0
    }
    let mut objects = Vec::<Object>::new();
    // SAFETY: the callback has the type that is asked for, and takes the pointer for what it is.
    unsafe { dl_iterate_phdr(visit, (&raw mut objects).cast()) };
    objects
}

/// The images that the host plugin has loaded since the last call, in that order. Their files are
/// removed, which the plugin never does.
pub(crate) fn take_new_images() -> Vec<Object> {
    let mut objects = objects();
    objects.retain(|object| is_plugin_file(&object.path) && fs::remove_file(&object.path).is_ok());
    objects
}

/// A library of the user's may be in a directory with the same prefix.
pub(crate) fn is_plugin_file(path: &Path) -> bool {
    let suffix = path.as_os_str().as_bytes().strip_prefix(PLUGIN_FILE_PREFIX.as_bytes());
    suffix
        .is_some_and(|it| it.len() == PLUGIN_SUFFIX_LEN && it.iter().all(u8::is_ascii_alphanumeric))
}
