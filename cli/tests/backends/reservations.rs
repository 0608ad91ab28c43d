//! What reservations and events do to a GPU's driver.

use offload_rr::{Device, DeviceAddr, Error, Grid};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::simulated::{Rig, Simulator};

use crate::{launch, load};

const MIB: u64 = 1 << 20;

#[track_caller]
fn on_all(settings: &str, body: impl Fn(&Simulator, &Device, u64)) {
    for rig in Rig::ALL {
        rig.run(settings, |simulator| {
            let device = simulator.device();
            body(simulator, &device, device.va_granularity().unwrap());
        });
    }
}

#[test]
fn unmapping_waits_for_work_on_its_pages_and_for_kernels() {
    on_all("", |simulator, device, page| {
        let (program, queue) = (load(device, &simulator.suite()).unwrap(), device.queue().unwrap());
        let (space, source) = (device.va_reserve(None, page).unwrap(), device.alloc(1).unwrap());
        for is_kernel in [false, true] {
            space.map(0, page).unwrap();
            simulator.ask("gate closed");
            if is_kernel {
                launch(&queue, &program, "increment", Grid::new(1, 1), (space.addr(),)).unwrap();
            } else {
                queue.copy(&space.buffer::<u8>(0, 1).unwrap(), &source).unwrap();
            }
            simulator.assert_waits_for_the_gate(|| space.unmap(0, page).unwrap());
        }
    });
}

/// No kernel can end here, so a wait for one would hang.
#[test]
fn mapping_and_unmapping_do_not_wait_for_a_kernel_that_came_before_the_pages() {
    on_all("", |simulator, device, page| {
        let program = load(device, &simulator.suite()).unwrap();
        let [busy, other] = [(); 2].map(|()| device.queue().unwrap());
        let space = device.va_reserve(None, page).unwrap();
        simulator.ask("gate kernels-closed");
        launch(&busy, &program, "count", Grid::new(1, 1), ()).unwrap();
        space.map(0, page).unwrap();
        other.write(&space.buffer::<u8>(0, 1).unwrap(), 0, vec![1]).unwrap();
        space.unmap(0, page).unwrap();
        assert_ne!(simulator.ask("pending"), ["0"]);
        simulator.ask("gate lazy");
    });
}

#[test]
fn an_event_stands_for_the_work_before_it_only() {
    on_all("", |simulator, device, _| {
        let program = load(device, &simulator.suite()).unwrap();
        let [first, second] = [(); 2].map(|()| device.queue().unwrap());
        simulator.ask("gate kernels-closed");
        let before = first.event().unwrap();
        launch(&first, &program, "count", Grid::new(1, 1), ()).unwrap();
        let after = first.event().unwrap();
        before.wait().unwrap();
        assert!(!after.is_complete().unwrap());
        second.wait_for(&after).unwrap();
        drop(after);
        simulator.assert_waits_for_the_gate(|| second.wait().unwrap());
    });
}

#[test]
fn memory_goes_back_page_by_page_and_a_mapping_without_room_leaves_nothing() {
    on_all("total-memory 0x1000000", |_, device, _| {
        let space = device.va_reserve(None, 1 << 30).unwrap();
        space.map(0, 12 * MIB).unwrap();
        let error = space.map(12 * MIB, 8 * MIB).unwrap_err();
        assert!(matches!(&error, Error::OutOfMemory { device: name, .. } if name == device.name()));
        assert_eq!(space.mapped().len(), 1);
        space.unmap(2 * MIB, 4 * MIB).unwrap();
        let memory = device.physical_memory(8 * MIB).unwrap();
        assert!(matches!(space.map(2 * MIB, 1), Err(Error::OutOfMemory { .. })));
        drop(memory);
        space.map(12 * MIB, 8 * MIB).unwrap();
    });
}

#[test]
fn small_pages_share_one_of_the_drivers_mappings() {
    Rig::Hip.run("", |simulator| {
        let (device, page) = (simulator.device(), 4096);
        let (space, memory) =
            (device.va_reserve(None, 1 << 30).unwrap(), device.physical_memory(1).unwrap());
        simulator.ask("calls");
        space.map(0, 8 * MIB).unwrap();
        assert_eq!(simulator.ask("calls").iter().filter(|&it| it == "hipMemCreate").count(), 4);
        space.unmap(page, page).unwrap();
        assert_mentions(
            &space.map_physical(page, &memory).unwrap_err(),
            &["unmap all of the former"],
        );
        space.unmap(0, page).unwrap();
        space.unmap(2 * page, 2 * MIB - 2 * page).unwrap();
        space.map_physical(page, &memory).unwrap();
    });
}

#[test]
fn a_copy_is_only_cut_for_a_driver_that_needs_it() {
    for (settings, copies) in [("", 1), ("separate-mappings", 4)] {
        Rig::Cuda.run(settings, |simulator| {
            let space = simulator.device().va_reserve(None, 8 * MIB).unwrap();
            space.map(0, space.len()).unwrap();
            let all = space.buffer::<u8>(0, 8 << 20).unwrap();
            simulator.ask("calls");
            all.write(0, &vec![1; all.len()]).unwrap();
            let calls = simulator.ask("calls");
            assert_eq!(calls.iter().filter(|it| it.starts_with("cuMemcpy")).count(), copies);
            assert!(all.to_vec().unwrap().iter().all(|&byte| byte == 1));
        });
    }
}

#[test]
fn nothing_of_ours_blocks_the_next_page_where_the_driver_reserves_in_large_units() {
    const BASE: DeviceAddr = DeviceAddr::new(0x4000_0000_0000);
    for (settings, unit) in [("hint-unit 0x2000000", 32 * MIB), ("hint-unit 0x20000000", 512 * MIB)]
    {
        Rig::Cuda.run(&format!("{settings}; separate-mappings"), |simulator| {
            let device = simulator.device();
            for hint in [Some(BASE), None] {
                let first = device.va_map(hint, 1).unwrap();
                let at = |offset| first.addr().checked_add(offset).unwrap();
                let _next = device.va_map_exact(at(2 * MIB), 1).unwrap();
                let space = device.va_reserve(Some(at(4 * MIB)), 4 * MIB).unwrap();
                assert_eq!(space.addr(), at(4 * MIB));
                assert!(matches!(
                    device.va_map_exact(at(6 * MIB), 1),
                    Err(Error::AddressTaken { .. })
                ));
                let _last = device.va_map_exact(at(unit - 4 * MIB), 1).unwrap();
            }
            let _first = device.va_map_exact(BASE, 1).unwrap();
            let across =
                device.va_map_exact(BASE.checked_add((1 << 30) - 2 * MIB).unwrap(), 4 * MIB);
            let _near =
                device.va_map_exact(BASE.checked_add(unit - 4 * MIB).unwrap(), 2 * MIB).unwrap();
            let middle = across.as_ref().unwrap().buffer::<u8>(2 * MIB - 1, 2).unwrap();
            middle.write(0, &[1, 2]).unwrap();
            assert_eq!(middle.to_vec().unwrap(), [1, 2]);
        });
    }
}

#[test]
fn pages_work_again_after_any_one_failure_of_the_driver() {
    Rig::Cuda.run("", |simulator| {
        let device = simulator.device();
        let (space, memory) = (device.va_reserve(None, 8 * MIB).unwrap(), device.physical_memory(1).unwrap());
        let steps: [&dyn Fn() -> offload_rr::Result<()>; 3] = [
            &|| space.map(0, 4 * MIB),
            &|| space.map_physical(4 * MIB, &memory),
            &|| space.unmap(0, 6 * MIB),
        ];
        for successes in 0.. {
            simulator.ask(&format!("fail cuMemCreate,cuMemMap,cuMemSetAccess,cuMemsetD8Async,cuMemUnmap after {successes} with 999"));
            let failures = steps.iter().filter(|step| step().inspect_err(|_| step().unwrap()).is_err()).count();
            if !simulator.ask("unspent-failure").is_empty() {
                return assert!(successes >= 12, "{successes}");
            }
            assert_eq!((failures, space.mapped(), memory.addr()), (1, vec![], None));
        }
    });
}

#[test]
fn a_driver_that_cannot_reserve_still_allocates() {
    Rig::Cuda.run("fail cuMemAddressReserve after 0 with 801 for ever", |simulator| {
        let device = simulator.device();
        assert_eq!(device.upload(&[7_u8]).unwrap().to_vec().unwrap(), [7]);
        assert_mentions(&device.va_reserve(None, 1).unwrap_err(), &["cuMemAddressReserve"]);
    });
}

#[test]
fn pages_that_hip_has_half_mapped_are_reported_as_lost() {
    Rig::Hip.run("fail hipMemSetAccess after 0 with 2; expect-leaks", |simulator| {
        let space = simulator.device().va_reserve(None, 4 * MIB).unwrap();
        for _ in 0..2 {
            assert_mentions(&space.map(0, 1).unwrap_err(), &["cannot be used again"]);
        }
        space.map(2 * MIB, 1).unwrap();
        assert_mentions(&space.release().unwrap_err(), &["is leaked"]);
    });
}
