//! Keeping this library in the programs that the process starts, whatever it has done to their environment.
//!
//! This may run between `fork` and `exec`, so it takes no lock, and allocates only if a variable has to change.

mod exports;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::{env, ptr, slice};

use crate::common::loader;
use crate::shared::environment::{Injection, SOCKET_VARIABLE};

/// C strings, and null after the last.
type Strings = *const *const c_char;

unsafe extern "C" {
    static environ: Strings;
    fn access(path: *const c_char, mode: c_int) -> c_int;
}

/// What this process was started with, and the library's path once more.
static STARTED_WITH: OnceLock<(Injection, CString)> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = remember;

extern "C" fn remember() {
    let socket = env::var_os(SOCKET_VARIABLE).filter(|it| !it.is_empty());
    let path = loader::path_of(remember as *const c_void).and_then(|it| CString::new(it).ok());
    if let Some((socket, path)) = socket.zip(path) {
        let injection = Injection { library: path.as_bytes().into(), socket: socket.into_vec() };
        STARTED_WITH.get_or_init(|| (injection, path));
    }
}

/// The recorder's socket, even if the process has cleared its environment since it started.
pub(crate) fn socket_name() -> Option<Vec<u8>> {
    match STARTED_WITH.get() {
        Some((injection, _)) => Some(injection.socket.clone()),
        // Another library's initialiser may run before ours.
        None => env::var_os(SOCKET_VARIABLE).map(OsStringExt::into_vec).filter(|it| !it.is_empty()),
    }
}

/// The environment that a program is about to be started with.
#[derive(Clone, Copy)]
struct Environment<'a>(&'a [*const c_char]);

impl<'a> Environment<'a> {
    /// # Safety
    /// `entries` is null or has its type's form, and stays as it is while the result is used.
    unsafe fn new(entries: Strings) -> Self {
        if entries.is_null() {
            return Self(&[]);
        }
        // SAFETY: the caller says that a null ends the list.
        unsafe {
            let count = (0..).take_while(|&index| !(*entries.add(index)).is_null()).count();
            Self(slice::from_raw_parts(entries, count))
        }
    }

    fn value_in(entry: *const c_char, name: &str) -> Option<&'a [u8]> {
        // SAFETY: each entry is a C string that outlives the environment.
        let entry = unsafe { CStr::from_ptr(entry) }.to_bytes();
        entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
    }

    /// Of several entries, the loader takes the last.
    fn get(self, name: &str) -> Option<&'a [u8]> {
        self.0.iter().rev().find_map(|&entry| Self::value_in(entry, name))
    }

    /// The variables that it lacks. There are none if it names another recorder or none, or ours has ended.
    fn changes(self) -> Vec<(&'static str, Vec<u8>)> {
        const READABLE: c_int = 4;
        let Some((injection, path)) = STARTED_WITH.get() else { return Vec::new() };
        if self.get(SOCKET_VARIABLE).is_some_and(|socket| socket != injection.socket) {
            return Vec::new();
        }
        let changes = injection.changes(|name| self.get(name));
        // SAFETY: the path is a C string.
        let is_there = || unsafe { access(path.as_ptr(), READABLE) } == 0;
        if changes.is_empty() || is_there() { changes } else { Vec::new() }
    }
}

/// Calls `start` with `entries`, or with a copy that has all of our variables.
///
/// # Safety
/// As for [`Environment::new`].
unsafe fn with_ours<T>(entries: Strings, start: impl FnOnce(Strings) -> T) -> T {
    // SAFETY: the caller vouches for the list.
    let environment = unsafe { Environment::new(entries) };
    let changes = environment.changes();
    if changes.is_empty() {
        return start(entries);
    }
    let is_kept = |entry: &*const c_char| {
        changes.iter().all(|(name, _)| Environment::value_in(*entry, name).is_none())
    };
    let added: Vec<_> = changes
        .iter()
        .map(|(name, value)| [name.as_bytes(), b"=", value, b"\0"].concat())
        .collect();
    let mut all: Vec<_> = environment.0.iter().copied().filter(is_kept).collect();
    all.extend(added.iter().map(|entry| entry.as_ptr().cast()));
    all.push(ptr::null());
    start(all.as_ptr())
}

/// Calls `run` with a shell's `command`, or with one that runs that in a second shell which has all of our variables. The
/// C library starts the first with the process's own environment, which other threads may be reading.
///
/// # Safety
/// `command` is null or a C string.
unsafe fn in_shell_with_ours<T>(command: *const c_char, run: impl FnOnce(*const c_char) -> T) -> T {
    // SAFETY: the C library is about to read the same list.
    let changes = unsafe { Environment::new(environ) }.changes();
    if changes.is_empty() || command.is_null() {
        return run(command);
    }
    let mut script = Vec::new();
    for (name, value) in changes {
        script.extend([name.as_bytes(), b"=", &quoted(&value), b" "].concat());
    }
    script.extend(b"exec /bin/sh -c -- ");
    // SAFETY: the caller vouches for the command.
    script.extend(quoted(unsafe { CStr::from_ptr(command) }.to_bytes()));
    script.extend(b" sh\0");
    run(script.as_ptr().cast())
}

/// As one word of a shell.
fn quoted(text: &[u8]) -> Vec<u8> {
    let pieces: Vec<_> = text.split(|&byte| byte == b'\'').collect();
    [b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
}
