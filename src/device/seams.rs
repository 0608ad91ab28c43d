//! Copying memory that consists of several of a driver's mappings.
//!
//! HIP looks a copy's range up in one mapping, and NVIDIA does not say what its driver does. Where a copy cannot cross from one
//! mapping into the next, it is cut there.
#![expect(unsafe_code, reason = "the driver is tried out on memory that is known to be live")]

use super::Device;
use crate::backend::Command;
use crate::error::Result;
use crate::image::ImageKind;
use crate::model::{AddrRange, DeviceAddr};
use crate::support::bytes::to_usize;

impl Device {
    /// The parts of `range` that the driver takes in one call each.
    ///
    /// # Safety
    /// `range` is live memory of this device's.
    pub(super) unsafe fn pieces(&self, range: AddrRange) -> Result<Vec<AddrRange>> {
        // SAFETY: the contract is the same.
        Ok(range.cut_at(unsafe { self.cuts(range) }?))
    }

    /// The commands that do the same as `command`, and that the driver takes.
    ///
    /// # Safety
    /// The command's memory is live memory of this device's.
    pub(super) unsafe fn cut_up(&self, command: Command) -> Result<Vec<Command>> {
        let Some(whole) = command.destination() else { return Ok(vec![command]) };
        // SAFETY: the caller vouches for both sides.
        let mut cuts = unsafe { self.cuts(whole) }?;
        if let Command::Copy { from, .. } = command {
            // SAFETY: as above.
            let offsets =
                unsafe { self.cuts(from) }?.into_iter().filter_map(|it| from.offset_of(it));
            cuts.extend(offsets.filter_map(|offset| whole.start().checked_add(offset)));
            cuts.sort_unstable();
            cuts.dedup();
        }
        if cuts.is_empty() {
            return Ok(vec![command]);
        }
        let part = |to: AddrRange| {
            let offset = whole.offsets_of(to).start;
            Ok(match &command {
                Command::Write { from, .. } => {
                    let bytes = &(**from).as_ref()[to_usize(offset)..][..to_usize(to.len())];
                    Command::Write { to, from: Box::new(bytes.to_vec()) }
                }
                Command::Fill { pattern, .. } => Command::Fill { to, pattern: pattern.clone() },
                Command::Copy { from, .. } => {
                    Command::Copy { to: to.start(), from: from.try_slice(offset, to.len())? }
                }
                Command::Launch(_) => unreachable!("a launch has no destination"),
            })
        };
        whole.cut_at(cuts).into_iter().map(part).collect()
    }

    /// Sets memory to zero, without waiting for queued work.
    ///
    /// # Safety
    /// `range` lies in live allocations or mappings of this device's.
    pub(super) unsafe fn zero(&self, range: AddrRange) -> Result<()> {
        // SAFETY: the caller vouches for the range, and so for each piece.
        unsafe { self.pieces(range)?.into_iter().try_for_each(|it| self.backend()?.zero(it)) }
    }

    /// # Safety
    /// `range` is live memory of this device's.
    unsafe fn cuts(&self, range: AddrRange) -> Result<Vec<DeviceAddr>> {
        let (backend, crosses) = (self.backend()?, &self.0.copies_across_seams);
        if crosses.get() == Some(&true) {
            return Ok(Vec::new());
        }
        let seams = backend.seams(range);
        let Some(first) = seams.first() else { return Ok(seams) };
        let across =
            AddrRange::between(DeviceAddr::new(first.get() - 1)..DeviceAddr::new(first.get() + 1));
        // Whatever makes the trial fail, cutting is right, and a lasting failure shows in the copy itself.
        let try_out = || {
            // SAFETY: a seam lies inside the range, so both bytes are live.
            self.image_kind() == ImageKind::Cuda
                && unsafe { backend.read(across, &mut [0; 2]) }.is_ok()
        };
        Ok(if *crosses.get_or_init(try_out) { Vec::new() } else { seams })
    }
}
