//! Random testing of a strategy against its contract.

use std::fmt;
use std::panic::{self, AssertUnwindSafe};

use fastrand::Rng;

use crate::error::Error;
use crate::strategy::{Blocks, Strategy};

/// Checks a strategy with the defaults of [`Conformance`].
///
/// ```
/// offload_rr::testing::assert_conforms(offload_rr::strategy::FreeList::new());
/// ```
///
/// # Panics
/// If the strategy breaks its contract. The message has a short sequence of calls that shows it.
#[track_caller]
pub fn assert_conforms(strategy: impl Strategy) {
    if let Err(counterexample) = Conformance::new().check(strategy) {
        panic!("{counterexample}");
    }
}

/// Runs random allocations and frees on a [`Strategy`], in arenas of up to 16 MiB.
///
/// The strategy fails if it panics, or gives a block that overlaps another, is misaligned or lies
/// outside the arena. If it [claims to reuse memory](Strategy::reuses_memory), it also fails when it
/// refuses the very block that it has just taken back or, with nothing live, one that it gave before.
/// So does one that never allocates anything.
#[derive(Clone, Debug)]
#[must_use = "nothing is checked until `check` is called"]
pub struct Conformance {
    seed: u64,
    runs: u32,
}

impl Conformance {
    /// Starts with the defaults: 500 runs from the seed 0.
    pub fn new() -> Self {
        Self { seed: 0, runs: 500 }
    }

    /// The same seed gives the same calls, within one release.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// How many sequences are tried, at least 1. Each starts with a [`reset`](Strategy::reset).
    pub fn runs(mut self, runs: u32) -> Self {
        self.runs = runs.max(1);
        self
    }

    /// Tries the sequences.
    ///
    /// # Errors
    /// The first that fails, made as short as it can be.
    pub fn check(&self, mut strategy: impl Strategy) -> Result<(), Counterexample> {
        let strategy = &mut strategy;
        let mut random = Rng::with_seed(self.seed);
        let mut allocations = 0;
        for _ in 0..self.runs {
            let case = Case::random(&mut random);
            match case.play(strategy) {
                Ok(count) => allocations += count,
                Err(first) => return Err(case.shrink(strategy, first)),
            }
        }
        if allocations == 0 {
            return Err(Counterexample {
                calls: Vec::new(),
                fault: "the allocation strategy refused every request".to_owned(),
            });
        }
        Ok(())
    }
}

impl Default for Conformance {
    fn default() -> Self {
        Self::new()
    }
}

/// A sequence of calls that makes a strategy break its contract. It prints as those calls.
#[derive(Clone, PartialEq, Eq)]
pub struct Counterexample {
    calls: Vec<String>,
    fault: String,
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.fault, if self.calls.is_empty() { "" } else { ":" })?;
        self.calls.iter().try_for_each(|call| write!(f, "\n    {call}"))
    }
}

/// `unwrap` shows this form.
impl fmt::Debug for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Counterexample {}

/// Any part of a sequence of these is a valid sequence too, which is what lets it shrink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operation {
    Allocate {
        size: u64,
        align: u64,
    },
    /// Frees one of the live blocks, if there is any, and may ask for the same again.
    Free {
        choice: usize,
        renew: bool,
    },
    /// Frees all blocks, and asks again for the largest that there has been.
    StartOver,
}

impl Operation {
    fn random(random: &mut Rng, capacity: u64) -> Self {
        let size = match random.u8(..16) {
            0..6 => return Self::Free { choice: random.usize(..), renew: random.bool() },
            6 => u64::MAX - random.u64(..capacity),
            7 => u64::MAX - random.u64(..32),
            8 => capacity - 8 + random.u64(..16),
            9..12 => random.u64(1..=64),
            _ => random.u64(1..=capacity / 4),
        };
        Self::Allocate { size, align: if random.bool() { 16 } else { 1 << random.u32(..13) } }
    }

    /// Plainer operations that might fail too.
    fn simpler(self) -> Vec<Self> {
        match self {
            Self::Allocate { size, align } => {
                let sizes =
                    [1, 16, size / 2].into_iter().filter(|smaller| (1..size).contains(smaller));
                let usual_align = (align != 16).then_some(Self::Allocate { size, align: 16 });
                sizes.map(|size| Self::Allocate { size, align }).chain(usual_align).collect()
            }
            Self::Free { choice, renew: true } => vec![Self::Free { choice, renew: false }],
            Self::Free { .. } | Self::StartOver => Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
struct Case {
    capacity: u64,
    operations: Vec<Operation>,
}

impl Case {
    fn random(random: &mut Rng) -> Self {
        let power = 1 << random.u32(6..=24);
        let capacity = if random.bool() { power } else { power - random.u64(..power / 2) };
        Self {
            capacity,
            operations: (1..200)
                .map(|_| Operation::random(random, capacity))
                .chain([Operation::StartOver])
                .collect(),
        }
    }

    /// Returns the number of allocations that succeeded.
    fn play(&self, strategy: &mut dyn Strategy) -> Result<usize, Counterexample> {
        let mut calls = vec![format!("reset({})", self.capacity)];
        let outcome =
            panic::catch_unwind(AssertUnwindSafe(|| self.make_calls(strategy, &mut calls)));
        let outcome = outcome.unwrap_or_else(|payload| {
            let message = payload
                .downcast_ref::<String>()
                .map(String::as_str)
                .or_else(|| payload.downcast_ref::<&str>().copied());
            Err(format!(
                "the allocation strategy panicked ({})",
                message.unwrap_or("not with text")
            ))
        });
        outcome.map_err(|fault| Counterexample { calls, fault })
    }

    fn make_calls(
        &self,
        strategy: &mut dyn Strategy,
        calls: &mut Vec<String>,
    ) -> Result<usize, String> {
        let (mut blocks, mut live) = (Blocks::new(strategy, self.capacity), Vec::new());
        let mut granted = Vec::new();
        let free = |strategy: &mut dyn Strategy,
                    blocks: &mut Blocks,
                    calls: &mut Vec<String>,
                    offset,
                    size| {
            calls.push(format!("free({offset}, {size})"));
            blocks.remove(offset);
            strategy.free(offset, size);
        };
        for &operation in &self.operations {
            let (size, align, has_to_fit) = match operation {
                Operation::Allocate { size, align } => (size, align, false),
                Operation::StartOver => {
                    for (offset, size, _) in live.drain(..) {
                        free(strategy, &mut blocks, calls, offset, size);
                    }
                    let Some(&(size, align)) = granted.iter().max() else { continue };
                    (size, align, strategy.reuses_memory())
                }
                Operation::Free { .. } if live.is_empty() => continue,
                Operation::Free { choice, renew } => {
                    let (offset, size, align) = live.remove(choice % live.len());
                    free(strategy, &mut blocks, calls, offset, size);
                    if !renew {
                        continue;
                    }
                    (size, align, strategy.reuses_memory())
                }
            };
            // The call is noted first, in case it panics.
            calls.push(format!("allocate({size}, {align})"));
            let answer = strategy.allocate(size, align);
            let last = calls.len() - 1;
            calls[last] = format!("{} -> {answer:?}", calls[last]);
            match blocks.add(answer, size, align) {
                Ok(offset) => {
                    live.push((offset, size, align));
                    granted.push((size, align));
                }
                Err(Error::ArenaFull { .. }) if has_to_fit => {
                    return Err(format!(
                        "the allocation strategy claims to reuse memory, and has lost the {size} bytes that it took back"
                    ));
                }
                Err(Error::ArenaFull { .. }) => {}
                Err(error) => return Err(error.to_string()),
            }
        }
        Ok(granted.len())
    }

    /// Takes the first smaller case that still fails, until there is none.
    fn shrink(
        mut self,
        strategy: &mut dyn Strategy,
        mut failure: Counterexample,
    ) -> Counterexample {
        loop {
            let found = self.smaller().find_map(|case| Some((case.play(strategy).err()?, case)));
            let Some(found) = found else { return failure };
            (failure, self) = found;
        }
    }

    fn smaller(&self) -> impl Iterator<Item = Self> {
        let len = self.operations.len();
        let widths = std::iter::successors(Some(len.div_ceil(2).max(1)), |&width| {
            (width > 1).then_some(width / 2)
        });
        let cuts = widths.flat_map(move |width| {
            (0..len).step_by(width).map(move |start| (start..len.min(start + width), None))
        });
        let swaps = self.operations.iter().enumerate().flat_map(|(index, operation)| {
            operation.simpler().into_iter().map(move |simpler| (index..index + 1, Some(simpler)))
        });
        let edits = cuts.chain(swaps).map(|(range, replacement)| {
            let mut case = self.clone();
            case.operations.splice(range, replacement);
            case
        });
        // A smaller arena is full after fewer operations.
        let capacities = (0..u64::BITS)
            .map(|shift| self.capacity >> shift)
            .take_while(|&cut| cut > 0)
            .map(|cut| self.capacity - cut)
            .filter(|&capacity| capacity > 0);
        edits.chain(capacities.map(|capacity| Self { capacity, ..self.clone() }))
    }
}
