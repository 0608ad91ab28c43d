//! The worker process, and the transport to it.

#[cfg(target_env = "gnu")]
mod before_main;
mod channel;
mod faults;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod invitation;
mod isolation;
mod os;
mod plugin_files;
mod process;
mod protocol;
mod remote;
mod serve;
mod under_tool;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

pub use isolation::Isolation;
pub(crate) use remote::Remote;
pub use under_tool::UnderTool;

/// The first argument of a worker that calls [`enter`]. One under a tool has the path of its task too.
const WORKER_FLAG: &str = "--offload-rr-worker";

/// The only argument of a worker that does not.
const BEFORE_MAIN_FLAG: &str = "--offload-rr-worker-before-main";

static HAS_ENTERED: AtomicBool = AtomicBool::new(false);

/// Serves its parent and exits if an [`Isolation`] has started this process as a worker, and else returns at once.
///
/// Call it first in `main`, before arguments are parsed or threads are started. No argument or environment variable makes a worker:
/// the parent also has to hand over a socket that it has made, or a file in its memory.
pub fn enter() {
    if has_worker_flag() {
        match std::env::args_os().nth(2).map(PathBuf::from) {
            Some(task) if invitation::is_task_file(&task) => under_tool::run_and_exit(&task),
            None if invitation::is_on_standard_input() => serve::serve_and_exit(),
            _ => warn_of_flag(),
        }
    }
    HAS_ENTERED.store(true, Ordering::Relaxed);
}

fn has_worker_flag() -> bool {
    std::env::args_os().nth(1).is_some_and(|argument| argument == WORKER_FLAG)
}

fn warn_of_flag() {
    // If standard error is closed, nobody is left to tell.
    writeln!(
        io::stderr(),
        "warning: cannot act as an offload-rr worker, as no parent has handed over a socket or a task; a wrapper \
         has to pass standard input on, and a tool has to run the worker as the same user on this machine"
    )
    .ok();
}

/// Whether this program is known to act as a worker when it is started as one.
fn has_hook() -> bool {
    HAS_ENTERED.load(Ordering::Relaxed)
}

/// Whether this program would become a worker before its `main`. Only glibc has the means.
fn can_serve_before_main() -> bool {
    #[cfg(target_env = "gnu")]
    return before_main::is_in_program();
    #[cfg(not(target_env = "gnu"))]
    false
}
