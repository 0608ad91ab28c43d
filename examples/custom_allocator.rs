//! An allocator of your own over placed device memory, with unit tests on the mock device.
//!
//! `cargo run --example custom_allocator` uses it on the host, and `cargo test --example custom_allocator` tests it.

#![forbid(unsafe_code)]

use std::error::Error;
use std::process::ExitCode;

use offload_rr::PlacementStep::{Heuristic, VaMap};
use offload_rr::bytemuck::Pod;
use offload_rr::{Buffer, Device, DeviceAddr, PlacedMemory};

const SLOT_LEN: u64 = 4096;

/// Hands out slots of one size at the same addresses in every run, so that stored device pointers stay valid.
struct Pool {
    memory: PlacedMemory,
    free_slots: Vec<u64>,
}

/// Only [`Pool::take`] makes one, and [`Pool::give_back`] consumes it, so no slot is freed twice.
struct Slot<T: Pod> {
    index: u64,
    buffer: Buffer<T>,
}

impl Pool {
    fn new(device: &Device, base: DeviceAddr, slots: u32) -> offload_rr::Result<Self> {
        let slots = u64::from(slots);
        // Without `Relocate`, it is these addresses or an error.
        let memory = device.place(base, slots * SLOT_LEN, &[VaMap, Heuristic])?;
        Ok(Self { memory, free_slots: (0..slots).rev().collect() })
    }

    fn take<T: Pod>(&mut self, data: &[T]) -> Result<Slot<T>, Box<dyn Error>> {
        let &index = self.free_slots.last().ok_or("all slots are taken")?;
        let slot = self.memory.buffer::<u8>(index * SLOT_LEN, usize::try_from(SLOT_LEN)?)?;
        let buffer = slot.slice(..size_of_val(data))?.cast()?;
        buffer.write(0, data)?;
        // Only now, so that a failure above loses no slot.
        self.free_slots.pop();
        Ok(Slot { index, buffer })
    }

    fn give_back<T: Pod>(&mut self, slot: Slot<T>) {
        let Slot { index, buffer } = slot;
        drop(buffer);
        self.free_slots.push(index);
    }
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<(), Box<dyn Error>> {
    let mut pool = Pool::new(&Device::host(), DeviceAddr::new(0x20_0000_0000), 16)?;
    println!("{}", pool.memory.placement());
    let slot = pool.take(&[1.0_f32, 2.0, 3.0])?;
    println!("{:?} at {}", slot.buffer.to_vec()?, slot.buffer.addr());
    pool.give_back(slot);
    Ok(())
}

#[cfg(test)]
mod tests {
    use offload_rr::Error;
    use offload_rr::testing::{CallKind, MockCall, MockDevice};

    use super::*;

    const BASE: DeviceAddr = DeviceAddr::new(0x2_0000_0000);

    #[test]
    fn a_mapping_is_unmapped() {
        let mock = MockDevice::new();
        drop(Pool::new(&mock.device(), BASE, 16).unwrap());
        let len = 16 * SLOT_LEN;
        let expected = [
            MockCall::VaMap { hint: Some(BASE), len, granted: Some(BASE) },
            MockCall::VaUnmap { addr: BASE, len },
        ];
        assert_eq!(mock.log(), expected);
    }

    #[test]
    fn an_allocation_stands_in_for_a_mapping_and_is_freed() {
        let mock = MockDevice::new().without_va();
        mock.land_next_allocation_at(BASE);
        let pool = Pool::new(&mock.device(), BASE, 16).unwrap();
        assert_eq!((pool.memory.step(), pool.memory.addr()), (Heuristic, BASE));
        drop(pool);
        assert_eq!(mock.log().last().map(MockCall::kind), Some(CallKind::Free));
        mock.assert_clean();
    }

    #[test]
    fn taken_addresses_are_an_error() {
        let mock = MockDevice::new();
        mock.take_addresses(BASE, 1);
        assert!(matches!(Pool::new(&mock.device(), BASE, 1), Err(Error::NotPlaced { .. })));
        mock.assert_clean();
    }

    #[test]
    fn a_slot_is_reused() {
        let mut pool = Pool::new(&MockDevice::new().device(), BASE, 2).unwrap();
        let (first, second) = (pool.take(&[1_u32]).unwrap(), pool.take(&[2_u32]).unwrap());
        assert!(pool.take(&[3_u32]).is_err());
        pool.give_back(first);
        assert_eq!(pool.take(&[4.0_f64]).unwrap().buffer.addr(), BASE);
        assert_eq!(second.buffer.to_vec().unwrap(), [2]);
    }

    #[test]
    fn a_failure_loses_no_slot() {
        let mock = MockDevice::new();
        let mut pool = Pool::new(&mock.device(), BASE, 1).unwrap();
        assert!(pool.take(&[0_u8; 4097]).is_err());
        mock.fail_next(CallKind::Write);
        assert!(pool.take(&[1_u8]).is_err());
        assert_eq!(pool.take(&[2_u8]).unwrap().buffer.to_vec().unwrap(), [2]);
    }
}
