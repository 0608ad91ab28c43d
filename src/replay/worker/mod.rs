//! The worker process, and the transport to it.

mod before_main;
mod channel;
mod faults;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod isolation;
mod os;
mod plugin_files;
mod process;
mod protocol;
mod remote;
mod serve;
mod under_tool;

use std::sync::atomic::{AtomicBool, Ordering};

pub use isolation::Isolation;
pub(crate) use remote::Remote;
pub use under_tool::UnderTool;

/// The first argument of a worker that calls [`enter`]. One under a tool has the path of its task too.
const WORKER_FLAG: &str = "--offload-rr-worker";

static HAS_ENTERED: AtomicBool = AtomicBool::new(false);

/// Serves its parent and exits if this process was started as a worker, and else returns at once.
///
/// Call it first in `main`, before arguments are parsed or threads are started.
pub fn enter() {
    if is_worker() {
        match std::env::args_os().nth(2) {
            Some(task) => under_tool::run_and_exit(task.as_ref()),
            None => serve::serve_and_exit(),
        }
    }
    HAS_ENTERED.store(true, Ordering::Relaxed);
}

fn is_worker() -> bool {
    std::env::args_os().nth(1).is_some_and(|argument| argument == WORKER_FLAG)
}

/// Whether this program is known to act as a worker when it is started as one.
fn has_hook() -> bool {
    HAS_ENTERED.load(Ordering::Relaxed)
}
