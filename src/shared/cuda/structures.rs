//! The structures of `cuda.h` that are used.
#![allow(non_camel_case_types, reason = "the names are the driver's")]

use std::ffi::{c_int, c_uint};
use std::mem::MaybeUninit;
use std::ptr;

use super::Handle;
use super::constants::{
    CU_MEM_ACCESS_FLAGS_PROT_READWRITE, CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_LOCATION_TYPE_DEVICE,
};
use super::declare::structures;

structures! {
    struct CUlaunchConfig {
        teams as gridDimX: [c_uint; 3],
        threads as blockDimX: [c_uint; 3],
        shared_memory as sharedMemBytes: c_uint,
        stream as hStream: Handle,
        attributes as attrs: *const CUlaunchAttribute,
        attribute_count as numAttrs: c_uint,
    }

    /// Programs leave most of the value uninitialised.
    #[repr(align(8))]
    struct CUlaunchAttribute {
        id as id: c_uint,
        padding as pad: MaybeUninit<u32>,
        value as value: [MaybeUninit<u32>; 16],
    }

    struct CUmemLocation {
        kind as type: c_uint,
        device as id: c_int,
    }

    struct CUmemAllocationProp {
        kind as type: c_uint,
        handle_types as requestedHandleTypes: c_uint,
        location as location: CUmemLocation,
        windows_metadata as win32HandleMetaData: usize,
        flags as allocFlags: u64,
    }

    struct CUmemAccessDesc {
        location as location: CUmemLocation,
        flags as flags: c_uint,
    }

    struct CUDA_MEMCPY2D {
        from_x as srcXInBytes: usize,
        from_y as srcY: usize,
        from_kind as srcMemoryType: c_uint,
        from_host as srcHost: usize,
        from_device as srcDevice: usize,
        from_array as srcArray: Handle,
        from_pitch as srcPitch: usize,
        to_x as dstXInBytes: usize,
        to_y as dstY: usize,
        to_kind as dstMemoryType: c_uint,
        to_host as dstHost: usize,
        to_device as dstDevice: usize,
        to_array as dstArray: Handle,
        to_pitch as dstPitch: usize,
        width as WidthInBytes: usize,
        height as Height: usize,
    }

    /// `CUDA_MEMCPY3D_PEER` has the same layout, and uses the contexts.
    struct CUDA_MEMCPY3D {
        from_x as srcXInBytes: usize,
        from_y as srcY: usize,
        from_z as srcZ: usize,
        from_level as srcLOD: usize,
        from_kind as srcMemoryType: c_uint,
        from_host as srcHost: usize,
        from_device as srcDevice: usize,
        from_array as srcArray: Handle,
        from_context as reserved0: Handle,
        from_pitch as srcPitch: usize,
        from_height as srcHeight: usize,
        to_x as dstXInBytes: usize,
        to_y as dstY: usize,
        to_z as dstZ: usize,
        to_level as dstLOD: usize,
        to_kind as dstMemoryType: c_uint,
        to_host as dstHost: usize,
        to_device as dstDevice: usize,
        to_array as dstArray: Handle,
        to_context as reserved1: Handle,
        to_pitch as dstPitch: usize,
        to_height as dstHeight: usize,
        width as WidthInBytes: usize,
        height as Height: usize,
        depth as Depth: usize,
    }

    /// For a pointer, the union holds the address, the length of a row, the height of a layer, and a hint.
    struct CUmemcpy3DOperand {
        kind as type: c_uint,
        pointer as op: [usize; 4],
    }

    struct CUDA_MEMCPY3D_BATCH_OP {
        from as src: CUmemcpy3DOperand,
        to as dst: CUmemcpy3DOperand,
        extent as extent: [usize; 3],
        source_order as srcAccessOrder: c_uint,
        flags as flags: c_uint,
    }

    /// Only the driver knows what its bytes mean.
    struct CUtensorMap {
        bytes as opaque: [u8; 128],
    }
}

impl CUlaunchConfig {
    /// A configuration without attributes.
    pub(crate) fn plain(
        teams: [c_uint; 3],
        threads: [c_uint; 3],
        shared_memory: c_uint,
        stream: Handle,
    ) -> Self {
        Self { teams, threads, shared_memory, stream, attributes: ptr::null(), attribute_count: 0 }
    }
}

impl CUlaunchAttribute {
    /// An attribute whose value starts with `words`, and goes on with zeros.
    pub(crate) fn new(id: c_uint, words: [u32; 3]) -> Self {
        let mut value = [MaybeUninit::new(0); 16];
        value[..words.len()].copy_from_slice(&words.map(MaybeUninit::new));
        Self { id, padding: MaybeUninit::new(0), value }
    }
}

impl CUmemLocation {
    pub(crate) fn on(device: c_int) -> Self {
        Self { kind: CU_MEM_LOCATION_TYPE_DEVICE, device }
    }
}

impl CUmemAllocationProp {
    /// Plain memory at `location`.
    pub(crate) fn at(location: CUmemLocation) -> Self {
        Self {
            kind: CU_MEM_ALLOCATION_TYPE_PINNED,
            handle_types: 0,
            location,
            windows_metadata: 0,
            flags: 0,
        }
    }
}

impl CUmemAccessDesc {
    /// Lets `device` read and write.
    pub(crate) fn read_write(device: c_int) -> Self {
        Self { location: CUmemLocation::on(device), flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE }
    }
}
