//! A vector on a device that grows in place, as `docs/virtual-memory.md` builds it.
//!
//! `cargo run --example growable_vector` uses it on the host, and `cargo test --example growable_vector` tests it.

#![forbid(unsafe_code)]

use std::marker::PhantomData;

use offload_rr::bytemuck::Pod;
use offload_rr::device::{Event, VaReservation};
use offload_rr::{Buffer, Device, Queue, Result};

/// Its elements never move, so pointers to them stay valid.
struct DeviceVec<T> {
    space: VaReservation,
    page: u64,
    len: usize,
    /// The bytes that have memory, from offset 0 on.
    capacity: u64,
    /// It is complete once all elements have arrived.
    written: Option<Event>,
    elements: PhantomData<T>,
}

impl<T: Pod + Send> DeviceVec<T> {
    fn new(device: &Device) -> Result<Self> {
        let space = device.va_reserve(None, 1 << 40)?;
        let page = device.va_granularity().expect("a device that reserves has pages");
        Ok(Self { space, page, len: 0, capacity: 0, written: None, elements: PhantomData })
    }

    fn bytes_for(&self, len: usize) -> u64 {
        (len as u64 * size_of::<T>() as u64).next_multiple_of(self.page)
    }

    fn extend(&mut self, queue: &Queue, data: Vec<T>) -> Result<()> {
        let len = self.len + data.len();
        let needed = self.bytes_for(len);
        if needed > self.capacity {
            self.space.map(self.capacity, needed - self.capacity)?;
            self.capacity = needed;
        }
        self.order_after_writes(queue)?;
        queue.write(&self.space.buffer(0, len)?, self.len, data)?;
        self.written = Some(queue.event()?);
        self.len = len;
        Ok(())
    }

    /// The elements, for the work that `queue` is given from now on.
    fn on(&self, queue: &Queue) -> Result<Buffer<T>> {
        self.order_after_writes(queue)?;
        self.space.buffer(0, self.len)
    }

    fn order_after_writes(&self, queue: &Queue) -> Result<()> {
        self.written.as_ref().map_or(Ok(()), |event| queue.wait_for(event))
    }

    /// Keeps at most `len` elements, and gives the pages after them back.
    fn truncate(&mut self, len: usize) -> Result<()> {
        // Any queue may still be reading the elements that a later `extend` overwrites.
        self.space.device().synchronize()?;
        self.len = self.len.min(len);
        let needed = self.bytes_for(self.len);
        let spare = self.capacity - needed;
        // The pages are unusable even if unmapping fails.
        self.capacity = needed;
        if spare > 0 {
            self.space.unmap(needed, spare)?;
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let device = Device::open(&std::env::args().nth(1).unwrap_or_else(|| "host".to_owned()))?;
    let queue = device.queue()?;
    let mut vector = DeviceVec::<f32>::new(&device)?;
    for round in 1..=3_u8 {
        vector.extend(&queue, vec![f32::from(round); 1_000_000])?;
        println!(
            "{} elements at {}, in {} bytes",
            vector.len,
            vector.space.addr(),
            vector.capacity
        );
    }
    vector.truncate(2)?;
    println!("{:?} in {} bytes", vector.on(&queue)?.to_vec()?, vector.capacity);
    Ok(())
}

#[cfg(test)]
mod tests {
    use offload_rr::Error;
    use offload_rr::testing::{CallKind, Failure, MockDevice};

    use super::*;

    #[test]
    fn it_grows_and_shrinks_without_a_copy() -> Result<()> {
        let mock = MockDevice::new().granularity(4096);
        let queue = mock.device().queue()?;
        let mut vector = DeviceVec::<u32>::new(&mock.device())?;
        vector.extend(&queue, (0..1000).collect())?;
        let first = vector.on(&queue)?;
        vector.extend(&queue, (1000..3000).collect())?;
        assert_eq!(first.to_vec()?[999], 999);
        vector.truncate(10)?;
        assert_eq!((mock.peak_memory(), mock.memory_in_use()), (3 * 4096, 4096));
        drop(vector);
        mock.assert_clean();
        Ok(())
    }

    #[test]
    fn another_queue_sees_what_was_appended() -> Result<()> {
        for seed in 0..20 {
            let mock = MockDevice::new().seed(seed);
            let device = mock.device();
            let (writer, reader) = (device.queue()?, device.queue()?);
            let (mut vector, copy) = (DeviceVec::new(&device)?, device.alloc::<u32>(3)?);
            vector.extend(&writer, vec![1, 2, 3])?;
            reader.copy(&copy, &vector.on(&reader)?)?;
            let copied = copy.to_vec()?;
            drop((vector, copy));
            mock.assert_clean();
            assert_eq!(copied, [1, 2, 3]);
        }
        Ok(())
    }

    #[test]
    fn running_out_of_memory_loses_nothing() -> Result<()> {
        let mock = MockDevice::new();
        let queue = mock.device().queue()?;
        let mut vector = DeviceVec::<u8>::new(&mock.device())?;
        vector.extend(&queue, vec![1])?;
        mock.fail_next_with(CallKind::VaMap, Failure::OutOfMemory);
        let refused = vector.extend(&queue, vec![2; 1 << 20]);
        assert!(matches!(refused, Err(Error::OutOfMemory { .. })));
        vector.extend(&queue, vec![3])?;
        assert_eq!(vector.on(&queue)?.to_vec()?, [1, 3]);
        Ok(())
    }
}
