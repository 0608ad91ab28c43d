//! The device layer on a device that defers its work. The mock's problems include memory that is
//! used after its release, or released in the wrong way.
#![expect(unsafe_code, reason = "the mock's images and kernels are plain Rust")]

use std::mem;

use crate::error::Error;
use crate::model::{DeviceAddr, Grid};
use crate::testing::MockDevice;

#[test]
fn queued_work_runs_in_order_and_a_read_waits_for_it() {
    let mock = MockDevice::new();
    let device = mock.device();
    let (a, b) = (device.alloc::<u16>(3).unwrap(), device.alloc::<u16>(4).unwrap());
    let queue = device.queue().unwrap();
    queue.fill(&a, 7).unwrap();
    queue.write(&a, 1, vec![8]).unwrap();
    queue.copy(&b, &a).unwrap();
    assert_eq!(mock.queued_commands(), 3);
    assert_eq!(b.to_vec().unwrap(), [7, 8, 7, 0]);
}

#[test]
fn a_write_is_not_overtaken_by_earlier_work() {
    let device = MockDevice::new().device();
    let (buffer, queue) = (device.alloc::<u8>(2).unwrap(), device.queue().unwrap());
    queue.fill(&buffer, 1).unwrap();
    buffer.write(0, &[2]).unwrap();
    assert_eq!(buffer.to_vec().unwrap(), [2, 1]);
}

#[test]
fn every_release_waits_for_a_queue_that_was_forgotten() {
    let mock = MockDevice::new().kernel("nothing", |_, _| Ok(()));
    let device = mock.device();
    let (buffer, mapping) = (device.alloc::<u8>(1).unwrap(), device.va_map(None, 1).unwrap());
    // SAFETY: the mock runs no foreign code.
    let program = unsafe { device.load(b"image") }.unwrap();
    let unrelated = device.alloc::<u8>(1).unwrap();

    let guards: [Box<dyn Send>; 3] = [Box::new(buffer), Box::new(mapping), Box::new(program)];
    for guard in guards {
        let queue = device.queue().unwrap();
        queue.write(&unrelated, 0, vec![1]).unwrap();
        mem::forget(queue);
        drop(guard);
        assert_eq!(mock.queued_commands(), 0);
    }
    assert_eq!(mock.problems().len(), 1);
}

#[test]
fn fresh_memory_is_zero_although_the_driver_gives_garbage() {
    let device = MockDevice::new().device();
    assert_eq!(device.alloc::<u32>(2).unwrap().to_vec().unwrap(), [0, 0]);
    assert_eq!(
        device.va_map(None, 8).unwrap().buffer::<u32>(0, 2).unwrap().to_vec().unwrap(),
        [0, 0]
    );
}

#[test]
fn empty_buffers_never_reach_the_back_end() {
    let mock = MockDevice::new();
    let device = mock.device();
    let (empty, queue) = (device.upload::<u8>(&[]).unwrap(), device.queue().unwrap());
    queue.fill(&empty, 1).unwrap();
    queue.write(&empty, 0, Vec::new()).unwrap();
    queue.copy(&empty, &empty).unwrap();
    assert!(empty.to_vec().unwrap().is_empty());
    empty.free().unwrap();
    assert_eq!(mock.calls(), ["create_stream", "synchronize"]);
}

#[test]
fn a_mapping_that_lands_elsewhere_is_released() {
    let mock = MockDevice::new();
    let device = mock.device();
    let first = device.va_map(None, 1).unwrap();
    assert!(
        matches!(device.va_map_exact(first.addr(), 1), Err(Error::AddressTaken { addr, .. }) if addr == first.addr())
    );
    assert_eq!(mock.problems().len(), 1);
}

#[test]
fn memory_is_leaked_unless_a_second_wait_shows_that_all_work_has_ended() {
    for (failures, leaked) in [(1, 0), (2, 1 << 16)] {
        let mock = MockDevice::new();
        let mapping = mock.device().va_map(None, 1).unwrap();
        mock.fail_after(0, failures);
        assert_eq!(mapping.unmap().unwrap_err().to_string(), "synchronize failed: as scripted");
        assert_eq!(mock.memory_in_use(), leaked);
        mock.assert_clean();
    }
}

#[test]
fn a_device_without_va_says_so() {
    let device = MockDevice::new().without_va().device();
    assert!(!device.is_va_supported());
    assert!(matches!(
        device.va_map(Some(DeviceAddr::new(1 << 32)), 1),
        Err(Error::Unsupported { .. })
    ));
}

#[test]
fn nothing_crosses_between_devices() {
    let [here, there] =
        [(); 2].map(|()| MockDevice::new().kernel("nothing", |_, _| Ok(())).device());
    let (queue, foreign_buffer) = (here.queue().unwrap(), there.alloc::<u8>(1).unwrap());
    // SAFETY: the mock runs no foreign code.
    let [kernel, foreign_kernel] = [&here, &there]
        .map(|device| unsafe { device.load(b"image") }.unwrap().kernel("nothing").unwrap());
    // SAFETY: the mock runs no foreign code.
    let refusals = unsafe {
        [
            queue.fill(&foreign_buffer, 1),
            queue.launch(&kernel, Grid::new(1, 1), (&foreign_buffer,)),
            queue.launch(&foreign_kernel, Grid::new(1, 1), ()),
        ]
    };
    for refusal in refusals {
        assert!(refusal.unwrap_err().to_string().contains("of mock cannot be used on mock"));
    }
}
