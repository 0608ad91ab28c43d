//! A safe call of the module `ol` against the raw one, in the real liboffload on the simulated driver.
//! Also a launch on the host, with and without a check of its arguments.

#![expect(unsafe_code, reason = "the raw calls are what the safe ones are compared with")]

use std::ffi::c_void;
use std::hint::black_box;
use std::process::Command;
use std::{env, ptr};

use criterion::Criterion;
use offload_rr::ol::{MemoryKind, Runtime};
use offload_rr::{Buffer, Device, Grid};
use offload_rr_sys::{Library, OL_ALLOC_TYPE_DEVICE, OL_QUEUE_INFO_EMPTY, ol_device_handle_t};
use offload_rr_test_support::kernels::{BASIC_SOURCE, compile};
use offload_rr_test_support::simulated::{NO_LIBOFFLOAD, Rig, has_liboffload};

fn main() {
    assert!(has_liboffload(), "{NO_LIBOFFLOAD}");
    // The loader reads its search path when a process starts.
    if env::var_os("OFFLOAD_RR_SIMULATOR").is_none() {
        let libraries = tempfile::tempdir().expect("there is a temporary directory");
        let mut again = Command::new(env::current_exe().expect("this program has a path"));
        Rig::Cuda.link_driver(libraries.path());
        Rig::Cuda.set_environment(&mut again, libraries.path(), "immediate");
        return assert!(
            again.args(env::args_os().skip(1)).status().is_ok_and(|status| status.success())
        );
    }
    let mut criterion = Criterion::default().configure_from_args();
    calls(&mut criterion).expect("the simulated driver works");
    launches(&mut criterion).expect("the host works");
}

unsafe extern "C" fn take_first(device: ol_device_handle_t, first: *mut c_void) -> bool {
    // SAFETY: the pointer is to the variable below.
    unsafe { first.cast::<ol_device_handle_t>().write(device) };
    false
}

fn calls(criterion: &mut Criterion) -> offload_rr::Result<()> {
    let device = Runtime::load()?.devices().remove(0);
    let (queue, buffer) = (device.queue()?, device.alloc::<u32>(MemoryKind::Device, 4)?);
    let library = Library::find().expect("it has just been loaded");
    let mut raw_device: ol_device_handle_t = ptr::null_mut();
    let (core, mut raw_queue, mut raw_buffer) = (library.core(), ptr::null_mut(), ptr::null_mut());
    // SAFETY: the safe layer has initialised the library, and only this thread uses it.
    unsafe {
        assert!(core.olIterateDevices(Some(take_first), (&raw mut raw_device).cast()).is_null());
        assert!(core.olCreateQueue(raw_device, &raw mut raw_queue).is_null());
        assert!(
            core.olMemAlloc(raw_device, OL_ALLOC_TYPE_DEVICE, 16, &raw mut raw_buffer).is_null()
        );
    }

    let mut group = criterion.benchmark_group("calls");
    let (pattern, mut is_empty) = (7_u32, false);
    // SAFETY: the handles are live, and the pattern outlives each fill, which is done at once.
    unsafe {
        group.bench_function("fill/raw", |bencher| {
            bencher
                .iter(|| core.olMemFill(raw_queue, raw_buffer, 4, (&raw const pattern).cast(), 16));
        });
        group.bench_function("wait/raw", |bencher| bencher.iter(|| core.olSyncQueue(raw_queue)));
        group.bench_function("query/raw", |bencher| {
            bencher.iter(|| {
                core.olGetQueueInfo(
                    raw_queue,
                    OL_QUEUE_INFO_EMPTY,
                    1,
                    black_box(&raw mut is_empty).cast(),
                )
            });
        });
    }
    group.bench_function("fill/safe", |bencher| bencher.iter(|| queue.fill(&buffer, pattern)));
    group.bench_function("wait/safe", |bencher| bencher.iter(|| queue.wait()));
    group.bench_function("query/safe", |bencher| bencher.iter(|| queue.is_idle()));
    Ok(())
}

/// One thread of a kernel with four arguments, which has no elements to work on.
fn launches(criterion: &mut Criterion) -> offload_rr::Result<()> {
    let device = Device::host();
    let queue = device.queue()?;
    let x = device.alloc::<f32>(1)?;
    let grid = Grid::new(1, 1);
    let mut group = criterion.benchmark_group("launch");
    for (name, flag) in [("unchecked", "-g0"), ("checked", "-g")] {
        // SAFETY: the image is one of the tests' own.
        let saxpy = unsafe { device.load(&compile(BASIC_SOURCE, &[flag])) }?.kernel("saxpy")?;
        // SAFETY: these are the arguments that the kernel declares.
        let launch = || unsafe { queue.launch(&saxpy, grid, (2.0_f32, &x, &x, 0_u64)) };
        launch()?;
        group.bench_function(name, |bencher| bencher.iter(launch));
        if name == "checked" {
            let typed = saxpy.typed::<(f32, Buffer<f32>, Buffer<f32>, u64)>()?;
            // SAFETY: the kernel touches none of the elements.
            let launch = || unsafe { queue.launch_typed(&typed, grid, (2.0, &x, &x, 0)) };
            group.bench_function("typed", |bencher| bencher.iter(launch));
        }
    }
    Ok(())
}
