//! Each setting lets an allocator pass that fails without it, and the message names it.

use std::collections::VecDeque;

use offload_rr::allocator::Allocator;
use offload_rr::testing::AllocatorConformance;
use offload_rr::{Buffer, Device, Queue};
use offload_rr_test_support::assert_mentions;

use super::designs::{Plain, SizeClasses, Stack};
use super::{Result, fault_of};

fn quick() -> AllocatorConformance {
    AllocatorConformance::new().runs(40).recovery_runs(1)
}

const SLOT: usize = 4096;

/// A fixed number of slots, which are used in turn.
struct Slots {
    memory: Buffer<u8>,
    free: VecDeque<usize>,
    takes_back: bool,
}

impl Slots {
    fn new(device: &Device, count: usize, takes_back: bool) -> Result<Self> {
        Ok(Self { memory: device.alloc(count * SLOT)?, free: (0..count).collect(), takes_back })
    }
}

impl Allocator for Slots {
    type Error = Box<dyn std::error::Error>;

    fn allocate(&mut self, _: &Queue, len: usize, _: usize) -> Result<Buffer<u8>> {
        if len > SLOT {
            return Err("too long".into());
        }
        let slot = self.free.pop_front().ok_or("no slot is free")?;
        Ok(self.memory.slice(slot * SLOT..(slot + 1) * SLOT)?)
    }

    fn free(&mut self, queue: &Queue, block: Buffer<u8>) -> Result<()> {
        queue.wait().or_else(|_| queue.wait())?;
        let offset = usize::try_from(block.addr().get() - self.memory.addr().get())?;
        self.free.extend(self.takes_back.then_some(offset / SLOT));
        Ok(())
    }
}

/// Keeps all freed blocks until the device is full, so that a stale pointer meets no new block.
struct Quarantine(Vec<Buffer<u8>>);

impl Allocator for Quarantine {
    type Error = offload_rr::Error;

    fn allocate(&mut self, queue: &Queue, len: usize, _: usize) -> offload_rr::Result<Buffer<u8>> {
        queue.device().alloc(len).or_else(|_| {
            self.0.clear();
            queue.device().alloc(len)
        })
    }

    fn free(&mut self, _: &Queue, block: Buffer<u8>) -> offload_rr::Result<()> {
        self.0.push(block);
        Ok(())
    }
}

#[test]
fn a_stack_needs_one_queue_and_frees_in_order() {
    let (any_order, in_order) = (quick().queues(1), quick().frees_newest_first());
    assert_mentions(&fault_of(any_order.check(Stack::new)), &["panicked", "only the top"]);
    assert_mentions(&fault_of(in_order.check(Stack::new)), &["race on"]);
    in_order.queues(1).check(Stack::new).unwrap();
}

#[test]
fn slots_need_a_largest_length_and_number() {
    let new = |device: &Device| Slots::new(device, 4, true);
    assert_mentions(&fault_of(quick().check(new)), &["as its first block", "max_len"]);
    let check = quick().max_len(SLOT as u64);
    assert_mentions(&fault_of(check.check(new)), &["while there is room", "max_blocks"]);
    check.max_blocks(4).check(new).unwrap();
}

#[test]
fn a_free_that_does_nothing_is_found_among_many_small_slots() {
    let checked = quick().max_len(SLOT as u64).check(|device| Slots::new(device, 2000, false));
    let report = checked.unwrap_err().to_string();
    assert_mentions(&report, &["with nothing live", "... 1999 more like that"]);
    assert!(report.lines().count() < 12, "{report}");
}

#[test]
fn putting_off_reuse_needs_room_to_grow() {
    let new = |_: &Device| Ok(Quarantine(Vec::new()));
    assert_mentions(&fault_of(quick().check(new)), &["has grown by", "max_growth"]);
    quick().max_growth(u64::MAX).check(new).unwrap();
}

#[test]
fn the_driver_aligns_to_no_more_than_256() {
    let checked = quick().max_align(1000).check(|_| Ok(Plain));
    assert_mentions(&fault_of(checked), &["is not aligned to 512"]);
}

#[test]
fn an_allocator_that_cannot_be_made_asks_for_a_larger_device() {
    let new = |device: &Device| Slots::new(device, 1 << 17, true);
    assert_mentions(&fault_of(quick().check(new)), &["cannot be made", "memory_size"]);
}

#[test]
fn extreme_settings_give_a_verdict() {
    let least = quick().runs(0).length(0).queues(0).memory_size(0).granularity(0);
    least.max_len(0).max_align(0).max_blocks(0).max_growth(0).check(|_| Ok(Plain)).unwrap();
    let most = quick().queues(u8::MAX).memory_size(u64::MAX).granularity(u32::MAX);
    most.check(|_| Ok(SizeClasses::default())).unwrap();
    let checked = most.max_align(u64::MAX).check(|_| Ok(Plain));
    assert_mentions(&fault_of(checked), &["is not aligned"]);
}
