//! What NVIDIA does not document, asked of the driver itself. Any answer passes, as long as a replay can
//! work with it. They go through cudarc, so that none of our own code stands in between.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::time::Instant;
use std::{env, ptr};

use cudarc::driver::{CudaContext, result, sys};
use offload_rr::Device;
use offload_rr_test_support::this_test_again;

use super::report;
use crate::command::Finished;
use crate::load;

const MIB: u64 = 1 << 20;

const CUBINS: [(&str, &[u8]); 4] = [
    ("nvcc 12", include_bytes!("../../../../tests/fixtures/gpu/nvcc12-sm_80.cubin")),
    ("nvcc 12", include_bytes!("../../../../tests/fixtures/gpu/nvcc12-sm_90.cubin")),
    ("nvcc 13", include_bytes!("../../../../tests/fixtures/gpu/nvcc13-sm_90.cubin")),
    ("clang 19", include_bytes!("../../../../tests/fixtures/gpu/clang19-sm_90.cubin")),
];

/// Addresses that the driver has given, perhaps in place of those that were asked for.
struct Reservation {
    hint: u64,
    addr: u64,
    len: usize,
}

impl Reservation {
    fn new(hint: u64, len: u64) -> Option<Self> {
        let (mut addr, len) = (0, len.try_into().unwrap());
        // SAFETY: a context is current, and a hint never replaces anything.
        let status = unsafe { sys::cuMemAddressReserve(&raw mut addr, len, 0, hint, 0) };
        println!("{len:#x} bytes at {hint:#x}: {status:?}, {addr:#x}");
        status.result().ok().map(|()| Self { hint, addr, len })
    }

    fn is_granted(hint: u64, len: u64) -> bool {
        Self::new(hint, len).is_some_and(|it| it.addr == it.hint)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: this is exactly what was reserved, and nothing is mapped there.
        unsafe { sys::cuMemAddressFree(self.addr, self.len) }.result().unwrap();
    }
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn gpu() {
    let (device, mut version) = (Device::open("cuda:0").unwrap(), 0);
    // SAFETY: the pointer is to a local.
    unsafe { sys::cuDriverGetVersion(&raw mut version) }.result().unwrap();
    let (major, minor) = CudaContext::new(0).unwrap().compute_capability().unwrap();
    let (name, cuda) =
        (device.description(), format!("{}.{}", version / 1000, version % 1000 / 10));
    report(format_args!("{name}, sm_{major}{minor}, driver for CUDA {cuda}"));
    assert!(device.is_va_supported());
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn address_hints() {
    const BASE: u64 = 0x4000_0000_0000;
    let _context = CudaContext::new(0).unwrap();
    let is_granted = |unit: &u64| Reservation::is_granted(BASE + unit * MIB, unit * MIB);
    let unit = [2, 4, 8, 16, 32, 64, 128, 256, 512, 1024].into_iter().find(is_granted);
    let unit = unit.expect("the driver grants no address at all");
    report(format_args!("granted in multiples of {unit} MiB"));

    let _earlier = Reservation::new(BASE, unit * MIB);
    for (side, hint) in [("below", BASE - unit * MIB), ("above", BASE + unit * MIB)] {
        report(format_args!("just {side} another: {}", Reservation::is_granted(hint, unit * MIB)));
    }
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn addresses_of_another_process() {
    const IS_CHILD: &str = "OFFLOAD_RR_TEST_ALLOCATE";
    let _context = CudaContext::new(0).unwrap();
    if env::var_os(IS_CHILD).is_some() {
        for len in [8, 3 << 20, 100 << 20] {
            // SAFETY: the memory is not used.
            println!("\nallocated {}", unsafe { result::malloc_sync(len) }.unwrap());
        }
        return;
    }
    let child = Finished::of(this_test_again().arg("--ignored").env(IS_CHILD, "1")).exits(0);
    let addrs =
        child.stdout.lines().filter_map(|line| line.strip_prefix("allocated ")?.parse().ok());
    let addrs: Vec<u64> = addrs.collect();
    assert_eq!(addrs.len(), 3, "{child:#?}");
    for unit in [2, 32, 1024].map(|unit| unit * MIB) {
        let granted =
            addrs.iter().filter(|&&addr| Reservation::is_granted(addr - addr % unit, unit));
        report(format_args!("{} of 3 by {} MiB", granted.count(), unit / MIB));
    }
}

/// A replay adds to its memory in that way, and brings pinned memory back to its addresses.
#[test]
#[ignore = "tests/gpu/run starts it"]
fn mappings() {
    const BASE: u64 = 0x4000_0000_0000;
    const LEN: u64 = 1024 * MIB;
    const HOST_NUMA: u32 = 3;
    /// `CUmemAllocationProp` and `CUmemAccessDesc`. The bindings are older than that kind of location.
    fn map(addr: u64, location: u32) -> Result<(), result::DriverError> {
        let (properties, access) = ([1, u64::from(location), 0, 0], [1_u32, 0, 3]);
        let (mut memory, len) = (0, 2 << 20);
        // SAFETY: the arrays have the layouts of those structures, and the addresses are reserved.
        unsafe {
            sys::cuMemCreate(&raw mut memory, len, properties.as_ptr().cast(), 0).result()?;
            sys::cuMemMap(addr, len, 0, memory, 0).result()?;
            sys::cuMemSetAccess(addr, len, access.as_ptr().cast(), 1).result()
        }
    }
    // SAFETY: a copy from addresses that are not mapped is refused.
    let read = |addr| unsafe { result::memcpy_dtoh_sync(&mut [0_u8; 2], addr) };
    let _context = CudaContext::new(0).unwrap();
    // What is mapped stays until the process ends.
    let [lower, upper] =
        [BASE, BASE + LEN].map(|hint| ManuallyDrop::new(Reservation::new(hint, LEN).unwrap()).addr);
    report(format_args!(
        "the host's memory: {:?}",
        map(lower, HOST_NUMA).and_then(|()| read(lower))
    ));
    for addr in [lower + LEN - 4 * MIB, lower + LEN - 2 * MIB, upper] {
        map(addr, 1).unwrap();
    }
    report(format_args!("a copy across mappings: {:?}", read(lower + LEN - 2 * MIB - 1)));
    if upper == lower + LEN {
        report(format_args!("across reservations: {:?}", read(upper - 1)));
    }
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn local_symbols() {
    const LOCALS: [[&str; 2]; 3] = [
        ["hidden", "_ZL5total"],
        ["_ZZ14uses_variablesE5calls", "_ZZL11next_ticketvE6ticket"],
        ["$str", "__unnamed_1"],
    ];
    let device = Device::open("cuda:0").unwrap();
    let loaded = CUBINS.iter().filter_map(|(compiler, image)| {
        let program = load(&device, image).inspect_err(|error| println!("{compiler}: {error}"));
        Some((compiler, program.ok()?))
    });
    let loaded: Vec<_> = loaded.collect();
    if loaded.is_empty() {
        return offload_rr_test_support::skip("the images are for sm_80 and sm_90");
    }
    for (compiler, program) in loaded {
        let [statics, of_functions, literals] =
            LOCALS.map(|names| names.iter().any(|name| program.global::<u8>(name).is_ok()));
        report(format_args!(
            "{compiler}: statics {statics}, of functions {of_functions}, literals {literals}"
        ));
        if *compiler != "clang 19" {
            program.kernel("_Z13static_kernelPi").unwrap();
        } else if let Ok(table) = program.global::<u64>("_ZTV5Shape") {
            let function = table.to_vec().unwrap()[2];
            report(format_args!(
                "a vtable holds {function:#x}, mapped as {}",
                host_mapping_of(function)
            ));
        } else {
            report("no vtable");
        }
    }
}

/// The rights and the file of what this process has at an address, by which `record` tells a GPU's code.
fn host_mapping_of(addr: u64) -> String {
    let map = std::fs::read_to_string("/proc/self/maps").unwrap();
    let found = map.lines().find_map(|line| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let (start, end) = fields[0].split_once('-')?;
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).unwrap());
        (start..end).contains(&addr).then(|| [&fields[1..2], &fields[5..]].concat().join(" "))
    });
    found.unwrap_or_else(|| "nothing".to_owned())
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn copies() {
    const LEN: usize = 256 << 20;
    let (context, mut pageable, mut pinned) =
        (CudaContext::new(0).unwrap(), vec![1_u8; LEN], ptr::null_mut());
    // SAFETY: each of the three has that many bytes, and every copy has ended when it is timed.
    unsafe {
        let memory = result::malloc_sync(LEN).unwrap();
        sys::cuMemAllocHost_v2(&raw mut pinned, LEN).result().unwrap();
        pinned.cast::<u8>().write_bytes(2, LEN);
        for (kind, host) in
            [("pageable", pageable.as_mut_ptr().cast::<c_void>()), ("pinned", pinned)]
        {
            for piece in [64 << 10, 4 << 20] {
                let rate = |copy: &dyn Fn(u64, *mut c_void) -> sys::CUresult| {
                    let start = Instant::now();
                    for offset in (0..LEN).step_by(piece) {
                        copy(memory + offset as u64, host.add(offset)).result().unwrap();
                    }
                    context.synchronize().unwrap();
                    0.25 / start.elapsed().as_secs_f64()
                };
                let up = rate(&|device, host| sys::cuMemcpyHtoD_v2(device, host, piece));
                let down = rate(&|device, host| sys::cuMemcpyDtoH_v2(host, device, piece));
                report(format_args!(
                    "{kind} {} KiB: {up:.1} GiB/s up, {down:.1} down",
                    piece >> 10
                ));
            }
        }
        result::memcpy_dtoh_sync(&mut pageable, memory).unwrap();
    }
    assert!(pageable.iter().all(|&byte| byte == 2), "the device does not hold the last upload");
}
