//! The mock's memory as its kernels and copies reach it.

use std::mem;
use std::ops::Range;
use std::sync::Mutex;

use bytemuck::Pod;
use rangemap::{RangeMap, RangeSet};

use super::content::Content;
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};
use crate::support::sync;

/// What fresh memory holds, since no driver promises zeros.
const GARBAGE: u8 = 0xa5;

/// What a stretch of memory is a part of. An access has to stay in one allocation or image, and may span mappings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// The one that starts at this address.
    Allocation(DeviceAddr),
    Image(DeviceAddr),
    Mapping,
}

/// What a command has done to memory.
#[derive(Debug, Default)]
pub(super) struct Footprint {
    pub(super) read: RangeSet<DeviceAddr>,
    pub(super) written: RangeSet<DeviceAddr>,
    /// Its first access outside live memory.
    pub(super) fault: Option<String>,
}

#[derive(Clone, Copy)]
enum Direction {
    Read,
    Write,
}

/// A [`MockDevice`](super::MockDevice)'s memory, as its kernels see it.
#[derive(Debug)]
pub struct MockMemory {
    live: RangeMap<DeviceAddr, Origin>,
    /// What each address was a part of when it was last released.
    released: RangeMap<DeviceAddr, Origin>,
    content: Content,
    /// Reading adds to this too.
    footprint: Mutex<Footprint>,
}

impl MockMemory {
    pub(super) fn empty() -> Self {
        Self {
            live: RangeMap::new(),
            released: RangeMap::new(),
            content: Content::default(),
            footprint: Mutex::default(),
        }
    }

    /// Reads a value.
    ///
    /// # Errors
    /// If it does not lie in one live allocation or image, or in mapped pages. That is a [problem](super::MockDevice::problems) too.
    pub fn read<T: Pod>(&self, addr: DeviceAddr) -> Result<T> {
        let mut value = T::zeroed();
        self.read_bytes(addr, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    /// Writes a value.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn write<T: Pod>(&mut self, addr: DeviceAddr, value: T) -> Result<()> {
        let stretch = self.access(addr, size_of::<T>() as u64, Direction::Write)?;
        self.content.write_small(addr.get(), bytemuck::bytes_of(&value), numbers(stretch));
        Ok(())
    }

    pub(super) fn read_bytes(&self, addr: DeviceAddr, to: &mut [u8]) -> Result<()> {
        self.access(addr, to.len() as u64, Direction::Read)?;
        self.content.read(addr.get(), to);
        Ok(())
    }

    /// Reads all of `range`, and gives the first address that does not hold `byte`.
    pub(in crate::testing) fn find_other_than(
        &self,
        range: AddrRange,
        byte: u8,
    ) -> Result<Option<DeviceAddr>> {
        self.access(range.start(), range.len(), Direction::Read)?;
        Ok(self.content.find_other_than(numbers(range), byte).map(DeviceAddr::new))
    }

    pub(super) fn fill(&mut self, range: AddrRange, pattern: &[u8]) -> Result<()> {
        self.access(range.start(), range.len(), Direction::Write)?;
        self.content.fill(numbers(range), pattern);
        Ok(())
    }

    pub(super) fn copy(&mut self, from: AddrRange, to: DeviceAddr) -> Result<()> {
        self.access(from.start(), from.len(), Direction::Read)?;
        self.access(to, from.len(), Direction::Write)?;
        self.content.copy(numbers(from), to.get());
        Ok(())
    }

    /// What has been accessed since this was last called.
    pub(super) fn take_footprint(&mut self) -> Footprint {
        mem::take(&mut sync::lock(&self.footprint))
    }

    /// Makes `range` live, with what [`remove`](Self::remove) has given, or else with garbage.
    pub(super) fn add(&mut self, range: AddrRange, origin: Origin, content: Option<Content>) {
        self.live.insert(range.bounds(), origin);
        match content {
            Some(content) => self.content.insert(range.start().get(), content),
            None => self.content.fill(numbers(range), &[GARBAGE]),
        }
    }

    /// Returns what the range held.
    pub(super) fn remove(&mut self, range: AddrRange, origin: Origin) -> Content {
        self.live.remove(range.bounds());
        self.released.insert(range.bounds(), origin);
        self.content.cut_out(numbers(range))
    }

    /// The number of live bytes in `range`.
    pub(super) fn live_in(&self, range: AddrRange) -> u64 {
        let stretches =
            self.live.overlapping(range.bounds()).map(|(it, _)| AddrRange::between(it.clone()));
        stretches.filter_map(|it| it.intersection(range)).map(AddrRange::len).sum()
    }

    /// Notes an access, and returns the stretch of live memory that it lies in.
    fn access(&self, addr: DeviceAddr, len: u64, direction: Direction) -> Result<AddrRange> {
        let mut footprint = sync::lock(&self.footprint);
        let stretch = self.live.get_key_value(&addr).map(|(it, _)| AddrRange::between(it.clone()));
        match stretch.zip(AddrRange::new(addr, len)) {
            Some((stretch, range)) if range.is_empty() => Ok(stretch),
            Some((stretch, range)) if stretch.encloses(range) => {
                match direction {
                    Direction::Read => footprint.read.insert(range.bounds()),
                    Direction::Write => footprint.written.insert(range.bounds()),
                }
                Ok(stretch)
            }
            _ => {
                footprint
                    .fault
                    .get_or_insert_with(|| self.describe_fault(addr, len, direction, stretch));
                Err(Error::invalid(format!(
                    "the {len} bytes at {addr} are not live memory of the mock"
                )))
            }
        }
    }

    /// `stretch` is the live memory at `addr`.
    fn describe_fault(
        &self,
        addr: DeviceAddr,
        len: u64,
        direction: Direction,
        stretch: Option<AddrRange>,
    ) -> String {
        let verb = match direction {
            Direction::Read => "reads",
            Direction::Write => "writes",
        };
        let place = match (stretch, self.released.get(&addr)) {
            (Some(stretch), _) => format!("which run past the live memory at {stretch}"),
            (None, Some(Origin::Allocation(start))) => {
                format!("a use after free of the allocation at {start}")
            }
            (None, Some(Origin::Image(start))) => {
                format!("a use after free of the image at {start}")
            }
            (None, Some(Origin::Mapping)) => {
                "a use after free of pages that were unmapped".to_owned()
            }
            (None, None) => "where there is no memory".to_owned(),
        };
        format!("{verb} {len} bytes at {addr}, {place}")
    }
}

fn numbers(range: AddrRange) -> Range<u64> {
    range.start().get()..range.end().get()
}
