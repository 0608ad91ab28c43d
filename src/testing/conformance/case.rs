//! A sequence of operations on one arena, and making it shorter once it fails.

use super::Counterexample;
use super::referee::{Referee, Request};
use crate::strategy::Strategy;
use crate::testing::shrinking::{self, cuts};

/// Shrinking settles for what it has once its tries have made this many calls.
const MAX_SHRINKING_CALLS: usize = 2_000_000;

/// Any part of a sequence of these is a valid sequence too, which is what lets it shrink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    /// Makes the request this often, or until it is refused.
    Allocate { request: Request, count: usize },
    /// Asks for all of the arena, and for ever less until that is granted.
    AllocateMost { align: u64 },
    /// Frees one of the live blocks, if there is any, and may ask for the same again.
    Free { choice: usize, renew: bool },
    /// Frees every `stride`-th live block, from the oldest or from the newest on.
    Drain { stride: usize, from_oldest: bool },
    /// Frees all blocks, and asks again for the largest that there has been.
    StartOver,
}

impl Operation {
    fn perform(self, referee: &mut Referee<'_>, capacity: u64) -> Result<(), String> {
        let live = referee.live_count();
        match self {
            Self::Allocate { request, count } => {
                for _ in 0..count {
                    if !referee.allocate(request)? {
                        break;
                    }
                }
            }
            Self::AllocateMost { align } => {
                let room = capacity.saturating_sub(referee.overhead());
                let margins = [0, 64, 4096, room / 16, room / 4, room / 2];
                for size in
                    margins.into_iter().map(|it| room.saturating_sub(it)).filter(|&it| it > 0)
                {
                    if referee.allocate(Request { size, align })? {
                        break;
                    }
                }
            }
            Self::Free { .. } if live == 0 => {}
            Self::Free { choice, renew } => {
                let request = referee.free(choice % live);
                renew.then(|| referee.allocate(request)).transpose()?;
            }
            Self::Drain { stride, from_oldest } => {
                for (freed, skipped) in (0..live).step_by(stride).enumerate() {
                    referee.free(if from_oldest { skipped - freed } else { live - 1 - skipped });
                }
            }
            Self::StartOver => {
                Self::Drain { stride: 1, from_oldest: true }.perform(referee, capacity)?;
                referee.largest_granted().map(|request| referee.allocate(request)).transpose()?;
            }
        }
        Ok(())
    }

    /// Plainer operations that might fail too.
    fn simpler(self, usual_align: u64) -> Vec<Self> {
        match self {
            Self::Allocate { request: Request { size, align }, count } => {
                let with =
                    |size, align, count| Self::Allocate { request: Request { size, align }, count };
                let counts = cuts(count as u64)
                    .filter_map(|count| count.try_into().ok())
                    .map(|count| with(size, align, count));
                let sizes =
                    [1, 16, size / 2].into_iter().filter(|smaller| (1..size).contains(smaller));
                let aligned = (align != usual_align).then(|| with(size, usual_align, count));
                counts.chain(sizes.map(|size| with(size, align, count))).chain(aligned).collect()
            }
            Self::AllocateMost { align } => {
                vec![Self::Allocate { request: Request { size: 1, align }, count: 1 }]
            }
            Self::Free { choice, renew: true } => vec![Self::Free { choice, renew: false }],
            Self::Drain { .. } => vec![Self::Free { choice: 0, renew: false }],
            Self::Free { .. } | Self::StartOver => Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Case {
    pub(super) capacity: u64,
    pub(super) operations: Vec<Operation>,
    /// Shrinking stays within the settings.
    pub(super) min_capacity: u64,
    pub(super) usual_align: u64,
}

impl Case {
    pub(super) fn check(self, strategy: &mut dyn Strategy) -> Result<(), Counterexample> {
        let Err(first) = self.play(strategy) else { return Ok(()) };
        let cost = |failure: &Counterexample| failure.calls.len();
        let play = |case: &Self| case.play(strategy).err();
        Err(shrinking::shrink(self, first, MAX_SHRINKING_CALLS, cost, Self::smaller, play))
    }

    fn play(&self, strategy: &mut dyn Strategy) -> Result<(), Counterexample> {
        Referee::watch(strategy, self.capacity, |referee| {
            self.operations.iter().try_for_each(|it| it.perform(referee, self.capacity))
        })
    }

    fn smaller(&self) -> impl Iterator<Item = Self> + use<> {
        let (case, usual_align) = (self.clone(), self.usual_align);
        let edits = shrinking::edits(self.operations.clone(), move |it| it.simpler(usual_align));
        let edits = edits.map(move |operations| Self { operations, ..case });
        // A smaller arena is full after fewer operations.
        let case = self.clone();
        let capacities = cuts(case.capacity).filter(move |&it| it >= case.min_capacity);
        edits.chain(capacities.map(move |capacity| Self { capacity, ..case.clone() }))
    }
}
