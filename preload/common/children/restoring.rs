//! Showing a process the variables that it was meant to get, after its parent has put ours in their place.
//!
//! A script that starts itself again until it has its own `LD_PRELOAD` would otherwise never end.

use std::ptr;

use super::{Environment, Strings, environ};

/// How the names of the variables start that bring the others' values. Each holds the whole entry, or nothing if there was none.
const PREFIX: &str = "OFFLOAD_RR_WAS_";

/// The variable that lets a child restore `name` to the `value` that it was meant to have.
pub(super) fn reminder(name: &str, value: Option<&[u8]>) -> (String, Vec<u8>) {
    let entry = value.map(|value| [name.as_bytes(), b"=", value].concat());
    (format!("{PREFIX}{name}"), entry.unwrap_or_default())
}

/// # Safety
/// No other thread uses the environment.
pub(super) unsafe fn restore() {
    // SAFETY: the process's own list has that form, and its strings are never freed.
    let environment = unsafe { Environment::new(environ) };
    let reminders: Vec<_> = environment
        .entries()
        .filter_map(|entry| {
            let rest = entry.strip_prefix(PREFIX.as_bytes())?;
            let (name, value) = rest.split_at(rest.iter().position(|&byte| byte == b'=')? + 1);
            Some((name, value))
        })
        .collect();
    if reminders.is_empty() {
        return;
    }
    let is_replaced = |entry: &[u8]| {
        entry.starts_with(PREFIX.as_bytes())
            || reminders.iter().any(|(name, _)| entry.starts_with(name))
    };
    let kept = environment.entries().filter(|entry| !is_replaced(entry));
    let restored = reminders.iter().map(|&(_, entry)| entry).filter(|entry| !entry.is_empty());
    // Each is the whole or the end of a C string.
    let mut all: Vec<_> = kept.chain(restored).map(|entry| entry.as_ptr().cast()).collect();
    all.push(ptr::null());
    let all: Strings = all.leak().as_ptr();
    // SAFETY: the list has the right form and is never freed. The one on the stack stays as it is, for runtimes that read that.
    unsafe { environ = all };
}
