//! Kernels on the mock, and strategies, that fail, panic or call back in.
#![expect(unsafe_code, reason = "loading and launching are unsafe on every device")]

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use offload_rr::strategy::{FreeList, Guarded, Strategy};
use offload_rr::testing::MockDevice;
use offload_rr::{
    Buffer, Device, DeviceAddr, Error, ErrorKind, Grid, KernelArgs, Queue, RecordReplay,
};
use offload_rr_test_support::assert_mentions;

/// Queues the mock's kernel. The result keeps its program, whose drop would wait.
fn launch(device: &Device, queue: &Queue, args: impl KernelArgs) -> offload_rr::Kernel {
    // SAFETY: the mock runs no foreign code.
    let kernel = unsafe { device.load(b"any") }.unwrap().kernel("kernel").unwrap();
    // SAFETY: the mock runs no foreign code.
    unsafe { queue.launch(&kernel, Grid::new(1, 1), args) }.unwrap();
    kernel
}

fn failing_mock() -> MockDevice {
    MockDevice::new().kernel_with("kernel", |_, _| Err("out of range".into()))
}

fn panic_message(test: impl FnOnce()) -> String {
    let payload = panic::catch_unwind(AssertUnwindSafe(test)).unwrap_err();
    let literal = payload.downcast_ref::<&str>().map(ToString::to_string);
    literal.or(payload.downcast_ref::<String>().cloned()).unwrap()
}

#[test]
fn a_kernels_failure_survives_the_drop_of_an_unrelated_buffer() {
    let mock = failing_mock();
    {
        let device = mock.device();
        let queue = device.queue().unwrap();
        let unrelated = device.alloc::<u8>(1).unwrap();
        let _kernel = launch(&device, &queue, ());
        drop(unrelated);
        assert_mentions(&queue.wait().unwrap_err(), &["out of range"]);
        queue.wait().and(device.synchronize()).unwrap();
    }
    mock.assert_clean();
}

#[test]
fn a_queue_hears_of_its_failure_even_if_another_call_has() {
    let device = failing_mock().device();
    let [failing, innocent] = [(); 2].map(|()| device.queue().unwrap());
    let _kernel = launch(&device, &failing, ());
    assert_mentions(&device.synchronize().unwrap_err(), &["out of range"]);
    innocent.wait().unwrap();
    assert_mentions(&failing.wait().unwrap_err(), &["out of range"]);
}

#[test]
fn a_failure_that_nobody_waits_for_is_a_problem() {
    let mock = failing_mock();
    let device = mock.device();
    let queue = device.queue().unwrap();
    let kernel = launch(&device, &queue, ());
    // The scripted failure of the first wait must not hide it either.
    mock.fail_after(0, 1);
    drop((queue, kernel, device));
    assert_mentions(&mock.problems().join("\n"), &["no wait has reported", "out of range"]);
}

#[test]
fn an_overrun_that_a_buffers_drop_finds_reaches_the_recorder() {
    let mock = MockDevice::new().kernel("kernel", |memory, args| {
        memory.write(DeviceAddr::new(args[0].to_bits() + 4), 1_u8)
    });
    let device = mock.device();
    let directory = tempfile::tempdir().unwrap();
    let strategy = Guarded::new(FreeList::new());
    let recorder = RecordReplay::builder(&device).strategy(strategy).record(&directory).unwrap();
    let buffer = recorder.alloc::<u32>(1).unwrap();
    launch(&device, &device.queue().unwrap(), (&buffer,));
    drop(buffer);
    device.synchronize().expect("the device's other users are not to blame");
    assert!(matches!(recorder.finish(), Err(Error::Overrun { .. })));
}

#[test]
fn a_kept_failure_of_the_driver_does_not_hide_a_kernels() {
    let mock = MockDevice::new().kernel_with("kernel", |_, _| Err("it has a bug".into()));
    let device = mock.device();
    let queue = device.queue().unwrap();
    let buffer = device.alloc::<u8>(1).unwrap();
    mock.fail_after(0, 1);
    drop(buffer);
    launch(&device, &queue, ());
    assert_eq!(queue.wait().unwrap_err().kind(), ErrorKind::Kernel);
}

/// Counts the calls of its `free`, which panics.
struct PanicsInFree(FreeList, Arc<AtomicUsize>);

impl Strategy for PanicsInFree {
    fn reset(&mut self, capacity: u64) {
        self.0.reset(capacity);
    }

    fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        self.0.allocate(size, align)
    }

    fn free(&mut self, _offset: u64, _size: u64) {
        self.1.fetch_add(1, Ordering::Relaxed);
        panic!("a bug in free");
    }
}

#[test]
fn a_strategy_that_has_panicked_is_not_called_again() {
    for (fails_first, message) in [(false, "a bug in free"), (true, "the test's own failure")] {
        let mock = MockDevice::new();
        let directory = tempfile::tempdir().unwrap();
        let frees = Arc::new(AtomicUsize::new(0));
        let strategy = PanicsInFree(FreeList::new(), Arc::clone(&frees));
        let recorder =
            RecordReplay::builder(&mock.device()).strategy(strategy).record(&directory).unwrap();
        let test = || {
            let _buffers = [(); 3].map(|()| recorder.alloc::<u8>(1).unwrap());
            assert!(!fails_first, "the test's own failure");
        };
        assert_eq!(panic_message(test), message);
        assert_eq!(frees.load(Ordering::Relaxed), 1);
        assert_mentions(&recorder.alloc::<u8>(1).unwrap_err(), &["strategy has panicked"]);
        recorder.finish().unwrap();
        mock.assert_clean();
    }
}

#[test]
fn a_kernels_panic_fails_the_test_whichever_call_runs_it() {
    type Ending = fn(&[Queue], Buffer<u8>);
    let endings: [(Ending, &str); 4] = [
        (|queues, _| drop(queues[0].wait()), "a bug in the kernel"),
        (|_, buffer| drop(buffer.to_vec()), "a bug in the kernel"),
        (|_, buffer| drop(buffer), "a bug in the kernel"),
        (|_, _buffer| panic!("the test's own failure"), "the test's own failure"),
    ];
    for (end, message) in endings {
        let test = || {
            let device =
                MockDevice::new().kernel("kernel", |_, _| panic!("a bug in the kernel")).device();
            let queues = [(); 3].map(|()| device.queue().unwrap());
            let buffer = device.alloc::<u8>(1).unwrap();
            let _kernels = queues.each_ref().map(|queue| launch(&device, queue, ()));
            end(&queues, buffer);
        };
        assert_eq!(panic_message(test), message);
    }
}

#[test]
fn a_kernel_that_uses_a_buffer_gets_an_error() {
    let captured = Arc::new(Mutex::new(None::<Buffer<u8>>));
    let in_kernel = Arc::clone(&captured);
    let mock = MockDevice::new().kernel("kernel", move |_, _| {
        let buffer = in_kernel.lock().unwrap().take().unwrap();
        buffer.to_vec().map(drop)
    });
    {
        let device = mock.device();
        *captured.lock().unwrap() = Some(device.alloc(1).unwrap());
        let queue = device.queue().unwrap();
        let _kernel = launch(&device, &queue, ());
        assert_mentions(&queue.wait().unwrap_err(), &["cannot be used inside", "mock's kernel"]);
    }
    mock.assert_clean();
}

#[test]
fn a_kernel_that_uses_its_mock_panics() {
    let mock = MockDevice::new();
    let in_kernel = mock.clone();
    let device = mock
        .kernel("kernel", move |_, _| {
            drop(in_kernel.log());
            Ok(())
        })
        .device();
    let message = panic_message(|| drop(launch(&device, &device.queue().unwrap(), ())));
    assert_mentions(&message, &["cannot be used inside one of its kernels"]);
}
