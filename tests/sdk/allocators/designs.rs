//! The check is fair to correct allocators of plain designs, which the other tests use too.

use std::collections::BTreeMap;

use offload_rr::allocator::Allocator;
use offload_rr::device::{Event, VaReservation};
use offload_rr::strategy::{FreeList, Strategy};
use offload_rr::testing::assert_allocator_conforms;
use offload_rr::{Buffer, Device, Error, Queue};

use super::Result;

/// Leaves all to the driver.
pub(super) struct Plain;

impl Allocator for Plain {
    type Error = Error;

    fn allocate(&mut self, queue: &Queue, len: usize, _: usize) -> offload_rr::Result<Buffer<u8>> {
        queue.device().alloc(len)
    }

    fn free(&mut self, _: &Queue, block: Buffer<u8>) -> offload_rr::Result<()> {
        drop(block);
        Ok(())
    }
}

/// Keeps whole allocations, by powers of two.
#[derive(Default)]
pub(super) struct SizeClasses(BTreeMap<usize, Vec<(Buffer<u8>, Event)>>);

impl Allocator for SizeClasses {
    type Error = Box<dyn std::error::Error>;

    fn allocate(&mut self, queue: &Queue, len: usize, _: usize) -> Result<Buffer<u8>> {
        let class = len.checked_next_power_of_two().ok_or("too long")?;
        if let Some((block, freed)) = self.0.get_mut(&class).and_then(Vec::pop) {
            queue.wait_for(&freed)?;
            return Ok(block);
        }
        Ok(queue.device().alloc(class).or_else(|_| {
            self.0.clear();
            queue.device().alloc(class)
        })?)
    }

    fn free(&mut self, queue: &Queue, block: Buffer<u8>) -> Result<()> {
        let freed = queue.event()?;
        self.0.entry(block.len()).or_default().push((block, freed));
        Ok(())
    }
}

/// Takes half of the device at the start, and waits for the queue in each free.
pub(super) struct Arena {
    memory: Buffer<u8>,
    offsets: FreeList,
}

impl Arena {
    pub(super) fn new(device: &Device) -> Result<Self> {
        let (size, mut offsets) = (device.total_memory() / 2, FreeList::new());
        offsets.reset(size);
        Ok(Self { memory: device.alloc(size.try_into()?)?, offsets })
    }
}

impl Allocator for Arena {
    type Error = Box<dyn std::error::Error>;

    fn allocate(&mut self, _: &Queue, len: usize, align: usize) -> Result<Buffer<u8>> {
        let offset = self.offsets.allocate(len as u64, align as u64).ok_or("the arena is full")?;
        Ok(self.memory.slice(usize::try_from(offset)?..)?.slice(..len)?)
    }

    fn free(&mut self, queue: &Queue, block: Buffer<u8>) -> Result<()> {
        queue.wait().or_else(|_| queue.device().synchronize())?;
        self.offsets.free(block.addr().get() - self.memory.addr().get(), block.len() as u64);
        Ok(())
    }
}

/// A stack for one queue, which maps pages as it grows and never unmaps any.
pub(super) struct Stack {
    space: VaReservation,
    /// The end of each live block.
    tops: Vec<u64>,
}

impl Stack {
    pub(super) fn new(device: &Device) -> Result<Self> {
        Ok(Self { space: device.va_reserve(None, 32 << 30)?, tops: Vec::new() })
    }
}

impl Allocator for Stack {
    type Error = Box<dyn std::error::Error>;

    fn allocate(&mut self, _: &Queue, len: usize, align: usize) -> Result<Buffer<u8>> {
        let start = self.tops.last().unwrap_or(&0).next_multiple_of(align as u64);
        let end = start.checked_add(len as u64).ok_or("too long")?;
        let mapped = self.space.mapped().first().map_or(0, |it| it.end);
        if end > mapped {
            self.space.map(mapped, end - mapped)?;
        }
        self.tops.push(end);
        Ok(self.space.buffer(start, len)?)
    }

    fn free(&mut self, _: &Queue, block: Buffer<u8>) -> Result<()> {
        let end = block.addr().get() - self.space.addr().get() + block.len() as u64;
        assert_eq!(self.tops.pop(), Some(end), "only the top is freed");
        Ok(())
    }
}

#[test]
fn the_drivers_own_allocator_conforms() {
    assert_allocator_conforms(|_| Ok(Plain));
}

#[test]
fn a_pool_of_size_classes_conforms() {
    assert_allocator_conforms(|_| Ok(SizeClasses::default()));
}

#[test]
fn an_arena_that_waits_conforms_behind_a_trait_object() {
    assert_allocator_conforms(|device| {
        Ok(Box::new(Arena::new(device)?) as Box<dyn Allocator<Error = _>>)
    });
}
