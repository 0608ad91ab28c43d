//! The driver's functions that come to us, and what is done about each.

use super::hook::hooks;
use super::launch::Request;
use super::transfer::{Source, Transfer};
use super::{images, proc_address, queries};
use crate::shared::cuda::CUlaunchConfig;
use crate::shared::cuda::functions::Functions;
use crate::shared::protocol::CudaMemory::{Device, Managed, Mapped, Pinned, Pool};

hooks! {
    cuInit: (flags) => |call| call.forward();
    cuGetProcAddress: (name, function, version, flags) => |call| proc_address::serve(call, ALL, name, function, version, flags);
    cuGetProcAddress_v2: (name, function, version, flags, outcome) => |call| proc_address::serve(call, ALL, name, function, version, flags);
    cuCtxDestroy, cuCtxDestroy_v2, cuCtxDetach, cuGreenCtxDestroy: (context) => |call| call.end_context();
    cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2: (device) => |call| call.end_context();
    cuDevicePrimaryCtxRetain: (context, device) => |call| call.retain_primary_context(device);
    cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2: (device) => |call| call.release_primary_context(device);

    // Images and their functions.
    cuModuleLoad: (module, path) => |call| call.then(|it| it.add_image(*module, images::in_file(path)));
    cuModuleLoadData, cuModuleLoadFatBinary: (module, image) => |call| call.then(|it| it.add_image(*module, Some(images::in_memory(image.cast()))));
    cuModuleLoadDataEx: (module, image, option_count, options, values) =>
        |call| call.then(|it| it.add_image(*module, Some(images::in_memory(image.cast()))));
    cuLibraryLoadData: (library, image, jit_options, jit_values, jit_count, options, values, count) =>
        |call| call.then(|it| it.add_image(*library, Some(images::in_memory(image.cast()))));
    cuLibraryLoadFromFile: (library, path, jit_options, jit_values, jit_count, options, values, count) =>
        |call| call.then(|it| it.add_image(*library, images::in_file(path)));
    cuModuleUnload, cuLibraryUnload: (owner) => |call| call.unload(owner);
    cuLibraryGetModule: (module, library) => |call| call.then(|it| it.state().images.add_module(*module, library));
    cuModuleGetFunction: (function, owner, name) =>
        |call| call.then(|it| it.state().images.add_function(*function, owner, queries::text(name), false));
    cuLibraryGetKernel: (function, owner, name) =>
        |call| call.then(|it| it.state().images.add_function(*function, owner, queries::text(name), true));
    cuKernelGetFunction: (function, kernel) => |call| call.then(|it| it.add_function_of(*function, kernel));
    cuModuleGetGlobal_v2: (addr, len, owner, name) =>
        |call| call.then(|it| it.add_variable(owner, queries::text(name), queries::variable(Functions::cuModuleGetGlobal_v2, owner, name)));
    cuLibraryGetGlobal: (addr, len, owner, name) =>
        |call| call.then(|it| it.add_variable(owner, queries::text(name), queries::variable(Functions::cuLibraryGetGlobal, owner, name)));
    cuLibraryGetManaged: (addr, len, owner, name) =>
        |call| call.then(|it| it.add_variable(owner, queries::text(name), queries::variable(Functions::cuLibraryGetManaged, owner, name)));

    // Memory.
    cuMemAlloc_v2: (addr, len) => |call| call.allocate_on_device(addr, len);
    cuMemAllocPitch_v2: (addr, pitch, width, height, element_size) => |call| call.allocate(Device, || (*addr, *pitch * height));
    cuMemAllocManaged: (addr, len, flags) => |call| call.allocate(Managed, || (*addr, len));
    cuMemAllocHost_v2: (addr, len) => |call| call.allocate(Pinned, || (*addr, len));
    cuMemHostAlloc: (addr, len, flags) => |call| call.allocate(Pinned, || (*addr, len));
    cuMemHostRegister, cuMemHostRegister_v2: (addr, len, flags) => |call| call.allocate(Pinned, || (addr, len));
    cuMemMap: (addr, len, offset, memory, flags) => |call| call.allocate(Mapped, || (addr, len));
    cuMemAllocAsync, cuMemAllocAsync_ptsz: (addr, len, stream) => |call| call.allocate_on_stream(stream, Pool, || (*addr, len));
    cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync_ptsz: (addr, len, pool, stream) =>
        |call| call.allocate_on_stream(stream, Pool, || (*addr, len));
    cuMemFree_v2, cuMemFreeHost, cuMemHostUnregister: (addr) => |call| call.free(addr, 1);
    cuMemFreeAsync, cuMemFreeAsync_ptsz: (addr, stream) => |call| call.free(addr, 1);
    cuMemUnmap: (addr, len) => |call| call.free(addr, len);
    cuIpcGetMemHandle, cuMemPoolExportPointer: (handle, addr) => |call| call.export_memory();
    cuMemGetHandleForAddressRange: (handle, addr, len, kind, flags) => |call| call.export_memory();

    // What an argument may stand for.
    cuTexObjectCreate: (object, resource, texture, view) => |call| call.then(|it| it.state().textures.push(*object));
    cuSurfObjectCreate: (object, resource) => |call| call.then(|it| it.state().textures.push(*object));
    cuTexObjectDestroy, cuSurfObjectDestroy: (object) => |call| call.then(|it| it.forget_texture(object));
    cuTensorMapEncodeTiled: (map, data_type, rank, tensor, sizes, strides, tile, steps, interleave, swizzle, promotion, fill) =>
        |call| call.then(|it| it.state().tensor_maps.add(&*map, tensor));
    cuTensorMapEncodeIm2col:
        (map, data_type, rank, tensor, sizes, strides, lower, upper, channels, pixels, steps, interleave, swizzle, promotion, fill) =>
        |call| call.then(|it| it.state().tensor_maps.add(&*map, tensor));
    cuTensorMapEncodeIm2colWide:
        (map, data_type, rank, tensor, sizes, strides, lower, upper, channels, pixels, steps, interleave, mode, swizzle, promotion, fill) =>
        |call| call.then(|it| it.state().tensor_maps.add(&*map, tensor));
    cuTensorMapReplaceAddress: (map, tensor) => |call| call.then(|it| it.state().tensor_maps.add(&*map, tensor));

    // Launches.
    cuLaunchKernel, cuLaunchKernel_ptsz: (function, teams_x, teams_y, teams_z, x, y, z, shared, stream, pointers, extra) => |call| {
        let config = CUlaunchConfig::plain([teams_x, teams_y, teams_z], [x, y, z], shared, stream);
        Request::new(call, function, &config, pointers, extra).serve()
    };
    cuLaunchCooperativeKernel, cuLaunchCooperativeKernel_ptsz: (function, teams_x, teams_y, teams_z, x, y, z, shared, stream, pointers) => |call| {
        let config = CUlaunchConfig::plain([teams_x, teams_y, teams_z], [x, y, z], shared, stream);
        Request::cooperative(call, function, &config, pointers).serve()
    };
    cuLaunchKernelEx, cuLaunchKernelEx_ptsz: (config, function, pointers, extra) => |call| match config.as_ref() {
        Some(config) => Request::new(call, function, config, pointers, extra).serve(),
        None => call.forward(),
    };
    cuGraphLaunch, cuGraphLaunch_ptsz: (graph, stream) => |call| call.count_in(|missed| &missed.graph_launches);
    cuLaunch: (function) => |call| call.count_in(|missed| &missed.obsolete_launches);
    cuLaunchGrid: (function, width, height) => |call| call.count_in(|missed| &missed.obsolete_launches);
    cuLaunchGridAsync: (function, width, height, stream) => |call| call.count_in(|missed| &missed.obsolete_launches);
    cuLaunchCooperativeKernelMultiDevice: (launches, count, flags) => |call| call.count_in(|missed| &missed.obsolete_launches);
    cuStreamBeginCapture, cuStreamBeginCapture_ptsz: (stream) => |call| call.begin_capture();
    cuStreamBeginCapture_v2, cuStreamBeginCapture_v2_ptsz: (stream, mode) => |call| call.begin_capture();
    cuStreamBeginCaptureToGraph, cuStreamBeginCaptureToGraph_ptsz: (stream, graph, nodes, edges, count, mode) => |call| call.begin_capture();
    cuStreamEndCapture, cuStreamEndCapture_ptsz: (stream, graph) => |call| call.end_capture(stream);

    // The program's own waits, after which its work no longer overlaps with a recorded kernel.
    cuCtxSynchronize: () => |call| call.wait();
    cuCtxSynchronize_v2: (context) => |call| call.wait();
    cuEventSynchronize: (event) => |call| call.wait();
    cuStreamWaitEvent, cuStreamWaitEvent_ptsz: (stream, event, flags) => |call| call.wait();
    cuStreamSynchronize, cuStreamSynchronize_ptsz: (stream) => |call| call.wait_for(stream);

    // Copies to the host, for a profile.
    cuMemcpyDtoH_v2, cuMemcpyDtoH_v2_ptds: (to, from, len) => |call| call.read(None, to.addr(), from, len);
    cuMemcpyDtoHAsync_v2, cuMemcpyDtoHAsync_v2_ptsz: (to, from, len, stream) => |call| call.read(Some(stream), to.addr(), from, len);

    // Other writes to the device, which must not fall between a launch's two snapshots.
    cuMemcpy, cuMemcpy_ptds: (to, from, len) => |call| call.write(|| Transfer::copy(to, Source::unified(from), len));
    cuMemcpyAsync, cuMemcpyAsync_ptsz: (to, from, len, stream) => |call| call.write_on(stream, || Transfer::copy(to, Source::unified(from), len));
    cuMemcpyHtoD_v2, cuMemcpyHtoD_v2_ptds: (to, from, len) => |call| call.write(|| Transfer::copy(to, Source::Host, len));
    cuMemcpyHtoDAsync_v2, cuMemcpyHtoDAsync_v2_ptsz: (to, from, len, stream) => |call| call.write_on(stream, || Transfer::copy(to, Source::Host, len));
    cuMemcpyDtoD_v2, cuMemcpyDtoD_v2_ptds: (to, from, len) => |call| call.write(|| Transfer::copy(to, Source::device(from), len));
    cuMemcpyDtoDAsync_v2, cuMemcpyDtoDAsync_v2_ptsz:
        (to, from, len, stream) => |call| call.write_on(stream, || Transfer::copy(to, Source::device(from), len));
    cuMemcpyAtoD_v2, cuMemcpyAtoD_v2_ptds: (to, array, offset, len) => |call| call.write(|| Transfer::copy(to, Source::Opaque, len));
    cuMemcpyPeer, cuMemcpyPeer_ptds:
        (to, to_context, from, from_context, len) => |call| call.write(|| Transfer::copy(to, Source::device(from), len));
    cuMemcpyPeerAsync, cuMemcpyPeerAsync_ptsz:
        (to, to_context, from, from_context, len, stream) => |call| call.write_on(stream, || Transfer::copy(to, Source::device(from), len));
    cuMemcpy2D_v2, cuMemcpy2D_v2_ptds, cuMemcpy2DUnaligned_v2, cuMemcpy2DUnaligned_v2_ptds: (copy) => |call| call.write(|| Transfer::copy_2d(&*copy));
    cuMemcpy2DAsync_v2, cuMemcpy2DAsync_v2_ptsz: (copy, stream) => |call| call.write_on(stream, || Transfer::copy_2d(&*copy));
    cuMemcpy3D_v2, cuMemcpy3D_v2_ptds, cuMemcpy3DPeer, cuMemcpy3DPeer_ptds: (copy) => |call| call.write(|| Transfer::copy_3d(&*copy));
    cuMemcpy3DAsync_v2, cuMemcpy3DAsync_v2_ptsz, cuMemcpy3DPeerAsync, cuMemcpy3DPeerAsync_ptsz:
        (copy, stream) => |call| call.write_on(stream, || Transfer::copy_3d(&*copy));
    cuMemcpyBatchAsync, cuMemcpyBatchAsync_ptsz: (to, from, lens, count, attributes, indices, attribute_count, failed, stream) =>
        |call| call.write_all(Some(stream), || Transfer::batch(to, from, lens, count));
    cuMemcpyBatchAsync_v2, cuMemcpyBatchAsync_v2_ptsz: (to, from, lens, count, attributes, indices, attribute_count, stream) =>
        |call| call.write_all(Some(stream), || Transfer::batch(to, from, lens, count));
    cuMemcpy3DBatchAsync, cuMemcpy3DBatchAsync_ptsz:
        (count, copies, failed, flags, stream) => |call| call.write_all(Some(stream), || Transfer::batch_3d(copies, count));
    cuMemcpy3DBatchAsync_v2, cuMemcpy3DBatchAsync_v2_ptsz:
        (count, copies, flags, stream) => |call| call.write_all(Some(stream), || Transfer::batch_3d(copies, count));
    cuMemsetD8_v2, cuMemsetD8_v2_ptds, cuMemsetD16_v2, cuMemsetD16_v2_ptds, cuMemsetD32_v2, cuMemsetD32_v2_ptds:
        (to, value, count) => |call| call.write(|| Transfer::fill(to, &value, count));
    cuMemsetD8Async, cuMemsetD8Async_ptsz, cuMemsetD16Async, cuMemsetD16Async_ptsz, cuMemsetD32Async, cuMemsetD32Async_ptsz:
        (to, value, count, stream) => |call| call.write_on(stream, || Transfer::fill(to, &value, count));
    cuMemsetD2D8_v2, cuMemsetD2D8_v2_ptds, cuMemsetD2D16_v2, cuMemsetD2D16_v2_ptds, cuMemsetD2D32_v2, cuMemsetD2D32_v2_ptds:
        (to, pitch, value, width, height) => |call| call.write(|| Transfer::fill_2d(to, pitch, &value, width, height));
    cuMemsetD2D8Async, cuMemsetD2D8Async_ptsz, cuMemsetD2D16Async, cuMemsetD2D16Async_ptsz, cuMemsetD2D32Async, cuMemsetD2D32Async_ptsz:
        (to, pitch, value, width, height, stream) => |call| call.write_on(stream, || Transfer::fill_2d(to, pitch, &value, width, height));
    cuStreamWriteValue32, cuStreamWriteValue32_ptsz, cuStreamWriteValue64, cuStreamWriteValue64_ptsz,
    cuStreamWriteValue32_v2, cuStreamWriteValue32_v2_ptsz, cuStreamWriteValue64_v2, cuStreamWriteValue64_v2_ptsz:
        (stream, to, value, flags) => |call| call.write_on(stream, || Transfer::fill(to, &value, 1));
    cuStreamBatchMemOp, cuStreamBatchMemOp_ptsz, cuStreamBatchMemOp_v2, cuStreamBatchMemOp_v2_ptsz:
        (stream, count, operations, flags) => |call| call.write_anywhere();
    cuMemDiscardBatchAsync, cuMemDiscardBatchAsync_ptsz: (to, lens, count, flags, stream) => |call| call.forward_in_turn();
    cuMemDiscardAndPrefetchBatchAsync, cuMemDiscardAndPrefetchBatchAsync_ptsz:
        (to, lens, count, locations, indices, location_count, flags, stream) => |call| call.forward_in_turn();
    cuMemBatchDecompressAsync, cuMemBatchDecompressAsync_ptsz: (jobs, count, flags, failed, stream) => |call| call.write_anywhere();
}
