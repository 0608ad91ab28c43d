//! Getting recorded addresses back, from each kind of driver that NVIDIA's documents allow for.

use offload_rr::{DeviceAddr, Error, RecordReplay};
use offload_rr_test_support::simulated::{CHOOSY_DRIVERS, Rig};

use crate::command::replay;
use crate::{first_launch, load, record};

const MIB: u64 = 1 << 20;
const BASE: u64 = 0x4000_0000_0000;

#[test]
fn any_page_can_be_mapped_even_if_the_driver_reserves_in_larger_units() {
    for settings in ["hint-unit 0x2000000", "hint-unit 0x20000000"] {
        Rig::Cuda.run(settings, |simulator| {
            let device = simulator.device();
            let map = |offset| device.va_map_exact(DeviceAddr::new(BASE + offset * MIB), 1);
            let [first, second, third] = [6, 8, 2].map(|offset| map(offset).unwrap());
            assert!(matches!(map(8), Err(Error::AddressTaken { .. })));

            // They share a reservation, which has to outlast the one that made it.
            second.buffer(0, 1).unwrap().write(0, &[7_u8]).unwrap();
            first.unmap().unwrap();
            drop((third, map(6).unwrap()));
            assert_eq!(second.buffer::<u8>(0, 1).unwrap().to_vec().unwrap(), [7]);
        });
    }
}

#[test]
fn spans_that_lie_near_each_other_come_back_at_their_addresses() {
    for (rig, settings) in
        [Rig::Cuda, Rig::Offload].into_iter().flat_map(|rig| CHOOSY_DRIVERS.map(|it| (rig, it)))
    {
        rig.run(settings, |simulator| {
            let (device, directory) = (simulator.device(), tempfile::tempdir().unwrap());
            let recorder =
                RecordReplay::builder(&device).memory_size(200 * MIB).record(&directory).unwrap();
            // The buffers in between are freed, which leaves spans within a unit, across two, and apart.
            let (mut nodes, mut spacers) = (Vec::<offload_rr::Buffer<u64>>::new(), Vec::new());
            for gap in [6, 6, 19, 30, 70] {
                spacers.push(recorder.alloc::<u8>(gap << 20).unwrap());
                let next = nodes.last().map_or(0, |node| node.addr().get());
                nodes.push(recorder.upload(&[next, 1]).unwrap());
            }
            let sum = recorder.alloc::<i64>(1).unwrap();
            drop(spacers);
            record(
                &recorder,
                &load(&device, &simulator.suite()).unwrap(),
                "sum_list",
                (&nodes[4], &sum),
            )
            .unwrap();
            recorder.finish().unwrap();

            let finished =
                replay(&directory, &["--verify", "--json", "--relocate", "never"]).exits(0);
            let placements = finished.json()[0]["placements"].as_array().unwrap().clone();
            assert!(
                placements.len() == 5 && placements.iter().all(|it| it["step"] == "va_map"),
                "{placements:#?}"
            );

            // In this process, the simulator also sees that every reservation is freed again.
            let mut here =
                RecordReplay::builder(&device).replay(&first_launch(&directory)).unwrap();
            // SAFETY: the image is the suite's.
            unsafe { here.repeat(1) }.unwrap();
            assert!(here.verify().unwrap().is_match() && here.moved_pointers().total() == 0);
        });
    }
}
