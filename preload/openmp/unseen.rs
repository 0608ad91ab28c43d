//! Counting the launches that go round this library, as those of one that is opened with `RTLD_DEEPBIND` do.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{ptr, slice};

use crate::common::link::Link;
use crate::openmp::guest::Guest;
use crate::openmp::runtime::is_runtime;
use crate::shared::loaded;

impl Guest {
    pub(crate) fn count_unseen_launch(&self) {
        self.recorder.board().missed.unseen_launches.fetch_add(1, Ordering::Relaxed);
        self.state().memory.writes.doubt_all();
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

/// A process in which no image was registered through this library has no OMPT tool to count its launches.
/// All that can be said is that it had the runtime, and a use for it.
extern "C" fn report_unseen_runtime() {
    if !Guest::has_tried_to_start()
        && is_runtime_loaded()
        && (!IS_RUNTIME_LINKED.load(Ordering::Relaxed) || has_library_with_images())
        && let Some(Link { recorder, .. }) = Link::get()
    {
        recorder.board().missed.unseen_runtimes.fetch_add(1, Ordering::Relaxed);
    }
}

fn is_runtime_loaded() -> bool {
    loaded::objects().iter().any(|object| is_runtime(&object.path))
}

/// Such a library calls the function that registers images, whose name is then among those in its first segment.
fn has_library_with_images() -> bool {
    const NAME: &[u8] = b"\0__tgt_register_lib\0";
    const PT_LOAD: u32 = 1;
    const PF_R: u32 = 4;
    let (ours, mut is_found) = (loaded::path_at(NAME.as_ptr().addr()), false);
    loaded::for_each_object(&mut |info| {
        let is_other = !is_runtime(info.path()) && Some(info.path()) != ours.as_deref();
        let first = info.segments().iter().find(|it| it.kind == PT_LOAD);
        if let Some(segment) = first.filter(|it| is_other && it.flags & PF_R != 0) {
            let start = ptr::with_exposed_provenance::<u8>(info.bias.wrapping_add(segment.addr));
            // SAFETY: the loader has mapped this segment for reading, and unloads nothing during the visit.
            let bytes = unsafe { slice::from_raw_parts(start, segment.len) };
            is_found |= bytes.windows(NAME.len()).any(|it| it == NAME);
        }
    });
    is_found
}
