//! The calls of `ol`, on the real liboffload.

use offload_rr::Grid;
use offload_rr::ol::{Args, Buffer, Device, MemoryKind, Runtime};
use offload_rr_test_support::simulated::{Rig, Simulator};

use crate::{DATA_LEN, Trials, data, image};

fn new_buffer(device: &Device) -> Buffer<u8> {
    device.alloc(MemoryKind::Device, DATA_LEN).unwrap()
}

/// Runs `body` on each release, with two devices and a buffer of the first to write to.
#[track_caller]
fn on_each_release(body: impl Fn(&Simulator, &Trials<'_>, &[Device], &Buffer<u8>)) {
    for rig in [Rig::Offload, Rig::Offload23] {
        rig.run("devices 2", |simulator| {
            let devices = &Runtime::load().unwrap().devices()[..2];
            let target = new_buffer(&devices[0]);
            let read_target = || {
                let mut content = data();
                devices[0].queue().unwrap().read(&target, 0, &mut content).unwrap();
                content
            };
            let synchronize = || devices[0].synchronize().and(devices[1].synchronize());
            let trials = Trials { simulator, synchronize: &synchronize, read_target: &read_target };
            body(simulator, &trials, devices, &target);
        });
    }
}

#[test]
fn no_copy_outlives_its_memory() {
    on_each_release(|_, trials, devices, target| {
        let here = &devices[0];
        let queue = here.queue().unwrap();
        // The queue remembers what the waits between two trials have seen.
        let fresh = || queue.wait().or_else(|_| queue.wait()).map(|()| data()).unwrap();
        trials.run("read", fresh, |mut to| queue.read(target, 0, &mut to));
        trials.run("write", fresh, |from| queue.write(target, 0, &from));
        trials.run("start_read", fresh, |to| queue.start_read(target, 0, to)?.wait().map(drop));
        trials.run("start_write", fresh, |from| queue.start_write(target, 0, from).map(drop));
        trials.run("register", fresh, |to| {
            queue.start_read(target, 0, here.register(to)?)?.wait()?.unregister().map(drop)
        });
        trials.run("alloc", || (), |()| here.alloc::<u8>(MemoryKind::Device, DATA_LEN)?.free());
        trials.run("fill", || new_buffer(here), |to| queue.fill(&to, 1));
        trials.run("copy", || new_buffer(here), |from| queue.copy(target, &from));
        trials.run("call", fresh, |owned| queue.call(move || drop(owned)).and(queue.wait()));
        trials.run("event", fresh, |_| queue.fill(target, 7).and(queue.event()?.wait()));
        trials.run("wait_for", fresh, |_| queue.wait_for([&queue.event()?]));
        let new_queue = || here.queue().unwrap();
        trials.run_for_memory("a queue's drop", new_queue, |queue| {
            queue.read(target, 0, &mut data())
        });
    });
}

#[test]
fn a_copy_to_another_device_keeps_its_destination() {
    on_each_release(|_, trials, devices, _| {
        // liboffload keeps smaller allocations in a pool, where the simulator would not see them go.
        let large = |device: &Device| device.alloc::<u8>(MemoryKind::Device, 1 << 20).unwrap();
        let from = large(&devices[0]);
        let queue = devices[0].queue().unwrap();
        let destination = || {
            queue.wait().or_else(|_| queue.wait()).unwrap();
            large(&devices[1])
        };
        trials.run("copy", destination, |to| queue.copy(&to, &from));
    });
}

#[test]
fn no_work_outlives_a_program() {
    on_each_release(|simulator, trials, devices, _| {
        let image = image(simulator);
        let queue = devices[0].queue().unwrap();
        let launch = || {
            // SAFETY: the image is the tests' own, and its kernel takes no arguments.
            unsafe {
                let kernel = devices[0].load(&image).unwrap().kernel("count").unwrap();
                queue.launch(&kernel, Grid::new(1, 1), &Args::new()).unwrap();
                kernel
            }
        };
        trials.run_with_images("unloading", launch, |kernel| {
            drop(kernel);
            Ok(())
        });
    });
}
