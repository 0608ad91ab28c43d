//! Catching a strategy's panics without printing them. Shrinking may cause thousands.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::thread;

thread_local! {
    /// It is there while this thread calls a strategy, and holds the place of the last panic.
    static PLACE: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// The error is the panic's message, in brackets, and its place.
pub(in crate::testing) fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    static HOOK: Once = Once::new();
    // A hook cannot be changed during a panic.
    if !thread::panicking() {
        HOOK.call_once(wrap_hook);
    }
    let outer = PLACE.replace(Some(String::new()));
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    let place = PLACE.replace(outer).unwrap_or_default();
    outcome.map_err(|payload| {
        let message = payload
            .downcast_ref::<String>()
            .map(String::as_str)
            .or_else(|| payload.downcast_ref::<&str>().copied());
        format!("({}){place}", message.unwrap_or("not with text"))
    })
}

fn wrap_hook() {
    let earlier = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let note = |place: &mut String| {
            *place = info.location().map(|it| format!(" at {it}")).unwrap_or_default();
        };
        if PLACE.try_with(|place| place.borrow_mut().as_mut().map(note)).ok().flatten().is_none() {
            earlier(info);
        }
    }));
}
