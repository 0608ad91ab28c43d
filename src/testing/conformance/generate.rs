//! Making up the sequences. Each kind aims at faults that the others hardly reach.

use fastrand::Rng;

use super::Conformance;
use super::case::{Case, Operation};
use super::referee::Request;

/// Most arenas are no larger, since a strategy's tables may grow with them.
const USUAL_MAX_CAPACITY: u64 = 16 << 20;

const DRAIN: Operation = Operation::Drain { stride: 1, from_oldest: true };

/// The sequence for run number `run`.
pub(super) fn case(settings: &Conformance, run: u32, random: &mut Rng) -> Case {
    let mut maker = Maker { settings, random };
    let (capacity, operations) = match run % 30 {
        _ if run == 0 => maker.class_boundaries(),
        1 | 16 => maker.largest_arena(),
        kind if kind % 3 == 2 => maker.phases(),
        _ => maker.mixture(),
    };
    Case {
        capacity,
        operations,
        min_capacity: *settings.capacity.start(),
        usual_align: settings.usual_align(),
    }
}

struct Maker<'a> {
    settings: &'a Conformance,
    random: &'a mut Rng,
}

impl Maker<'_> {
    /// Neighbours of each size at which a class is likely to end, and of the sizes next to that.
    fn class_boundaries(&mut self) -> (u64, Vec<Operation>) {
        let capacity = self.allowed(16 * USUAL_MAX_CAPACITY);
        let quarters = (2..(capacity / 32).max(1).ilog2())
            .flat_map(|bits| (4..8).map(move |quarters| quarters << bits));
        let sizes = (1..16).chain(quarters.flat_map(|size: u64| [size - 1, size, size + 1]));
        let align = self.settings.usual_align();
        let with_neighbours =
            |size| [Operation::Allocate { request: Request { size, align }, count: 3 }, DRAIN];
        (capacity, sizes.flat_map(with_neighbours).collect())
    }

    /// One block whose size needs all its bits, and then large ones that stay, so that all later offsets are high.
    fn largest_arena(&mut self) -> (u64, Vec<Operation>) {
        let capacity = *self.settings.capacity.end();
        let request = Request { size: (capacity / 16).max(1), align: self.settings.usual_align() };
        let ballast = Operation::Allocate { request, count: self.random.usize(9..14) };
        (
            capacity,
            [
                vec![
                    Operation::AllocateMost { align: request.align },
                    Operation::StartOver,
                    DRAIN,
                    ballast,
                ],
                self.random_operations(capacity),
            ]
            .concat(),
        )
    }

    fn mixture(&mut self) -> (u64, Vec<Operation>) {
        let (least, most) = (*self.settings.capacity.start(), self.allowed(USUAL_MAX_CAPACITY));
        let power = 1 << self.random.u32(least.ilog2()..=most.ilog2());
        let capacity = self.near(power);
        // The same has to fit at the end, so any leak shows.
        let opening = [Operation::AllocateMost { align: self.settings.usual_align() }, DRAIN];
        let opening = if self.random.bool() { &opening[..] } else { &[] };
        (capacity, [opening, &self.random_operations(capacity)].concat())
    }

    /// Fills an arena with one size, and again after draining it partly and wholly.
    fn phases(&mut self) -> (u64, Vec<Operation>) {
        let count = 2 * self.settings.length;
        let size = self.size_round_power(1 << 18);
        // Either the blocks fill the arena, or it has room for a slab of the smallest.
        let blocks = if self.random.u8(..4) == 0 {
            USUAL_MAX_CAPACITY / size
        } else {
            self.random.u64(2..=count as u64)
        };
        let capacity = self.near(1 << (size * blocks).ilog2());
        let align = self.align();
        let fill = Operation::Allocate { request: Request { size, align }, count };
        let (stride, from_oldest) = (self.random.usize(2..=7), self.random.bool());
        let [partly, wholly] = [stride, 1].map(|stride| Operation::Drain { stride, from_oldest });
        (capacity, vec![fill, partly, fill, wholly, fill])
    }

    fn random_operations(&mut self, capacity: u64) -> Vec<Operation> {
        (1..self.settings.length)
            .map(|_| self.operation(capacity))
            .chain([Operation::StartOver])
            .collect()
    }

    fn operation(&mut self, capacity: u64) -> Operation {
        let size = match self.random.u8(..20) {
            0..8 => {
                return Operation::Free {
                    choice: self.random.usize(..),
                    renew: self.random.bool(),
                };
            }
            8 => u64::MAX - self.random.u64(..capacity),
            9 => u64::MAX - self.random.u64(..32),
            10 => capacity.saturating_sub(8).saturating_add(self.random.u64(..16)),
            11..13 => self.random.u64(1..=64),
            13..17 => self.size_round_power(capacity / 4),
            _ => self.random.u64(0..=capacity / 4),
        };
        Operation::Allocate {
            request: Request { size: size.max(1), align: self.align() },
            count: 1,
        }
    }

    fn size_round_power(&mut self, most: u64) -> u64 {
        let power = 1_u64 << self.random.u32(..=most.max(1).ilog2());
        (power - 1 + self.random.u64(..3)).max(1)
    }

    fn align(&mut self) -> u64 {
        if self.random.u8(..3) > 0 {
            self.settings.usual_align()
        } else {
            1 << self.random.u32(..=self.settings.max_align.ilog2())
        }
    }

    /// A capacity of `power` bytes, or of up to half as many.
    fn near(&mut self, power: u64) -> u64 {
        let less = if self.random.bool() { 0 } else { self.random.u64(..=power / 2) };
        self.allowed(power - less)
    }

    fn allowed(&self, capacity: u64) -> u64 {
        capacity.clamp(*self.settings.capacity.start(), *self.settings.capacity.end())
    }
}
