//! Queues, events, and what waits for them.

use offload_rr::ol::MemoryKind;
use offload_rr_test_support::assert_mentions;

use crate::{contents, load, with_queue};

#[test]
fn an_event_orders_one_queue_after_another() {
    with_queue(|simulator, device, producer| {
        let [source, copy] = [(); 2].map(|()| device.alloc::<u8>(MemoryKind::Device, 1).unwrap());
        let consumer = device.queue().unwrap();
        simulator.ask("gate closed");
        producer.fill(&source, 5).unwrap();
        let filled = producer.event().unwrap();
        consumer.wait_for([&filled]).unwrap();
        consumer.wait_for([]).unwrap();
        consumer.copy(&copy, &source).unwrap();
        assert!(!filled.is_complete().unwrap() && !consumer.is_idle().unwrap());
        simulator.ask("gate lazy");
        assert_eq!(contents(&consumer, &copy), [5]);
        assert!(filled.is_complete().unwrap());
    });
}

#[test]
fn an_event_outlives_its_queues_other_handles() {
    with_queue(|simulator, device, _| {
        let (buffer, queue) =
            (device.alloc::<u8>(MemoryKind::Device, 1).unwrap(), device.queue().unwrap());
        simulator.ask("gate closed");
        queue.fill(&buffer, 1).unwrap();
        let event = queue.event().unwrap();
        drop(queue);
        assert!(!event.is_complete().unwrap());
        simulator.assert_waits_for_the_gate(|| event.wait().unwrap());
    });
}

#[test]
fn every_release_waits_for_work_on_any_queue() {
    with_queue(|simulator, device, queue| {
        let buffer = device.alloc::<u8>(MemoryKind::Device, 1).unwrap();
        // Small allocations go back to liboffload's pool, with no call to the driver that would wait.
        let guards: [Box<dyn Send>; 3] = [
            Box::new(device.alloc::<u8>(MemoryKind::Device, 1).unwrap()),
            Box::new(load(device, &simulator.suite())),
            Box::new(device.register(vec![0_u8]).unwrap()),
        ];
        for guard in guards {
            simulator.ask("gate closed");
            queue.fill(&buffer, 1).unwrap();
            simulator.assert_waits_for_the_gate(|| drop(guard));
        }
        simulator.ask("gate closed");
        let last = device.queue().unwrap();
        last.fill(&buffer, 1).unwrap();
        simulator.assert_waits_for_the_gate(|| drop(last));
    });
}

#[test]
fn a_long_backlog_is_waited_for_before_the_driver_would_block() {
    with_queue(|simulator, device, queue| {
        let buffer = device.alloc::<u8>(MemoryKind::Device, 1).unwrap();
        (0..2000).for_each(|_| queue.fill(&buffer, 1).unwrap());
        assert!(simulator.ask("pending")[0].parse::<u32>().unwrap() <= 512);
    });
}

#[test]
fn a_failure_of_queued_work_is_reported_by_the_wait() {
    with_queue(|simulator, device, queue| {
        let buffer = device.alloc::<u8>(MemoryKind::Device, 1).unwrap();
        queue.fill(&buffer, 1).unwrap();
        simulator.ask("fail cuStreamQuery after 0 with 700");
        assert_mentions(&queue.wait().unwrap_err(), &["Queue", "illegal memory access"]);
    });
}

#[test]
fn a_failure_that_a_drop_has_seen_still_reaches_its_queue() {
    with_queue(|simulator, device, queue| {
        let [filled, unrelated] =
            [(); 2].map(|()| device.alloc::<u8>(MemoryKind::Device, 1).unwrap());
        queue.fill(&filled, 1).unwrap();
        simulator.ask("fail cuStreamQuery after 0 with 700");
        drop(unrelated);
        assert_mentions(&queue.wait().unwrap_err(), &["illegal memory access"]);
        queue.wait().unwrap();
    });
}

#[test]
fn wide_fills_do_not_flood_the_driver() {
    with_queue(|simulator, device, queue| {
        let buffer = device.alloc::<[u32; 256]>(MemoryKind::Device, 1).unwrap();
        for _ in 0..5 {
            queue.fill(&buffer, [7; 256]).unwrap();
        }
        assert_eq!(simulator.ask("pending"), ["256"]);
    });
}
