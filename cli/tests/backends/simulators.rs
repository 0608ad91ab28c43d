//! The simulators themselves: a guard that cannot trip would prove nothing about the back ends.

use std::ffi::c_void;
use std::{env, thread};

use cudarc::driver::sys;
use offload_rr::Grid;
use offload_rr_test_support::simulated::Rig;

use crate::{launch, load};

#[test]
fn each_breach_of_the_drivers_contract_fails_a_test() {
    type Breach = fn(u64);
    // SAFETY: each of these calls is refused, and the simulator is not harmed by it.
    let breaches: [(&str, Breach); 6] = unsafe {
        [
            ("no live current context", |_| {
                thread::spawn(|| _ = sys::cuCtxSynchronize()).join().unwrap();
            }),
            ("not an allocation of that kind", |mapping| _ = sys::cuMemFree_v2(mapping)),
            ("not exactly a mapping", |mapping| _ = sys::cuMemUnmap(mapping, 4096)),
            ("freed while it was mapped", |mapping| _ = sys::cuMemAddressFree(mapping, 2 << 20)),
            ("was never recorded", |_| {
                let mut event = std::ptr::null_mut();
                _ = sys::cuEventCreate(&raw mut event, 0);
                _ = sys::cuEventElapsedTime(&mut 0.0, event, event);
                _ = sys::cuEventDestroy_v2(event);
            }),
            ("no multiple of the granularity", |_| {
                _ = sys::cuMemAddressReserve(&mut 0, 4096, 0, 0, 0);
            }),
        ]
    };
    for (rule, breach) in breaches {
        assert_fails(rule, rule, |simulator| {
            let mapping = simulator.device().va_map(None, 1).unwrap();
            breach(mapping.addr().get());
        });
    }
}

#[test]
fn a_call_before_initialising_fails_a_test() {
    // SAFETY: the call is refused.
    assert_fails("early", "before cuInit", |_| _ = unsafe { sys::cuDeviceGetCount(&mut 0) });
}

#[test]
fn the_host_faults_on_device_memory() {
    assert_fails("touch", "SIGSEGV", |simulator| {
        let buffer = simulator.device().alloc::<u8>(1).unwrap();
        let pointer = std::ptr::with_exposed_provenance::<c_void>(
            usize::try_from(buffer.addr().get()).unwrap(),
        );
        // SAFETY: it is not safe, and this process is there to die of it.
        unsafe { pointer.cast::<u8>().read_volatile() };
    });
}

#[test]
fn a_leak_fails_a_test() {
    assert_fails("leak", "reservation", |simulator| {
        std::mem::forget(simulator.device().va_map(None, 1).unwrap());
    });
}

#[test]
fn work_waits_until_it_is_asked_for_unless_the_mode_is_immediate() {
    for (settings, pending) in [("", "1"), ("immediate; allocate-at 0x200000000000", "0")] {
        Rig::Cuda.run(settings, |simulator| {
            let device = simulator.device();
            let (buffer, program, queue) = (
                device.alloc::<i32>(1).unwrap(),
                load(&device, &simulator.suite()).unwrap(),
                device.queue().unwrap(),
            );
            launch(&queue, &program, "increment", Grid::new(1, 1), (&buffer,)).unwrap();
            assert_eq!(simulator.ask("pending"), [pending]);
            assert_eq!(
                (buffer.to_vec().unwrap(), buffer.addr().get() == 0x2000_0000_0000),
                (vec![1], pending == "0")
            );
        });
    }
}

fn assert_fails(
    case: &str,
    reason: &str,
    body: impl FnOnce(&offload_rr_test_support::simulated::Simulator),
) {
    let run = std::panic::AssertUnwindSafe(|| Rig::Cuda.run_with("", &[("CASE", case)], body));
    if env::var_os("CASE").is_some() {
        run.0();
        return;
    }
    let message = std::panic::catch_unwind(run).unwrap_err().downcast::<String>().unwrap();
    assert!(message.contains(reason), "{message}");
}
