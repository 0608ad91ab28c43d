//! The watched bytes on both sides of a buffer.

use crate::device::{Access, Memory};
use crate::error::Result;
use crate::model::DeviceAddr;

/// Repeated, it is no likely integer, float or pointer.
const PAINT: u8 = 0xfd;

#[derive(Clone, Debug)]
pub(super) struct RedZones([Memory; 2]);

impl RedZones {
    /// Paints `width` bytes around a block of `arena`, which has room for them.
    pub(super) fn paint(
        access: &Access<'_>,
        arena: &Memory,
        offset: u64,
        size: u64,
        width: u64,
    ) -> Result<Option<Self>> {
        if width == 0 {
            return Ok(None);
        }
        let zones = Self([arena.slice(offset - width, width)?, arena.slice(offset + size, width)?]);
        zones.repaint(access).map(|()| Some(zones))
    }

    /// The first byte that has changed. The zones are then repainted, so that it is reported once.
    pub(super) fn take_first_change(&self, access: &Access<'_>) -> Result<Option<DeviceAddr>> {
        for zone in &self.0 {
            if let Some(addr) = access.find_other_than(zone, PAINT)? {
                return self.repaint(access).map(|()| Some(addr));
            }
        }
        Ok(None)
    }

    fn repaint(&self, access: &Access<'_>) -> Result<()> {
        self.0.iter().try_for_each(|zone| access.fill(zone, PAINT))
    }
}
