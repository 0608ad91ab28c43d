//! Ending a worker without leaving the files of libomptarget's host plugin behind.
//!
//! The plugin writes each image to `/tmp`, and the file is removed once the image has loaded.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::Mode;
use rustix::process::umask;

use crate::os::held_signals::HeldSignals;
use crate::shared::loaded;

/// How long a load may go on after the worker has been told to end.
pub(super) const GRACE: Duration = Duration::from_secs(1);

static IS_LOADING: AtomicBool = AtomicBool::new(false);

/// Runs `load`, during which Ctrl-C ends this process only by way of ending its parent.
pub(super) fn while_loading<T>(load: impl FnOnce() -> T) -> T {
    let _held = HeldSignals::new();
    IS_LOADING.store(true, Ordering::SeqCst);
    // LLVM 23 would let all users read its file.
    let mask = umask(Mode::RWXG | Mode::RWXO);
    let result = load();
    umask(mask);
    // A load that has failed may have left one.
    loaded::take_new_images();
    IS_LOADING.store(false, Ordering::SeqCst);
    result
}

/// For another thread, which is about to end the process.
pub(super) fn clean_up() {
    let start = Instant::now();
    while IS_LOADING.load(Ordering::SeqCst) {
        if start.elapsed() >= GRACE {
            // An image whose constructor hangs is on the loader's list already.
            loaded::take_new_images();
            return;
        }
        thread::sleep(Duration::from_millis(5));
    }
}
