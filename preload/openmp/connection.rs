//! Whether the runtime calls our OMPT tool.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::common::loader;
use crate::shared::library::Library;
use crate::shared::protocol::Obstacle;

pub(super) static IS_CONNECTED: AtomicBool = AtomicBool::new(false);
pub(super) static HAS_ENDED: AtomicBool = AtomicBool::new(false);
pub(super) static HAS_YIELDED: AtomicBool = AtomicBool::new(false);

/// Whether any image has been seen to load.
pub(crate) fn is_connected() -> bool {
    IS_CONNECTED.load(Ordering::Relaxed)
}

/// Whether the callbacks have stopped, so that what is known of memory is out of date. They never come back.
pub(crate) fn has_ended() -> bool {
    HAS_ENDED.load(Ordering::Relaxed)
}

/// Why there are no callbacks, if there are none.
pub(crate) fn obstacle() -> Option<Obstacle> {
    let first = Library::program().and_then(|program| program.address(c"ompt_start_tool"));
    let is_hidden = first
        .is_some_and(|first| loader::path_of(first) != loader::path_of(obstacle as *const c_void));
    let has_rival = is_hidden || HAS_YIELDED.load(Ordering::Relaxed);
    (!is_connected()).then_some(if has_rival { Obstacle::OtherTool } else { Obstacle::NoTool })
}
