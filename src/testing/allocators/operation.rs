//! The steps of a sequence.

use crate::testing::Failure;
use crate::testing::shrinking::cuts;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Request {
    pub(super) len: u64,
    pub(super) align: u64,
}

/// What the operations of a sequence call a block. One whose block is not live does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Label(pub(super) usize);

/// One of the allocator's calls of the device that is to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sabotage {
    /// How many succeed before it.
    pub(super) after: usize,
    pub(super) failure: Failure,
}

/// What is done with a live block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Write,
    Read,
    Free,
}

/// Any part of a sequence of these is a valid sequence too, which is what lets it shrink. Queues are indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Allocate {
        block: Label,
        queue: usize,
        request: Request,
    },
    /// The queue first waits for the one that has had the block so far.
    Use {
        block: Label,
        queue: usize,
        action: Action,
    },
    /// The host waits for a queue, so that its events are complete.
    Wait {
        queue: usize,
    },
    /// Frees all blocks, and allocates and frees the largest that a new allocator gives.
    StartOver {
        queue: usize,
    },
    /// Frees all blocks, and then allocates one on the first queue and frees it on `freeing_queue`, over and over.
    /// If the device `is_crowded`, it has no more memory to spare than the allocator has taken by the end of the first round.
    Repeat {
        request: Request,
        freeing_queue: usize,
        is_crowded: bool,
    },
    Fail(Sabotage),
}

impl Operation {
    /// Plainer operations that might fail too.
    pub(super) fn simpler(self, usual_align: u64) -> Vec<Self> {
        match self {
            Self::Allocate { block, queue, request } => {
                let with = |queue, request| Self::Allocate { block, queue, request };
                let queues = (0..queue).map(|queue| with(queue, request));
                queues.chain(request.simpler(usual_align).map(|it| with(queue, it))).collect()
            }
            Self::Use { block, queue, action } => {
                (0..queue).map(|queue| Self::Use { block, queue, action }).collect()
            }
            Self::StartOver { queue } => {
                (0..queue).map(|queue| Self::StartOver { queue }).collect()
            }
            Self::Fail(Sabotage { after, failure }) => {
                (0..after).map(|after| Self::Fail(Sabotage { after, failure })).collect()
            }
            Self::Wait { .. } | Self::Repeat { .. } => Vec::new(),
        }
    }
}

impl Request {
    fn simpler(self, usual_align: u64) -> impl Iterator<Item = Self> {
        let Self { len, align } = self;
        let round = [1, 1 << (len.ilog2() / 2), 1 << len.ilog2()];
        let lens = round.into_iter().filter(move |&it| it < len).chain(cuts(len).take(1));
        let aligned = (align != usual_align).then_some(Self { len, align: usual_align });
        lens.map(move |len| Self { len, align }).chain(aligned)
    }
}
