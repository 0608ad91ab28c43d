//! What LLVM 23 adds, and what that gives on 22.

use std::time::Duration;

use offload_rr::ol::{Args, DeviceType, MemoryKind};
use offload_rr::{Grid, PlacementStep, RecordReplay};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::simulated::{Rig, on_host_plugin};

use crate::{contents, device, load};

#[test]
fn on_22_each_new_call_names_the_version() {
    Rig::Offload.run("", |simulator| {
        let (device, queue) = (device(), device().queue().unwrap());
        let (buffer, event) =
            (device.alloc::<u8>(MemoryKind::Managed, 1).unwrap(), queue.event().unwrap());
        let kernel = load(&device, &simulator.suite()).kernel("count").unwrap();
        for outcome in [
            queue.timed_event().map(drop),
            event.time_since(&event).map(drop),
            device.alloc_aligned::<u8>(MemoryKind::Device, 1, 64).map(drop),
            queue.prefetch_to_device(&buffer),
            kernel.max_cooperative_teams(1, 0).map(drop),
            // SAFETY: the kernel takes no arguments.
            unsafe { queue.launch_cooperative(&kernel, Grid::new(1, 1), &Args::new()) },
            device.info().has_half_fp().map(drop),
        ] {
            assert_mentions(&outcome.unwrap_err(), &["liboffload 22", "LLVM 23"]);
        }
    });
}

#[test]
fn the_new_calls_reach_the_library_and_the_driver() {
    let trace = Rig::Offload23.run_with("event-time 2.5", &[("OFFLOAD_TRACE", "1")], |simulator| {
        let (device, queue) = (device(), device().queue().unwrap());
        let info = device.info();
        let answers = [
            info.has_single_fp(),
            info.has_double_fp(),
            info.has_half_fp(),
            info.has_cooperative_launch(),
        ];
        assert_eq!(answers.map(Result::unwrap), [true, true, false, true]);
        let kinds: Vec<_> =
            device.runtime().devices().iter().map(|it| it.info().device_type().unwrap()).collect();
        assert_eq!(kinds[..2], [DeviceType::Gpu, DeviceType::Host]);

        let buffer = device.alloc_aligned::<u8>(MemoryKind::Managed, 1, 256).unwrap();
        assert_mentions(
            &device.alloc_aligned::<u8>(MemoryKind::Device, 1, 24).unwrap_err(),
            &["power of two"],
        );
        queue.prefetch_to_device(&buffer).and_then(|()| queue.prefetch_to_host(&buffer)).unwrap();
        assert_eq!(
            simulator.ask("calls").iter().filter(|&call| call == "cuMemPrefetchAsync").count(),
            2
        );
        drop(device.register(vec![0_u8]).unwrap());

        let program = load(&device, &simulator.suite());
        let kernel = program.kernel("count").unwrap();
        assert_eq!(kernel.max_cooperative_teams(512, 0).unwrap(), 8);
        // SAFETY: the kernel takes no arguments.
        let launch = |teams| unsafe {
            queue.launch_cooperative(&kernel, Grid::new(teams, 512), &Args::new())
        };
        assert_mentions(&launch(9).unwrap_err(), &["at most 8"]);
        let before = queue.timed_event().unwrap();
        launch(2).unwrap();
        assert_eq!(
            queue.timed_event().unwrap().time_since(&before).unwrap(),
            Duration::from_micros(2500)
        );
        assert_mentions(
            &queue.event().unwrap().time_since(&before).unwrap_err(),
            &["`Queue::timed_event`"],
        );
        assert_eq!(contents(&queue, &program.global::<i32>("counter").unwrap()), [5 + 1024]);
    });
    let seen = [
        "olQueryQueue(",
        "olGetEventElapsedTime(",
        "olMemAllocAligned(",
        "olGetKernelMaxCooperativeGroupCount(",
        "IS_COOPERATIVE",
        ".Size = 1, .Flags = 1,",
        ".Flags = 2)",
    ];
    trace.inspect(|trace| assert_mentions(trace, &seen));
}

#[test]
fn alignments_hold_although_the_host_plugin_ignores_them() {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(256))]
    struct Tile([u8; 256]);

    on_host_plugin(|| {
        let device = device();
        let converted = offload_rr::Device::try_from(&device).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let builder = RecordReplay::builder(&converted).require(PlacementStep::Heuristic);
        let recorder = builder.memory_size(100_000).record(&directory).unwrap();
        // They are kept, so that each lands somewhere else.
        let mut kept = Vec::new();
        for len in 1..10 {
            let in_ol = device.alloc::<Tile>(MemoryKind::Device, len).unwrap();
            let on_request = device.alloc_aligned::<u8>(MemoryKind::Host, len, 1 << 20).unwrap();
            let on_device = converted.alloc::<Tile>(len).unwrap();
            let in_arena = recorder.alloc::<Tile>(len).unwrap();
            assert_eq!(on_request.addr().get() % (1 << 20), 0);
            for addr in [in_ol.addr(), on_device.addr(), in_arena.addr()] {
                assert_eq!(addr.get() % 256, 0);
            }
            assert_eq!((in_ol.len(), on_request.len()), (len, len));
            kept.push((in_ol, on_request, on_device, in_arena));
        }
        for (in_ol, on_request, on_device, _) in kept {
            let addr = in_ol.addr();
            in_ol.free().and(on_request.free()).and(on_device.free()).unwrap();
            assert_eq!(device.runtime().allocation_at(addr).unwrap(), None);
        }
    });
}

#[test]
fn arguments_are_split_as_the_kernel_declares_them() {
    crate::with_queue(|simulator, device, queue| {
        let program = load(device, &simulator.suite());
        let cell = device.alloc::<i32>(MemoryKind::Device, 1).unwrap();
        let [low, high] = bytemuck::cast::<u64, [u32; 2]>(cell.addr().get());
        for _look_up in 0..2 {
            // SAFETY: the two halves are the pointer that the kernel takes.
            unsafe {
                queue.launch(
                    &program.kernel("increment").unwrap(),
                    Grid::new(1, 1),
                    &Args::new().with(low).with(high),
                )
            }
            .unwrap();
        }
        assert_eq!(contents(queue, &cell), [2]);
    });
}
