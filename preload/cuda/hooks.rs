//! The driver's functions that come to us, with the types of `cuda.h`. An argument that is only passed on is a `usize`, whatever
//! integer or pointer it is: each takes one register or one slot of the stack.

use std::ffi::{c_char, c_int, c_uint};

use super::hook::hooks;
use super::launch::{LaunchConfig, Request};
use super::{driver, images, lookup};
use crate::shared::cuda_plugin::{Handle, Status};
use crate::shared::protocol::CudaMemory::{Device, Managed, Mapped, Pinned, Pool};
use crate::shared::protocol::{GRAPH_LAUNCHES, OBSOLETE_LAUNCHES};

hooks! {
    cuInit 2000: (flags: c_uint) => |call| call.forward();
    cuGetProcAddress 11030: (name: *const c_char, function: *mut usize, version: c_int, flags: u64) =>
        |call| lookup::replace_result(call, name, function, version, flags);
    cuGetProcAddress_v2 12000: (name: *const c_char, function: *mut usize, version: c_int, flags: u64, outcome: usize) =>
        |call| lookup::replace_result(call, name, function, version, flags);
    cuCtxDestroy_v2 4000, cuDevicePrimaryCtxReset_v2 11000, cuDevicePrimaryCtxRelease_v2 11000: (which: usize) =>
        |call| call.end_context();

    // Images and their functions.
    cuModuleLoad 2000: (module: *mut Handle, path: *const c_char) => |call| call.then(|it| it.add_image(*module, images::in_file(path)));
    cuModuleLoadData 2000, cuModuleLoadFatBinary 2000: (module: *mut Handle, image: *const u8) =>
        |call| call.then(|it| it.add_image(*module, images::in_memory(image)));
    cuModuleLoadDataEx 2010: (module: *mut Handle, image: *const u8, a: usize, b: usize, c: usize) =>
        |call| call.then(|it| it.add_image(*module, images::in_memory(image)));
    cuLibraryLoadData 12000: (library: *mut Handle, image: *const u8, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) =>
        |call| call.then(|it| it.add_image(*library, images::in_memory(image)));
    cuLibraryLoadFromFile 12000: (library: *mut Handle, path: *const c_char, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) =>
        |call| call.then(|it| it.add_image(*library, images::in_file(path)));
    cuModuleUnload 2000, cuLibraryUnload 12000: (owner: Handle) => |call| call.unload(owner);
    cuLibraryGetModule 12000: (module: *mut Handle, library: Handle) => |call| call.then(|it| it.state().images.add_module(*module, library));
    cuModuleGetFunction 2000: (function: *mut Handle, module: Handle, name: *const c_char) =>
        |call| call.then(|it| it.state().images.add_function(*function, module, images::text(name), false));
    cuLibraryGetKernel 12000: (kernel: *mut Handle, library: Handle, name: *const c_char) =>
        |call| call.then(|it| it.state().images.add_function(*kernel, library, images::text(name), true));
    cuKernelGetFunction 12000: (function: *mut Handle, kernel: Handle) => |call| call.then(|it| it.add_function_of(*function, kernel));
    cuModuleGetGlobal_v2 3020: (addr: usize, len: usize, owner: Handle, name: *const c_char) =>
        |call| call.then(|it| it.add_variable(owner, driver::variable(driver::cuModuleGetGlobal_v2, owner, name)));
    cuLibraryGetGlobal 12000: (addr: usize, len: usize, owner: Handle, name: *const c_char) =>
        |call| call.then(|it| it.add_variable(owner, driver::variable(driver::cuLibraryGetGlobal, owner, name)));
    cuLibraryGetManaged 12000: (addr: usize, len: usize, owner: Handle, name: *const c_char) =>
        |call| call.then(|it| it.add_variable(owner, driver::variable(driver::cuLibraryGetManaged, owner, name)));

    // Memory.
    cuMemAlloc_v2 3020: (addr: *mut usize, len: usize) => |call| call.allocate_on_device(addr, len);
    cuMemAllocPitch_v2 3020: (addr: *mut usize, pitch: *mut usize, width: usize, height: usize, element: usize) =>
        |call| call.allocate(Device, || (*addr, *pitch * height));
    cuMemAllocManaged 6000: (addr: *mut usize, len: usize, flags: usize) => |call| call.allocate(Managed, || (*addr, len));
    cuMemAllocHost_v2 3020: (addr: *mut usize, len: usize) => |call| call.allocate(Pinned, || (*addr, len));
    cuMemHostAlloc 2020: (addr: *mut usize, len: usize, flags: usize) => |call| call.allocate(Pinned, || (*addr, len));
    cuMemHostRegister_v2 6050: (addr: usize, len: usize, flags: usize) => |call| call.allocate(Pinned, || (addr, len));
    cuMemMap 10020: (addr: usize, len: usize, offset: usize, memory: usize, flags: usize) => |call| call.allocate(Mapped, || (addr, len));
    cuMemAllocAsync 11020, cuMemAllocAsync_ptsz 11020: (addr: *mut usize, len: usize, stream: Handle) =>
        |call| call.allocate_on_stream(stream, Pool, || (*addr, len));
    cuMemAllocFromPoolAsync 11020, cuMemAllocFromPoolAsync_ptsz 11020: (addr: *mut usize, len: usize, pool: usize, stream: Handle) =>
        |call| call.allocate_on_stream(stream, Pool, || (*addr, len));
    cuMemFree_v2 3020, cuMemFreeHost 2000, cuMemHostUnregister 4000: (addr: usize) => |call| call.free(addr, 1);
    cuMemFreeAsync 11020, cuMemFreeAsync_ptsz 11020: (addr: usize, stream: Handle) => |call| call.free(addr, 1);
    cuMemUnmap 10020: (addr: usize, len: usize) => |call| call.free(addr, len);

    // What an argument may stand for.
    cuTexObjectCreate 5000: (object: *mut u64, a: usize, b: usize, c: usize) => |call| call.then(|it| it.state().textures.push(*object));
    cuSurfObjectCreate 5000: (object: *mut u64, a: usize) => |call| call.then(|it| it.state().textures.push(*object));
    cuTexObjectDestroy 5000, cuSurfObjectDestroy 5000: (object: u64) => |call| call.then(|it| it.forget_texture(object));
    cuTensorMapEncodeTiled 12000: (map: *const u64, b: usize, c: usize, tensor: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize, k: usize, l: usize) =>
        |call| call.encode_tensor_map(map, tensor);
    cuTensorMapEncodeIm2col 12000: (map: *const u64, b: usize, c: usize, tensor: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize, k: usize, l: usize, m: usize, n: usize, o: usize) =>
        |call| call.encode_tensor_map(map, tensor);
    cuTensorMapEncodeIm2colWide 12080: (map: *const u64, b: usize, c: usize, tensor: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize, k: usize, l: usize, m: usize, n: usize, o: usize, p: usize) =>
        |call| call.encode_tensor_map(map, tensor);
    cuTensorMapReplaceAddress 12000: (map: *const u64, tensor: usize) => |call| call.encode_tensor_map(map, tensor);

    // Launches.
    cuLaunchKernel 4000, cuLaunchKernel_ptsz 4000:
        (function: Handle, tx: c_int, ty: c_int, tz: c_int, x: c_int, y: c_int, z: c_int, shared: c_uint, stream: Handle, pointers: *const usize, extra: *const usize) =>
        |call| Request::new(function, &LaunchConfig::plain([tx, ty, tz], [x, y, z], shared, stream), pointers, extra).serve(call);
    cuLaunchCooperativeKernel 9000, cuLaunchCooperativeKernel_ptsz 9000:
        (function: Handle, tx: c_int, ty: c_int, tz: c_int, x: c_int, y: c_int, z: c_int, shared: c_uint, stream: Handle, pointers: *const usize) =>
        |call| Request::cooperative(function, &LaunchConfig::plain([tx, ty, tz], [x, y, z], shared, stream), pointers).serve(call);
    cuLaunchKernelEx 11060, cuLaunchKernelEx_ptsz 11060: (config: *const LaunchConfig, function: Handle, pointers: *const usize, extra: *const usize) =>
        |call| config.as_ref().map_or_else(|| call.forward(), |config| Request::new(function, config, pointers, extra).serve(call));
    cuGraphLaunch 10000, cuGraphLaunch_ptsz 10000: (graph: usize, stream: Handle) => |call| call.count_in(GRAPH_LAUNCHES);
    cuLaunch 2000: (function: Handle) => |call| call.count_in(OBSOLETE_LAUNCHES);
    cuLaunchGrid 2000, cuLaunchCooperativeKernelMultiDevice 9000: (a: usize, b: usize, c: usize) => |call| call.count_in(OBSOLETE_LAUNCHES);
    cuLaunchGridAsync 2000: (a: usize, b: usize, c: usize, d: usize) => |call| call.count_in(OBSOLETE_LAUNCHES);
    cuStreamBeginCapture_v2 10010, cuStreamBeginCapture_v2_ptsz 10010: (stream: Handle, mode: usize) => |call| call.begin_capture();
    cuStreamBeginCaptureToGraph 12030, cuStreamBeginCaptureToGraph_ptsz 12030: (stream: Handle, a: usize, b: usize, c: usize, d: usize, e: usize) =>
        |call| call.begin_capture();
    cuStreamEndCapture 10000, cuStreamEndCapture_ptsz 10000: (stream: Handle, graph: usize) => |call| call.end_capture(stream);

    // Other writes to the device, which must not fall between a launch's two snapshots.
    cuMemcpy2D_v2 3020, cuMemcpy2D_v2_ptds 3020, cuMemcpy2DUnaligned_v2 3020, cuMemcpy2DUnaligned_v2_ptds 3020,
    cuMemcpy3D_v2 3020, cuMemcpy3D_v2_ptds 3020, cuMemcpy3DPeer 4000, cuMemcpy3DPeer_ptds 4000:
        (a: usize) => |call| call.forward_in_turn();
    cuMemcpy2DAsync_v2 3020, cuMemcpy2DAsync_v2_ptsz 3020, cuMemcpy3DAsync_v2 3020, cuMemcpy3DAsync_v2_ptsz 3020,
    cuMemcpy3DPeerAsync 4000, cuMemcpy3DPeerAsync_ptsz 4000:
        (a: usize, b: usize) => |call| call.forward_in_turn();
    cuMemcpy 4000, cuMemcpy_ptds 4000, cuMemcpyHtoD_v2 3020, cuMemcpyHtoD_v2_ptds 3020, cuMemcpyDtoD_v2 3020,
    cuMemcpyDtoD_v2_ptds 3020:
        (a: usize, b: usize, c: usize) => |call| call.forward_in_turn();
    cuMemsetD8_v2 3020, cuMemsetD8_v2_ptds 3020, cuMemsetD16_v2 3020, cuMemsetD16_v2_ptds 3020, cuMemsetD32_v2 3020,
    cuMemsetD32_v2_ptds 3020:
        (a: usize, b: usize, c: usize) => |call| call.forward_in_turn();
    cuMemcpyAtoD_v2 3020, cuMemcpyAtoD_v2_ptds 3020, cuMemcpyAsync 4000, cuMemcpyAsync_ptsz 4000:
        (a: usize, b: usize, c: usize, d: usize) => |call| call.forward_in_turn();
    cuMemcpyHtoDAsync_v2 3020, cuMemcpyHtoDAsync_v2_ptsz 3020, cuMemcpyDtoDAsync_v2 3020, cuMemcpyDtoDAsync_v2_ptsz 3020:
        (a: usize, b: usize, c: usize, d: usize) => |call| call.forward_in_turn();
    cuMemsetD8Async 3020, cuMemsetD8Async_ptsz 3020, cuMemsetD16Async 3020, cuMemsetD16Async_ptsz 3020,
    cuMemsetD32Async 3020, cuMemsetD32Async_ptsz 3020:
        (a: usize, b: usize, c: usize, d: usize) => |call| call.forward_in_turn();
    cuStreamWriteValue32_v2 11070, cuStreamWriteValue32_v2_ptsz 11070, cuStreamWriteValue64_v2 11070,
    cuStreamWriteValue64_v2_ptsz 11070, cuStreamBatchMemOp_v2 11070, cuStreamBatchMemOp_v2_ptsz 11070:
        (a: usize, b: usize, c: usize, d: usize) => |call| call.forward_in_turn();
    cuMemcpy3DBatchAsync_v2 13000, cuMemcpy3DBatchAsync_v2_ptsz 13000:
        (a: usize, b: usize, c: usize, d: usize) => |call| call.forward_in_turn();
    cuMemcpy3DBatchAsync 12080, cuMemcpy3DBatchAsync_ptsz 12080, cuMemcpyPeer 4000, cuMemcpyPeer_ptds 4000:
        (a: usize, b: usize, c: usize, d: usize, e: usize) => |call| call.forward_in_turn();
    cuMemsetD2D8_v2 3020, cuMemsetD2D8_v2_ptds 3020, cuMemsetD2D16_v2 3020, cuMemsetD2D16_v2_ptds 3020,
    cuMemsetD2D32_v2 3020, cuMemsetD2D32_v2_ptds 3020:
        (a: usize, b: usize, c: usize, d: usize, e: usize) => |call| call.forward_in_turn();
    cuMemsetD2D8Async 3020, cuMemsetD2D8Async_ptsz 3020, cuMemsetD2D16Async 3020, cuMemsetD2D16Async_ptsz 3020,
    cuMemsetD2D32Async 3020, cuMemsetD2D32Async_ptsz 3020:
        (a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) => |call| call.forward_in_turn();
    cuMemcpyPeerAsync 4000, cuMemcpyPeerAsync_ptsz 4000:
        (a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) => |call| call.forward_in_turn();
    cuMemcpyBatchAsync_v2 13000, cuMemcpyBatchAsync_v2_ptsz 13000:
        (a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize) => |call| call.forward_in_turn();
    cuMemcpyBatchAsync 12080, cuMemcpyBatchAsync_ptsz 12080:
        (a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize) => |call| call.forward_in_turn();
}
