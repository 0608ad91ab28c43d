//! Measuring an allocator on a program's allocations.

use std::fmt;

use super::live::LiveRanges;
use super::operation::Request;
use crate::allocator::Allocator;
use crate::device::{Buffer, Device, Queue};
use crate::error::{Error, Result};
use crate::strategy::{Step, Trace};
use crate::support::bytes::to_usize;
use crate::testing::{CallKind, MockCall, MockDevice};

/// Runs the allocations and frees of `trace` on the allocator that `make` gives for the device of `mock`, which has not been used yet.
///
/// Each block is allocated and freed on its [queue](Trace::queue_of). The queues have no other work, as on a device that keeps up with
/// the host, so events are complete at once. The blocks that the trace leaves live are freed after the figures are taken.
///
/// ```
/// # use offload_rr::{Buffer, Error, Queue, allocator::Allocator};
/// # struct Plain;
/// # impl Allocator for Plain {
/// #     type Error = Error;
/// #     fn allocate(&mut self, queue: &Queue, len: usize, _: usize) -> Result<Buffer<u8>, Error> { queue.device().alloc(len) }
/// #     fn free(&mut self, _: &Queue, block: Buffer<u8>) -> Result<(), Error> { block.free() }
/// # }
/// use offload_rr::strategy::{Step, Trace};
/// use offload_rr::testing::{CallKind, MockDevice, run_trace};
///
/// let block = Step::Allocate { size: 1 << 30, align: 256 };
/// let trace = Trace::new([block, block, Step::Free(0), block])?;
/// let usage = run_trace(&trace, &MockDevice::new().memory_size(80 << 30), |_| Ok(Plain))?;
/// assert_eq!((usage.peak_memory(), usage.calls(CallKind::Allocate)), (2 << 30, 3));
/// # Ok::<(), Error>(())
/// ```
///
/// # Errors
/// If the mock has been used. With the step, if the allocator fails, or gives a block that is too short, is misaligned or overlaps
/// another. If the mock has a [problem](MockDevice::problems) once the allocator is dropped.
pub fn run_trace<A: Allocator>(
    trace: &Trace,
    mock: &MockDevice,
    make: impl FnOnce(&Device) -> Result<A, A::Error>,
) -> Result<AllocatorUsage> {
    if mock.call_count() > 0 {
        return Err(Error::invalid(
            "the mock has been used, and that would count in the figures; give each run a new one",
        ));
    }
    let device = mock.device();
    let queues = (0..trace.queue_count()).map(|_| device.queue()).collect::<Result<Vec<_>>>()?;
    let allocator = make(&device)
        .map_err(|error| Error::invalid(format!("the allocator cannot be made: {error}")))?;
    let (ranges, blocks) = (LiveRanges::default(), Vec::new());
    let mut run = Run { trace, allocator, queues, ranges, blocks, live: 0, peak_live: 0 };
    for (index, &step) in trace.steps().iter().enumerate() {
        run.perform(step).map_err(|fault| {
            Error::invalid(format!("step {index} of the trace is {step:?}, and {fault}"))
        })?;
    }
    let usage = AllocatorUsage {
        peak_memory: mock.peak_memory(),
        peak_live: run.peak_live,
        calls: count_by_kind(&mock.log()),
        waits: mock.wait_count(),
    };
    let after_trace = |fault| Error::invalid(format!("after the last step of the trace, {fault}"));
    (0..run.blocks.len()).rev().try_for_each(|number| run.free(number)).map_err(after_trace)?;
    drop(run);
    match mock.problems().first() {
        Some(problem) => Err(after_trace(format!("the mock has a problem: {problem}"))),
        None => Ok(usage),
    }
}

/// An error of its methods is a sentence on the allocator's fault.
struct Run<'a, A> {
    trace: &'a Trace,
    /// By their numbers, each with the bytes that were asked for.
    blocks: Vec<Option<(Buffer<u8>, u64)>>,
    allocator: A,
    queues: Vec<Queue>,
    ranges: LiveRanges,
    live: u64,
    peak_live: u64,
}

impl<A: Allocator> Run<'_, A> {
    fn perform(&mut self, step: Step) -> Result<(), String> {
        match step {
            Step::Allocate { size, align } => self.allocate(Request { len: size, align }),
            Step::Free(number) => self.free(number),
            Step::Launch => Ok(()),
        }
    }

    fn allocate(&mut self, request: Request) -> Result<(), String> {
        let number = self.blocks.len();
        let queue = &self.queues[self.trace.queue_of(number)];
        let block = self.allocator.allocate(queue, to_usize(request.len), to_usize(request.align));
        let block = block.map_err(|error| {
            format!("the allocator refused it with {} bytes live: {error}", self.live)
        })?;
        self.ranges.add(queue.device(), number, &block, request)?;
        self.blocks.push(Some((block, request.len)));
        self.live += request.len;
        self.peak_live = self.peak_live.max(self.live);
        Ok(())
    }

    fn free(&mut self, number: usize) -> Result<(), String> {
        let Some((block, len)) = self.blocks[number].take() else { return Ok(()) };
        self.ranges.remove(&block);
        self.live -= len;
        let freed = self.allocator.free(&self.queues[self.trace.queue_of(number)], block);
        freed.map_err(|error| format!("the allocator refused to free block {number}: {error}"))
    }
}

fn count_by_kind(log: &[MockCall]) -> Vec<(CallKind, usize)> {
    let mut counts: Vec<(CallKind, usize)> = Vec::new();
    for kind in log.iter().map(MockCall::kind) {
        match counts.iter_mut().find(|(other, _)| *other == kind) {
            Some((_, count)) => *count += 1,
            None => counts.push((kind, 1)),
        }
    }
    counts
}

/// What an allocator has needed for a trace, from its making to the last step. It prints as one line with all the figures.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllocatorUsage {
    peak_memory: u64,
    peak_live: u64,
    calls: Vec<(CallKind, usize)>,
    waits: usize,
}

impl AllocatorUsage {
    /// The most bytes of the device's physical memory that the allocator has held at once. Reserved addresses take none.
    pub fn peak_memory(&self) -> u64 {
        self.peak_memory
    }

    /// The most bytes that the program has held at once. No allocator needs less.
    pub fn peak_live(&self) -> u64 {
        self.peak_live
    }

    /// How many calls of this kind the driver has had, those that failed included.
    pub fn calls(&self, kind: CallKind) -> usize {
        self.calls_by_kind().find(|&(other, _)| other == kind).map_or(0, |(_, count)| count)
    }

    /// The same for each kind that the driver has had, in the order of their first calls.
    pub fn calls_by_kind(&self) -> impl Iterator<Item = (CallKind, usize)> {
        self.calls.iter().copied()
    }

    /// How often the host has waited for the device, a queue or an event, as it does to free an allocation.
    pub fn waits(&self) -> usize {
        self.waits
    }
}

impl fmt::Display for AllocatorUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { peak_memory, peak_live, waits, .. } = self;
        write!(f, "a peak of {peak_memory} bytes for {peak_live} live; waits: {waits}")?;
        self.calls_by_kind().try_for_each(|(kind, count)| write!(f, ", {kind:?}: {count}"))
    }
}
