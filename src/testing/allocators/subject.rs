//! Calling the allocator under test: catching its panics, and counting and failing its own calls of the device, and no others.

use super::operation::{Request, Sabotage};
use super::transcript::{Detail, Transcript};
use crate::allocator::Allocator;
use crate::device::{Buffer, Device, Queue};
use crate::support::bytes::to_usize;
use crate::testing::conformance::quiet;
use crate::testing::{Failure, MockDevice};

type AnyAllocator<'a> = Box<dyn Allocator<Error = String> + 'a>;

/// What gives new allocators. It hides their type, so that the check is compiled once.
pub(super) trait Factory {
    fn make(&self, device: &Device) -> Result<AnyAllocator<'_>, String>;
}

impl<A: Allocator> Factory for &dyn Fn(&Device) -> Result<A, A::Error> {
    fn make(&self, device: &Device) -> Result<AnyAllocator<'_>, String> {
        Ok(Box::new(InWords(self(device).map_err(|error| error.to_string())?)))
    }
}

struct InWords<A>(A);

impl<A: Allocator> Allocator for InWords<A> {
    type Error = String;

    fn allocate(&mut self, queue: &Queue, len: usize, align: usize) -> Result<Buffer<u8>, String> {
        self.0.allocate(queue, len, align).map_err(|error| error.to_string())
    }

    fn free(&mut self, queue: &Queue, block: Buffer<u8>) -> Result<(), String> {
        self.0.free(queue, block).map_err(|error| error.to_string())
    }
}

pub(super) enum Answer<T> {
    Done(T),
    /// An error from a call in which the device was made to fail.
    Excused,
    Refused(String),
}

/// An error of its methods is a sentence on the allocator's fault.
pub(super) struct Subject<'a> {
    factory: &'a dyn Factory,
    mock: MockDevice,
    device: Device,
    /// It is made when it is first needed, so that a sabotage can come before that.
    allocator: Option<AnyAllocator<'a>>,
    pub(super) transcript: Transcript,
    /// How many calls of the device the allocator has made since this was last taken.
    pub(super) calls: usize,
    pub(super) sabotage: Option<Sabotage>,
    /// The name of the call that was made to fail.
    pub(super) failed_call: Option<&'static str>,
    /// The memory that a new allocator has taken.
    pub(super) memory_at_start: u64,
}

impl<'a> Subject<'a> {
    pub(super) fn new(factory: &'a dyn Factory, mock: &MockDevice) -> Self {
        Self {
            factory,
            mock: mock.clone(),
            device: mock.device(),
            allocator: None,
            transcript: Transcript::new(mock),
            calls: 0,
            sabotage: None,
            failed_call: None,
            memory_at_start: 0,
        }
    }

    pub(super) fn allocate(
        &mut self,
        queue: &Queue,
        Request { len, align }: Request,
    ) -> Result<Answer<Buffer<u8>>, String> {
        let text = format!("allocate({}, {len}, {align})", queue.id());
        self.call(text, |allocator| allocator.allocate(queue, to_usize(len), to_usize(align)))
    }

    pub(super) fn free(
        &mut self,
        queue: &Queue,
        number: usize,
        block: Buffer<u8>,
    ) -> Result<(), String> {
        let text = format!("free({}, block {number})", queue.id());
        match self.call(text, |allocator| allocator.free(queue, block))? {
            Answer::Done(()) | Answer::Excused => Ok(()),
            Answer::Refused(error) => {
                Err(format!("the allocator refused to free its block {number} ({error})"))
            }
        }
    }

    pub(super) fn drop_allocator(&mut self) -> Result<(), String> {
        let Some(allocator) = self.allocator.take() else { return Ok(()) };
        let dropped = self.watch("drop the allocator".to_owned(), || {
            drop(allocator);
            Ok(())
        });
        dropped.map(drop)
    }

    fn call<T>(
        &mut self,
        text: String,
        call: impl FnOnce(&mut AnyAllocator<'a>) -> Result<T, String>,
    ) -> Result<Answer<T>, String> {
        let mut allocator = self.allocator.take().map_or_else(|| self.make(), Ok)?;
        let answer = self.watch(text, || call(&mut allocator));
        self.allocator = Some(allocator);
        answer
    }

    fn make(&mut self) -> Result<AnyAllocator<'a>, String> {
        let (factory, device) = (self.factory, self.device.clone());
        match self.watch("make the allocator".to_owned(), || factory.make(&device))? {
            Answer::Done(allocator) => {
                self.memory_at_start = self.mock.memory_in_use();
                Ok(allocator)
            }
            // The sabotage is spent, so this happens once.
            Answer::Excused => self.make(),
            Answer::Refused(error) => Err(format!(
                "the allocator cannot be made ({error}); if it needs a larger device, raise `AllocatorConformance::memory_size`"
            )),
        }
    }

    fn watch<T>(
        &mut self,
        text: String,
        call: impl FnOnce() -> Result<T, String>,
    ) -> Result<Answer<T>, String> {
        self.transcript.begin(text, Detail::Entries);
        let first = self.mock.call_count();
        if let Some(Sabotage { after, failure }) = self.sabotage {
            self.mock.fail_after_with(after, 1, failure);
        }
        let outcome = quiet::catch(call);
        self.mock.fail_after(0, 0);
        let calls = self.mock.call_count() - first;
        self.calls += calls;
        let was_sabotaged = self.settle_sabotage(first, calls);
        match outcome.map_err(|panic| format!("the allocator panicked {panic}"))? {
            Ok(value) => Ok(Answer::Done(value)),
            Err(error) => {
                self.transcript.append(" -> an error");
                Ok(if was_sabotaged { Answer::Excused } else { Answer::Refused(error) })
            }
        }
    }

    /// Returns whether it has hit one of the `calls` from the number `first` on.
    fn settle_sabotage(&mut self, first: usize, calls: usize) -> bool {
        let Some(Sabotage { after, failure }) = self.sabotage.take() else { return false };
        if let Some(after) = after.checked_sub(calls) {
            self.sabotage = Some(Sabotage { after, failure });
            return false;
        }
        let name = self.mock.call_name(first + after).unwrap_or_default();
        self.failed_call = Some(name);
        let how = if failure == Failure::OutOfMemory { "is out of memory" } else { "fails" };
        self.transcript.append(&format!(" [the driver's `{name}` {how}]"));
        // A failure that only a drop has seen would go to the next wait, which is not to blame.
        _ = self.device.unreported().report(Ok(()));
        true
    }
}

impl Drop for Subject<'_> {
    /// After a fault, the allocator may be in any state.
    fn drop(&mut self) {
        let allocator = self.allocator.take();
        _ = quiet::catch(|| drop(allocator));
    }
}
