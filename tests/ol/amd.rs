//! The ways round the AMD plugin's faults, on a library that poses as it.

use offload_rr::ol::{Device, MemoryKind, PlatformBackend, Queue};
use offload_rr_test_support::simulated::{Rig, Simulator};

use crate::{contents, device};

#[track_caller]
fn on_amd(body: impl FnOnce(&Simulator, &Device, &Queue)) {
    Rig::Patched.run_with("", &[("OFFLOAD_RR_SIMULATED_AMD", "1")], |simulator| {
        let device = device();
        assert_eq!(device.info().platform().unwrap().backend().unwrap(), PlatformBackend::AmdGpu);
        body(simulator, &device, &device.queue().unwrap());
    });
}

#[test]
fn fills_of_any_size_and_alignment_are_exact() {
    on_amd(|_, device, queue| {
        let wide = device.alloc::<[u8; 3]>(MemoryKind::Device, 2_000_001).unwrap();
        queue.fill(&wide, [1, 2, 3]).unwrap();
        assert!(contents(queue, &wide).iter().all(|&element| element == [1, 2, 3]));

        let device = offload_rr::Device::try_from(device.clone()).unwrap();
        let (mapping, queue) = (device.va_map(None, 32).unwrap(), device.queue().unwrap());
        let whole = mapping.buffer::<u8>(0, 32).unwrap();
        for (offset, pairs) in (0..4).flat_map(|offset| (1..8).map(move |pairs| (offset, pairs))) {
            queue.fill(&whole, 0).unwrap();
            queue.fill(&mapping.buffer(offset, pairs).unwrap(), [1_u8, 2]).unwrap();
            let mut expected =
                [vec![0; usize::try_from(offset).unwrap()], [1, 2].repeat(pairs)].concat();
            expected.resize(32, 0);
            assert_eq!(whole.to_vec().unwrap(), expected);
        }
    });
}

#[test]
fn an_event_is_complete_only_once_its_work_has_run() {
    on_amd(|simulator, device, queue| {
        let buffer = device.alloc::<u32>(MemoryKind::Device, 1).unwrap();
        simulator.ask("gate closed");
        queue.fill(&buffer, 1).unwrap();
        let event = queue.event().unwrap();
        assert!(!event.is_complete().unwrap());
        simulator.ask("gate lazy");
        queue.wait().unwrap();
        event.wait().unwrap();
        assert!(event.is_complete().unwrap());
    });
}

#[test]
fn a_large_copy_waits_for_its_queue_without_the_lock() {
    on_amd(|simulator, device, queue| {
        let [from, to] =
            [(); 2].map(|()| device.alloc::<u32>(MemoryKind::Device, 1_500_000).unwrap());
        simulator.ask("gate closed");
        queue.fill(&from, 9).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| queue.copy(&to, &from).unwrap());
            // A copy that does not wait gets this long to show it. One that waits cannot fail.
            std::thread::sleep(std::time::Duration::from_millis(30));
            simulator.ask("gate lazy");
        });
        assert!(contents(queue, &to).iter().all(|&element| element == 9));
    });
}
