//! Which calls the check makes fail, and what it does with an allocator that takes that badly.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::mem;

use offload_rr::allocator::Allocator;
use offload_rr::testing::AllocatorConformance;
use offload_rr::{Buffer, Device, Error, Queue, Result};
use offload_rr_test_support::assert_mentions;

use super::designs::Plain;
use super::fault_of;

fn quick() -> AllocatorConformance {
    AllocatorConformance::new().runs(1).recovery_runs(1)
}

/// The driver's allocator, with a closure for each of its own stages.
struct Hooked<F: Fn(&'static str) -> Result<()>>(F);

impl<F: Fn(&'static str) -> Result<()>> Allocator for Hooked<F> {
    type Error = Error;

    fn allocate(&mut self, queue: &Queue, len: usize, align: usize) -> Result<Buffer<u8>> {
        self.0("allocate")?;
        Plain.allocate(queue, len, align)
    }

    fn free(&mut self, _: &Queue, _: Buffer<u8>) -> Result<()> {
        self.0("free")
    }
}

impl<F: Fn(&'static str) -> Result<()>> Drop for Hooked<F> {
    fn drop(&mut self) {
        _ = self.0("drop");
    }
}

#[test]
fn each_stage_meets_both_failures() {
    let met = &RefCell::new(BTreeSet::new());
    let checked = quick().check(|device| {
        let device = device.clone();
        let hook = move |stage| {
            device.synchronize().inspect_err(|error| {
                met.borrow_mut().insert((stage, matches!(error, Error::OutOfMemory { .. })));
            })
        };
        hook("make")?;
        Ok(Hooked(hook))
    });
    checked.unwrap();
    let stages = ["make", "allocate", "free", "drop"].into_iter();
    assert_eq!(*met.borrow(), stages.flat_map(|it| [(it, false), (it, true)]).collect());
}

#[test]
fn a_leak_in_a_failed_making_is_found_unless_recovery_is_off() {
    let new = |device: &Device| {
        let first = device.va_reserve(None, 1)?;
        match device.queue() {
            Ok(_) => Ok(Plain),
            Err(error) => {
                mem::forget(first);
                Err(error)
            }
        }
    };
    let fault = fault_of(quick().check(new));
    assert_mentions(&fault, &["after a failure of the driver's `create_stream`", "a leak"]);
    quick().recovery_runs(0).check(new).unwrap();
}

#[test]
fn an_allocator_that_stays_broken_is_found() {
    let checked = quick().check(|device| {
        let (device, is_broken) = (device.clone(), RefCell::new(false));
        Ok(Hooked(move |_| {
            *is_broken.borrow_mut() |= device.synchronize().is_err();
            if *is_broken.borrow() { device.va_reserve(None, 0).map(drop) } else { Ok(()) }
        }))
    });
    assert_mentions(&fault_of(checked), &["after a failure of", "the allocator refused"]);
}

#[test]
fn panics_in_a_call_and_then_in_the_drop_are_caught() {
    let checked = quick().check(|_| {
        Ok(Hooked(|stage| if stage == "allocate" { Ok(()) } else { panic!("in {stage}") }))
    });
    assert_mentions(
        &fault_of(checked),
        &["panicked (in free) at tests/sdk/allocators/recovery.rs"],
    );
}
