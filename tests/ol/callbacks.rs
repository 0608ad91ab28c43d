//! Host callbacks.

use std::sync::mpsc;

use offload_rr::ol::MemoryKind;
use offload_rr::{Device, Error};
use offload_rr_test_support::assert_mentions;

use offload_rr::ol::Runtime;
use offload_rr_test_support::simulated::Rig;

use crate::{contents, with_any_queue, with_queue};

#[test]
fn callbacks_run_in_order_with_the_queues_work() {
    with_queue(|_, _, queue| {
        let (log, entries) = mpsc::channel();
        for number in 0..3 {
            let log = log.clone();
            queue.call(move || log.send(number).unwrap()).unwrap();
        }
        assert!(entries.try_recv().is_err());
        queue.wait().unwrap();
        assert_eq!(entries.try_iter().collect::<Vec<_>>(), [0, 1, 2]);
    });
}

#[test]
fn a_panic_is_an_error_of_the_next_wait_and_later_work_runs() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("the payload was dropped");
        }
    }
    with_any_queue(|device, queue| {
        let buffer = device.alloc::<u8>(MemoryKind::Device, 1).unwrap();
        queue.call(|| panic!("on purpose")).unwrap();
        queue.call(|| std::panic::panic_any(Bomb)).unwrap();
        queue.fill(&buffer, 3).unwrap();
        assert!(
            matches!(queue.wait(), Err(Error::CallbackPanicked { message, .. }) if message == "on purpose")
        );
        assert_eq!(contents(queue, &buffer), [3]);
        queue.call(|| std::panic::panic_any(Bomb)).unwrap();
        assert_mentions(&queue.wait().unwrap_err(), &["(not text)"]);
    });
}

#[test]
fn inside_a_callback_calls_are_errors_and_drops_come_later() {
    with_queue(|simulator, device, queue| {
        let buffer = device.alloc::<u8>(MemoryKind::Device, 1 << 20).unwrap();
        let recording_device = Device::try_from(device.clone()).unwrap();
        let (other, mapping) = (
            recording_device.alloc::<u8>(1 << 20).unwrap(),
            recording_device.va_map(None, 1).unwrap(),
        );
        let live_memory = || simulator.ask("leaks").iter().filter(|&what| what == "memory").count();
        assert_eq!(live_memory(), 3);

        let (own_queue, device, (report, reports)) =
            (queue.clone(), device.clone(), mpsc::channel());
        let callback = move || {
            let outcomes = [
                own_queue.wait(),
                own_queue.fill(&buffer, 0),
                device.info().name().map(drop),
                device.synchronize(),
                device.queue().map(drop),
                other.to_vec().map(drop),
                recording_device.queue().map(drop),
                Device::open("cuda:0").map(drop),
                mapping.unmap(),
            ];
            report.send(outcomes).unwrap();
        };
        queue.call(callback).unwrap();
        queue.wait().unwrap();
        for outcome in reports.recv().unwrap() {
            assert_mentions(&outcome.unwrap_err(), &["inside a host callback"]);
        }
        assert_eq!(live_memory(), 0);
    });
}

#[test]
fn shutting_down_releases_a_queue_that_its_own_callback_has_dropped() {
    Rig::Offload.run("", |simulator| {
        let runtime = Runtime::load().unwrap();
        let queue = runtime.devices()[0].queue().unwrap();
        let (clone, event) = (queue.clone(), queue.event().unwrap());
        simulator.ask("gate closed");
        queue.call(move || drop((clone, event))).unwrap();
        drop(queue);
        simulator.ask("gate lazy");
        // Allocating waits for the device, and releases nothing that was put off.
        drop(runtime.devices()[0].alloc::<u8>(MemoryKind::Device, 1).unwrap());
        runtime.shut_down().unwrap();
        assert_eq!(simulator.ask("leaks"), [""; 0]);
    });
}
