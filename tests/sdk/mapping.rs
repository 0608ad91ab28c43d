//! `va_map` and its guard. Each test has addresses of its own, as they run side by side.

use offload_rr::{Device, DeviceAddr, Error};
use offload_rr_test_support::assert_mentions;

fn quiet(slot: u64) -> DeviceAddr {
    DeviceAddr::new(0x4800_0000_0000 + (slot << 30))
}

fn page() -> u64 {
    Device::host().va_granularity().unwrap()
}

#[test]
fn a_free_address_is_granted_and_the_size_rounded_up() {
    let device = Device::host();
    assert!(device.is_va_supported());
    let mapping = device.va_map(quiet(0).checked_add(17), page() + 1).unwrap();
    assert_eq!((mapping.addr(), mapping.len()), (quiet(0), 2 * page()));
}

#[test]
fn both_exits_give_the_addresses_back() {
    let device = Device::host();
    device.va_map_exact(quiet(1), 1).unwrap().unmap().unwrap();
    drop(device.va_map_exact(quiet(1), 1).unwrap());
    assert_eq!(device.va_map_exact(quiet(1), 1).unwrap().addr(), quiet(1));
}

#[test]
fn a_mapping_is_never_replaced() {
    let device = Device::host();
    let first = device.va_map_exact(quiet(2).checked_add(page()).unwrap(), 1).unwrap();
    let view = first.buffer::<u8>(0, 1).unwrap();
    view.write(0, &[42]).unwrap();

    assert_ne!(device.va_map(Some(quiet(2)), 2 * page()).unwrap().addr(), quiet(2));
    let error = device.va_map_exact(quiet(2), 2 * page()).unwrap_err();
    assert!(
        matches!(error, Error::AddressTaken { addr, len, .. } if addr == quiet(2) && len == 2 * page())
    );
    assert_eq!(view.to_vec().unwrap(), [42]);
}

#[test]
fn the_heap_is_never_replaced() {
    let heap = vec![7_u8; 1 << 20];
    let inside = DeviceAddr::new((heap.as_ptr().addr() as u64).next_multiple_of(page()));
    assert!(matches!(Device::host().va_map_exact(inside, 1), Err(Error::AddressTaken { .. })));
    assert!(heap.iter().all(|&byte| byte == 7));
}

#[test]
fn nothing_is_mapped_where_the_stack_would_run_into_it() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let stack = maps.lines().find(|line| line.ends_with("[stack]")).unwrap();
    let bottom = u64::from_str_radix(stack.split('-').next().unwrap(), 16).unwrap();
    let below = Device::host().va_map_exact(DeviceAddr::new(bottom - page()), page());
    assert!(matches!(below, Err(Error::AddressTaken { .. })), "{below:?}");
}

#[test]
fn impossible_addresses_are_only_hints_unless_exact() {
    let device = Device::host();
    for addr in [0, 1 << 63, page().wrapping_neg()].map(DeviceAddr::new) {
        assert_ne!(device.va_map(Some(addr), 1).unwrap().addr(), addr);
        assert!(matches!(device.va_map_exact(addr, 1), Err(Error::AddressTaken { .. })), "{addr}");
    }
    assert_mentions(
        &device.va_map_exact(DeviceAddr::new(0x4800_0000_0010), 1).unwrap_err(),
        &["0x480000000010", "granularity"],
    );
}

#[test]
fn impossible_sizes_are_errors() {
    let device = Device::host();
    assert_mentions(&device.va_map(None, 0).unwrap_err(), &["0 bytes"]);
    for len in [device.total_memory() + 1, u64::MAX] {
        let error = device.va_map(None, len).unwrap_err();
        assert!(
            matches!(error, Error::OutOfMemory { requested, total, .. } if requested == len && total == device.total_memory())
        );
    }
}

#[test]
fn a_view_has_to_fit_and_be_aligned() {
    let mapping = Device::host().va_map(None, 1).unwrap();
    assert!(matches!(mapping.buffer::<u32>(page() - 4, 2), Err(Error::OutOfBounds { len: 8, .. })));
    assert!(matches!(mapping.buffer::<u32>(u64::MAX - 3, 1), Err(Error::OutOfBounds { .. })));
    assert_mentions(&mapping.buffer::<u32>(2, 1).unwrap_err(), &["multiple of 4"]);
}

#[test]
fn device_names_are_checked() {
    assert_eq!(Device::all()[0], Device::open("host").unwrap());
    assert!(matches!(Device::open("cuda:999"), Err(Error::NoDevice { .. })));
    for name in ["", "gpu", "cuda", "cuda:x", "host:0"] {
        assert_mentions(&Device::open(name).unwrap_err(), &["not a device name", "cuda:N"]);
    }
}
