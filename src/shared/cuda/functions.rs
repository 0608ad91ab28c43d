//! The driver's functions, with the types of `cuda.h`.
//!
//! An address on the device is a `usize`, and an enumeration is an integer, for which no value is undefined behaviour. A
//! structure that is only passed on is a `c_void`.
#![allow(
    non_camel_case_types,
    non_snake_case,
    clippy::too_many_arguments,
    clippy::wildcard_imports,
    reason = "the names and the parameters are the driver's"
)]

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::Handle;
use super::declare::{Symbol, functions, method, signature};
use super::status::{Failure, Status};
use super::structures::{
    CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUDA_MEMCPY3D_BATCH_OP, CUlaunchConfig, CUmemAccessDesc,
    CUmemAllocationProp, CUmemLocation, CUtensorMap,
};
#[cfg(test)]
use super::tests;
use crate::shared::library::Library;

functions! {
    called {
        cuInit 2000: (flags: c_uint);
        cuGetErrorString 6000: (status: Status, text: *mut *const c_char);
        cuGetProcAddress_v2 12000: (name: *const c_char, function: *mut usize, version: c_int, flags: u64, outcome: *mut c_int);

        // Devices and contexts.
        cuDeviceGet 2000: (device: *mut c_int, index: c_int);
        cuDeviceGetCount 2000: (count: *mut c_int);
        cuDeviceGetName 2000: (name: *mut c_char, len: c_int, device: c_int);
        cuDeviceGetUuid 9020: (uuid: *mut [u8; 16], device: c_int);
        cuDeviceGetAttribute 2000: (value: *mut c_int, attribute: c_int, device: c_int);
        cuDeviceTotalMem_v2 3020: (len: *mut usize, device: c_int);
        cuDevicePrimaryCtxRetain 7000: (context: *mut Handle, device: c_int);
        cuDevicePrimaryCtxRelease_v2 11000, cuDevicePrimaryCtxRelease 7000: (device: c_int);
        cuCtxGetCurrent 4000: (context: *mut Handle);
        cuCtxSetCurrent 4000: (context: Handle);
        cuCtxPushCurrent_v2 4000: (context: Handle);
        cuCtxPopCurrent_v2 4000: (context: *mut Handle);
        cuCtxGetDevice 2000: (device: *mut c_int);
        cuCtxGetLimit 3010: (value: *mut usize, limit: c_int);
        cuCtxSetLimit 3010: (limit: c_int, value: usize);
        cuCtxSynchronize 2000: ();

        // Images and their functions.
        cuModuleLoadData 2000, cuModuleLoadFatBinary 2000: (module: *mut Handle, image: *const c_void);
        cuModuleLoadDataEx 2010: (module: *mut Handle, image: *const c_void, option_count: c_uint, options: *const c_int, values: *mut usize);
        cuModuleUnload 2000, cuLibraryUnload 12000: (owner: Handle);
        cuModuleGetFunction 2000, cuLibraryGetKernel 12000: (function: *mut Handle, owner: Handle, name: *const c_char);
        cuModuleGetGlobal_v2 3020: (addr: *mut usize, len: *mut usize, owner: Handle, name: *const c_char);
        cuLibraryGetGlobal 12000: (addr: *mut usize, len: *mut usize, owner: Handle, name: *const c_char);
        cuLibraryGetManaged 12000: (addr: *mut usize, len: *mut usize, owner: Handle, name: *const c_char);
        cuKernelGetFunction 12000: (function: *mut Handle, kernel: Handle);
        cuKernelGetLibrary 12050: (library: *mut Handle, kernel: Handle);
        cuKernelGetName 12030: (name: *mut *const c_char, kernel: Handle);
        cuFuncGetAttribute 2020: (value: *mut c_int, attribute: c_int, function: Handle);
        cuFuncSetAttribute 9000: (function: Handle, attribute: c_int, value: c_int);
        cuFuncGetModule 11000: (module: *mut Handle, function: Handle);
        cuFuncGetName 12030: (name: *mut *const c_char, function: Handle);
        cuFuncGetParamInfo 12040: (function: Handle, index: usize, offset: *mut usize, size: *mut usize);
        cuLinkCreate_v2 6050: (option_count: c_uint, options: *const c_int, values: *mut usize, linker: *mut Handle);
        cuLinkAddData_v2 6050:
            (linker: Handle, kind: c_int, data: *const c_void, len: usize, name: *const c_char, option_count: c_uint, options: *const c_int, values: *mut usize);
        cuLinkComplete 5050: (linker: Handle, cubin: *mut *const u8, len: *mut usize);
        cuLinkDestroy 5050: (linker: Handle);

        // Memory.
        cuMemAlloc_v2 3020: (addr: *mut usize, len: usize);
        cuMemFree_v2 3020: (addr: usize);
        cuMemAllocHost_v2 3020: (addr: *mut usize, len: usize);
        cuMemFreeHost 2000: (addr: usize);
        cuMemHostRegister_v2 6050, cuMemHostRegister 4000: (addr: usize, len: usize, flags: c_uint);
        cuMemHostUnregister 4000: (addr: usize);
        cuMemHostGetDevicePointer_v2 3020: (on_device: *mut usize, addr: usize, flags: c_uint);
        cuPointerGetAttribute 4000: (value: *mut c_void, attribute: c_int, addr: usize);
        cuMemGetAllocationGranularity 10020: (granularity: *mut usize, properties: *const CUmemAllocationProp, option: c_uint);
        cuMemAddressReserve 10020: (addr: *mut usize, len: usize, alignment: usize, hint: usize, flags: u64);
        cuMemAddressFree 10020: (addr: usize, len: usize);
        cuMemCreate 10020: (memory: *mut Handle, len: usize, properties: *const CUmemAllocationProp, flags: u64);
        cuMemRelease 10020: (memory: Handle);
        cuMemMap 10020: (addr: usize, len: usize, offset: usize, memory: Handle, flags: u64);
        cuMemUnmap 10020: (addr: usize, len: usize);
        cuMemSetAccess 10020: (addr: usize, len: usize, access: *const CUmemAccessDesc, count: usize);
        cuMemGetAccess 10020: (flags: *mut u64, location: *const CUmemLocation, addr: usize);

        // Copies and fills.
        cuMemcpyDtoH_v2 3020, cuMemcpyDtoH_v2_ptds 7000: (to: *mut c_void, from: usize, len: usize);
        cuMemcpyDtoHAsync_v2 3020, cuMemcpyDtoHAsync_v2_ptsz 7000: (to: *mut c_void, from: usize, len: usize, stream: Handle);
        cuMemcpyHtoD_v2 3020, cuMemcpyHtoD_v2_ptds 7000: (to: usize, from: *const c_void, len: usize);
        cuMemcpyHtoDAsync_v2 3020, cuMemcpyHtoDAsync_v2_ptsz 7000: (to: usize, from: *const c_void, len: usize, stream: Handle);
        cuMemcpyDtoDAsync_v2 3020, cuMemcpyDtoDAsync_v2_ptsz 7000, cuMemcpyAsync 4000, cuMemcpyAsync_ptsz 7000:
            (to: usize, from: usize, len: usize, stream: Handle);
        cuMemsetD8Async 3020, cuMemsetD8Async_ptsz 7000: (to: usize, value: u8, count: usize, stream: Handle);
        cuMemsetD16Async 3020, cuMemsetD16Async_ptsz 7000: (to: usize, value: u16, count: usize, stream: Handle);
        cuMemsetD32Async 3020, cuMemsetD32Async_ptsz 7000: (to: usize, value: u32, count: usize, stream: Handle);

        // Streams and events.
        cuStreamCreate 2000: (stream: *mut Handle, flags: c_uint);
        cuStreamDestroy_v2 4000: (stream: Handle);
        cuStreamQuery 2000: (stream: Handle);
        cuStreamSynchronize 2000, cuStreamSynchronize_ptsz 7000: (stream: Handle);
        cuStreamGetFlags 5050: (stream: Handle, flags: *mut c_uint);
        cuStreamGetCtx 9020: (stream: Handle, context: *mut Handle);
        cuStreamIsCapturing 10000: (stream: Handle, state: *mut c_int);
        cuEventCreate 2000: (event: *mut Handle, flags: c_uint);
        cuEventDestroy_v2 4000: (event: Handle);
        cuEventRecord 2000: (event: Handle, stream: Handle);
        cuEventQuery 2000: (event: Handle);
        cuEventElapsedTime 2000: (milliseconds: *mut f32, start: Handle, end: Handle);

        // Launches.
        cuLaunchKernel 4000, cuLaunchKernel_ptsz 7000: (
            function: Handle, teams_x: c_uint, teams_y: c_uint, teams_z: c_uint, x: c_uint, y: c_uint, z: c_uint, shared: c_uint,
            stream: Handle, pointers: *const usize, extra: *const usize
        );
        cuLaunchKernelEx 11060, cuLaunchKernelEx_ptsz 11060:
            (config: *const CUlaunchConfig, function: Handle, pointers: *const usize, extra: *const usize);
    }

    intercepted {
        cuGetProcAddress 11030: (name: *const c_char, function: *mut usize, version: c_int, flags: u64);
        cuDevicePrimaryCtxReset_v2 11000, cuDevicePrimaryCtxReset 7000: (device: c_int);
        cuCtxDestroy_v2 4000, cuCtxDestroy 2000, cuCtxDetach 2000, cuGreenCtxDestroy 12040: (context: Handle);

        // Waits.
        cuCtxSynchronize_v2 13000: (context: Handle);
        cuEventSynchronize 2000: (event: Handle);
        cuStreamWaitEvent 3020, cuStreamWaitEvent_ptsz 7000: (stream: Handle, event: Handle, flags: c_uint);

        // Images and their functions.
        cuModuleLoad 2000: (module: *mut Handle, path: *const c_char);
        cuLibraryLoadData 12000: (
            library: *mut Handle, image: *const c_void, jit_options: *const c_int, jit_values: *mut usize, jit_count: c_uint,
            options: *const c_int, values: *mut usize, count: c_uint
        );
        cuLibraryLoadFromFile 12000: (
            library: *mut Handle, path: *const c_char, jit_options: *const c_int, jit_values: *mut usize, jit_count: c_uint,
            options: *const c_int, values: *mut usize, count: c_uint
        );
        cuLibraryGetModule 12000: (module: *mut Handle, library: Handle);

        // Memory.
        cuMemAllocPitch_v2 3020: (addr: *mut usize, pitch: *mut usize, width: usize, height: usize, element_size: c_uint);
        cuMemAllocManaged 6000, cuMemHostAlloc 2020: (addr: *mut usize, len: usize, flags: c_uint);
        cuMemAllocAsync 11020, cuMemAllocAsync_ptsz 11020: (addr: *mut usize, len: usize, stream: Handle);
        cuMemAllocFromPoolAsync 11020, cuMemAllocFromPoolAsync_ptsz 11020: (addr: *mut usize, len: usize, pool: Handle, stream: Handle);
        cuMemFreeAsync 11020, cuMemFreeAsync_ptsz 11020: (addr: usize, stream: Handle);
        cuIpcGetMemHandle 4010, cuMemPoolExportPointer 11020: (handle: *mut c_void, addr: usize);
        cuMemGetHandleForAddressRange 11070: (handle: *mut c_void, addr: usize, len: usize, kind: c_int, flags: u64);

        // Textures, surfaces and tensor maps.
        cuTexObjectCreate 5000: (object: *mut u64, resource: *const c_void, texture: *const c_void, view: *const c_void);
        cuSurfObjectCreate 5000: (object: *mut u64, resource: *const c_void);
        cuTexObjectDestroy 5000, cuSurfObjectDestroy 5000: (object: u64);
        cuTensorMapEncodeTiled 12000: (
            map: *mut CUtensorMap, data_type: c_int, rank: u32, tensor: usize, sizes: *const u64, strides: *const u64,
            tile: *const u32, steps: *const u32, interleave: c_int, swizzle: c_int, promotion: c_int, fill: c_int
        );
        cuTensorMapEncodeIm2col 12000: (
            map: *mut CUtensorMap, data_type: c_int, rank: u32, tensor: usize, sizes: *const u64, strides: *const u64,
            lower: *const c_int, upper: *const c_int, channels: u32, pixels: u32,
            steps: *const u32, interleave: c_int, swizzle: c_int, promotion: c_int, fill: c_int
        );
        cuTensorMapEncodeIm2colWide 12080: (
            map: *mut CUtensorMap, data_type: c_int, rank: u32, tensor: usize, sizes: *const u64, strides: *const u64,
            lower: c_int, upper: c_int, channels: u32, pixels: u32,
            steps: *const u32, interleave: c_int, mode: c_int, swizzle: c_int, promotion: c_int, fill: c_int
        );
        cuTensorMapReplaceAddress 12000: (map: *mut CUtensorMap, tensor: usize);

        // Launches and graphs.
        cuLaunchCooperativeKernel 9000, cuLaunchCooperativeKernel_ptsz 9000: (
            function: Handle, teams_x: c_uint, teams_y: c_uint, teams_z: c_uint, x: c_uint, y: c_uint, z: c_uint, shared: c_uint,
            stream: Handle, pointers: *const usize
        );
        cuLaunchCooperativeKernelMultiDevice 9000: (launches: *mut c_void, count: c_uint, flags: c_uint);
        cuLaunch 2000: (function: Handle);
        cuLaunchGrid 2000: (function: Handle, width: c_int, height: c_int);
        cuLaunchGridAsync 2000: (function: Handle, width: c_int, height: c_int, stream: Handle);
        cuGraphLaunch 10000, cuGraphLaunch_ptsz 10000: (graph: Handle, stream: Handle);
        cuStreamBeginCapture 10000, cuStreamBeginCapture_ptsz 10000: (stream: Handle);
        cuStreamBeginCapture_v2 10010, cuStreamBeginCapture_v2_ptsz 10010: (stream: Handle, mode: c_int);
        cuStreamBeginCaptureToGraph 12030, cuStreamBeginCaptureToGraph_ptsz 12030:
            (stream: Handle, graph: Handle, nodes: *const Handle, edges: *const c_void, count: usize, mode: c_int);
        cuStreamEndCapture 10000, cuStreamEndCapture_ptsz 10000: (stream: Handle, graph: *mut Handle);

        // Copies.
        cuMemcpy 4000, cuMemcpy_ptds 7000, cuMemcpyDtoD_v2 3020, cuMemcpyDtoD_v2_ptds 7000: (to: usize, from: usize, len: usize);
        cuMemcpyAtoD_v2 3020, cuMemcpyAtoD_v2_ptds 7000: (to: usize, array: Handle, offset: usize, len: usize);
        cuMemcpyPeer 4000, cuMemcpyPeer_ptds 7000: (to: usize, to_context: Handle, from: usize, from_context: Handle, len: usize);
        cuMemcpyPeerAsync 4000, cuMemcpyPeerAsync_ptsz 7000:
            (to: usize, to_context: Handle, from: usize, from_context: Handle, len: usize, stream: Handle);
        cuMemcpy2D_v2 3020, cuMemcpy2D_v2_ptds 7000, cuMemcpy2DUnaligned_v2 3020, cuMemcpy2DUnaligned_v2_ptds 7000: (copy: *const CUDA_MEMCPY2D);
        cuMemcpy2DAsync_v2 3020, cuMemcpy2DAsync_v2_ptsz 7000: (copy: *const CUDA_MEMCPY2D, stream: Handle);
        cuMemcpy3D_v2 3020, cuMemcpy3D_v2_ptds 7000, cuMemcpy3DPeer 4000, cuMemcpy3DPeer_ptds 7000: (copy: *const CUDA_MEMCPY3D);
        cuMemcpy3DAsync_v2 3020, cuMemcpy3DAsync_v2_ptsz 7000, cuMemcpy3DPeerAsync 4000, cuMemcpy3DPeerAsync_ptsz 7000:
            (copy: *const CUDA_MEMCPY3D, stream: Handle);
        cuMemcpyBatchAsync 12080, cuMemcpyBatchAsync_ptsz 12080: (
            to: *const usize, from: *const usize, lens: *const usize, count: usize,
            attributes: *const c_void, indices: *const usize, attribute_count: usize, failed: *mut usize, stream: Handle
        );
        cuMemcpyBatchAsync_v2 13000, cuMemcpyBatchAsync_v2_ptsz 13000: (
            to: *const usize, from: *const usize, lens: *const usize, count: usize,
            attributes: *const c_void, indices: *const usize, attribute_count: usize, stream: Handle
        );
        cuMemcpy3DBatchAsync 12080, cuMemcpy3DBatchAsync_ptsz 12080:
            (count: usize, copies: *const CUDA_MEMCPY3D_BATCH_OP, failed: *mut usize, flags: u64, stream: Handle);
        cuMemcpy3DBatchAsync_v2 13000, cuMemcpy3DBatchAsync_v2_ptsz 13000: (count: usize, copies: *const CUDA_MEMCPY3D_BATCH_OP, flags: u64, stream: Handle);

        // Fills, and other writes.
        cuMemsetD8_v2 3020, cuMemsetD8_v2_ptds 7000: (to: usize, value: u8, count: usize);
        cuMemsetD16_v2 3020, cuMemsetD16_v2_ptds 7000: (to: usize, value: u16, count: usize);
        cuMemsetD32_v2 3020, cuMemsetD32_v2_ptds 7000: (to: usize, value: u32, count: usize);
        cuMemsetD2D8_v2 3020, cuMemsetD2D8_v2_ptds 7000: (to: usize, pitch: usize, value: u8, width: usize, height: usize);
        cuMemsetD2D16_v2 3020, cuMemsetD2D16_v2_ptds 7000: (to: usize, pitch: usize, value: u16, width: usize, height: usize);
        cuMemsetD2D32_v2 3020, cuMemsetD2D32_v2_ptds 7000: (to: usize, pitch: usize, value: u32, width: usize, height: usize);
        cuMemsetD2D8Async 3020, cuMemsetD2D8Async_ptsz 7000: (to: usize, pitch: usize, value: u8, width: usize, height: usize, stream: Handle);
        cuMemsetD2D16Async 3020, cuMemsetD2D16Async_ptsz 7000: (to: usize, pitch: usize, value: u16, width: usize, height: usize, stream: Handle);
        cuMemsetD2D32Async 3020, cuMemsetD2D32Async_ptsz 7000: (to: usize, pitch: usize, value: u32, width: usize, height: usize, stream: Handle);
        cuStreamWriteValue32_v2 11070, cuStreamWriteValue32_v2_ptsz 11070, cuStreamWriteValue32 8000, cuStreamWriteValue32_ptsz 8000:
            (stream: Handle, to: usize, value: u32, flags: c_uint);
        cuStreamWriteValue64_v2 11070, cuStreamWriteValue64_v2_ptsz 11070, cuStreamWriteValue64 9000, cuStreamWriteValue64_ptsz 9000:
            (stream: Handle, to: usize, value: u64, flags: c_uint);
        cuStreamBatchMemOp_v2 11070, cuStreamBatchMemOp_v2_ptsz 11070, cuStreamBatchMemOp 8000, cuStreamBatchMemOp_ptsz 8000:
            (stream: Handle, count: c_uint, operations: *const c_void, flags: c_uint);
        cuMemDiscardBatchAsync 13000, cuMemDiscardBatchAsync_ptsz 13000: (to: *const usize, lens: *const usize, count: usize, flags: u64, stream: Handle);
        cuMemDiscardAndPrefetchBatchAsync 13000, cuMemDiscardAndPrefetchBatchAsync_ptsz 13000: (
            to: *const usize, lens: *const usize, count: usize, locations: *const CUmemLocation, indices: *const usize, location_count: usize,
            flags: u64, stream: Handle
        );
        cuMemBatchDecompressAsync 12060, cuMemBatchDecompressAsync_ptsz 12060:
            (jobs: *const c_void, count: usize, flags: c_uint, failed: *mut usize, stream: Handle);
    }
}
