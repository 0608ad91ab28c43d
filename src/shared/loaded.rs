//! The shared objects of this process, among which the host plugin's images are.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, slice};

/// How the host plugin up to LLVM 22 names the files that it loads images from, whatever `TMPDIR` says.
pub(crate) const PLUGIN_FILE_PREFIX: &str = "/tmp/tmpfile_";
pub(crate) const PLUGIN_SUFFIX_LEN: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Object {
    pub(crate) path: PathBuf,
    /// What the loader added to the addresses in the file.
    pub(crate) bias: u64,
}

/// The start of `dl_phdr_info`.
#[repr(C)]
pub(crate) struct Info {
    /// What the loader added to the addresses in the file.
    pub(crate) bias: usize,
    path: *const c_char,
    segments: *const Segment,
    segment_count: u16,
}

/// `Elf64_Phdr`
#[repr(C)]
pub(crate) struct Segment {
    pub(crate) kind: u32,
    pub(crate) flags: u32,
    offset: usize,
    pub(crate) addr: usize,
    physical_addr: usize,
    file_len: usize,
    pub(crate) len: usize,
    align: usize,
}

impl Info {
    pub(crate) fn path(&self) -> &Path {
        // SAFETY: only the loader makes these, and it gives each object a path.
        Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(self.path) }.to_bytes()))
    }

    pub(crate) fn segments(&self) -> &[Segment] {
        // SAFETY: only the loader makes these, from the object's program headers.
        unsafe { slice::from_raw_parts(self.segments, self.segment_count.into()) }
    }
}

/// Visits all of them, in the order of loading. None is unloaded meanwhile.
pub(crate) fn for_each_object(mut visit: &mut dyn FnMut(&Info)) {
    type Callback = unsafe extern "C" fn(&Info, usize, *mut c_void) -> c_int;
    unsafe extern "C" {
        fn dl_iterate_phdr(callback: Callback, data: *mut c_void) -> c_int;
    }
    unsafe extern "C" fn callback(info: &Info, _size: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes on the pointer below.
        unsafe { (*visit.cast::<&mut dyn FnMut(&Info)>())(info) };
        0
    }
    // SAFETY: the callback has the type that is asked for, and takes the pointer for what it is.
    unsafe { dl_iterate_phdr(callback, (&raw mut visit).cast()) };
}

/// All of them, in the order of loading.
pub(crate) fn objects() -> Vec<Object> {
    let mut objects = Vec::new();
    for_each_object(&mut |info| {
        objects.push(Object { path: info.path().into(), bias: info.bias as u64 });
    });
    objects
}

/// The path of the one that has `addr` in a segment. It is empty for the program itself.
pub(crate) fn path_at(addr: usize) -> Option<PathBuf> {
    let mut found = None;
    for_each_object(&mut |info| {
        if info
            .segments()
            .iter()
            .any(|it| addr.wrapping_sub(info.bias.wrapping_add(it.addr)) < it.len)
        {
            found = Some(info.path().to_owned());
        }
    });
    found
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
    let until_22 = path.as_os_str().as_bytes().strip_prefix(PLUGIN_FILE_PREFIX.as_bytes());
    // From LLVM 23 on, it is in `TMPDIR`.
    let from_23 = || path.file_name()?.as_bytes().strip_prefix(b"tmpfile-")?.strip_suffix(b".tmp");
    until_22
        .into_iter()
        .chain(from_23())
        .any(|it| it.len() == PLUGIN_SUFFIX_LEN && it.iter().all(u8::is_ascii_alphanumeric))
}
