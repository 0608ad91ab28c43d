//! Allocating and freeing one block over and over, which must neither run out of memory nor take ever more.

use super::{Referee, own_failure};
use crate::support::bytes::to_usize;
use crate::testing::allocators::operation::{Action, Request};
use crate::testing::allocators::transcript::Detail;

/// With tiny blocks, going through all the memory would take too long.
const MAX_ROUNDS: u64 = 10_000;

impl Referee<'_> {
    pub(super) fn repeat(
        &mut self,
        request: Request,
        freeing_queue: usize,
        is_crowded: bool,
    ) -> Result<(), String> {
        let settings = self.bench.settings;
        self.free_all()?;
        self.round(request, freeing_queue)?;
        let needed = self.mock.peak_memory();
        let spare = settings.memory_size - needed;
        let (ballast, room) = if is_crowded {
            let text = format!("something else takes {spare} bytes of the device");
            self.subject.transcript.begin(text, Detail::Numbers);
            (spare, needed)
        } else {
            (0, settings.allowed_growth().min(spare))
        };
        let _ballast = self.device.alloc::<u8>(to_usize(ballast)).map_err(own_failure)?;
        let first_line = self.subject.transcript.len();
        for round in 1..=MAX_ROUNDS.min(2 * room / request.len + 2) {
            self.round(request, freeing_queue)?;
            let growth = self.mock.peak_memory().saturating_sub(needed + ballast);
            if growth > settings.allowed_growth() {
                return Err(format!(
                    "the allocator has grown by {growth} bytes while one block was allocated and freed over and over, so it does not reuse it; \
                     if that is as meant, raise `AllocatorConformance::max_growth`"
                ));
            }
            self.subject.transcript.sum_up(first_line, format!("... {round} more like that"));
        }
        Ok(())
    }

    /// The device is idle afterwards, so no pending work excuses taking more memory.
    fn round(&mut self, request: Request, freeing_queue: usize) -> Result<(), String> {
        if self.allocate(None, 0, request)? {
            self.use_block(0, freeing_queue, Action::Free)?;
        }
        self.subject.transcript.begin("the host waits for the device".to_owned(), Detail::Numbers);
        self.device.synchronize().map_err(own_failure)
    }
}
