//! A `libcuda.so` with what this project, cudarc, NVIDIA's Python bindings, and LLVM 19, 22 and 23 need.
#![expect(unsafe_code, reason = "this is a C library")]

mod addresses;

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use simulator::launch::{self, Attributes, Shape};
use simulator::memory::{self, Kind};
use simulator::transfer::{self, Side};
use simulator::virtual_memory::{self as mapping, Access, Properties};
use simulator::{
    Handle, INVALID_VALUE, Outcome, Status, device, graph, library, module, put, stream,
};

fn attribute(attribute: c_int, device: c_int) -> Outcome<c_int> {
    device::check(device)?;
    let axis = |first| usize::try_from(attribute - first).unwrap();
    Ok(match attribute {
        1 => device::TEAM_SIZE,
        2..=4 => device::THREADS[axis(2)],
        5..=7 => device::TEAMS[axis(5)],
        8 => device::SHARED_MEMORY,
        10 => 32,
        16 => 2,
        39 => 2048,
        75..=76 => device::capability()[axis(75)],
        89 | 95 => 1,
        97 => device::SHARED_MEMORY_ON_REQUEST,
        102 => device::has_virtual_memory(),
        // The host has no NUMA nodes.
        134 => -1,
        _ => 0,
    })
}

/// `CUlaunchConfig`
#[repr(C)]
struct LaunchConfig {
    teams: [u32; 3],
    threads: [u32; 3],
    shared: u32,
    queue: Handle,
    /// Each is its number, padding, and its value.
    attributes: *const [u32; 18],
    attribute_count: u32,
}

impl LaunchConfig {
    /// Other attributes than clusters and cooperation have no effect.
    unsafe fn shape(&self) -> (Shape, Attributes) {
        let mut attributes = Attributes::default();
        for index in 0..self.attribute_count as usize {
            // SAFETY: the caller's list is that long.
            match unsafe { self.attributes.add(index).read() } {
                [2, _, cooperative, ..] => attributes.cooperative = cooperative,
                [4, _, x, y, z, ..] => attributes.cluster = [x, y, z],
                _ => {}
            }
        }
        (Shape { teams: self.teams, threads: self.threads, shared: self.shared }, attributes)
    }
}

const COOPERATIVE: Attributes = Attributes { cluster: [0; 3], cooperative: 1 };

/// Its first word is the plain address, as it probably is on Hopper.
fn tensor_map(addr: usize) -> [usize; 16] {
    let mut map = [0x0310_0002; 16];
    map[0] = addr;
    map
}

/// What a pitched allocation's rows are aligned to.
const PITCH: usize = 512;

const FREED_BY_MEM_FREE: &[Kind] = &[Kind::Device, Kind::Managed];

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetErrorString(status: Status, out: *mut *const c_char) -> Status {
    let text = simulator::describe(status);
    // SAFETY: the caller passes a pointer to its variable.
    unsafe { out.write(text.map_or(std::ptr::null(), std::ffi::CStr::as_ptr)) };
    if text.is_some() { 0 } else { INVALID_VALUE }
}

simulator::export! {
    Cuda;
    cuInit(flags: u32) => device::initialise(flags);
    cuDriverGetVersion(out: *mut c_int) => put(out, Ok(12_080));
    cuGetProcAddress(name: *const c_char, out: *mut usize, version: c_int, flags: u64) => addresses::look_up(name, out, version, flags);
    cuGetProcAddress_v2(name: *const c_char, out: *mut usize, version: c_int, flags: u64, _outcome: usize) => addresses::look_up(name, out, version, flags).or(Ok(()));
    cuDeviceGet(out: *mut c_int, index: c_int) => put(out, device::check(index).map(|_| index));
    cuDeviceGetCount(out: *mut c_int) => put(out, device::count());
    cuDeviceGetAttribute(out: *mut c_int, which: c_int, index: c_int) => put(out, attribute(which, index));
    cuDeviceGetName(out: *mut c_char, len: c_int, index: c_int) => device::name(out, len, index);
    cuDeviceGetUuid(out: *mut [u8; 16], index: c_int) => put(out, device::uuid(index));
    cuDeviceTotalMem_v2(out: *mut usize, index: c_int) => put(out, device::check(index).map(|_| device::total_memory()));
    cuDeviceCanAccessPeer(out: *mut c_int, _index: c_int, _peer: c_int) => put(out, Ok(1));

    cuDevicePrimaryCtxGetState(index: c_int, flags: *mut u32, active: *mut c_int) =>
        put(flags, Ok(4)).and(put(active, device::check(index).map(|index| device::is_active(index).into())));
    cuDevicePrimaryCtxSetFlags_v2(index: c_int, _flags: u32) => device::check(index).map(drop);
    cuDevicePrimaryCtxRetain(out: *mut Handle, index: c_int) => put(out, device::retain(index));
    cuDevicePrimaryCtxRelease_v2(index: c_int) => device::release(index);
    cuDevicePrimaryCtxReset_v2(index: c_int) => device::reset(index);
    cuCtxSetCurrent(context: Handle) => device::set_context(context);
    cuCtxPushCurrent_v2(context: Handle) => device::push_context(context);
    cuCtxPopCurrent_v2(out: *mut Handle) => put(out, device::pop_context());
    cuCtxGetCurrent(out: *mut Handle) => put(out, Ok(device::context()));
    cuCtxGetDevice(out: *mut c_int) => put(out, device::current_if_any().map(|index| index.try_into().unwrap()));
    cuCtxGetLimit(out: *mut usize, limit: c_int) => put(out, device::current().map(|_| device::limit(limit)));
    cuCtxSetLimit(limit: c_int, value: usize) => device::set_limit(limit, value);
    cuCtxEnablePeerAccess(_peer: Handle, _flags: u32) => device::current().map(drop);
    cuCtxSynchronize() => stream::synchronize_device();

    cuMemAlloc_v2(out: *mut usize, len: usize) => put(out, memory::allocate(Kind::Device, len));
    cuMemAllocHost_v2(out: *mut usize, len: usize) => put(out, memory::allocate(Kind::Host, len));
    cuMemAllocManaged(out: *mut usize, len: usize, _flags: u32) => put(out, memory::allocate(Kind::Managed, len));
    cuMemAllocAsync(out: *mut usize, len: usize, _queue: Handle) => put(out, memory::allocate(Kind::Device, len));
    cuMemAllocAsync_ptsz(out: *mut usize, len: usize, _queue: Handle) => put(out, memory::allocate(Kind::Device, len));
    cuMemAllocFromPoolAsync(out: *mut usize, len: usize, _pool: Handle, _queue: Handle) => put(out, memory::allocate(Kind::Device, len));
    cuMemAllocFromPoolAsync_ptsz(out: *mut usize, len: usize, _pool: Handle, _queue: Handle) => put(out, memory::allocate(Kind::Device, len));
    cuDeviceGetDefaultMemPool(out: *mut Handle, index: c_int) => put(out, device::check(index).map(|index| index + 1));
    cuMemAllocPitch_v2(out: *mut usize, pitch: *mut usize, width: usize, height: usize, _element: u32) =>
        put(pitch, Ok(width.next_multiple_of(PITCH))).and(put(out, memory::allocate(Kind::Device, width.next_multiple_of(PITCH) * height)));
    cuMemHostAlloc(out: *mut usize, len: usize, _flags: u32) => put(out, memory::allocate(Kind::Host, len));
    cuMemHostRegister_v2(addr: usize, len: usize, _flags: u32) => memory::register(addr, len);
    cuMemHostGetDevicePointer_v2(out: *mut usize, addr: usize, _flags: u32) => put(out, memory::device_pointer(addr));
    cuMemHostUnregister(addr: usize) => memory::unregister(addr);
    cuIpcOpenMemHandle_v2(out: *mut usize) => put(out, memory::allocate(Kind::Device, 4096));
    cuMemFreeAsync_ptsz(addr: usize, _queue: Handle) => stream::synchronize_device().and_then(|()| memory::free(addr, FREED_BY_MEM_FREE));
    cuMemFree_v2(addr: usize) => memory::free(addr, FREED_BY_MEM_FREE);
    cuMemFreeAsync(addr: usize, queue: Handle) => stream::synchronize(queue).and_then(|()| memory::free(addr, FREED_BY_MEM_FREE));
    cuMemFreeHost(addr: usize) => memory::free(addr, &[Kind::Host]);

    cuMemGetInfo_v2(free: *mut usize, total: *mut usize) => put(free, Ok(device::total_memory())).and(put(total, Ok(device::total_memory())));
    cuPointerGetAttribute(out: *mut u32, which: c_int, addr: usize) =>
        if which == memory::CONTEXT { put(out.cast(), memory::context_at(addr)) } else { put(out, memory::attribute(which, addr)) };
    cuMemGetAccess(out: *mut u64, location: &[c_int; 2], addr: usize) => put(out, memory::access(location[1], addr));
    cuMemPrefetchAsync(_addr: usize, _len: usize, _to: c_int, _queue: Handle) => device::current().map(drop);

    cuMemGetAllocationGranularity(out: *mut usize, properties: &Properties, option: u32) => put(out, mapping::granularity(properties, option));
    cuMemAddressReserve(out: *mut usize, len: usize, align: usize, hint: usize, flags: u64) => put(out, mapping::reserve(len, align, hint, flags));
    cuMemAddressFree(addr: usize, len: usize) => mapping::unreserve(addr, len);
    cuMemCreate(out: *mut Handle, len: usize, properties: &Properties, flags: u64) => put(out, mapping::create(len, properties, flags));
    cuMemRelease(handle: Handle) => mapping::release(handle);
    cuMemMap(addr: usize, len: usize, offset: usize, handle: Handle, flags: u64) => mapping::map(addr, len, offset, handle, flags);
    cuMemUnmap(addr: usize, len: usize) => mapping::unmap(addr, len);
    cuMemSetAccess(addr: usize, len: usize, access: &Access, count: usize) => mapping::set_access(addr, len, access, count);

    cuMemcpyHtoD_v2(to: usize, from: usize, len: usize) => transfer::write(to, from, len);
    cuMemcpyDtoH_v2(to: usize, from: usize, len: usize) => transfer::read(to, from, len);
    cuMemcpyHtoD_v2_ptds(to: usize, from: usize, len: usize) => transfer::write(to, from, len).and_then(|()| stream::synchronize(0));
    cuMemcpyDtoH_v2_ptds(to: usize, from: usize, len: usize) => stream::synchronize(stream::per_thread(0)).and_then(|()| transfer::read(to, from, len));
    cuMemcpyHtoDAsync_v2(to: usize, from: usize, len: usize, queue: Handle) => transfer::copy_async(Side::Device(to), Side::Host(from), len, queue);
    cuMemcpyDtoHAsync_v2(to: usize, from: usize, len: usize, queue: Handle) => transfer::copy_async(Side::Host(to), Side::Device(from), len, queue);
    cuMemcpyDtoDAsync_v2(to: usize, from: usize, len: usize, queue: Handle) => transfer::copy_async(Side::Device(to), Side::Device(from), len, queue);
    cuMemcpyPeerAsync(to: usize, _to_context: Handle, from: usize, _from_context: Handle, len: usize, queue: Handle) =>
        transfer::copy_async(Side::Peer(to), Side::Peer(from), len, queue);
    cuMemsetD8Async(addr: usize, value: u8, count: usize, queue: Handle) => transfer::fill(addr, 0, value, count, 1, queue);
    cuMemsetD16Async(addr: usize, value: u16, count: usize, queue: Handle) => transfer::fill(addr, 0, value, count, 1, queue);
    cuMemsetD32Async(addr: usize, value: u32, count: usize, queue: Handle) => transfer::fill(addr, 0, value, count, 1, queue);
    cuMemsetD2D8Async(addr: usize, pitch: usize, value: u8, width: usize, height: usize, queue: Handle) => transfer::fill(addr, pitch, value, width, height, queue);
    cuMemsetD2D16Async(addr: usize, pitch: usize, value: u16, width: usize, height: usize, queue: Handle) => transfer::fill(addr, pitch, value, width, height, queue);
    cuMemsetD2D32Async(addr: usize, pitch: usize, value: u32, width: usize, height: usize, queue: Handle) => transfer::fill(addr, pitch, value, width, height, queue);

    cuModuleLoadData(out: *mut Handle, image: *const u8) => put(out, module::load(image));
    cuModuleLoadDataEx(out: *mut Handle, image: *const u8, _count: u32, _options: usize, _values: usize) => put(out, module::load(image));
    cuModuleLoad(out: *mut Handle, path: *const c_char) => put(out, library::from_file(path, module::load));
    cuModuleLoadFatBinary(out: *mut Handle, image: *const u8) => put(out, module::load(image));
    cuModuleEnumerateFunctions(out: *mut Handle, count: u32, handle: Handle) => module::enumerate(out, count, handle);
    cuLibraryLoadData(out: *mut Handle, image: *const u8) => put(out, library::load(image));
    cuLibraryLoadFromFile(out: *mut Handle, path: *const c_char) => put(out, library::from_file(path, library::load));
    cuLibraryUnload(handle: Handle) => library::unload(handle);
    cuLibraryGetModule(out: *mut Handle, handle: Handle) => put(out, library::module(handle));
    cuLibraryGetKernel(out: *mut Handle, handle: Handle, name: *const c_char) => put(out, library::kernel(handle, name));
    cuLibraryGetGlobal(addr: *mut usize, size: *mut usize, handle: Handle, name: *const c_char) => module::global(addr, size, library::module(handle)?, name);
    cuKernelGetFunction(out: *mut Handle, kernel: Handle) => put(out, library::function(kernel));
    cuKernelGetLibrary(out: *mut Handle, kernel: Handle) => put(out, library::describe(kernel).map(|it| it.0));
    cuKernelGetName(out: *mut *const c_char, kernel: Handle) => put(out, library::describe(kernel).map(|it| it.1));
    cuFuncGetModule(out: *mut Handle, function: Handle) => put(out, module::describe(function).map(|it| it.0));
    cuFuncGetName(out: *mut *const c_char, function: Handle) => put(out, module::describe(function).map(|it| it.1));
    cuLinkCreate_v2(_count: u32, _options: usize, _values: usize, out: *mut Handle) => put(out, library::create_linker());
    cuLinkAddData_v2(linker: Handle, kind: c_int, input: *const u8) => library::add_to_linker(linker, kind, input);
    cuLinkComplete(linker: Handle, cubin: *mut *const u8, len: *mut usize) => library::complete(linker, cubin, len);
    cuLinkDestroy(linker: Handle) => { library::destroy_linker(linker); Ok(()) };
    cuModuleUnload(handle: Handle) => module::unload(handle);
    cuModuleGetFunction(out: *mut Handle, handle: Handle, name: *const c_char) => put(out, module::function(handle, name));
    cuModuleGetGlobal_v2(addr: *mut usize, size: *mut usize, handle: Handle, name: *const c_char) => module::global(addr, size, handle, name);
    cuFuncGetAttribute(out: *mut c_int, which: c_int, function: Handle) => put(out, module::attribute(which, function));
    cuFuncSetAttribute(function: Handle, which: c_int, value: c_int) => module::set_attribute(function, which, value);
    cuFuncGetParamInfo(function: Handle, index: usize, offset: *mut usize, size: *mut usize) =>
        module::parameter(function, index).and_then(|place| put(offset, Ok(place.0)).and(put(size, Ok(place.1))));
    cuOccupancyMaxPotentialBlockSize(teams: *mut c_int, threads: *mut c_int, function: Handle, _per_size: usize, _shared: usize, _limit: c_int) =>
        put(teams, Ok(2)).and(put(threads, module::attribute(0, function)));
    cuLaunchKernel(function: Handle, tx: u32, ty: u32, tz: u32, x: u32, y: u32, z: u32, shared: u32, queue: Handle, parameters: *const c_void, extra: *const usize) =>
        launch::launch(function, Shape { teams: [tx, ty, tz], threads: [x, y, z], shared }, queue, parameters, extra);

    cuLaunchKernelEx(config: &LaunchConfig, function: Handle, parameters: *const c_void, extra: *const usize) =>
        launch::launch_with(function, config.shape(), config.queue, parameters, extra);
    cuLaunchKernelEx_ptsz(config: &LaunchConfig, function: Handle, parameters: *const c_void, extra: *const usize) =>
        launch::launch_with(function, config.shape(), stream::per_thread(config.queue), parameters, extra);
    cuLaunchKernel_ptsz(function: Handle, tx: u32, ty: u32, tz: u32, x: u32, y: u32, z: u32, shared: u32, queue: Handle, parameters: *const c_void, extra: *const usize) =>
        launch::launch(function, Shape { teams: [tx, ty, tz], threads: [x, y, z], shared }, stream::per_thread(queue), parameters, extra);
    cuLaunchCooperativeKernel(function: Handle, tx: u32, ty: u32, tz: u32, x: u32, y: u32, z: u32, shared: u32, queue: Handle, parameters: *const c_void) =>
        launch::launch_with(function, (Shape { teams: [tx, ty, tz], threads: [x, y, z], shared }, COOPERATIVE), queue, parameters, ptr::null());
    cuLaunchCooperativeKernel_ptsz(function: Handle, tx: u32, ty: u32, tz: u32, x: u32, y: u32, z: u32, shared: u32, queue: Handle, parameters: *const c_void) =>
        launch::launch_with(function, (Shape { teams: [tx, ty, tz], threads: [x, y, z], shared }, COOPERATIVE), stream::per_thread(queue), parameters, ptr::null());
    // No release of CUDA has this one.
    cuLaunchAnew(function: Handle, queue: Handle, parameters: *const c_void) =>
        launch::launch(function, Shape { teams: [1; 3], threads: [1; 3], shared: 0 }, queue, parameters, ptr::null());
    cuStreamBeginCapture_v2(queue: Handle, _mode: c_int) => graph::begin_capture(queue);
    cuStreamIsCapturing(queue: Handle, out: *mut c_int) => put(out, graph::is_capturing(queue).map(c_int::from));
    cuStreamEndCapture(queue: Handle, out: *mut Handle) => put(out, graph::end_capture(queue));
    cuGraphInstantiateWithFlags(out: *mut Handle, graph: Handle, _flags: u64) => put(out, Ok(graph));
    cuGraphLaunch(graph: Handle, queue: Handle) => graph::launch(graph, queue);
    cuStreamBeginCapture_v2_ptsz(queue: Handle, _mode: c_int) => graph::begin_capture(stream::per_thread(queue));
    cuStreamEndCapture_ptsz(queue: Handle, out: *mut Handle) => put(out, graph::end_capture(stream::per_thread(queue)));
    cuGraphLaunch_ptsz(graph: Handle, queue: Handle) => graph::launch(graph, stream::per_thread(queue));
    cuTexObjectCreate(out: *mut u64) => put(out, device::create_texture());
    cuTensorMapEncodeTiled(out: *mut [usize; 16], _type: c_int, _rank: u32, addr: usize) => put(out, Ok(tensor_map(addr)));
    cuTensorMapReplaceAddress(out: *mut [usize; 16], addr: usize) => put(out, Ok(tensor_map(addr)));
    cuOccupancyMaxActiveBlocksPerMultiprocessor(out: *mut c_int, _function: Handle, threads: c_int, _shared: usize) => put(out, Ok(2048 / threads.max(1)));

    cuStreamCreate(out: *mut Handle, flags: u32) => put(out, stream::create(flags));
    cuStreamDestroy_v2(queue: Handle) => stream::destroy(queue);
    cuStreamGetCtx(queue: Handle, out: *mut Handle) => put(out, device::context_of_stream(queue));
    cuStreamGetFlags(queue: Handle, out: *mut u32) => put(out, stream::flags(queue));
    cuStreamQuery(queue: Handle) => stream::query(queue);
    cuStreamSynchronize(queue: Handle) => stream::synchronize(queue);
    cuStreamWaitEvent(queue: Handle, event: Handle, _flags: u32) => stream::wait_for_event(queue, event);
    cuLaunchHostFunc(queue: Handle, function: unsafe extern "C" fn(usize), data: usize) => stream::call_back(queue, move || function(data));
    cuStreamAddCallback(queue: Handle, function: unsafe extern "C" fn(Handle, Status, usize), data: usize, _flags: u32) =>
        stream::call_back(queue, move || function(queue, 0, data));
    cuEventCreate(out: *mut Handle, flags: u32) => put(out, stream::create_event(flags));
    cuEventDestroy(event: Handle) => stream::destroy_event(event);
    cuEventDestroy_v2(event: Handle) => stream::destroy_event(event);
    cuEventRecord(event: Handle, queue: Handle) => stream::record(event, queue);
    cuEventQuery(event: Handle) => stream::query_event(event);
    cuEventSynchronize(event: Handle) => stream::synchronize_event(event);
    cuEventElapsedTime(out: *mut f32, start: Handle, end: Handle) => put(out, stream::elapsed(start, end));
}
