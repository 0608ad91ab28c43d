//! The memory from elsewhere that a recorder saves too.
//!
//! A buffer may be dropped while the memory that it viewed lives on, as that of an adopted pointer does. A kernel that
//! still reaches such memory runs well, and its replay would fault. So the addresses are remembered, and watched for.

use std::collections::BTreeMap;

use crate::arena::LiveBuffer;
use crate::device::{Access, Kernel, Memory, ReservedPages};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr, Parameters, ValueType};
use crate::support::bytes::{for_each_window, word};

/// A reservation, of which each launch saves the pages that are mapped then.
pub(super) struct Followed {
    pub(super) pages: ReservedPages,
    pub(super) name: String,
    pub(super) element_type: ValueType,
}

/// Buffers by address, and reservations. No two overlap.
#[derive(Default)]
pub(super) struct Included {
    reservations: Vec<Followed>,
    buffers: BTreeMap<DeviceAddr, LiveBuffer>,
    /// The addresses and the name of each one that has been released, less what has been included again.
    released: BTreeMap<DeviceAddr, (AddrRange, String)>,
}

impl Included {
    /// `arena` is the range that the recorder saves anyway.
    pub(super) fn add(
        &mut self,
        access: &Access<'_>,
        buffer: LiveBuffer,
        arena: AddrRange,
    ) -> Result<()> {
        access.check_usable(&buffer.memory)?;
        let range = buffer.memory.range();
        self.claim(access, "buffer", range, arena)?;
        if !range.is_empty() {
            self.buffers.insert(range.start(), buffer);
        }
        Ok(())
    }

    /// The same for a reservation.
    pub(super) fn follow(
        &mut self,
        access: &Access<'_>,
        reservation: Followed,
        arena: AddrRange,
    ) -> Result<()> {
        reservation.pages.check_usable(access)?;
        self.claim(access, "reservation", reservation.pages.range(), arena)?;
        self.reservations.push(reservation);
        Ok(())
    }

    /// Makes room for the addresses of a `what`, unless they are recorded already.
    fn claim(
        &mut self,
        access: &Access<'_>,
        what: &str,
        range: AddrRange,
        arena: AddrRange,
    ) -> Result<()> {
        self.note_releases(access);
        if let Some(other) = self.ranges().chain([arena]).find(|it| it.overlaps(range)) {
            return Err(Error::invalid(format!(
                "the {what} at {range} overlaps {other}, which this recorder records already; include each byte once"
            )));
        }
        self.forget_released(range);
        Ok(())
    }

    /// Whether `range` lies in a live buffer or reservation.
    pub(super) fn encloses(&mut self, access: &Access<'_>, range: AddrRange) -> bool {
        self.note_releases(access);
        self.ranges().any(|it| it.encloses(range))
    }

    fn ranges(&self) -> impl Iterator<Item = AddrRange> {
        self.buffers.values().map(|it| it.memory.range()).chain(self.reserved())
    }

    pub(super) fn reserved(&self) -> impl Iterator<Item = AddrRange> {
        self.reservations.iter().map(|it| it.pages.range())
    }

    /// The live buffers, and one for each stretch of a reservation's mapped pages. The kernel's own globals are recorded as such, and are left out.
    pub(super) fn live_besides(
        &mut self,
        access: &Access<'_>,
        kernel: &Kernel,
    ) -> Result<Vec<LiveBuffer>> {
        self.note_releases(access);
        let is_global = |it: &LiveBuffer| {
            let mut globals = kernel.program().variables();
            globals.any(|(.., global)| global.range().overlaps(it.memory.range()))
        };
        let mut live: Vec<_> = self.buffers.values().filter(|it| !is_global(it)).cloned().collect();
        for Followed { pages, name, element_type } in &self.reservations {
            let stretches = pages.mapped()?.into_iter();
            live.extend(stretches.map(|it| LiveBuffer::foreign(it, name.clone(), *element_type)));
        }
        Ok(live)
    }

    /// Refuses a launch that has a pointer into a released buffer, in an argument, in one of `buffers`, or in its image's
    /// state. The device is idle.
    pub(super) fn check_none_released(
        &mut self,
        access: &Access<'_>,
        kernel: &Kernel,
        parameters: &Parameters,
        buffers: &[LiveBuffer],
    ) -> Result<()> {
        // An image may have been loaded where a released buffer was.
        for (.., global) in kernel.program().variables() {
            self.forget_released(global.range());
        }
        if self.released.is_empty() {
            return Ok(());
        }
        let refuse = |holder: String, name: &str| {
            Err(Error::invalid(format!(
                "{holder} points into the included buffer `{name}`, which has been dropped, so a replay of `{}` would not \
                 have that memory; keep the buffer until the launch, include it again, or clear the pointer",
                kernel.name()
            )))
        };
        for (position, (_, bytes)) in parameters.iter().enumerate() {
            if let Some(name) = bytes.windows(8).find_map(|it| self.released_at(word(it))) {
                return refuse(format!("argument {position}"), name);
            }
        }
        let buffers = buffers.iter().filter(|it| may_hold_pointers(it.element_type));
        let mut holders: Vec<_> = buffers.map(|it| it.memory.clone()).collect();
        holders.extend(kernel.program().state().map(|(_, memory)| memory));
        holders.extend(kernel.program().unnamed_data());
        for memory in holders {
            if let Some((offset, name)) = self.find_pointer(access, &memory)? {
                return refuse(format!("the word at offset {offset} of {}", memory.range()), name);
            }
        }
        Ok(())
    }

    /// The offset of the first aligned word of `memory` that points into a released buffer, and that buffer's name.
    fn find_pointer(&self, access: &Access<'_>, memory: &Memory) -> Result<Option<(u64, &str)>> {
        let first_word = (memory.addr().get().wrapping_neg() % 8).min(memory.len());
        let mut found = None;
        for_each_window(memory.len() - first_word, |start, window| {
            if found.is_none() {
                access.read(memory, first_word + start, window)?;
                let mut words = (first_word + start..).step_by(8).zip(window.chunks_exact(8));
                found = words.find_map(|(offset, it)| Some((offset, self.released_at(word(it))?)));
            }
            Ok(())
        })?;
        Ok(found)
    }

    fn released_at(&self, word: u64) -> Option<&str> {
        let addr = DeviceAddr::new(word);
        let (_, (range, name)) = self.released.range(..=addr).next_back()?;
        range.contains(addr).then_some(name)
    }

    fn note_releases(&mut self, access: &Access<'_>) {
        // A reservation takes its memory with it, so no kernel can reach that.
        self.reservations.retain(|it| it.pages.check_usable(access).is_ok());
        self.buffers.retain(|&addr, buffer| {
            let is_live = access.check_usable(&buffer.memory).is_ok();
            if !is_live {
                let name = buffer.name.take().unwrap_or_default();
                self.released.insert(addr, (buffer.memory.range(), name));
            }
            is_live
        });
    }

    /// For addresses that are recorded again.
    fn forget_released(&mut self, range: AddrRange) {
        let below_end = self.released.range(..range.end()).rev();
        let overlapped = below_end.map(|(_, entry)| entry).take_while(|it| it.0.overlaps(range));
        for (released, name) in overlapped.cloned().collect::<Vec<_>>() {
            self.released.remove(&released.start());
            for rest in released.without([range]) {
                self.released.insert(rest.start(), (rest, name.clone()));
            }
        }
    }
}

/// Bytes, 64-bit integers and types of the user's own may. Floats and narrower integers do not.
fn may_hold_pointers(element_type: ValueType) -> bool {
    use ValueType::{I8, I64, Ptr, Raw, U8, U64};
    matches!(element_type, Ptr | Raw | U64 | I64 | U8 | I8)
}
