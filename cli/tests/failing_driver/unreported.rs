//! A failure that only a drop has seen reaches the next wait.

use offload_rr::ol::{self, MemoryKind, Runtime};
use offload_rr::{Buffer, Device, Queue, RecordReplay, Result};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::simulated::Rig;

use crate::{WAITS, data};

/// The next wait, of whichever kind, reports a kernel's fault, and no later one does.
fn fault_once() -> String {
    format!("fail {WAITS} after 0 with 700")
}

#[track_caller]
fn assert_is_the_fault(waited: Result<()>) {
    assert_mentions(&waited.unwrap_err(), &["illegal memory access"]);
}

#[test]
fn on_every_back_end_whatever_is_dropped_and_however_one_waits() {
    type Wait = fn(&Device, &Queue, &Buffer<u8>) -> Result<()>;
    let waits: [Wait; 3] = [
        |_, queue, _| queue.wait(),
        |device, _, _| device.synchronize(),
        |_, _, buffer| buffer.to_vec().map(drop),
    ];
    for rig in Rig::ALL {
        rig.run("", |simulator| {
            let device = simulator.device();
            let buffer = device.alloc::<u8>(4).unwrap();
            let directory = tempfile::tempdir().unwrap();
            let recorder =
                RecordReplay::builder(&device).memory_size(1 << 20).record(&directory).unwrap();
            for wait in waits {
                let guards: [Box<dyn Send>; 4] = [
                    Box::new(device.alloc::<u8>(1).unwrap()),
                    Box::new(device.va_map(None, 1).unwrap()),
                    Box::new(recorder.alloc::<u8>(1).unwrap()),
                    // SAFETY: the image is the tests' own.
                    Box::new(unsafe { device.load(&simulator.suite()) }.unwrap()),
                ];
                for guard in guards {
                    let queue = device.queue().unwrap();
                    queue.fill(&buffer, 1).unwrap();
                    simulator.ask(&fault_once());
                    drop(guard);
                    assert_is_the_fault(wait(&device, &queue, &buffer));
                    device.synchronize().unwrap();
                }
                let [dropped, other] = [(); 2].map(|()| device.queue().unwrap());
                dropped.fill(&buffer, 1).unwrap();
                simulator.ask(&fault_once());
                drop(dropped);
                assert_is_the_fault(wait(&device, &other, &buffer));
            }
        });
    }
}

#[test]
fn in_ol_and_between_ol_and_the_device_layer() {
    type Wait<'a> = &'a dyn Fn(&ol::Queue) -> Result<()>;
    for rig in [Rig::Offload, Rig::Offload23] {
        rig.run("", |simulator| {
            let device = Runtime::load().unwrap().devices().remove(0);
            let converted = Device::try_from(&device).unwrap();
            let new_buffer = || device.alloc::<u8>(MemoryKind::Device, data().len()).unwrap();
            let buffer = new_buffer();
            let waits: [Wait<'_>; 5] = [
                &ol::Queue::wait,
                &|queue| queue.event()?.wait(),
                &|queue| queue.start_read(&buffer, 0, data())?.wait().map(drop),
                &|_| device.synchronize(),
                &|_| converted.synchronize(),
            ];
            for wait in waits {
                let unrelated = new_buffer();
                let queue = device.queue().unwrap();
                queue.fill(&buffer, 1).unwrap();
                simulator.ask(&fault_once());
                drop(unrelated);
                assert_is_the_fault(wait(&queue));

                let queue = device.queue().unwrap();
                let transfer = queue.start_write(&buffer, 0, data()).unwrap();
                simulator.ask(&fault_once());
                drop(transfer);
                assert_is_the_fault(wait(&queue));
                device.synchronize().unwrap();
            }
        });
    }
}
