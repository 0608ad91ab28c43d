//! Initialisation, platforms and devices.

use offload_rr::Dim3;
use offload_rr::ol::{Abi, DeviceInfo, DeviceType, FpCapabilities, PlatformBackend, Runtime};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::simulated::{Rig, built};

use crate::device;

/// Makes all 29 queries, and returns the answers that the patch renumbers.
fn answers_from_19_on(info: &DeviceInfo) -> ([FpCapabilities; 3], [u32; 7]) {
    let texts =
        [info.name(), info.product_name(), info.uid(), info.vendor(), info.driver_version()];
    assert!(
        texts
            .iter()
            .all(|text| text.as_ref().is_ok_and(|text| !text.is_empty() && !text.contains('\0'))),
        "{texts:?}"
    );
    let counts = [
        info.vendor_id(),
        info.max_work_group_size(),
        info.max_work_size(),
        info.compute_units(),
        info.max_clock_frequency(),
        info.memory_clock_rate(),
        info.address_bits(),
    ];
    let sizes = [
        info.max_allocation_size(),
        info.global_memory_size(),
        info.work_group_local_memory_size(),
    ];
    let shapes = [info.max_work_group_size_per_dimension(), info.max_work_size_per_dimension()];
    assert!(
        counts.iter().all(Result::is_ok)
            && sizes.iter().all(Result::is_ok)
            && shapes.iter().all(Result::is_ok)
    );
    assert!(info.device_type().is_ok() && info.platform().is_ok());
    let widths = [
        info.native_vector_width_char(),
        info.native_vector_width_short(),
        info.native_vector_width_int(),
        info.native_vector_width_long(),
        info.native_vector_width_float(),
        info.native_vector_width_double(),
        info.native_vector_width_half(),
    ];
    (
        [info.single_fp_config(), info.double_fp_config(), info.half_fp_config()]
            .map(Result::unwrap),
        widths.map(Result::unwrap),
    )
}

#[test]
fn every_query_has_the_same_answer_with_each_abi() {
    for (rig, abi) in
        [(Rig::Offload, Abi::V22), (Rig::Patched, Abi::V22WithVa), (Rig::Offload23, Abi::V23)]
    {
        rig.run("", |_| {
            let device = device();
            assert_eq!(device.runtime().abi(), abi);

            for info in [device.info(), device.runtime().host_info()] {
                let (floats, widths) = answers_from_19_on(&info);
                assert_eq!(
                    (floats.map(|it| it.bits()), widths),
                    ([0x7f, 0x7f, 0], [1, 1, 1, 1, 1, 1, 0])
                );
                let has = |flags| floats[0].contains(FpCapabilities::FMA | flags);
                assert!(has(FpCapabilities::DENORM) && !has(FpCapabilities::SOFT_FLOAT));
            }
            let info = device.info();
            assert_eq!(
                (info.name().unwrap(), info.global_memory_size().unwrap()),
                ("Simulated GPU 0".to_owned(), 4 << 30)
            );
            assert_eq!(
                info.max_work_group_size_per_dimension().unwrap(),
                Dim3 { x: 1024, y: 1024, z: 64 }
            );
        });
    }
}

#[test]
fn the_virtual_host_device_is_not_among_the_devices() {
    Rig::Offload.run("devices 2", |_| {
        let runtime = Runtime::load().unwrap();
        let types: Vec<_> =
            runtime.devices().iter().map(|device| device.info().device_type().unwrap()).collect();
        assert_eq!(types, [DeviceType::Gpu; 2]);
        let [platform] = &runtime.platforms().unwrap()[..] else {
            panic!("both devices are on one platform")
        };
        assert_eq!(
            (platform.backend().unwrap(), platform.name().unwrap()),
            (PlatformBackend::Cuda, "CUDA".to_owned())
        );
        assert!(platform.vendor().is_ok() && platform.version().is_ok());
        assert_eq!(runtime.host_info().device_type().unwrap(), DeviceType::Host);
        assert_eq!(
            runtime.host_info().platform().unwrap().backend().unwrap(),
            PlatformBackend::Host
        );
    });
    Rig::Offload.run("devices 0", |_| assert_eq!(Runtime::load().unwrap().devices(), []));
}

#[test]
fn the_library_stays_up_while_anything_of_it_is_left_and_can_start_again() {
    Rig::Offload.run("", |simulator| {
        for _ in 0..3 {
            let queue = device().queue().unwrap();
            assert_eq!(queue.device().runtime(), &Runtime::load().unwrap());
            Runtime::load().unwrap().shut_down().unwrap();
            assert!(
                queue.is_idle().unwrap() && simulator.ask("leaks").contains(&"context".to_owned())
            );
            drop(queue);
            assert!(simulator.ask("leaks").is_empty());
        }
    });
}

#[test]
fn a_development_build_opens_once_its_abi_is_named() {
    Rig::Offload.run("", |_| {
        // SAFETY: the library is the tests' own, and has that ABI.
        let (unnamed, named) = unsafe {
            (Runtime::open(built("patch")), Runtime::open_as(built("patch"), Abi::V22WithVa))
        };
        assert_mentions(&unnamed.unwrap_err(), &["22.0git", "open_as"]);
        assert!(named.unwrap().devices()[0].is_va_supported().unwrap());
    });
}
