//! Calling a strategy, and holding each answer against its contract and its claims.

use std::collections::HashSet;

use super::counterexample::{Answer, Call, Counterexample};
use super::quiet;
use crate::strategy::{Blocks, Strategy};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Request {
    pub(super) size: u64,
    pub(super) align: u64,
}

/// One arena, from its `reset` on. An error is a sentence on the strategy's fault.
pub(super) struct Referee<'a> {
    strategy: &'a mut dyn Strategy,
    calls: &'a mut Vec<Call>,
    blocks: Blocks,
    /// The offsets, the oldest first.
    live: Vec<(u64, Request)>,
    granted: HashSet<Request>,
    /// What the latest frees were all for, and how many of them no allocation has made up for.
    returned: Option<(Request, usize)>,
    /// Whether those frees left nothing live.
    was_emptied: bool,
}

impl Referee<'_> {
    /// Resets the strategy, and makes the calls of `script`.
    pub(super) fn watch<T>(
        strategy: &mut dyn Strategy,
        capacity: u64,
        script: impl FnOnce(&mut Referee<'_>) -> Result<T, String>,
    ) -> Result<T, Counterexample> {
        let mut calls = vec![Call::Reset { capacity }];
        let outcome = quiet::catch(|| {
            let blocks = Blocks::new(strategy, capacity);
            script(&mut Referee {
                strategy,
                calls: &mut calls,
                blocks,
                live: Vec::new(),
                granted: HashSet::new(),
                returned: None,
                was_emptied: false,
            })
        });
        let outcome = outcome
            .unwrap_or_else(|panic| Err(format!("the allocation strategy panicked {panic}")));
        outcome.map_err(|fault| Counterexample { calls, fault })
    }

    pub(super) fn live_count(&self) -> usize {
        self.live.len()
    }

    /// The bytes that the red zones add to each block.
    pub(super) fn overhead(&self) -> u64 {
        self.blocks.red_zone().saturating_mul(2)
    }

    pub(super) fn largest_granted(&self) -> Option<Request> {
        self.granted.iter().max().copied()
    }

    /// Returns whether the request was granted.
    pub(super) fn allocate(
        &mut self,
        request @ Request { size, align }: Request,
    ) -> Result<bool, String> {
        self.calls.push(Call::Allocate { size, align, answer: Answer::Panic });
        let offset = self.strategy.allocate(size, align);
        self.calls.pop();
        self.calls.push(Call::Allocate {
            size,
            align,
            answer: offset.map_or(Answer::Refusal, Answer::Offset),
        });
        let returned = self.returned.filter(|&(freed, count)| freed == request && count > 0);
        let Some(offset) = offset else {
            let is_owed_once_empty = returned.is_some() && self.was_emptied
                || self.live.is_empty() && self.granted.contains(&request);
            return match (self.strategy.reuses_memory(), self.strategy.recovers_memory()) {
                (true, _) if returned.is_some() || is_owed_once_empty => Err(format!(
                    "the allocation strategy claims to reuse memory, and has lost the {size} bytes that it took back"
                )),
                (false, true) if is_owed_once_empty => Err(format!(
                    "the allocation strategy leaks, and has lost the {size} bytes that it took back; make `free` give memory back, or if it is never meant to, have `Strategy::recovers_memory` return false"
                )),
                _ => Ok(false),
            };
        };
        self.blocks.add(Some(offset), size, align).map_err(|error| error.to_string())?;
        self.returned = returned.map(|(freed, count)| (freed, count - 1));
        self.live.push((offset, request));
        self.granted.insert(request);
        Ok(true)
    }

    /// Frees the live block with this index, and returns what it was for.
    pub(super) fn free(&mut self, index: usize) -> Request {
        let (offset, request) = self.live.remove(index);
        self.calls.push(Call::Free { offset, size: request.size });
        self.blocks.remove(offset);
        self.strategy.free(offset, request.size);
        let earlier =
            self.returned.filter(|&(freed, _)| freed == request).map_or(0, |(_, count)| count);
        (self.returned, self.was_emptied) = (Some((request, earlier + 1)), self.live.is_empty());
        request
    }
}
