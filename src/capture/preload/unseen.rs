//! Counting the launches that go round this library, as those of one that is opened with `RTLD_DEEPBIND` do.

use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::guest::Guest;
use crate::loaded;
use crate::protocol::{UNSEEN_LAUNCHES, UNSEEN_RUNTIMES};
use crate::recorder::Recorder;

impl Guest {
    pub(crate) fn count_unseen_launch(&self) {
        self.recorder.counters()[UNSEEN_LAUNCHES].fetch_add(1, Ordering::Relaxed);
        self.state().memory.undefined.define_all();
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = note_linked_runtime;

#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = report_unseen_runtime;

/// A program may link the runtime and have no use for it.
static IS_RUNTIME_LINKED: AtomicBool = AtomicBool::new(false);

extern "C" fn note_linked_runtime() {
    IS_RUNTIME_LINKED.store(is_runtime_loaded(), Ordering::Relaxed);
}

/// If such a library has brought the runtime along, not even OMPT leads here.
extern "C" fn report_unseen_runtime() {
    if !Guest::has_tried_to_start()
        && !IS_RUNTIME_LINKED.load(Ordering::Relaxed)
        && is_runtime_loaded()
        && let Some((recorder, _)) = Recorder::greet()
    {
        recorder.counters()[UNSEEN_RUNTIMES].fetch_add(1, Ordering::Relaxed);
    }
}

fn is_runtime_loaded() -> bool {
    loaded::objects().iter().any(|object| {
        object.path.file_name().is_some_and(|it| it.as_bytes().starts_with(b"libomptarget.so"))
    })
}
