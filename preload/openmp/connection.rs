//! Whether the runtime calls our OMPT tool.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::common::symbols::{first_definition, is_ours};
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
    let is_hidden = first_definition(c"ompt_start_tool").is_some_and(|first| !is_ours(first));
    let has_rival = is_hidden || HAS_YIELDED.load(Ordering::Relaxed);
    (!is_connected()).then_some(if has_rival { Obstacle::OtherTool } else { Obstacle::NoTool })
}
