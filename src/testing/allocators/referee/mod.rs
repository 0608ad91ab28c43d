//! Performing operations, and holding each answer of the allocator's against its contract.

mod refusal;
mod steady;

use std::mem;

use super::case::Bench;
use super::live::{self, LiveRanges};
use super::operation::{Action, Label, Operation, Request};
use super::subject::{Answer, Subject};
use super::transcript::Detail;
use super::workload::{Block, Workload};
use crate::device::Device;
use crate::error::Error;
use crate::testing::{Counterexample, MockDevice};

/// One allocator on one device. An error is a sentence on the allocator's fault.
pub(super) struct Referee<'a> {
    bench: &'a Bench<'a>,
    mock: &'a MockDevice,
    device: Device,
    /// The oldest first, each with its label if an operation has asked for it.
    live: Vec<(Option<Label>, Block)>,
    ranges: LiveRanges,
    /// How many blocks have been granted, and the sum of their lengths and alignments.
    granted_blocks: usize,
    granted_bytes: u64,
    /// How many have been asked for.
    requests: usize,
    subject: Subject<'a>,
    workload: Workload,
}

impl<'a> Referee<'a> {
    /// Runs `script` on a mock that is new.
    pub(super) fn watch<T>(
        bench: &'a Bench<'a>,
        mock: &'a MockDevice,
        script: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Result<T, Counterexample> {
        let workload = Workload::new(mock, bench.settings.queues)
            .map_err(|error| Counterexample::in_words(own_failure(error)))?;
        let mut referee = Self {
            bench,
            mock,
            device: mock.device(),
            live: Vec::new(),
            ranges: LiveRanges::default(),
            granted_blocks: 0,
            granted_bytes: 0,
            requests: 0,
            subject: Subject::new(bench.factory, mock),
            workload,
        };
        script(&mut referee).map_err(|fault| referee.counterexample(&fault))
    }

    fn counterexample(&self, fault: &str) -> Counterexample {
        let failed = self.subject.failed_call;
        let cause = failed.map(|name| format!("after a failure of the driver's `{name}`, "));
        self.subject.transcript.counterexample(&(cause.unwrap_or_default() + fault))
    }

    /// How many calls of the device the allocator has made since this was last asked.
    pub(super) fn take_call_count(&mut self) -> usize {
        mem::take(&mut self.subject.calls)
    }

    pub(super) fn perform(&mut self, operation: Operation) -> Result<(), String> {
        match operation {
            Operation::Allocate { block, queue, request } => {
                if self.live.len() < self.bench.settings.max_blocks {
                    self.allocate(Some(block), queue, request)?;
                }
                Ok(())
            }
            Operation::Use { block, queue, action } => {
                let index = self.live.iter().position(|&(label, _)| label == Some(block));
                index.map_or(Ok(()), |index| self.use_block(index, queue, action))
            }
            Operation::Wait { queue } => {
                let queue = &self.workload.queues[queue];
                let text = format!("the host waits for {}", queue.id());
                self.subject.transcript.begin(text, Detail::Numbers);
                queue.wait().map_err(own_failure)
            }
            Operation::StartOver { queue } => {
                self.free_all()?;
                let (len, align) = (self.bench.largest, self.bench.settings.usual_align());
                self.allocate(None, queue, Request { len, align })?;
                self.free_all()
            }
            Operation::Repeat { request, freeing_queue, is_crowded } => {
                self.repeat(request, freeing_queue, is_crowded)
            }
            Operation::Fail(sabotage) => {
                self.subject.sabotage = Some(sabotage);
                Ok(())
            }
        }
    }

    /// Lets all work run, frees what is live, drops the allocator, and looks for leaks.
    pub(super) fn finish(&mut self) -> Result<(), String> {
        self.check_work()?;
        self.free_all()?;
        self.subject.drop_allocator()?;
        self.check_work()?;
        self.workload.unload(&mut self.subject.transcript);
        let leak = self.mock.problems().into_iter().next();
        leak.map_or(Ok(()), |leak| Err(format!("the allocator has left a leak ({leak})")))
    }

    /// Returns whether the request was granted.
    pub(super) fn allocate(
        &mut self,
        label: Option<Label>,
        queue: usize,
        request: Request,
    ) -> Result<bool, String> {
        self.requests += 1;
        let answer = self.subject.allocate(&self.workload.queues[queue], request)?;
        self.check_live_blocks()?;
        let buffer = match answer {
            Answer::Done(buffer) => buffer,
            Answer::Excused => return Ok(false),
            Answer::Refused(error) => return self.judge_refusal(request, &error).map(|()| false),
        };
        let number = self.granted_blocks;
        self.subject.transcript.append(&format!(" -> block {number} at {}", buffer.addr()));
        self.ranges.add(&self.device, number, &buffer, request)?;
        self.granted_blocks += 1;
        self.granted_bytes = self.granted_bytes.saturating_add(request.len + request.align);
        self.live.push((label, Block { number, buffer, queue, content: None }));
        Ok(true)
    }

    fn use_block(&mut self, index: usize, queue: usize, action: Action) -> Result<(), String> {
        let is_buried = self.bench.settings.frees_newest_first && index + 1 < self.live.len();
        let (block, transcript) = (&mut self.live[index].1, &mut self.subject.transcript);
        self.workload.hand_over(block, queue, transcript).map_err(own_failure)?;
        match action {
            Action::Write => self.workload.write(block, transcript).map_err(own_failure),
            Action::Read => self.workload.read(block, transcript).map_err(own_failure),
            Action::Free if is_buried => Ok(()),
            Action::Free => self.free(index),
        }
    }

    fn free(&mut self, index: usize) -> Result<(), String> {
        let (_, Block { number, buffer, queue, .. }) = self.live.remove(index);
        self.ranges.remove(&buffer);
        self.subject.free(&self.workload.queues[queue], number, buffer)?;
        self.check_live_blocks()
    }

    /// Reads each block a last time, and frees it on the queue that has it.
    fn free_all(&mut self) -> Result<(), String> {
        while let Some((_, block)) = self.live.last() {
            self.workload.read(block, &mut self.subject.transcript).map_err(own_failure)?;
            self.free(self.live.len() - 1)?;
        }
        Ok(())
    }

    fn check_live_blocks(&self) -> Result<(), String> {
        let is_gone = |block: &Block| live::check_usable(&self.device, &block.buffer).is_err();
        let Some((_, gone)) = self.live.iter().find(|(_, block)| is_gone(block)) else {
            return Ok(());
        };
        Err(format!("the allocator has released memory of the live block {}", gone.number))
    }

    /// Lets all work run, which is when the mock finds races.
    fn check_work(&self) -> Result<(), String> {
        let waited = self.device.synchronize();
        let problem = self.mock.problems_besides_leaks().into_iter().next();
        match problem.or_else(|| self.workload.loss()) {
            Some(fault) => Err(fault),
            None => waited.map_err(own_failure),
        }
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is given to `map_err`")]
fn own_failure(error: Error) -> String {
    format!("the check cannot go on using the device ({error})")
}
