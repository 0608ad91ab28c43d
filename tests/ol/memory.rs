//! Allocations, mappings, registration and copies.

use std::mem;

use offload_rr::ol::{MemoryKind, Runtime};
use offload_rr::{DeviceAddr, Error};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::simulated::Rig;

use crate::{contents, device, with_any_queue, with_queue};

#[test]
fn each_kind_of_memory_starts_zeroed_and_is_known_to_the_library() {
    with_any_queue(|device, queue| {
        for kind in [MemoryKind::Device, MemoryKind::Host, MemoryKind::Managed] {
            let buffer = device.alloc::<u32>(kind, 3).unwrap();
            queue.write(&buffer, 1, &[7]).unwrap();
            assert_eq!(contents(queue, &buffer), [0, 7, 0]);

            let at = |offset| {
                device.runtime().allocation_at(buffer.addr().checked_add(offset).unwrap()).unwrap()
            };
            let info = at(11).unwrap();
            assert_eq!(
                (&info.device, info.addr, info.len, info.kind),
                (device, buffer.addr(), 12, kind)
            );
            assert_eq!(at(12), None);
            buffer.free().unwrap();
        }
        for addr in [0, u64::MAX << 12, u64::MAX << 13] {
            assert_eq!(device.runtime().allocation_at(DeviceAddr::new(addr)).unwrap(), None);
        }
    });
}

#[test]
fn impossible_sizes_are_errors_even_without_the_librarys_validation() {
    Rig::Offload.run_with("", &[("OFFLOAD_DISABLE_VALIDATION", "1")], |_| {
        let alloc = |len| device().alloc::<u8>(MemoryKind::Device, len).unwrap_err();
        assert_mentions(&alloc(0), &["0 bytes"]);
        for len in [5 << 30, usize::MAX] {
            assert!(matches!(alloc(len), Error::OutOfMemory { total: 0x1_0000_0000, .. }));
        }
        assert_mentions(&device().register(Vec::<u8>::new()).unwrap_err(), &["0 bytes"]);
    });
}

#[test]
fn copies_are_checked_against_their_buffers() {
    with_any_queue(|device, queue| {
        let [small, large] =
            [2, 3].map(|len| device.alloc::<u16>(MemoryKind::Device, len).unwrap());
        for outcome in [
            queue.write(&small, 1, &[0; 2]),
            queue.read(&small, 3, &mut []),
            queue.start_write(&small, 0, vec![0; 3]).map(drop),
            queue.start_read(&small, 2, vec![0]).map(drop),
            queue.copy(&small, &large),
        ] {
            assert!(matches!(outcome, Err(Error::OutOfBounds { size: 4, .. })), "{outcome:?}");
        }
        assert_mentions(&queue.copy(&small, &small).unwrap_err(), &["overlaps"]);
        queue.write(&small, 2, &[]).unwrap();
    });
}

#[test]
fn a_fill_takes_a_pattern_of_any_size() {
    fn check<const N: usize>(queue: &offload_rr::ol::Queue)
    where
        [u8; N]: bytemuck::Pod,
    {
        let pattern: [u8; N] = std::array::from_fn(|index| u8::try_from(index + 1).unwrap());
        let buffer = queue.device().alloc(MemoryKind::Device, 5).unwrap();
        queue.fill(&buffer, pattern).unwrap();
        assert_eq!(contents(queue, &buffer), [pattern; 5]);
    }
    with_any_queue(|_, queue| {
        for check in
            [check::<1>, check::<2>, check::<3>, check::<4>, check::<6>, check::<8>, check::<24>]
        {
            check(queue);
        }
    });
}

#[test]
fn a_transfer_owns_its_memory_and_may_be_forgotten() {
    with_queue(|simulator, device, queue| {
        let data: Vec<u32> = (0..2_500_000).collect();
        let buffer = device.alloc(MemoryKind::Device, data.len()).unwrap();
        let sent = queue.start_write(&buffer, 0, data.clone()).unwrap();
        assert_eq!(simulator.ask("pending"), ["1"], "the last piece is still to be copied");
        drop(sent);
        assert!(queue.start_read(&buffer, 0, vec![0; data.len()]).unwrap().wait().unwrap() == data);
    });
    Rig::Offload.run("devices 1", |simulator| {
        let (buffer, queue) =
            (device().alloc(MemoryKind::Device, 2).unwrap(), device().queue().unwrap());
        mem::forget(queue.start_write(&buffer, 0, vec![1_u8, 2]).unwrap());
        assert_eq!(contents(&queue, &buffer), [1, 2]);
        simulator.ask("expect-leaks");
    });
}

#[test]
fn registered_memory_is_a_slice_between_transfers() {
    with_any_queue(|device, queue| {
        let buffer = device.alloc(MemoryKind::Device, 3).unwrap();
        let mut host = device.register(vec![1_i64, 2, 3]).unwrap();
        host[0] = 9;
        let host = queue.start_write(&buffer, 0, host).unwrap().wait().unwrap();
        queue.write(&buffer, 2, &[7]).unwrap();
        let host = queue.start_read(&buffer, 0, host).unwrap().wait().unwrap();
        assert_ne!(host.device_addr().get(), 0);
        assert_eq!(host.unregister().unwrap(), [9, 2, 7]);
    });
    Rig::Patched.run("", |_| {
        assert_mentions(&device().register(vec![0_u8]).unwrap_err(), &["lacks `olMemRegister`"]);
    });
}

#[test]
fn a_copy_may_go_to_another_device_and_nothing_else_may() {
    Rig::Offload.run("devices 2", |_| {
        let devices = Runtime::load().unwrap().devices();
        let [here, there] =
            [0, 1].map(|index| devices[index].alloc::<u8>(MemoryKind::Device, 2).unwrap());
        let [queue, other_queue] = [0, 1].map(|index| devices[index].queue().unwrap());
        queue.fill(&here, 4).unwrap();
        queue.copy(&there, &here).unwrap();
        assert_eq!(contents(&other_queue, &there), [4, 4]);
        for outcome in [
            queue.fill(&there, 0),
            queue.write(&there, 0, &[0]),
            queue.copy(&here, &there),
            queue.wait_for([&other_queue.event().unwrap()]),
        ] {
            assert_mentions(&outcome.unwrap_err(), &["of offload:1 cannot be used on offload:0"]);
        }
    });
}

#[test]
fn a_stock_library_has_no_mapping_and_query_19_is_not_taken_for_it() {
    with_queue(|_, device, _| {
        assert!(!device.is_va_supported().unwrap());
        assert_mentions(
            &device.va_map::<u8>(None, 1).unwrap_err(),
            &["lacks `olMemVAMap`", "offload_rr::Device"],
        );
    });
}

#[test]
fn the_patchs_quirks_do_not_show() {
    Rig::Patched.run("", |_| {
        let (device, wanted) = (device(), DeviceAddr::new(0x3000_0000_0000));
        assert!(device.is_va_supported().unwrap(), "although the query goes unanswered");
        let mappings = [Some(wanted), Some(wanted), None, None, Some(DeviceAddr::new(0))]
            .map(|hint| device.va_map::<u32>(hint, 1).unwrap());
        assert_eq!((mappings[0].addr(), mappings[0].len()), (wanted, 1 << 19));
        assert!(mappings[1..].iter().all(|mapping| mapping.addr() != wanted));
        assert!(contents(&device.queue().unwrap(), &mappings[2]).iter().all(|&word| word == 0));
        assert_mentions(&device.va_map::<u8>(None, 0).unwrap_err(), &["0 bytes"]);
    });
}

#[test]
fn the_patchs_answer_is_believed_if_it_gives_one() {
    for (answer, is_supported) in [("0", false), ("1", true)] {
        Rig::Patched.run_with("", &[("OFFLOAD_RR_SIMULATED_VA_ANSWER", answer)], |_| {
            assert_eq!(device().is_va_supported().unwrap(), is_supported);
        });
    }
    Rig::Patched.run("fail cuMemGetAllocationGranularity after 0 with 801", |_| {
        assert!(!device().is_va_supported().unwrap());
    });
}

#[test]
fn a_global_is_filled_wherever_it_starts() {
    with_queue(|simulator, device, queue| {
        let source = r#"asm(".data; .balign 4; .byte 0; .globl odd; .type odd, %object; .size odd, 8; odd: .zero 8");"#;
        let program = crate::load(device, &simulator.rig.relabel(&compile(source, &[])));
        let odd = program.global::<[u8; 4]>("odd").unwrap();
        assert_eq!(odd.addr().get() % 4, 1);
        queue.fill(&odd, [1, 2, 3, 4]).unwrap();
        assert_eq!(contents(queue, &odd), [[1, 2, 3, 4]; 2]);
    });
}
