//! What every GPU back end has to do, and only a simulated driver can arrange.

use std::time::Duration;

use offload_rr::{BackendKind, Device, DeviceAddr, Error, Grid, RecordReplay};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::{SUITE, compile};
use offload_rr_test_support::simulated::{Rig, Simulator};

use crate::command::replay;
use crate::{first_launch, launch, load, record, recorder};

#[track_caller]
fn on_all(settings: &str, body: impl Fn(&Simulator)) {
    for rig in Rig::ALL {
        rig.run(settings, &body);
    }
}

#[test]
fn dropping_anything_waits_for_work_on_any_queue() {
    on_all("", |simulator| {
        let (device, directory) = (simulator.device(), tempfile::tempdir().unwrap());
        let (program, recorder) =
            (load(&device, &simulator.suite()).unwrap(), recorder(&device, &directory).unwrap());
        let (kernel, queue) = (program.kernel("increment").unwrap(), device.queue().unwrap());
        let (mapping, allocated, cut) = (
            device.va_map(None, 1).unwrap(),
            device.alloc::<i32>(1).unwrap(),
            recorder.alloc::<i32>(1).unwrap(),
        );
        let targets: [(DeviceAddr, Box<dyn Send>); 3] = [
            (mapping.addr(), Box::new(mapping)),
            (allocated.addr(), Box::new(allocated)),
            (cut.addr(), Box::new(cut)),
        ];
        for (addr, guard) in targets {
            simulator.ask("gate closed");
            // SAFETY: the address is live now, which is all that a launch asks.
            unsafe { queue.launch(&kernel, Grid::new(1, 1), (addr,)) }.unwrap();
            simulator.assert_waits_for_the_gate(|| drop(guard));
        }
    });
}

#[test]
fn a_thread_that_waits_on_a_queue_does_not_stall_anothers_copies() {
    on_all("", |simulator| {
        let device = simulator.device();
        let (program, busy, free) = (
            load(&device, &simulator.suite()).unwrap(),
            device.queue().unwrap(),
            device.queue().unwrap(),
        );
        let buffer = device.alloc::<u32>(1).unwrap();
        simulator.ask("gate kernels-closed");
        launch(&busy, &program, "count", Grid::new(1, 1), ()).unwrap();
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| busy.wait().unwrap());
            for round in 0..200 {
                free.write(&buffer, 0, vec![round]).unwrap();
                free.wait().unwrap();
            }
            assert!(!waiting.is_finished());
            simulator.ask("gate lazy");
        });
        assert_eq!(buffer.to_vec().unwrap(), [199]);
    });
}

#[test]
fn with_two_devices_each_launch_has_its_own_devices_arena_and_number() {
    on_all("devices 2", |simulator| {
        let devices = [0, 1].map(|index| Device::open(&simulator.rig.device_name(index)).unwrap());
        let directories = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let recorders = [0, 1].map(|index| recorder(&devices[index], &directories[index]).unwrap());
        let programs = [0, 1].map(|index| load(&devices[index], &simulator.suite()).unwrap());
        let buffers = [0, 1].map(|index| recorders[index].upload(&[1_i32]).unwrap());
        assert_mentions(
            &record(&recorders[0], &programs[0], "increment", (&buffers[1],)).unwrap_err(),
            &[":1 cannot be used on"],
        );

        for (index, number) in [(0, 0), (1, 1)] {
            // The simulator opens only the launching device's memory to a kernel.
            record(&recorders[index], &programs[index], "increment", (&buffers[index],)).unwrap();
            assert_mentions(&simulator.ask("launches")[0], &[&format!("increment on {index}:")]);
            let launch = first_launch(&directories[index]);
            assert_eq!(
                (launch.device_index(), launch.regions()[0].addr()),
                (number, Some(buffers[index].addr()))
            );
            let name = devices[index].name();
            assert_eq!(launch.recorded_on(), Some(name));
            let finished = replay(&directories[index], &["--verify", "--json"]).exits(0);
            assert_eq!(finished.each("device"), [name]);
        }
        // The host plugin's four follow the GPUs.
        let count = if simulator.rig == Rig::Offload23 { 6 } else { 2 };
        assert_mentions(
            &Device::open(&simulator.rig.device_name(count)).unwrap_err(),
            &[&format!(":{count}: "), &format!("has {count}")],
        );
    });
}

#[test]
fn an_ignored_hint_is_reported_and_released() {
    on_all("ignore-hints", |simulator| {
        let (device, directory) = (simulator.device(), tempfile::tempdir().unwrap());
        let wanted = DeviceAddr::new(0x3000_0000_0000);
        assert_ne!(device.va_map(Some(wanted), 1).unwrap().addr(), wanted);
        assert!(matches!(device.va_map_exact(wanted, 1), Err(Error::AddressTaken { .. })));

        let recorder = recorder(&device, &directory).unwrap();
        record(
            &recorder,
            &load(&device, &simulator.suite()).unwrap(),
            "increment",
            (recorder.alloc::<i32>(1).unwrap(),),
        )
        .unwrap();
        replay(&directory, &["--relocate", "never"])
            .fails(3, &["the driver gave others", "heuristic failed"]);
        let finished = replay(&directory, &["--verify"]).exits(0);
        assert_mentions(&finished.stderr, &["warning", "by relocation", "Pointers moved: 1,"]);
    });
}

#[test]
fn is_va_supported_tells_the_truth_where_the_driver_cannot_map() {
    for (rig, settings) in [
        (Rig::Cuda, "no-virtual-memory"),
        (Rig::Offload, "no-virtual-memory"),
        (Rig::Hip, "no-virtual-memory"),
        (Rig::Hip, "hip-version 60000000"),
    ] {
        rig.run(settings, |simulator| {
            let device = simulator.device();
            assert!(!device.is_va_supported());
            assert!(matches!(device.va_map(None, 1), Err(Error::Unsupported { .. })));
            assert_eq!(device.upload(&[1_u8]).unwrap().to_vec().unwrap(), [1]);
        });
    }
}

#[test]
fn liboffload_maps_by_itself_if_it_can_and_else_through_the_driver_with_the_same_uuid() {
    for (rig, asks_for_uuids) in [(Rig::Offload, true), (Rig::Patched, false)] {
        rig.run("devices 3", |simulator| {
            let second = offload_rr::ol::Runtime::load().unwrap().devices().remove(1);
            simulator.ask("calls");
            let device = Device::try_from(second).unwrap();
            assert_eq!(
                (device.name(), simulator.ask("calls").contains(&"cuDeviceGetUuid".to_owned())),
                ("offload:1", asks_for_uuids)
            );
            // Memory of another device would be a violation here.
            let mapping = device.va_map(None, 1).unwrap();
            assert_eq!(mapping.buffer::<u8>(0, 1).unwrap().to_vec().unwrap(), [0]);
            assert_eq!(BackendKind::Offload.devices().remove(1).unwrap(), device);
        });
    }
}

#[test]
fn what_the_driver_has_mapped_for_liboffload_it_fills_itself_and_in_order() {
    Rig::Offload.run("", |simulator| {
        let device = simulator.device();
        let (queue, mapping) = (device.queue().unwrap(), device.va_map(None, 8).unwrap());
        let (mapped, allocated) = (mapping.buffer::<u32>(0, 2).unwrap(), device.alloc(2).unwrap());
        queue.write(&mapped, 0, vec![1, 2]).unwrap();
        queue.fill(&mapped, 0x0102_0304).unwrap();
        assert_eq!(mapped.to_vec().unwrap(), [0x0102_0304; 2]);

        // The error names the library that was asked.
        for (buffer, call) in [(&mapped, "cuMemsetD32Async failed"), (&allocated, "olMemFill")] {
            simulator.ask("fail cuMemsetD32Async after 0 with 999");
            assert_mentions(&queue.fill(buffer, 0x0102_0304).unwrap_err(), &[call]);
        }
        simulator.ask("fail cuMemsetD8Async after 0 with 999");
        assert_mentions(&device.va_map(None, 8).unwrap_err(), &["cuMemsetD8Async failed"]);
    });
}

#[test]
fn the_devices_and_the_kernels_limits_are_checked() {
    for rig in [Rig::Cuda, Rig::Hip] {
        rig.run("", |simulator| {
            let device = simulator.device();
            let (program, queue) =
                (load(&device, &simulator.suite()).unwrap(), device.queue().unwrap());
            let count = |grid| launch(&queue, &program, "count", grid, ());
            assert_mentions(&count(Grid::new(1, 1025)).unwrap_err(), &["at most 1024 threads"]);
            assert_mentions(
                &count(Grid::new(1, 769)).unwrap_err(),
                &["this kernel can have at most 768"],
            );
            let beside_the_static = count(Grid::new(1, 1).with_shared_memory(48 << 10));
            assert_eq!(beside_the_static.is_ok(), rig != Rig::Hip, "{beside_the_static:?}");
            let large_shared_memory = count(Grid::new(1, 1).with_shared_memory(64 << 10));
            if rig == Rig::Hip {
                assert_mentions(&large_shared_memory.unwrap_err(), &["49152 bytes"]);
                assert_mentions(&count(Grid::new(1 << 24, 256)).unwrap_err(), &["2^32"]);
            } else {
                large_shared_memory.unwrap();
            }
            assert_mentions(
                &load(&device, &SUITE).unwrap_err(),
                &["this device runs", if rig == Rig::Hip { "hipcc" } else { "nvcc -cubin" }],
            );
        });
    }
}

#[test]
fn a_kernels_time_comes_from_events() {
    for rig in Rig::ALL {
        rig.run("event-time 250000", |simulator| {
            let (device, directory) = (simulator.device(), tempfile::tempdir().unwrap());
            record(
                &recorder(&device, &directory).unwrap(),
                &load(&device, &simulator.suite()).unwrap(),
                "count",
                (),
            )
            .unwrap();
            assert_eq!(first_launch(&directory).time(), Some(Duration::from_secs(250)));
        });
    }
}

#[test]
fn a_gpu_that_cannot_map_replays_where_its_allocation_lands() {
    for rig in [Rig::Cuda, Rig::Hip] {
        rig.run("no-virtual-memory; allocate-at 0x300000000000", |simulator| {
            let (device, directory) = (simulator.device(), tempfile::tempdir().unwrap());
            let (recorder, program) = (
                recorder(&device, &directory).unwrap(),
                load(&device, &simulator.suite()).unwrap(),
            );
            record(&recorder, &program, "increment", (recorder.alloc::<i32>(1).unwrap(),)).unwrap();
            let finished =
                replay(&directory, &["--verify", "--json", "--relocate", "never"]).exits(0);
            assert_eq!(finished.json()[0]["placements"][0]["step"], "heuristic");
        });
    }
}

#[test]
fn a_repetition_is_restored_by_one_copy_on_the_device() {
    for rig in Rig::ALL {
        rig.run("", |simulator| {
            let (device, scratch) = (simulator.device(), tempfile::tempdir().unwrap());
            let source =
                "const char increment__parameters[] = \"l\"; void increment(int *x) { ++*x; }";
            let program =
                load(&device, &rig.relabel(&compile(source, &["-nostartfiles"]))).unwrap();
            let recording = recorder(&device, scratch.path()).unwrap();
            let buffers = [(); 3].map(|()| recording.upload(&vec![41_i32; 300_000]).unwrap());
            record(&recording, &program, "increment", (&buffers[1],)).unwrap();
            recording.finish().unwrap();

            let mut replay =
                RecordReplay::builder(&device).replay(&first_launch(scratch.path())).unwrap();
            // SAFETY: the kernel is the one above.
            unsafe { replay.repeat(2) }.unwrap();
            simulator.ask("calls");
            // SAFETY: as above.
            unsafe { replay.repeat(1) }.unwrap();
            let mut transfers = simulator.ask("calls");
            transfers.retain(|call| call.contains("Memcpy") || call.contains("Memset"));
            // The second is for the image's one variable.
            assert!(
                transfers.len() == 2 && transfers.iter().all(|call| call.contains("DtoD")),
                "{transfers:?}"
            );
            assert!(replay.verify().unwrap().is_match());
        });
    }
}
