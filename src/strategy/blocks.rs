//! Our own record of what a strategy has handed out, against which each answer is checked.

use std::collections::BTreeMap;

use super::Strategy;
use crate::error::{Error, Result};

#[derive(Debug)]
pub(crate) struct Blocks {
    capacity: u64,
    red_zone: u64,
    /// Sizes by offset.
    live: BTreeMap<u64, u64>,
    in_use: u64,
}

impl Blocks {
    /// Resets `strategy`.
    pub(crate) fn new(strategy: &mut (impl Strategy + ?Sized), capacity: u64) -> Self {
        strategy.reset(capacity);
        Self { capacity, red_zone: strategy.red_zone(), live: BTreeMap::new(), in_use: 0 }
    }

    /// Takes a strategy's `answer` to a request, and returns the offset if that is right.
    pub(crate) fn add(&mut self, answer: Option<u64>, size: u64, align: u64) -> Result<u64> {
        let offset = answer.ok_or(Error::ArenaFull {
            requested: size,
            in_use: self.in_use,
            capacity: self.capacity,
            step: None,
        })?;
        self.check(offset, size, align).map_err(|reason| Error::BadStrategy {
            offset,
            size,
            reason,
            step: None,
        })?;
        self.live.insert(offset, size);
        self.in_use += size;
        Ok(offset)
    }

    pub(crate) fn remove(&mut self, offset: u64) {
        self.in_use -= self.live.remove(&offset).unwrap_or(0);
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.capacity
    }

    pub(crate) fn red_zone(&self) -> u64 {
        self.red_zone
    }

    pub(super) fn in_use(&self) -> u64 {
        self.in_use
    }

    /// The distance from the first live byte to just past the last, red zones included.
    pub(super) fn extent(&self) -> u64 {
        let ends = self.live.first_key_value().zip(self.live.last_key_value());
        ends.map_or(0, |((first, _), (last, size))| last + size - first + 2 * self.red_zone)
    }

    fn check(&self, offset: u64, size: u64, align: u64) -> Result<(), String> {
        let (capacity, zone) = (self.capacity, self.red_zone);
        let counting = if zone == 0 { "" } else { ", counting red zones" };
        let end = offset.checked_add(size).and_then(|end| end.checked_add(zone));
        let (Some(start), Some(end)) =
            (offset.checked_sub(zone), end.filter(|&end| end <= capacity))
        else {
            return Err(format!("which runs past the arena's {capacity} bytes{counting}"));
        };
        if !offset.is_multiple_of(align) {
            return Err(format!("which is no multiple of the alignment, {align}"));
        }
        match self.live.range(..end.saturating_add(zone)).next_back() {
            Some((other, len)) if other + len + zone > start => {
                Err(format!("which overlaps the {len} live bytes at offset {other}{counting}"))
            }
            _ => Ok(()),
        }
    }
}
