//! What every back end has to do. Each function gets a device and its image of `suite.c`.

mod virtual_memory;

use std::thread;

use offload_rr::testing::MockDevice;
use offload_rr::worker::Isolation;
use offload_rr::{Device, DeviceAddr, DevicePtr, Error, Grid, PlacementStep, Structure};
use offload_rr_test_support::{assert_mentions, files};

use crate::command::{offload_rr, replay};
use crate::{first_launch, isolated, launch, load, record, recorder};
use virtual_memory::{
    a_recorder_follows_a_reservation, events, physical_memory, queued_work_spans_mappings,
    reservations,
};

/// Makes a test of each function for each back end.
macro_rules! on_every_back_end {
    ($($test:ident),*) => {
        mod host {
            $(#[test]
            fn $test() {
                super::$test(&offload_rr::Device::host(), &offload_rr_test_support::kernels::SUITE);
            })*
        }

        mod real_gpu {
            $(#[test]
            #[ignore = "needs a GPU, named by OFFLOAD_RR_TEST_DEVICE"]
            fn $test() {
                crate::real_gpu::run(super::$test);
            })*
        }

        on_every_back_end!(@simulated cuda Cuda $($test)*);
        on_every_back_end!(@simulated hip Hip $($test)*);
        on_every_back_end!(@simulated offload Offload $($test)*);
        mod host_plugin {
            $(#[test]
            fn $test() {
                offload_rr_test_support::simulated::on_host_plugin(|| super::$test(&offload_rr::Device::open("offload:0").unwrap(), &offload_rr_test_support::kernels::SUITE));
            })*
        }

        on_every_back_end!(@simulated offload_23 Offload23 $($test)*);
        on_every_back_end!(@simulated patched Patched $($test)*);
    };
    (@simulated $module:ident $rig:ident $($test:ident)*) => {
        mod $module {
            $(#[test]
            fn $test() {
                offload_rr_test_support::simulated::Rig::$rig.run("", |simulator| super::$test(&simulator.device(), &simulator.suite()));
            })*
        }
    };
}

on_every_back_end!(
    memory,
    va_map,
    queues,
    fills,
    launches,
    globals,
    threads,
    record_and_replay,
    freed_memory_is_not_recorded,
    structures,
    reservations,
    queued_work_spans_mappings,
    physical_memory,
    events,
    a_recorder_follows_a_reservation
);

/// The functions that need no worker and no kernel but `increment`.
#[test]
fn the_mock_does_the_same_in_any_order_and_without_a_problem() {
    for test in [fills, threads, reservations, queued_work_spans_mappings, physical_memory, events]
    {
        for mock in [MockDevice::new(), MockDevice::new().seed(1)] {
            let mock = mock.kernel("increment", |memory, args| {
                let addr = DeviceAddr::new(args[0].to_bits());
                memory.write(addr, memory.read::<i32>(addr)? + 1)
            });
            test(&mock.device(), b"any");
            mock.assert_clean();
        }
    }
}

fn memory(device: &Device, _: &[u8]) {
    let buffer = device.alloc::<u32>(3_000_000).unwrap();
    assert!(buffer.to_vec().unwrap().iter().all(|&element| element == 0));
    let data: Vec<u32> = (0..2_999_999).collect();
    buffer.write(1, &data).unwrap();
    assert!(buffer.to_vec().unwrap()[1..] == data);
    assert!(matches!(buffer.write(2, &data), Err(Error::OutOfBounds { .. })));
    buffer.free().unwrap();

    assert!(device.upload::<u8>(&[]).unwrap().to_vec().unwrap().is_empty());
    assert!(matches!(device.alloc::<u8>(usize::MAX / 2), Err(Error::OutOfMemory { .. })));
    assert_eq!(Device::open(device.name()).unwrap(), *device);
}

fn va_map(device: &Device, _: &[u8]) {
    assert!(device.is_va_supported());
    let (granularity, wanted) =
        (device.va_granularity().unwrap(), DeviceAddr::new(0x4900_0000_0000));
    let mapping = device.va_map(wanted.checked_add(1), granularity + 1).unwrap();
    assert_eq!((mapping.addr(), mapping.len()), (wanted, 2 * granularity));
    let view = mapping.buffer::<u64>(granularity - 8, 2).unwrap();
    assert_eq!(view.to_vec().unwrap(), [0, 0]);
    view.write(0, &[1, 2]).unwrap();

    for hint in [None, Some(wanted), Some(DeviceAddr::new(1 << 62))] {
        assert_ne!(Some(device.va_map(hint, 1).unwrap().addr()), hint);
    }
    assert!(matches!(device.va_map_exact(wanted, 1), Err(Error::AddressTaken { .. })));
    assert_mentions(&device.va_map(None, 0).unwrap_err(), &["0 bytes"]);
    assert_eq!(view.to_vec().unwrap(), [1, 2]);

    mapping.unmap().unwrap();
    assert!(matches!(view.to_vec(), Err(Error::Released { .. })));
    assert_eq!(device.va_map_exact(wanted, 1).unwrap().addr(), wanted);
}

fn queues(device: &Device, image: &[u8]) {
    let (program, queue) = (load(device, image).unwrap(), device.queue().unwrap());
    let [x, y, copy] = [(); 3].map(|()| device.alloc::<f32>(100).unwrap());
    queue.write(&x, 0, (0..50_u8).map(f32::from).collect()).unwrap();
    queue.write(&x, 50, (50..100_u8).map(f32::from).collect()).unwrap();
    queue.fill(&y, 0.5).unwrap();
    launch(&queue, &program, "saxpy", Grid::new(4, 32), (2.0_f32, &x, &y, 100_u16)).unwrap();
    queue.copy(&copy, &y).unwrap();
    drop((x, y, program));
    queue.wait().unwrap();
    assert_eq!(
        copy.to_vec().unwrap(),
        (0..100_u8).map(|index| 2.0 * f32::from(index) + 0.5).collect::<Vec<_>>()
    );
}

fn fills(device: &Device, _: &[u8]) {
    fn check<T: bytemuck::Pod>(device: &Device, offset: u64, value: T) {
        let mapping = device.va_map(None, 1).unwrap();
        device.queue().unwrap().fill(&mapping.buffer(offset, 11).unwrap(), value).unwrap();
        let expected = [
            vec![0; usize::try_from(offset).unwrap()],
            bytemuck::bytes_of(&value).repeat(11),
            vec![0],
        ]
        .concat();
        assert_eq!(mapping.buffer::<u8>(0, expected.len()).unwrap().to_vec().unwrap(), expected);
    }
    check(device, 1, 7_u8);
    check(device, 2, 0x0102_u16);
    check(device, 4, 0x0102_0304_u32);
    check(device, 1, *b"abcd");
    check(device, 3, *b"abc");
    check(device, 8, 1.5_f64);
    check(device, 8, [0x0102_u16; 4]);
}

fn launches(device: &Device, image: &[u8]) {
    let (program, queue) = (load(device, image).unwrap(), device.queue().unwrap());
    let (numbers, sizes) = (device.alloc::<f64>(5).unwrap(), device.alloc::<u32>(6).unwrap());
    launch(
        &queue,
        &program,
        "mixed",
        Grid::new(1, 1),
        (1_u8, 2.5_f64, 3_u16, &numbers, 4_u8, -5_i32),
    )
    .unwrap();
    launch(
        &queue,
        &program,
        "shape",
        Grid::new((2, 3, 4), (5, 6, 7)).with_shared_memory(256),
        (&sizes,),
    )
    .unwrap();
    assert_eq!(numbers.to_vec().unwrap(), [1.0, 2.5, 3.0, 4.0, -5.0]);
    assert_eq!(sizes.to_vec().unwrap(), [2, 3, 4, 5, 6, 7]);

    assert_mentions(
        &launch(&queue, &program, "count", Grid::new(1, 0), ()).unwrap_err(),
        &["at least 1"],
    );
    assert_mentions(&program.kernel("absent").unwrap_err(), &["no kernel `absent`", "saxpy"]);
    for junk in [&b"junk"[..], b"BC\xc0\xde", &image[..image.len() / 2]] {
        assert!(matches!(load(device, junk), Err(Error::BadImage { .. })));
    }
}

fn globals(device: &Device, image: &[u8]) {
    let [first, second] = [(); 2].map(|()| load(device, image).unwrap());
    first.global::<i32>("counter").unwrap().write(0, &[41]).unwrap();
    launch(&device.queue().unwrap(), &first, "count", Grid::new(1, 1), ()).unwrap();
    assert_eq!(
        [first, second].map(|program| program.global::<i32>("counter").unwrap().to_vec().unwrap()),
        [[42], [5]]
    );
}

/// Each object is made on one thread, used on a second and dropped on a third.
fn threads(device: &Device, image: &[u8]) {
    fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| scope.spawn(work).join().unwrap())
    }
    let round = || {
        let (program, queue) =
            (elsewhere(|| load(device, image).unwrap()), elsewhere(|| device.queue().unwrap()));
        let (buffer, mapping) = (
            elsewhere(|| device.upload(&[1_i32]).unwrap()),
            elsewhere(|| device.va_map(None, 1).unwrap()),
        );
        elsewhere(|| launch(&queue, &program, "increment", Grid::new(1, 1), (&buffer,)).unwrap());
        assert_eq!(elsewhere(|| buffer.to_vec().unwrap()), [2]);
        let guards: [Box<dyn Send>; 4] =
            [Box::new(program), Box::new(queue), Box::new(buffer), Box::new(mapping)];
        for guard in guards {
            elsewhere(|| drop(guard));
        }
    };
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..5).for_each(|_| round()));
        }
    });
}

fn freed_memory_is_not_recorded(device: &Device, image: &[u8]) {
    let (directory, marker) = (tempfile::tempdir().unwrap(), "hunter2!".repeat(20_000));
    drop((std::hint::black_box(marker.clone()), device.upload(marker.as_bytes()).unwrap()));
    let (program, recorder) = (load(device, image).unwrap(), recorder(device, &directory).unwrap());
    drop(recorder.upload(marker.as_bytes()).unwrap());
    let buffers = [3, 30_000].map(|len| recorder.alloc::<i32>(len).unwrap());
    record(&recorder, &program, "increment", (&buffers[0],)).unwrap();
    assert_eq!(recorder.finish().unwrap(), 1);
    assert!(!files::any_holds(directory.path(), &marker[..8]));
}

fn record_and_replay(device: &Device, image: &[u8]) {
    let directory = tempfile::tempdir().unwrap();
    let (program, queue, recorder) = (
        load(device, image).unwrap(),
        device.queue().unwrap(),
        recorder(device, &directory).unwrap(),
    );
    let tail = recorder.upload(&[0_u64, 2]).unwrap();
    let (head, sum) =
        (recorder.alloc::<u64>(2).unwrap(), recorder.alloc::<i64>(1).unwrap().named("sum"));
    let counter = program.global::<i32>("counter").unwrap();
    // All of this is still queued at the launch.
    queue.write(&head, 0, vec![tail.addr().get(), 20]).unwrap();
    queue.fill(&counter, 10).unwrap();
    record(&recorder, &program, "sum_list", (&head, &sum)).unwrap();
    assert_eq!(sum.to_vec().unwrap(), [42]);
    record(&recorder, &program, "count", ()).unwrap();
    record(&recorder, &program, "increment", (&counter,)).unwrap();
    assert_eq!(recorder.finish().unwrap(), 3);

    let finished = replay(
        &directory,
        &["--device", device.name(), "--verify", "--repetitions", "3", "--json"],
    )
    .exits(0);
    assert_eq!(
        (finished.each("verdict"), finished.stderr),
        (vec!["match".into(); 3], String::new())
    );

    let mut patched = isolated(device.name(), &first_launch(&directory)).unwrap();
    patched.restore().unwrap();
    patched.write(DevicePtr::<u64>::new(tail.addr()).wrapping_add(1), &[3_u64]).unwrap();
    patched.run().unwrap();
    assert_mentions(&patched.verify().unwrap(), &["allocation `sum`", "expected 42, got 43"]);
}

fn structures(device: &Device, image: &[u8]) {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    struct Line {
        x: DevicePtr<f64>,
        y: DevicePtr<f64>,
        slope: f64,
        intercept: f64,
        count: u64,
    }
    let directory = tempfile::tempdir().unwrap();
    let (program, recorder) = (load(device, image).unwrap(), recorder(device, &directory).unwrap());
    let (x, y) = (recorder.upload(&[3.0]).unwrap(), recorder.alloc::<f64>(1).unwrap().named("y"));
    let line = Line { x: x.ptr(), y: y.ptr(), slope: 2.0, intercept: 0.5, count: 1 };
    record(&recorder, &program, "evaluate", (true, Structure::new(line), true)).unwrap();
    assert_eq!(y.to_vec().unwrap(), [-5.5]);
    let too_many = vec![Structure::new([0_u64; 512]); 9];
    assert_mentions(
        &record(&recorder, &program, "evaluate", too_many).unwrap_err(),
        &["36864 bytes", "limit is 32768"],
    );
    recorder.finish().unwrap();

    let isolation = Isolation::new().program(offload_rr()).device(device.name());
    let mut relocated =
        isolation.require(PlacementStep::Relocate).replay(&first_launch(&directory)).unwrap();
    relocated.repeat(1).unwrap();
    assert!(relocated.verify().unwrap().is_match());
    assert_eq!(relocated.moved_pointers().total(), 2);

    let original: Line = relocated.structure_arg(1).unwrap().get().unwrap();
    relocated.set_structure_arg(1, Line { slope: 10.0, ..original }).unwrap();
    relocated.set_arg(0, false).unwrap();
    relocated.repeat(1).unwrap();
    assert_eq!(relocated.read::<f64>("y", 1).unwrap(), [30.5]);
}
