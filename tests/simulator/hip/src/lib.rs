//! A `libamdhip64.so` with what this project needs, which is its own `libhsa-runtime64.so` too.
#![expect(unsafe_code, reason = "this is a C library")]

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use simulator::launch::{self, Shape};
use simulator::memory::{self, Kind};
use simulator::transfer::{self, Side};
use simulator::virtual_memory::{self as mapping, Access, Properties};
use simulator::{Handle, INVALID_VALUE, Outcome, Status, code_object, device, module, put, stream};

fn attribute(attribute: c_int, device: c_int) -> Outcome<c_int> {
    device::check(device)?;
    let axis = |first| usize::try_from(attribute - first).unwrap();
    Ok(match attribute {
        26..=28 => device::THREADS[axis(26)],
        29..=31 => device::TEAMS[axis(29)],
        56 => device::TEAM_SIZE,
        57 => 2048,
        63 => 2,
        74 => device::SHARED_MEMORY,
        87 => 64,
        89 => device::has_virtual_memory(),
        10_017 => 25_000,
        _ => return Err(INVALID_VALUE),
    })
}

/// `hipDeviceProp_tR0600`, with nothing but `gcnArchName` in it.
fn properties(device: c_int) -> Outcome<[u8; 1472]> {
    let (mut properties, name) = ([0; 1472], device::amd_model() + ":sramecc+:xnack-");
    properties[1160..][..name.len()].copy_from_slice(name.as_bytes());
    device::check(device).map(|_| properties)
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(status: Status) -> *const c_char {
    simulator::describe(status).unwrap_or(c"unknown error").as_ptr()
}

/// Of the loader's extension, only the second function is there.
unsafe fn loader_functions(extension: u16, out: *mut [*const (); 3]) -> Outcome {
    unsafe extern "C" fn query_segments(out: *mut [usize; 8], count: *mut usize) -> Status {
        // SAFETY: the caller passes its count, and a list that is as long.
        unsafe { code_object::list(out, &mut *count) }.err().unwrap_or(0)
    }
    simulator::require(extension == 0x201, "an extension of ROCr is unknown")?;
    // SAFETY: the caller passes its table.
    unsafe { put(out, Ok([ptr::null(), query_segments as *const (), ptr::null()])) }
}

simulator::export! {
    Hip;
    hipInit(flags: u32) => device::initialise(flags);
    hipRuntimeGetVersion(out: *mut c_int) => put(out, Ok(device::hip_version()));
    hipGetDeviceCount(out: *mut c_int) => put(out, device::count());
    hipDeviceGet(out: *mut c_int, index: c_int) => put(out, device::check(index).map(|_| index));
    hipDeviceGetAttribute(out: *mut c_int, which: c_int, index: c_int) => put(out, attribute(which, index));
    hipDeviceGetName(out: *mut c_char, len: c_int, index: c_int) => device::name(out, len, index);
    hipDeviceGetUuid(out: *mut [u8; 16], index: c_int) => put(out, device::uuid(index));
    hipDeviceTotalMem(out: *mut usize, index: c_int) => put(out, device::check(index).map(|_| device::total_memory()));
    hipGetDevicePropertiesR0600(out: *mut [u8; 1472], index: c_int) => put(out, properties(index));
    hipSetDevice(index: c_int) => device::set_current(index);
    hipDeviceGetLimit(out: *mut usize, limit: c_int) => put(out, Ok(device::limit(limit)));
    hipDeviceSetLimit(limit: c_int, value: usize) => device::set_limit(limit, value);
    hipDeviceSynchronize() => stream::synchronize_device();

    hipMalloc(out: *mut usize, len: usize) => put(out, memory::allocate(Kind::Device, len));
    hipFree(addr: usize) => memory::free(addr, &[Kind::Device]);
    hipMemGetAllocationGranularity(out: *mut usize, properties: &Properties, option: u32) => put(out, mapping::granularity(properties, option));
    hipMemAddressReserve(out: *mut usize, len: usize, align: usize, hint: usize, flags: u64) => put(out, mapping::reserve(len, align, hint, flags));
    hipMemAddressFree(addr: usize, len: usize) => mapping::unreserve(addr, len);
    hipMemCreate(out: *mut Handle, len: usize, properties: &Properties, flags: u64) => put(out, mapping::create(len, properties, flags));
    hipMemRelease(handle: Handle) => mapping::release(handle);
    hipMemMap(addr: usize, len: usize, offset: usize, handle: Handle, flags: u64) => mapping::map(addr, len, offset, handle, flags);
    hipMemUnmap(addr: usize, len: usize) => mapping::unmap(addr, len);
    hipMemSetAccess(addr: usize, len: usize, access: &Access, count: usize) => mapping::set_access(addr, len, access, count);

    hipMemcpyHtoD(to: usize, from: usize, len: usize) => transfer::write(to, from, len);
    hipMemcpyDtoH(to: usize, from: usize, len: usize) => transfer::read(to, from, len);
    hipMemcpyHtoDAsync(to: usize, from: usize, len: usize, queue: Handle) => transfer::copy_async(Side::Device(to), Side::Host(from), len, queue);
    hipMemcpyDtoDAsync(to: usize, from: usize, len: usize, queue: Handle) => transfer::copy_async(Side::Device(to), Side::Device(from), len, queue);
    hipMemsetD8Async(addr: usize, value: u8, count: usize, queue: Handle) => transfer::fill(addr, 0, value, count, 1, queue);
    hipMemsetD16Async(addr: usize, value: u16, count: usize, queue: Handle) => transfer::fill(addr, 0, value, count, 1, queue);
    hipMemsetD32Async(addr: usize, value: u32, count: usize, queue: Handle) => transfer::fill(addr, 0, value, count, 1, queue);

    hipModuleLoadData(out: *mut Handle, image: *const u8) => put(out, module::load(image));
    hipModuleUnload(handle: Handle) => module::unload(handle);
    hipModuleGetFunction(out: *mut Handle, handle: Handle, name: *const c_char) => put(out, module::function(handle, name));
    hipModuleGetGlobal(addr: *mut usize, size: *mut usize, handle: Handle, name: *const c_char) => module::global(addr, size, handle, name);
    hipFuncGetAttribute(out: *mut c_int, which: c_int, function: Handle) => put(out, module::attribute(which, function));
    hipModuleLaunchKernel(function: Handle, tx: u32, ty: u32, tz: u32, x: u32, y: u32, z: u32, shared: u32, queue: Handle, parameters: *const c_void, extra: *const usize) =>
        launch::launch(function, Shape { teams: [tx, ty, tz], threads: [x, y, z], shared }, queue, parameters, extra);

    hsa_system_get_major_extension_table(extension: u16, _version: u16, _len: usize, out: *mut [*const (); 3]) => loader_functions(extension, out);
    hsa_memory_copy(to: usize, from: usize, len: usize) => code_object::copy(to, from, len);

    hipStreamCreateWithFlags(out: *mut Handle, flags: u32) => put(out, stream::create(flags));
    hipStreamDestroy(queue: Handle) => stream::destroy(queue);
    hipStreamQuery(queue: Handle) => stream::query(queue);
    hipStreamSynchronize(queue: Handle) => stream::synchronize(queue);
    hipEventCreateWithFlags(out: *mut Handle, flags: u32) => put(out, stream::create_event(flags));
    hipEventDestroy(event: Handle) => stream::destroy_event(event);
    hipEventRecord(event: Handle, queue: Handle) => stream::record(event, queue);
    hipEventQuery(event: Handle) => stream::query_event(event);
    hipEventSynchronize(event: Handle) => stream::synchronize_event(event);
    hipStreamWaitEvent(queue: Handle, event: Handle, _flags: u32) => stream::wait_for_event(queue, event);
    hipEventElapsedTime(out: *mut f32, start: Handle, end: Handle) => put(out, stream::elapsed(start, end));
}
