//! Serving `cuMemAlloc` from a fixed range of addresses.
//!
//! A replay has to map memory where the program had it. That takes a driver that grants addresses
//! where it allocates by itself. With one that does not, memory is mapped elsewhere from the start.
//! Such memory cannot be shared by CUDA's IPC handles, so the program's own is kept where possible.

use std::sync::Mutex;

use crate::common::blocks::Blocks;
use crate::lock::lock;
use crate::shared::cuda::constants::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
use crate::shared::cuda::{
    CUmemAccessDesc, CUmemAllocationProp, CUmemLocation, Driver, Failure, Status,
};
use crate::shared::cuda_plugin::redirect;
use crate::shared::protocol::FIXED_RANGE;

const START: usize = FIXED_RANGE.start;
const LEN: usize = FIXED_RANGE.end - START;

/// What a replay's reservations are aligned to, at most.
const GIB: usize = 1 << 30;

static MODE: Mutex<Mode> = Mutex::new(Mode::Undecided);

enum Mode {
    Undecided,
    Demanded,
    /// The driver allocates as it would without us.
    Untouched,
    /// The same, against the user's wish.
    Refused,
    /// The same, because the plugin's calls do not come here.
    Unreachable,
    Fixed(Mapped),
}

/// Takes over the allocations of the plugins that have opened the driver by now. `wanted` is the
/// user's word, without which the driver is tried.
pub(crate) fn intercept(wanted: Option<bool>) {
    let Some(driver) = Driver::get().filter(|_| wanted != Some(false)) else { return };
    let mut mode = lock(&MODE);
    // SAFETY: the replacements have the contracts of the driver's functions. The driver
    // cannot free what the second gives, so that comes only with the first.
    let is_intercepted = can_map(driver)
        && unsafe {
            redirect(driver.cuMemFree_v2, free) && redirect(driver.cuMemAlloc_v2, allocate)
        };
    if wanted.is_some() && matches!(*mode, Mode::Undecided | Mode::Unreachable) {
        *mode = if is_intercepted { Mode::Demanded } else { Mode::Unreachable };
    }
}

/// Prepares for a CUDA program's calls of [`allocate`] and [`free`], and says whether they may be made.
pub(crate) fn demand() -> bool {
    let can_map = can_map(Driver::found());
    let mut mode = lock(&MODE);
    if matches!(*mode, Mode::Undecided) {
        *mode = if can_map { Mode::Demanded } else { Mode::Refused };
    }
    can_map
}

/// Whether `addr` is served from here.
pub(crate) fn has(addr: usize) -> bool {
    FIXED_RANGE.contains(&addr) && matches!(*lock(&MODE), Mode::Fixed(_))
}

/// Whether the user has asked for the fixed range, and has not got it.
pub(crate) fn was_refused() -> bool {
    matches!(*lock(&MODE), Mode::Refused | Mode::Unreachable)
}

/// The functions for virtual memory came together, in CUDA 10.2.
fn can_map(driver: &Driver) -> bool {
    driver.cuMemMap.is_some()
}

/// Stands in for `cuMemAlloc_v2`, and has its contract.
pub(crate) unsafe extern "C" fn allocate(addr: *mut usize, len: usize) -> Status {
    let driver = Driver::found();
    let mut mode = lock(&MODE);
    // SAFETY: the caller has a context current and passes its variable, and what is freed has not been handed out.
    unsafe {
        match *mode {
            Mode::Undecided => {
                if let Err(failure) = driver.cuMemAlloc_v2(addr, len) {
                    return failure.status;
                }
                if grants_addresses_near(*addr) || !reserve_exactly(START, LEN) {
                    *mode = Mode::Untouched;
                    return Status::SUCCESS;
                }
                driver.cuMemFree_v2(*addr).ok();
                *mode = Mode::Fixed(Mapped::default());
            }
            Mode::Demanded if reserve_exactly(START, LEN) => *mode = Mode::Fixed(Mapped::default()),
            Mode::Demanded => *mode = Mode::Refused,
            Mode::Untouched | Mode::Refused | Mode::Unreachable | Mode::Fixed(_) => {}
        }
        let Mode::Fixed(mapped) = &mut *mode else {
            drop(mode);
            return Status::of(driver.cuMemAlloc_v2(addr, len));
        };
        Status::of(mapped.allocate(len).map(|block| *addr = block))
    }
}

/// Stands in for `cuMemFree_v2`, and has its contract.
pub(crate) unsafe extern "C" fn free(addr: usize) -> Status {
    let driver = Driver::found();
    // SAFETY: the caller has a context current, and gives the memory up. Like the driver, this
    // waits for work that may still use it, and other threads go on allocating meanwhile.
    unsafe {
        if !has(addr) {
            return Status::of(driver.cuMemFree_v2(addr));
        }
        Status::of(driver.cuCtxSynchronize().and_then(|()| match &mut *lock(&MODE) {
            Mode::Fixed(mapped) => mapped.free(addr),
            _ => Ok(()),
        }))
    }
}

/// The address itself is taken, so this tries others below it, further each time: the program may
/// have a terabyte of its own there.
///
/// # Safety
/// A context is current.
unsafe fn grants_addresses_near(addr: usize) -> bool {
    let mut hints = (1..=11).filter_map(|step| (addr / GIB * GIB).checked_sub(GIB << step));
    // SAFETY: the caller vouches for the context, and only what has just been reserved is freed.
    unsafe {
        let granted = hints.find(|&hint| reserve_exactly(hint, GIB));
        granted.map(|hint| Driver::found().cuMemAddressFree(hint, GIB)).is_some()
    }
}

/// # Safety
/// A context is current.
unsafe fn reserve_exactly(hint: usize, len: usize) -> bool {
    let driver = Driver::found();
    let mut granted = 0;
    // SAFETY: a hint never replaces anything, and only what has just been reserved is freed.
    unsafe {
        let is_reserved = driver.cuMemAddressReserve(&raw mut granted, len, 0, hint, 0).is_ok();
        if is_reserved && granted != hint {
            driver.cuMemAddressFree(granted, len).ok();
        }
        is_reserved && granted == hint
    }
}

/// The blocks in the range, and the memory behind them.
#[derive(Default)]
struct Mapped(Blocks);

impl Mapped {
    /// # Safety
    /// A context is current.
    unsafe fn allocate(&mut self, len: usize) -> Result<usize, Failure> {
        let driver = Driver::found();
        let (mut device, mut page, mut memory) = (0, 0, 0);
        // SAFETY: the caller vouches for the context. The range is reserved, and has no other mapping
        // where the new one goes. That keeps its memory alive.
        unsafe {
            driver.cuCtxGetDevice(&raw mut device)?;
            let properties = CUmemAllocationProp::at(CUmemLocation::on(device));
            let access = CUmemAccessDesc::read_write(device);
            driver.cuMemGetAllocationGranularity(
                &raw mut page,
                &raw const properties,
                CU_MEM_ALLOC_GRANULARITY_MINIMUM,
            )?;
            let allocated = self.0.allocate(device, len, page, |start, len| {
                driver.cuMemCreate(&raw mut memory, len, &raw const properties, 0)?;
                let mapped = driver.cuMemMap(start, len, 0, memory, 0);
                driver.cuMemRelease(memory).ok();
                mapped?;
                driver
                    .cuMemSetAccess(start, len, &raw const access, 1)
                    .inspect_err(|_| _ = driver.cuMemUnmap(start, len))
            });
            allocated
                .unwrap_or(Err(Failure { call: "cuMemAlloc_v2", status: Status::OUT_OF_MEMORY }))
        }
    }

    /// # Safety
    /// Nothing uses the block at `addr`, or will.
    unsafe fn free(&mut self, addr: usize) -> Result<(), Failure> {
        // SAFETY: a mapping is given up only with its last block.
        let unmap = |start, len| unsafe { Driver::found().cuMemUnmap(start, len) };
        self.0
            .free(addr, unmap)
            .unwrap_or(Err(Failure { call: "cuMemFree_v2", status: Status::INVALID_VALUE }))
    }
}
