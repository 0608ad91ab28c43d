//! The program's live memory, of every kind that a kernel can reach.

use std::collections::BTreeMap;
use std::sync::Weak;

use super::images::Image;
use crate::common::journal::Journal;
use crate::common::origins::Origins;
use crate::common::steps::Steps;
use crate::shared::protocol::{CudaBlock, CudaMemory, HostAccess, Span, Trace};

/// What the driver promises of its allocations.
const ALIGNMENT: u64 = 256;

#[derive(Default)]
pub(super) struct Memory {
    /// By address. They do not overlap.
    pub(super) blocks: BTreeMap<usize, CudaBlock>,
    /// The same for variables.
    pub(super) variables: BTreeMap<usize, Variable>,
    /// The state of the blocks that the host cannot write to.
    pub(super) origins: Origins,
    pub(super) journal: Journal,
    allocations: u64,
    pub(super) steps: Steps,
}

/// It lasts as long as its image.
pub(super) struct Variable {
    pub(super) len: usize,
    pub(super) name: String,
    pub(super) image: Weak<Image>,
}

impl Memory {
    pub(super) fn add(&mut self, kind: CudaMemory, span: Span) {
        // What is there has gone with its context.
        for stale in self.take(span) {
            self.trace(stale, 0);
        }
        self.allocations += 1;
        let block = CudaBlock { number: self.allocations, span, kind };
        self.blocks.insert(span.addr, block);
        self.journal.add(HostAccess::Write { span });
        self.trace(block, span.len);
    }

    /// Removes the blocks that overlap `span`.
    pub(super) fn take(&mut self, span: Span) -> Vec<CudaBlock> {
        let below = self.blocks.range(..span.addr.saturating_add(span.len)).rev();
        let taken: Vec<_> = below
            .map(|(_, &it)| it)
            .take_while(|it| it.span.addr + it.span.len > span.addr)
            .collect();
        for block in &taken {
            self.blocks.remove(&block.span.addr);
            self.origins.forget(block.span);
            if block.kind == CudaMemory::Mapped {
                // Its content outlasts the mapping, and may come back at any address.
                self.journal.add(HostAccess::Unseen { span: block.span });
            }
        }
        taken
    }

    /// An OpenMP program's trace has what its runtime was asked for, and not the runtime's own requests.
    pub(super) fn trace(&mut self, block: CudaBlock, size: usize) {
        if block.kind != CudaMemory::Pinned && !crate::openmp::is_in_use() {
            self.steps.push(block.number, size);
        }
    }

    pub(super) fn take_trace(&mut self) -> Trace {
        self.steps.take(ALIGNMENT)
    }

    /// The kind of the block or the known variable that holds `addr`.
    pub(super) fn kind_at(&self, addr: usize) -> Option<CudaMemory> {
        let of_variable = || self.variable_at(addr).map(|_| CudaMemory::Variable);
        self.block_at(addr).map(|block| block.kind).or_else(of_variable)
    }

    pub(super) fn block_at(&self, addr: usize) -> Option<&CudaBlock> {
        let (_, block) = self.blocks.range(..=addr).next_back()?;
        (addr < block.span.end()).then_some(block)
    }

    /// The place and the name of the known variable that holds `addr`.
    pub(super) fn variable_at(&self, addr: usize) -> Option<(Span, &str)> {
        let (&start, Variable { len, name, image }) = self.variables.range(..=addr).next_back()?;
        let is_there = addr - start < *len && image.strong_count() > 0;
        is_there.then_some((Span { addr: start, len: *len }, name))
    }
}
