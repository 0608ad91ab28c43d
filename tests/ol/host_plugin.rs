//! The host plugin of LLVM 23, with no simulator in between.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use offload_rr::ol::{Args, DeviceType, MemoryKind, Runtime};
use offload_rr::{DeviceAddr, Error, Grid};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::simulated::on_host_plugin;

use crate::{contents, device, load};

const SOURCE: &str = "
    #include <stdlib.h>
    int calls[2] = {5, 6};
    const int fixed = 7;
    __attribute__((used)) static char timezone[4096];
    void add(void **args) {
        calls[1] += abs(fixed) > 0;
        **(double **)args[1] += *(char *)args[0] + *(double *)args[2];
    }";

#[test]
fn its_devices_are_real_ones() {
    on_host_plugin(|| {
        let devices = Runtime::load().unwrap().devices();
        assert!(
            devices.len() > 1
                && devices.iter().all(|it| it.info().device_type().unwrap() == DeviceType::Host)
        );
        let [here, there] =
            [0, 1].map(|index| devices[index].alloc::<u8>(MemoryKind::Device, 2).unwrap());
        let queue = devices[0].queue().unwrap();
        queue.fill(&here, 4).and_then(|()| queue.copy(&there, &here)).unwrap();
        assert_eq!(contents(&devices[1].queue().unwrap(), &there), [4, 4]);
        assert!(queue.is_idle().unwrap());
        let too_large = devices[0].alloc::<u8>(MemoryKind::Device, 1 << 60).unwrap_err();
        assert!(matches!(too_large, Error::OutOfMemory { total, .. } if total > 1), "{too_large}");
    });
}

#[test]
fn an_image_has_only_its_own_kernels_and_writable_globals() {
    on_host_plugin(|| {
        let (device, image) = (device(), compile(SOURCE, &[]));
        assert!(device.accepts(&image).unwrap());
        let (program, queue) = (load(&device, &image), device.queue().unwrap());
        let (kernel, sum) =
            (program.kernel("add").unwrap(), device.alloc::<f64>(MemoryKind::Device, 1).unwrap());
        // SAFETY: these are the arguments that the kernel reads.
        let launch = |grid| unsafe {
            queue.launch(&kernel, grid, &Args::new().with(2_u8).with(sum.ptr()).with(0.5_f64))
        };
        let expected = match launch(Grid::new(1, 1)) {
            Ok(()) => (2.5, 7),
            // LLVM 23.1 gives its own launches a version that this plugin refuses.
            Err(error) => {
                assert_mentions(&error, &["refuses its own launches"]);
                (0.0, 6)
            }
        };
        assert_mentions(&launch(Grid::new(2, 1)).unwrap_err(), &["calls a kernel once"]);
        assert_eq!(contents(&queue, &sum), [expected.0]);
        assert_eq!(contents(&queue, &program.global::<i32>("calls").unwrap()), [5, expected.1]);

        for name in ["calls", "abs"] {
            assert_mentions(&program.kernel(name).unwrap_err(), &["no kernel", "add"]);
        }
        for name in ["add", "fixed", "environ", "timezone"] {
            assert_mentions(&program.global::<u8>(name).unwrap_err(), &["no global", "calls"]);
        }
        // SAFETY: it is refused before it is loaded.
        assert_mentions(&unsafe { device.load(&image[..4096]) }.unwrap_err(), &["truncated"]);
    });
}

#[test]
fn it_maps_addresses() {
    on_host_plugin(|| {
        let (device, wanted) = (device(), DeviceAddr::new(0x3000_0000_0000));
        assert!(device.is_va_supported().unwrap());
        let [first, second] = [(); 2].map(|()| device.va_map::<u32>(Some(wanted), 1).unwrap());
        assert_eq!((first.addr(), second.addr() == wanted), (wanted, false));
        let queue = device.queue().unwrap();
        queue.fill(&first, 9).unwrap();
        assert_eq!(contents(&queue, &first)[1000], 9);
    });
}

#[test]
fn callbacks_run_at_once_and_events_have_the_hosts_time() {
    on_host_plugin(|| {
        let (queue, (ran, has_run)) = (device().queue().unwrap(), mpsc::channel());
        let (before, inner) = (queue.timed_event().unwrap(), queue.clone());
        let nap = Duration::from_millis(2);
        let callback = move || {
            thread::sleep(nap);
            ran.send(inner.wait()).unwrap();
        };
        queue.call(callback).unwrap();
        assert_mentions(&has_run.try_recv().unwrap().unwrap_err(), &["inside a host callback"]);
        let after = queue.timed_event().unwrap();
        assert!(after.time_since(&before).unwrap() >= nap);
        assert_mentions(&before.time_since(&after).unwrap_err(), &["swap"]);
        queue.wait_for([&after]).and_then(|()| queue.wait()).unwrap();
    });
}
