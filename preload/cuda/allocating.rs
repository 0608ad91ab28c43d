//! Following the calls that allocate and free, and listing what a kernel can reach.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::hook::Call;
use super::memory::Variable;
use super::observer::Observer;
use super::queries::{self, Stream};
use crate::common::recorder::Readable;
use crate::common::{bulk_reader, fixed_range};
use crate::shared::cuda::{Handle, Status};
use crate::shared::protocol::{CudaBlock, CudaMemory, Message, Span};

impl Observer {
    pub(super) fn add_variable(&self, owner: Handle, name: String, place: Option<(usize, usize)>) {
        let state = &mut *self.state();
        if let Some(((addr, len), image)) = place.zip(state.images.of(owner)) {
            state
                .memory
                .variables
                .insert(addr, Variable { len, name, image: Arc::downgrade(image) });
        }
    }

    /// All that a kernel on `device` can reach, by address. Of other modules' variables, that is those which one of `words` leads to.
    pub(super) fn blocks_for(&self, device: u32, words: &[usize]) -> Vec<CudaBlock> {
        let state = self.state();
        let mut all = state.memory.blocks.clone();
        for ((span, _), number) in
            words.iter().filter_map(|&it| state.memory.variable_at(it)).zip(1..)
        {
            all.entry(span.addr).or_insert(CudaBlock { number, span, kind: CudaMemory::Variable });
        }
        drop(state);
        let is_reachable =
            |block: &CudaBlock| match (block.kind, queries::device_at(block.span.addr)) {
                (CudaMemory::Variable, _) => true,
                (CudaMemory::Managed | CudaMemory::Pinned, owner) => owner.is_some(),
                (CudaMemory::Device | CudaMemory::Pool, owner) => owner == Some(device),
                (CudaMemory::Mapped, owner) => {
                    owner == Some(device) && queries::may_read(device, block.span.addr)
                }
            };
        let mut blocks: Vec<CudaBlock> = Vec::new();
        for block in all.into_values().filter(is_reachable) {
            match blocks.last_mut().map(|last| (last.span.addr + last.span.len, last)) {
                Some((end, _)) if end > block.span.addr => {}
                // An array may lie across mappings.
                Some((end, last))
                    if end == block.span.addr
                        && [last.kind, block.kind] == [CudaMemory::Mapped; 2] =>
                {
                    last.span.len += block.span.len;
                }
                _ => blocks.push(block),
            }
        }
        blocks
    }

    pub(super) fn send_trace(&self) {
        let message = || Message::Traced { trace: self.state().memory.take_trace() };
        if self.link.recorder.try_converse(Readable::NONE, message) == Some(false) {
            self.state().memory.steps.stop();
        }
    }

    fn add_block(&self, kind: CudaMemory, (addr, len): (usize, usize)) {
        let mut state = self.state();
        if len > 0 {
            state.memory.add(kind, Span { addr, len });
        }
        // What `cuMemMap` maps may have been written through another mapping.
        if matches!(kind, CudaMemory::Device | CudaMemory::Pool) {
            state.memory.origins.add_fresh(Span { addr, len });
            self.has_fresh_memory.store(true, Ordering::Relaxed);
        }
        if state.memory.steps.is_long() {
            drop(state);
            self.send_trace();
        }
    }

    /// Other GPUs and processes cannot reach memory from the fixed range, so it is used only on request.
    fn has_fixed_addresses(&self) -> bool {
        self.link.welcome.fixed_addresses == Some(true)
            && !crate::openmp::is_in_use()
            && fixed_range::demand()
    }
}

impl Call<'_> {
    /// `place` gives the address and the size once the call has succeeded.
    pub(super) fn allocate(
        self,
        kind: CudaMemory,
        place: impl FnOnce() -> (usize, usize),
    ) -> Status {
        let _pass = self.observer.gate.pass();
        let with_all_memory = || match self.forward() {
            Status::OUT_OF_MEMORY
                if !self.observer.is_any_stream_capturing() && bulk_reader::give_memory_back() =>
            {
                self.forward()
            }
            status => status,
        };
        self.instead(&with_all_memory).then(|it| it.add_block(kind, place()))
    }

    /// During a capture, the memory is the graph's, and does not exist yet.
    pub(super) fn allocate_on_stream(
        self,
        stream: Handle,
        kind: CudaMemory,
        place: impl FnOnce() -> (usize, usize),
    ) -> Status {
        if self.observer.is_capturing(Stream(self.stream(stream))) {
            self.forward()
        } else {
            self.allocate(kind, place)
        }
    }

    /// # Safety
    /// The arguments keep the contract of `cuMemAlloc`.
    pub(super) unsafe fn allocate_on_device(self, addr: *mut usize, len: usize) -> Status {
        // SAFETY: the pointer is null or the program's variable, which a call that has succeeded has set.
        unsafe {
            if addr.is_null()
                || len == 0
                || !self.observer.has_fixed_addresses()
                || queries::current_device().is_none()
            {
                return self.allocate(CudaMemory::Device, || (*addr, len));
            }
            self.instead(&|| fixed_range::allocate(addr, len))
                .allocate(CudaMemory::Device, || (*addr, len))
        }
    }

    /// Frees the blocks that overlap `len` bytes at `addr`. They are forgotten first, as another thread may get their addresses at once.
    pub(super) fn free(self, addr: usize, len: usize) -> Status {
        let _pass = self.observer.gate.pass();
        let blocks = self.observer.state().memory.take(Span { addr, len });
        let is_fixed = blocks.iter().any(|it| it.kind == CudaMemory::Device)
            && self.observer.has_fixed_addresses()
            && fixed_range::has(addr);
        // SAFETY: the program gives the block up, in a call that takes a current context.
        let status = if is_fixed { unsafe { fixed_range::free(addr) } } else { self.forward() };
        let memory = &mut self.observer.state().memory;
        for block in blocks {
            if status.is_success() {
                memory.trace(block, 0);
            } else {
                _ = memory.blocks.insert(block.span.addr, block);
            }
        }
        status
    }
}
