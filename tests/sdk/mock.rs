//! What tests can assert on the mock device, and the placement guard on it.
#![expect(unsafe_code, reason = "loading and launching are unsafe on every device")]

use offload_rr::PlacementStep::{Heuristic, Relocate, VaMap};
use offload_rr::testing::{CallKind, MockCall, MockDevice};
use offload_rr::{Device, DeviceAddr, Error, Grid, KernelArgs};
use offload_rr_test_support::assert_mentions;

const ADDR: DeviceAddr = DeviceAddr::new(0x2_0000_0000);

fn launch(device: &Device, grid: Grid, args: impl KernelArgs) -> offload_rr::Result<()> {
    let queue = device.queue()?;
    // SAFETY: the mock runs no foreign code.
    let program = unsafe { device.load(b"any")? };
    // SAFETY: the mock runs no foreign code.
    unsafe { queue.launch(&program.kernel("kernel")?, grid, args)? };
    queue.wait()
}

#[test]
fn each_step_releases_in_its_own_way() {
    for (step, release) in
        [(VaMap, CallKind::VaUnmap), (Heuristic, CallKind::Free), (Relocate, CallKind::Free)]
    {
        let mock = MockDevice::new();
        for _try in 0..2 {
            mock.land_next_allocation_at(if step == Relocate {
                DeviceAddr::new(1 << 40)
            } else {
                ADDR
            });
        }
        let addr = DeviceAddr::new(ADDR.get() + 24);
        let memory = mock.device().place(addr, 100, &[step]).unwrap();
        assert_eq!(
            (memory.step(), memory.len(), memory.addr() == addr),
            (step, 100, step != Relocate)
        );
        let last = memory.buffer::<u32>(96, 1).unwrap();
        assert_eq!(last.to_vec().unwrap(), [0]);
        assert!(matches!(memory.buffer::<u32>(96, 2), Err(Error::OutOfBounds { .. })));
        assert_mentions(&memory.buffer::<u32>(2, 1).unwrap_err(), &["not aligned"]);
        memory.release().unwrap();
        assert_eq!(mock.log().last().map(MockCall::kind), Some(release));
        assert!(matches!(last.to_vec(), Err(Error::Released { .. })));
        mock.assert_clean();
    }
}

#[test]
fn only_the_allowed_steps_are_tried_and_none_hides_a_failing_driver() {
    let mock = MockDevice::new();
    mock.fail_next(CallKind::VaMap);
    assert!(matches!(mock.device().place(ADDR, 1, &[VaMap, Relocate]), Err(Error::Driver { .. })));
    assert_eq!(mock.log(), [MockCall::VaMap { hint: Some(ADDR), len: 1 << 16, granted: None }]);
    mock.take_addresses(ADDR, 1);
    assert!(matches!(mock.device().place(ADDR, 1, &[VaMap]), Err(Error::NotPlaced { .. })));
    assert!(mock.log().iter().all(|call| call.kind() != CallKind::Allocate));
}

#[test]
fn a_failure_waits_for_its_kind_of_call() {
    let mock = MockDevice::new();
    mock.fail_next(CallKind::Read);
    let buffer = mock.device().upload(&[7_u16; 3]).unwrap();
    assert!(matches!(buffer.to_vec(), Err(Error::Driver { .. })));
    assert_eq!(buffer.slice(1..).unwrap().to_vec().unwrap(), [7, 7]);
    let second = DeviceAddr::new(buffer.addr().get() + 2);
    assert_eq!(mock.log().last(), Some(&MockCall::Read { addr: second, len: 4 }));
}

#[test]
fn a_use_after_free_is_a_problem_even_if_the_kernel_ignores_it() {
    let mock = MockDevice::new().kernel("kernel", |memory, args| {
        memory.write(DeviceAddr::new(args[0].to_bits()), 1_u8).or(Ok(()))
    });
    let dangling = mock.device().alloc::<u8>(1).unwrap().ptr();
    launch(&mock.device(), Grid::new(1, 1), (dangling,)).unwrap();
    assert_mentions(&mock.problems().join("\n"), &["after", &dangling.addr().to_string()]);
}

#[test]
fn a_kernel_sees_its_grid_and_can_fail() {
    let mock = MockDevice::new().kernel_with("kernel", |_, launch| {
        if launch.grid() == Grid::new(3, 32) { Ok(()) } else { Err("wrong grid".into()) }
    });
    launch(&mock.device(), Grid::new(3, 32), ()).unwrap();
    assert_mentions(&launch(&mock.device(), Grid::new(1, 1), ()).unwrap_err(), &["wrong grid"]);
}

#[test]
fn a_tebibyte_is_filled_and_copied_without_that_much_memory() {
    let device = MockDevice::new().memory_size(4 << 40).device();
    let [from, to] = [(); 2].map(|()| device.alloc::<u64>(1 << 37).unwrap());
    let queue = device.queue().unwrap();
    queue.fill(&from, 0x0123_4567_89ab_cdef).unwrap();
    from.write(1 << 36, &[5]).unwrap();
    queue.copy(&to, &from).unwrap();
    let middle = to.slice((1 << 36) - 1..=1 << 36).unwrap();
    assert_eq!(middle.to_vec().unwrap(), [0x0123_4567_89ab_cdef, 5]);
    assert!(to.to_vec().is_err());
}

#[test]
fn extreme_values_give_errors_and_leave_nothing_behind() {
    assert!(MockDevice::new().device().va_map(None, u64::MAX - 5).is_err());
    let extremes = [0, 1, 1 << 63, u64::MAX - (1 << 16), u64::MAX - 5, u64::MAX];
    for (addr, len) in extremes.into_iter().flat_map(|addr| extremes.map(|len| (addr, len))) {
        let mock = MockDevice::new().memory_size(u64::MAX);
        let (device, addr) = (mock.device(), DeviceAddr::new(addr));
        mock.land_next_allocation_at(addr);
        let lens = [
            device.va_map(None, len).map(|it| it.len()),
            device.va_map(Some(addr), len).map(|it| it.len()),
            device.place(addr, len, &[VaMap, Heuristic, Relocate]).map(|it| it.len()),
            device.alloc::<u8>(len.try_into().unwrap()).map(|it| it.len() as u64),
        ];
        for granted in lens.into_iter().flatten() {
            assert!(granted >= len, "{granted} for {len} at {addr}");
        }
        mock.assert_clean();
    }
}
