//! Serving `cuMemAlloc` from a fixed range of addresses.
//!
//! A replay has to map memory where the program had it. That takes a driver that grants addresses
//! where it allocates by itself. With one that does not, memory is mapped elsewhere from the start.
//! Such memory cannot be shared by CUDA's IPC handles, so the program's own is kept where possible.

use std::ffi::{c_int, c_uint};
use std::sync::{Mutex, OnceLock};

use crate::common::blocks::Blocks;
use crate::lock;
use crate::shared::cuda_plugin::{self, Driver, Handle, Status};
use crate::shared::protocol::FIXED_RANGE;

const START: usize = FIXED_RANGE.start;
const LEN: usize = FIXED_RANGE.end - START;

/// What a replay's reservations are aligned to, at most.
const GIB: usize = 1 << 30;

const INVALID_VALUE: Status = 1;
const OUT_OF_MEMORY: Status = 2;
const PINNED: c_uint = 1;
const ON_DEVICE: c_uint = 1;
const READ_WRITE: c_uint = 3;

static CALLS: OnceLock<Calls> = OnceLock::new();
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

/// `CUmemAllocationProp`
#[repr(C)]
struct Properties {
    kind: c_uint,
    handle_types: c_uint,
    location: Location,
    rest: [usize; 2],
}

/// `CUmemLocation`
#[derive(Clone, Copy)]
#[repr(C)]
struct Location(c_uint, c_int);

/// `CUmemAccessDesc`
#[repr(C)]
struct Access(Location, c_uint);

/// The types are those of `cuda.h`.
struct Calls {
    allocate: unsafe extern "C" fn(&mut usize, usize) -> Status,
    free: unsafe extern "C" fn(usize) -> Status,
    current_device: unsafe extern "C" fn(&mut c_int) -> Status,
    synchronize: unsafe extern "C" fn() -> Status,
    granularity: unsafe extern "C" fn(&mut usize, &Properties, c_uint) -> Status,
    reserve: unsafe extern "C" fn(&mut usize, usize, usize, usize, u64) -> Status,
    unreserve: unsafe extern "C" fn(usize, usize) -> Status,
    create: unsafe extern "C" fn(&mut Handle, usize, &Properties, u64) -> Status,
    release: unsafe extern "C" fn(Handle) -> Status,
    map: unsafe extern "C" fn(usize, usize, usize, Handle, u64) -> Status,
    unmap: unsafe extern "C" fn(usize, usize) -> Status,
    set_access: unsafe extern "C" fn(usize, usize, &Access, usize) -> Status,
}

/// Takes over the allocations of the plugins that have opened the driver by now. `wanted` is the
/// user's word, without which the driver is tried.
pub(crate) fn intercept(wanted: Option<bool>) {
    let Some(driver) = Driver::get().filter(|_| wanted != Some(false)) else { return };
    let calls = Calls::find(driver).map(|found| CALLS.get_or_init(|| found));
    let mut mode = lock(&MODE);
    // SAFETY: the replacements have the types and the contracts of the driver's functions. The driver
    // cannot free what the second gives, so that comes only with the first.
    let is_intercepted = calls.is_some_and(|calls| unsafe {
        cuda_plugin::redirect(calls.free as *const (), free as *const ())
            && cuda_plugin::redirect(calls.allocate as *const (), allocate as *const ())
    });
    if wanted.is_some() && matches!(*mode, Mode::Undecided | Mode::Unreachable) {
        *mode = if is_intercepted { Mode::Demanded } else { Mode::Unreachable };
    }
}

/// Prepares for a CUDA program's calls of [`allocate`] and [`free`], and says whether they may be made.
pub(crate) fn demand() -> bool {
    let calls = CALLS
        .get()
        .or_else(|| Calls::find(Driver::get()?).map(|found| CALLS.get_or_init(|| found)));
    let mut mode = lock(&MODE);
    if matches!(*mode, Mode::Undecided) {
        *mode = if calls.is_some() { Mode::Demanded } else { Mode::Refused };
    }
    calls.is_some()
}

/// Whether `addr` is served from here.
pub(crate) fn has(addr: usize) -> bool {
    FIXED_RANGE.contains(&addr) && matches!(*lock(&MODE), Mode::Fixed(_))
}

/// Whether the user has asked for the fixed range, and has not got it.
pub(crate) fn was_refused() -> bool {
    matches!(*lock(&MODE), Mode::Refused | Mode::Unreachable)
}

fn calls() -> &'static Calls {
    CALLS.get().expect("nothing is redirected before the functions are found")
}

/// Stands in for `cuMemAlloc_v2`, and has its contract.
pub(crate) unsafe extern "C" fn allocate(addr: &mut usize, len: usize) -> Status {
    let (calls, mut mode) = (calls(), lock(&MODE));
    // SAFETY: the plugin has made its context current, and what is freed has not been handed out.
    unsafe {
        match *mode {
            Mode::Undecided => {
                let status = (calls.allocate)(addr, len);
                if status != 0 {
                    return status;
                }
                if calls.grants_addresses_near(*addr) || !calls.reserve_exactly(START, LEN) {
                    *mode = Mode::Untouched;
                    return 0;
                }
                (calls.free)(*addr);
                *mode = Mode::Fixed(Mapped::default());
            }
            Mode::Demanded if calls.reserve_exactly(START, LEN) => {
                *mode = Mode::Fixed(Mapped::default());
            }
            Mode::Demanded => *mode = Mode::Refused,
            Mode::Untouched | Mode::Refused | Mode::Unreachable | Mode::Fixed(_) => {}
        }
        let Mode::Fixed(mapped) = &mut *mode else {
            drop(mode);
            return (calls.allocate)(addr, len);
        };
        mapped.allocate(calls, len).map(|block| *addr = block).err().unwrap_or(0)
    }
}

/// Stands in for `cuMemFree_v2`, and has its contract.
pub(crate) unsafe extern "C" fn free(addr: usize) -> Status {
    let calls = calls();

    // SAFETY: the plugin has made its context current, and gives the memory up. Like the driver, this
    // waits for work that may still use it, and other threads go on allocating meanwhile.
    unsafe {
        if !has(addr) {
            return (calls.free)(addr);
        }
        let freed = check((calls.synchronize)()).and_then(|()| match &mut *lock(&MODE) {
            Mode::Fixed(mapped) => mapped.free(calls, addr),
            _ => Ok(()),
        });
        freed.err().unwrap_or(0)
    }
}

fn check(status: Status) -> Result<(), Status> {
    if status == 0 { Ok(()) } else { Err(status) }
}

impl Calls {
    fn find(driver: &Driver) -> Option<Self> {
        // SAFETY: each field has the type of its function.
        unsafe {
            Some(Self {
                allocate: driver.library.get(c"cuMemAlloc_v2")?,
                free: driver.library.get(c"cuMemFree_v2")?,
                current_device: driver.library.get(c"cuCtxGetDevice")?,
                synchronize: driver.library.get(c"cuCtxSynchronize")?,
                granularity: driver.library.get(c"cuMemGetAllocationGranularity")?,
                reserve: driver.library.get(c"cuMemAddressReserve")?,
                unreserve: driver.library.get(c"cuMemAddressFree")?,
                create: driver.library.get(c"cuMemCreate")?,
                release: driver.library.get(c"cuMemRelease")?,
                map: driver.library.get(c"cuMemMap")?,
                unmap: driver.library.get(c"cuMemUnmap")?,
                set_access: driver.library.get(c"cuMemSetAccess")?,
            })
        }
    }

    /// The address itself is taken, so this tries others below it, further each time: the program may
    /// have a terabyte of its own there.
    ///
    /// # Safety
    /// A context is current.
    unsafe fn grants_addresses_near(&self, addr: usize) -> bool {
        let mut hints = (1..=11).filter_map(|step| (addr / GIB * GIB).checked_sub(GIB << step));
        // SAFETY: the caller vouches for the context, and only what has just been reserved is freed.
        unsafe {
            let granted = hints.find(|&hint| self.reserve_exactly(hint, GIB));
            granted.map(|hint| (self.unreserve)(hint, GIB)).is_some()
        }
    }

    /// # Safety
    /// A context is current.
    unsafe fn reserve_exactly(&self, hint: usize, len: usize) -> bool {
        let mut granted = 0;
        // SAFETY: a hint never replaces anything, and only what has just been reserved is freed.
        unsafe {
            let is_reserved = (self.reserve)(&mut granted, len, 0, hint, 0) == 0;
            if is_reserved && granted != hint {
                (self.unreserve)(granted, len);
            }
            is_reserved && granted == hint
        }
    }
}

/// The blocks in the range, and the memory behind them.
#[derive(Default)]
struct Mapped(Blocks);

impl Mapped {
    /// # Safety
    /// A context is current.
    unsafe fn allocate(&mut self, calls: &Calls, len: usize) -> Result<usize, Status> {
        let (mut device, mut page, mut memory) = (0, 0, 0);
        // SAFETY: the caller vouches for the context. The range is reserved, and has no other mapping
        // where the new one goes. That keeps its memory alive.
        unsafe {
            check((calls.current_device)(&mut device))?;
            let location = Location(ON_DEVICE, device);
            let properties = Properties { kind: PINNED, handle_types: 0, location, rest: [0; 2] };
            check((calls.granularity)(&mut page, &properties, 0))?;
            let allocated = self.0.allocate(device, len, page, |start, len| {
                check((calls.create)(&mut memory, len, &properties, 0))?;
                let mapped = check((calls.map)(start, len, 0, memory, 0));
                (calls.release)(memory);
                mapped?;
                check((calls.set_access)(start, len, &Access(location, READ_WRITE), 1))
                    .inspect_err(|_| _ = (calls.unmap)(start, len))
            });
            allocated.unwrap_or(Err(OUT_OF_MEMORY))
        }
    }

    /// # Safety
    /// Nothing uses the block at `addr`, or will.
    unsafe fn free(&mut self, calls: &Calls, addr: usize) -> Result<(), Status> {
        // SAFETY: a mapping is given up only with its last block.
        let unmap = |start, len| check(unsafe { (calls.unmap)(start, len) });
        self.0.free(addr, unmap).unwrap_or(Err(INVALID_VALUE))
    }
}
