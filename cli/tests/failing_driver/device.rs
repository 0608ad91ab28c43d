//! The calls of the device layer and of a recorder.

use offload_rr::{Buffer, Grid, Queue, RecordReplay};
use offload_rr_test_support::simulated::{Rig, Simulator};

use crate::{DATA_LEN, Trials, data, image};

/// Runs `body` on each rig, with a queue and a buffer to write to.
#[track_caller]
pub(crate) fn on_each_rig(body: impl Fn(&Simulator, &Trials<'_>, &Queue, &Buffer<u8>)) {
    for rig in Rig::ALL {
        rig.run("", |simulator| {
            let device = simulator.device();
            let queue = device.queue().unwrap();
            let target = device.alloc::<u8>(DATA_LEN).unwrap();
            let trials = Trials {
                simulator,
                synchronize: &|| device.synchronize().and(queue.wait()),
                read_target: &|| target.to_vec().unwrap(),
            };
            body(simulator, &trials, &queue, &target);
        });
    }
}

#[test]
fn no_copy_outlives_its_memory() {
    on_each_rig(|_, trials, queue, target| {
        let device = queue.device();
        let new_buffer = || device.upload(&data()).unwrap();
        trials.run("read", data, |mut to| target.read(0, &mut to));
        trials.run("to_vec", || (), |()| target.to_vec().map(drop));
        trials.run("write", data, |from| target.write(0, &from));
        trials.run("upload", data, |from| device.upload(&from)?.free());
        trials.run("a queued write", data, |from| queue.write(target, 0, from));
        trials.run("a queued fill", new_buffer, |to| queue.fill(&to, 1));
        trials.run("a queued copy", new_buffer, |from| queue.copy(target, &from));
        trials.run("a wait", data, |from| queue.write(target, 0, from).and_then(|()| queue.wait()));
        trials.run_for_memory(
            "a queue's drop",
            || device.queue().unwrap(),
            |it| it.write(target, 0, data()),
        );
    });
}

#[test]
fn no_work_outlives_a_mapping_or_a_program() {
    on_each_rig(|simulator, trials, queue, target| {
        let device = queue.device();
        trials.run("va_map", || (), |()| device.va_map(None, 1).map(drop));
        let new_mapping = || device.va_map(None, 1).unwrap();
        trials.run("unmap", new_mapping, |mapping| {
            let filled = queue.fill(&mapping.buffer::<u32>(0, 100)?, 1);
            mapping.unmap().and(filled)
        });

        let image = image(simulator);
        // SAFETY: the image is the tests' own.
        let load = || unsafe { device.load(&image) };
        let launch = || {
            let kernel = load().unwrap().kernel("increment").unwrap();
            let counter = target.slice(..4).unwrap().cast::<i32>().unwrap();
            counter.write(0, &[0]).unwrap();
            // SAFETY: these are the arguments that the kernel declares.
            unsafe { queue.launch(&kernel, Grid::new(1, 1), (&counter,)) }.unwrap();
            kernel
        };
        trials.run_with_images("unloading", launch, |kernel| {
            drop(kernel);
            Ok(())
        });
        trials.run_with_images("load", || (), |()| load()?.global::<i32>("counter").map(drop));
    });
}

#[test]
fn no_work_outlives_a_reservations_pages_or_an_event() {
    on_each_rig(|_, trials, queue, target| {
        let device = queue.device();
        let reserve =
            || (device.va_reserve(None, 1 << 30).unwrap(), device.physical_memory(1).unwrap());
        trials.run("map", reserve, |(space, memory)| {
            space.map_physical(0, &memory).and(space.map(memory.len(), 1))
        });
        let with_pages = || {
            let (space, memory) = reserve();
            space.map_physical(0, &memory).and(space.map(memory.len(), 1)).unwrap();
            (space, memory.len())
        };
        trials.run("unmapping pages", with_pages, |(space, page)| {
            let copied = queue.copy(target, &space.buffer(page - 1, 2)?);
            space.unmap(0, 2 * page).and(copied).and(space.release())
        });
        trials.run("an event", data, |from| {
            queue.write(target, 0, from)?;
            let event = queue.event()?;
            queue.wait_for(&event).and(event.wait())
        });
    });
}

#[test]
fn no_work_outlives_a_recorder() {
    on_each_rig(|_, trials, queue, _| {
        let device = queue.device();
        let new_recorder = || {
            let directory = tempfile::tempdir().unwrap();
            let recorder = RecordReplay::builder(device).memory_size(1 << 20).record(&directory);
            (recorder.unwrap(), directory)
        };
        let (recorder, _directory) = new_recorder();
        trials.run("a recorder's buffer", data, |from| recorder.upload(&from)?.free());
        trials.run("finish", new_recorder, |(recorder, _directory)| recorder.finish().map(drop));
    });
}
