//! Many threads at once.

use std::sync::mpsc;
use std::thread;

use offload_rr::Grid;
use offload_rr::ol::{Args, MemoryKind};

use crate::{contents, load, with_any_queue, with_queue};

#[test]
fn four_threads_cause_different_errors_ten_thousand_times() {
    with_queue(|simulator, device, queue| {
        let program = load(device, &simulator.suite());
        let kernel = program.kernel("increment").unwrap();
        // Each new name makes a new entry in the library's table of errors.
        let failures: [&(dyn Fn(u32) -> bool + Sync); 4] = [
            &|round| program.global::<u8>(&format!("global_{round}")).is_err(),
            &|round| program.kernel(&format!("kernel_{round}")).is_err(),
            &|round| {
                device
                    .runtime()
                    .allocation_at(offload_rr::DeviceAddr::new((round + 1).into()))
                    .unwrap()
                    .is_none()
            },
            // SAFETY: the arguments are too short, so nothing runs.
            &|_| unsafe { queue.launch(&kernel, Grid::new(1, 1), &Args::new()) }.is_err(),
        ];
        thread::scope(|scope| {
            for fails in failures {
                scope.spawn(move || assert!((0..10_000).all(fails)));
            }
        });
    });
}

#[test]
fn a_thread_that_waits_does_not_stall_anothers_copies() {
    with_queue(|simulator, device, busy| {
        let kernel = load(device, &simulator.suite()).kernel("count").unwrap();
        let (buffer, free) =
            (device.alloc::<u32>(MemoryKind::Device, 1).unwrap(), device.queue().unwrap());
        simulator.ask("gate kernels-closed");
        // SAFETY: the kernel takes no arguments.
        unsafe { busy.launch(&kernel, Grid::new(1, 1), &Args::new()) }.unwrap();
        let event = busy.event().unwrap();
        simulator.ask("calls");
        thread::scope(|scope| {
            let (done, has_finished) = mpsc::channel();
            let waits: [Box<dyn FnOnce() + Send>; 2] =
                [Box::new(|| busy.wait().unwrap()), Box::new(|| event.wait().unwrap())];
            for wait in waits {
                let done = done.clone();
                scope.spawn(move || {
                    let _: () = wait();
                    done.send(())
                });
            }
            for polled in ["cuStreamQuery", "cuEventQuery"] {
                while !simulator.ask("calls").iter().any(|call| call == polled) {}
            }
            for round in 0..100 {
                free.start_write(&buffer, 0, vec![round]).unwrap().wait().unwrap();
                assert_eq!(contents(&free, &buffer), [round]);
            }
            assert!(has_finished.try_recv().is_err(), "the kernel cannot have run yet");
            simulator.ask("gate lazy");
            assert_eq!(has_finished.iter().take(2).count(), 2);
        });
    });
}

#[test]
fn a_release_gets_its_turn_while_another_thread_keeps_the_device_busy() {
    with_any_queue(|device, queue| {
        let buffer = device.alloc::<u8>(MemoryKind::Device, 1).unwrap();
        // The other thread may be done before this one is scheduled again.
        queue.fill(&buffer, 1).unwrap();
        thread::scope(|scope| {
            let releasing = scope.spawn(|| {
                (0..50).for_each(|_| {
                    device.alloc::<u8>(MemoryKind::Device, 1 << 16).unwrap().free().unwrap();
                });
            });
            while !releasing.is_finished() {
                queue.fill(&buffer, 1).unwrap();
            }
        });
        assert_eq!(contents(queue, &buffer), [1]);
    });
}
