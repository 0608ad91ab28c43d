//! The mapping of the CUDA plugin, done through whichever `libcuda.so` the real library has loaded.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{LazyLock, Mutex};

use libloading::Library;
use offload_rr_sys::{
    OL_ERRC_INVALID_ARGUMENT, OL_ERRC_INVALID_NULL_POINTER, OL_ERRC_INVALID_SIZE, OL_ERRC_UNKNOWN,
    ol_device_handle_t, ol_result_t,
};

use crate::{REAL, error};

/// Physical allocations by address.
static MAPPED: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

/// Calls a driver function, all of whose parameters travel in integer registers.
fn driver(name: &str, args: &[usize]) -> Result<(), ol_result_t> {
    // SAFETY: the library is the tests' own.
    static DRIVER: LazyLock<Library> =
        LazyLock::new(|| unsafe { Library::new("libcuda.so") }.unwrap());
    let arg = |index: usize| args.get(index).copied().unwrap_or(0);
    // SAFETY: each caller passes what its function declares, and further registers are ignored.
    let status =
        unsafe {
            DRIVER
                .get::<unsafe extern "C" fn(usize, usize, usize, usize, usize) -> u32>(name)
                .unwrap()(arg(0), arg(1), arg(2), arg(3), arg(4))
        };
    // The plugin has one code for all of these, and passes on the driver's words.
    match status {
        0 => Ok(()),
        2 => Err(error(OL_ERRC_UNKNOWN, c"a call to the driver failed: out of memory")),
        _ => Err(error(OL_ERRC_UNKNOWN, c"a call to the driver failed")),
    }
}

fn address_of<T>(value: &mut T) -> usize {
    std::ptr::from_mut(value).expose_provenance()
}

/// Makes the device's context current, and returns the driver's number for it.
fn bind(device: ol_device_handle_t) -> Result<u32, ol_result_t> {
    unsafe extern "C" fn push(device: ol_device_handle_t, list: *mut c_void) -> bool {
        // SAFETY: this is the vector below.
        unsafe { &mut *list.cast::<Vec<ol_device_handle_t>>() }.push(device);
        true
    }
    let mut devices = Vec::<ol_device_handle_t>::new();
    // SAFETY: the callback gets the data that it expects.
    unsafe { REAL.core().olIterateDevices(Some(push), (&raw mut devices).cast()) };
    // The host device comes last.
    devices.pop();
    let index = devices
        .iter()
        .position(|&other| other == device)
        .expect("the patch crashes on the host device");
    let mut context = 0_usize;
    driver("cuDevicePrimaryCtxRetain", &[address_of(&mut context), index])?;
    let bound = driver("cuCtxSetCurrent", &[context]);
    driver("cuDevicePrimaryCtxRelease_v2", &[index]).and(bound).map(|()| index.try_into().unwrap())
}

pub(crate) fn map(
    device: ol_device_handle_t,
    wanted: usize,
    size: usize,
) -> Result<(usize, usize), ol_result_t> {
    let (index, mut mapped) = (bind(device)?, MAPPED.lock().unwrap());
    if wanted == 0 {
        return Err(error(OL_ERRC_INVALID_NULL_POINTER, c"the wanted address is null"));
    } else if size == 0 {
        return Err(error(OL_ERRC_INVALID_SIZE, c"the size is 0"));
    } else if mapped.contains_key(&wanted) {
        return Err(error(OL_ERRC_INVALID_ARGUMENT, c"the address is mapped already"));
    }
    // Pinned memory on this device, which that may read and write.
    let (mut properties, mut access) = ([1, 1 | u64::from(index) << 32, 0, 0], [1, index, 3]);
    let (mut granularity, mut handle, mut addr) = (0_usize, 0_usize, 0_usize);
    driver(
        "cuMemGetAllocationGranularity",
        &[address_of(&mut granularity), address_of(&mut properties)],
    )?;
    let size = size.next_multiple_of(granularity);
    driver("cuMemAddressReserve", &[address_of(&mut addr), size, 0, wanted])?;
    driver("cuMemCreate", &[address_of(&mut handle), size, address_of(&mut properties)])
        .inspect_err(|_| _ = driver("cuMemAddressFree", &[addr, size]))?;
    driver("cuMemMap", &[addr, size, 0, handle])?;
    driver("cuMemSetAccess", &[addr, size, address_of(&mut access), 1])?;
    mapped.insert(addr, handle);
    Ok((addr, size))
}

pub(crate) fn unmap(
    device: ol_device_handle_t,
    addr: usize,
    size: usize,
) -> Result<(), ol_result_t> {
    bind(device)?;
    let handle = MAPPED
        .lock()
        .unwrap()
        .remove(&addr)
        .ok_or_else(|| error(OL_ERRC_INVALID_ARGUMENT, c"the address is not mapped"))?;
    driver("cuMemUnmap", &[addr, size])?;
    driver("cuMemRelease", &[handle])?;
    driver("cuMemAddressFree", &[addr, size])
}
