//! Making up the sequences.

use fastrand::Rng;

use super::case::{Bench, Case};
use super::operation::{Action, Label, Operation, Request};

/// Random operations, as many as `length`, after which all is freed and the largest block is asked for.
///
/// The lengths of one sequence are few and alike, so that freed blocks are reused, split and joined.
pub(super) fn mixture(bench: &Bench<'_>, run: u32, length: usize, random: &mut Rng) -> Case {
    let schedule = random.bool().then(|| random.u64(..));
    let most_queues = bench.settings.queues;
    let queues = random.usize(most_queues.min(2)..=most_queues);
    let mut maker =
        Maker { bench, random, queues, lens: Vec::new(), live: Vec::new(), operations: Vec::new() };
    maker.choose_lens(run);
    if run % 8 == 5 {
        maker.strand_memory();
    }
    for _ in 0..length {
        maker.add_operation();
    }
    let queue = maker.any_queue();
    maker.operations.push(Operation::StartOver { queue });
    Case { operations: maker.operations, schedule }
}

/// A block that is allocated and freed over and over: on one queue, and as a producer and its consumer do.
pub(super) fn steady_states(bench: &Bench<'_>) -> Vec<Case> {
    let settings = bench.settings;
    let mut cases = Vec::new();
    for (len, is_crowded) in [(settings.memory_size / 64, false), (64 << 10, true)] {
        let request = Request { len: len.clamp(1, bench.largest), align: settings.usual_align() };
        for freeing_queue in 0..settings.queues.min(2) {
            let operations = vec![Operation::Repeat { request, freeing_queue, is_crowded }];
            cases.push(Case { operations, schedule: None });
        }
    }
    cases
}

struct Maker<'a> {
    bench: &'a Bench<'a>,
    random: &'a mut Rng,
    queues: usize,
    /// What most requests ask for.
    lens: Vec<u64>,
    /// The blocks that are live unless they were refused, each with the queue that has had it last.
    live: Vec<(Label, usize)>,
    operations: Vec<Operation>,
}

impl Maker<'_> {
    fn choose_lens(&mut self, run: u32) {
        let (largest, page) = (self.bench.largest, self.bench.settings.granularity.into());
        let scales = match run % 4 {
            // Many share a page.
            0 => [1 << self.random.u32(4..14); 3],
            // A few fill the device, so that caches are given back while blocks are live.
            1 => [largest, largest / 2, page],
            // They lie across pages.
            2 => [page / 2, page, 4 * page],
            _ => [(); 3].map(|()| 1 << self.random.u32(..=largest.ilog2())),
        };
        self.lens = scales.map(|scale| self.len_up_to(scale)).to_vec();
    }

    /// Often it is at or next to a power of two, where size classes end.
    fn len_up_to(&mut self, scale: u64) -> u64 {
        let scale = scale.clamp(1, self.bench.largest);
        let len = if self.random.bool() {
            self.random.u64(scale / 4..=scale)
        } else {
            ((1 << scale.ilog2()) >> self.random.u32(..2)) + self.random.u64(..3)
        };
        len.saturating_sub(1).clamp(1, self.bench.largest)
    }

    fn add_operation(&mut self) {
        match self.random.u8(..20) {
            0 => {
                let queue = self.any_queue();
                self.operations.push(Operation::Wait { queue });
            }
            1..3 if !self.live.is_empty() => drop(self.use_block()),
            3..11 if !self.live.is_empty() => {
                let index = self.use_block();
                self.free(index);
            }
            _ => {
                let len = self.len();
                self.allocate(len);
            }
        }
    }

    /// Frees a large block below a small one, and asks for a larger. That only fits if the first one's memory is given back or moved.
    fn strand_memory(&mut self) {
        let sixteenth = self.bench.largest.div_ceil(16);
        self.allocate((9 * sixteenth).min(self.bench.largest));
        self.allocate(1);
        self.free(0);
        self.allocate((10 * sixteenth).min(self.bench.largest));
    }

    fn free(&mut self, index: usize) {
        let (block, queue) = self.live.remove(index);
        self.operations.push(Operation::Use { block, queue, action: Action::Free });
    }

    fn allocate(&mut self, len: u64) {
        let (block, queue) = (Label(self.operations.len()), self.any_queue());
        let request = Request { len, align: self.align() };
        self.operations.push(Operation::Allocate { block, queue, request });
        self.operations.push(Operation::Use { block, queue, action: Action::Write });
        if request.len <= self.bench.largest {
            self.live.push((block, queue));
        }
    }

    /// Gives a queue work on a live block, and returns that block's index.
    fn use_block(&mut self) -> usize {
        let oldest = if self.bench.settings.frees_newest_first { self.live.len() - 1 } else { 0 };
        let index = self.random.usize(oldest..self.live.len());
        if self.random.u8(..3) == 0 {
            self.live[index].1 = self.any_queue();
        }
        let (block, queue) = self.live[index];
        let action = if self.random.u8(..3) == 0 { Action::Write } else { Action::Read };
        self.operations.push(Operation::Use { block, queue, action });
        index
    }

    fn len(&mut self) -> u64 {
        let settings = self.bench.settings;
        let usual = self.lens[self.random.usize(..self.lens.len())];
        let len = match self.random.u8(..40) {
            // Rounding these up overflows.
            0 => u64::MAX - self.random.u64(..16),
            1 => settings.memory_size + self.random.u64(..2),
            2..12 => self.len_up_to(2 * usual),
            _ => usual,
        };
        len.min(settings.max_len)
    }

    fn align(&mut self) -> u64 {
        let settings = self.bench.settings;
        match self.random.u8(..6) {
            0 => settings.max_align,
            1 => 1 << self.random.u32(..=settings.max_align.ilog2()),
            _ => settings.usual_align(),
        }
    }

    fn any_queue(&mut self) -> usize {
        self.random.usize(..self.queues)
    }
}
