//! Holding each new block against its request, and against the blocks that are live.

use std::collections::BTreeMap;

use super::operation::Request;
use crate::device::{Buffer, Device};
use crate::model::{AddrRange, DeviceAddr};

/// Where the live blocks are, each with its number.
#[derive(Default)]
pub(super) struct LiveRanges(BTreeMap<DeviceAddr, (AddrRange, usize)>);

impl LiveRanges {
    /// The error is a sentence on the allocator's fault.
    pub(super) fn add(
        &mut self,
        device: &Device,
        number: usize,
        block: &Buffer<u8>,
        Request { len, align }: Request,
    ) -> Result<(), String> {
        let range = block.memory().range();
        let below_its_end = self.0.range(..range.end()).next_back();
        let fault = if range.len() < len {
            format!("is too short for {len} bytes")
        } else if !range.start().get().is_multiple_of(align) {
            format!("is not aligned to {align}")
        } else if let Err(error) = check_usable(device, block) {
            format!("cannot be used ({error})")
        } else if let Some((_, (other, its_number))) = below_its_end
            && other.overlaps(range)
        {
            format!("overlaps the live block {its_number} at {other}")
        } else {
            self.0.insert(range.start(), (range, number));
            return Ok(());
        };
        Err(format!("the allocator gave block {number} at {range}, which {fault}"))
    }

    pub(super) fn remove(&mut self, block: &Buffer<u8>) {
        self.0.remove(&block.addr());
    }
}

/// Refuses a block whose memory is gone or another device's, without a call of the driver.
pub(super) fn check_usable(device: &Device, block: &Buffer<u8>) -> crate::error::Result<()> {
    device.shared()?.check_usable(block.memory())
}
