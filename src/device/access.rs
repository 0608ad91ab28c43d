//! The one route by which memory reaches a back end.
#![expect(unsafe_code, reason = "this is where the back ends' preconditions are established")]

use std::ops::Range;
use std::sync::{RwLockReadGuard, RwLockWriteGuard};

use super::{Device, Memory};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr};
use crate::support::bytes::{for_each_window, to_usize};
use crate::support::{guard, sync};

/// A hold on a device's gate.
///
/// Memory is only revoked under an exclusive hold, and only released after a wait for the device.
/// So memory that is found live under any hold stays there for the work submitted under that hold.
/// An exclusive hold also keeps all other threads from changing memory, which makes a snapshot
/// consistent.
///
/// A thread must not take a second hold, as dropping a buffer or a program does.
pub(crate) struct Access<'device> {
    device: &'device Device,
    _hold: Hold<'device>,
}

#[expect(dead_code, reason = "the guards work by being dropped")]
enum Hold<'device> {
    Shared(RwLockReadGuard<'device, ()>),
    Exclusive(RwLockWriteGuard<'device, ()>),
}

impl Device {
    pub(crate) fn shared(&self) -> Result<Access<'_>> {
        guard::check_outside_callback()?;
        Ok(Access { device: self, _hold: Hold::Shared(sync::read(&self.0.gate)) })
    }

    pub(crate) fn exclusive(&self) -> Result<Access<'_>> {
        guard::check_outside_callback()?;
        Ok(Access { device: self, _hold: Hold::Exclusive(sync::write(&self.0.gate)) })
    }
}

impl Access<'_> {
    pub(crate) fn device(&self) -> &Device {
        self.device
    }

    /// Copies from `memory` at `offset`, without waiting for queued work.
    pub(crate) fn read(&self, memory: &Memory, offset: u64, to: &mut [u8]) -> Result<()> {
        let Some(from) = self.source(memory, offset, to.len() as u64)? else { return Ok(()) };
        // SAFETY: `source` found the range live, and this hold keeps it so.
        unsafe {
            self.device.pieces(from)?.into_iter().try_for_each(|piece| {
                self.device.backend()?.read(piece, &mut to[indices_of(piece, from)])
            })
        }
    }

    /// Copies to `memory` at `offset`, without waiting for queued work.
    pub(crate) fn write(&self, memory: &Memory, offset: u64, from: &[u8]) -> Result<()> {
        let Some(to) = self.destination(memory, offset, from.len() as u64)? else { return Ok(()) };
        // SAFETY: `destination` found the range live and writable, and this hold keeps it so.
        unsafe {
            self.device.pieces(to)?.into_iter().try_for_each(|piece| {
                self.device.backend()?.write(piece, &from[indices_of(piece, to)])
            })
        }
    }

    /// Sets all of `memory` to `byte`, without waiting for queued work.
    pub(crate) fn fill(&self, memory: &Memory, byte: u8) -> Result<()> {
        for_each_window(memory.len(), |offset, window| {
            window.fill(byte);
            self.write(memory, offset, window)
        })
    }

    /// The address of the first byte that is not `expected`.
    pub(crate) fn find_other_than(
        &self,
        memory: &Memory,
        expected: u8,
    ) -> Result<Option<DeviceAddr>> {
        let mut found = None;
        for_each_window(memory.len(), |offset, window| {
            self.read(memory, offset, window)?;
            let other = window.iter().position(|&byte| byte != expected);
            found = found.or_else(|| memory.addr().checked_add(offset + other? as u64));
            Ok(())
        })?;
        Ok(found)
    }

    /// Checks a range that is to be read. An empty one gives `None`, as it must not reach a back end.
    pub(super) fn source(
        &self,
        memory: &Memory,
        offset: u64,
        len: u64,
    ) -> Result<Option<AddrRange>> {
        self.check_usable(memory)?;
        Ok(Some(memory.range_at(offset, len)?).filter(|range| !range.is_empty()))
    }

    /// Checks a range that is to be written, like [`source`](Self::source).
    pub(super) fn destination(
        &self,
        memory: &Memory,
        offset: u64,
        len: u64,
    ) -> Result<Option<AddrRange>> {
        if !memory.is_writable() {
            let addr = memory.addr();
            return Err(Error::invalid(format!(
                "the global at {addr} is a constant; drop its `const` in the kernel's source"
            )));
        }
        self.source(memory, offset, len)
    }

    pub(crate) fn check_usable(&self, memory: &Memory) -> Result<()> {
        self.device.check_owns("buffer", memory.device())?;
        memory.check_live()
    }
}

/// Where `part` is in a slice that holds the bytes of `whole`.
fn indices_of(part: AddrRange, whole: AddrRange) -> Range<usize> {
    let offsets = whole.offsets_of(part);
    to_usize(offsets.start)..to_usize(offsets.end)
}
