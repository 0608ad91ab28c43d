//! Keeping this library in the programs that the process starts, whatever it has done to their environment.
//!
//! This may run between `fork` and `exec`, so it takes no lock, and allocates only if a variable has to change.

mod exports;
mod restoring;

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::{env, ptr, slice};

use crate::common::loader;
use crate::shared::environment::{Injection, SOCKET_VARIABLE};

/// C strings, and null after the last.
type Strings = *const *const c_char;

unsafe extern "C" {
    static mut environ: Strings;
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
        // SAFETY: a preloaded library's initialiser runs before the program's own code.
        unsafe { restoring::restore() };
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

/// # Safety
/// `list` has its type's form, and stays as it is while the result is used.
unsafe fn before_null<'a>(list: Strings) -> &'a [*const c_char] {
    let mut count = 0;
    // SAFETY: the caller says that a null ends the list.
    unsafe {
        while !(*list.add(count)).is_null() {
            count += 1;
        }
        slice::from_raw_parts(list, count)
    }
}

fn value_in<'a>(entry: &'a [u8], name: &str) -> Option<&'a [u8]> {
    entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// The environment that a program is about to be started with.
#[derive(Clone, Copy)]
struct Environment<'a>(&'a [*const c_char]);

impl<'a> Environment<'a> {
    /// # Safety
    /// `entries` is null or has its type's form, and stays as it is while the result is used.
    unsafe fn new(entries: Strings) -> Self {
        // SAFETY: the caller vouches for the list.
        Self(if entries.is_null() { &[] } else { unsafe { before_null(entries) } })
    }

    /// Each as `NAME=VALUE`, without the zero that follows it.
    fn entries(self) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        // SAFETY: each entry is a C string that outlives the environment.
        self.0.iter().map(|&entry| unsafe { CStr::from_ptr(entry) }.to_bytes())
    }

    /// Of several entries, the loader takes the last.
    fn get(self, name: &str) -> Option<&'a [u8]> {
        self.entries().rev().find_map(|entry| value_in(entry, name))
    }

    /// The variables that it lacks, and those by which the child undoes that. There are none if it names another recorder or none, or ours has ended.
    fn changes(self) -> Vec<(String, Vec<u8>)> {
        const READABLE: c_int = 4;
        let Some((injection, path)) = STARTED_WITH.get() else { return Vec::new() };
        if self.get(SOCKET_VARIABLE).is_some_and(|socket| socket != injection.socket) {
            return Vec::new();
        }
        let changes = injection.changes(|name| self.get(name));
        // SAFETY: the path is a C string.
        let is_there = || unsafe { access(path.as_ptr(), READABLE) } == 0;
        if changes.is_empty() || !is_there() {
            return Vec::new();
        }
        let with_reminder = |(name, value): (&str, _)| {
            [(name.to_owned(), value), restoring::reminder(name, self.get(name))]
        };
        changes.into_iter().flat_map(with_reminder).collect()
    }

    /// A copy with all of our variables, unless it has them.
    fn amended(self) -> Option<Amended> {
        let changes = self.changes();
        if changes.is_empty() {
            return None;
        }
        let is_kept =
            |entry: &&[u8]| changes.iter().all(|(name, _)| value_in(entry, name).is_none());
        let spell =
            |(name, value): &(String, Vec<u8>)| [name.as_bytes(), b"=", value, b"\0"].concat();
        let added: Vec<_> = changes.iter().map(spell).collect();
        let kept = self.entries().filter(is_kept).map(<[u8]>::as_ptr);
        let all = kept.chain(added.iter().map(Vec::as_ptr)).chain([ptr::null()]);
        Some(Amended { entries: all.map(<*const u8>::cast).collect(), _added: added })
    }
}

struct Amended {
    entries: Vec<*const c_char>,
    _added: Vec<Vec<u8>>,
}

thread_local! {
    /// The child of a `vfork` allocates in its parent's heap and never returns, so its copy stays here until the thread's next.
    static LAST_AMENDED: Cell<Option<ManuallyDrop<Amended>>> = const { Cell::new(None) };
}

/// Calls `start` with `entries`, or with a copy that has all of our variables.
///
/// # Safety
/// As for [`Environment::new`].
unsafe fn with_ours<T>(entries: Strings, start: impl FnOnce(Strings) -> T) -> T {
    // SAFETY: the caller vouches for the list.
    let Some(amended) = unsafe { Environment::new(entries) }.amended() else {
        return start(entries);
    };
    let keep = |amended: Option<Amended>| {
        drop(LAST_AMENDED.replace(amended.map(ManuallyDrop::new)).map(ManuallyDrop::into_inner));
    };
    let entries = amended.entries.as_ptr();
    keep(Some(amended));
    let result = start(entries);
    keep(None);
    result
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
