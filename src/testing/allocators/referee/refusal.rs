//! Telling whether the allocator may refuse a request. Where rounding or fragmentation could be the cause, it may.

use super::Referee;
use crate::testing::allocators::operation::Request;

impl Referee<'_> {
    pub(super) fn judge_refusal(&self, request: Request, error: &str) -> Result<(), String> {
        let (Request { len, align }, settings) = (request, self.bench.settings);
        let padded = len.saturating_add(align.saturating_sub(settings.usual_align()));
        let is_owed_when_empty = self.live.is_empty() && padded <= self.bench.largest;
        // This crate leaks what the driver has failed to release.
        let has_leaked = self.mock.has_abandoned_any();
        let (state, setting) = if !is_owed_when_empty || has_leaked {
            if !self.is_little_asked(padded) {
                return Ok(());
            }
            ("while there is room".to_owned(), "max_blocks")
        } else if self.requests == 1 {
            ("as its first block".to_owned(), "max_len")
        } else {
            let taken = self.mock.memory_in_use();
            let causes = "so it has lost memory or does not give its cache back";
            (
                format!("with nothing live and {taken} bytes of the device taken, {causes}"),
                "max_len",
            )
        };
        let or_align = if align > settings.usual_align() { " or `max_align`" } else { "" };
        Err(format!(
            "the allocator refused {len} bytes {state} ({error}); if that is as meant, lower `AllocatorConformance::{setting}`{or_align}"
        ))
    }

    /// Whether even an allocator that rounds up a lot and reuses nothing has room for `len` more bytes.
    fn is_little_asked(&self, len: u64) -> bool {
        let at_start = self.subject.memory_at_start;
        let taken = self.mock.memory_in_use().saturating_sub(at_start);
        self.granted_bytes.saturating_add(len) <= self.bench.largest / 4
            && taken <= (self.bench.settings.memory_size - at_start) / 2
    }
}
