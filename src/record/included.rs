//! The memory from elsewhere that a recorder saves too.
//!
//! A buffer may be dropped while the memory that it viewed lives on, as that of an adopted pointer does. A kernel that
//! still reaches such memory runs well, and its replay would fault. So the addresses are remembered, and watched for.

use std::collections::BTreeMap;

use crate::arena::LiveBuffer;
use crate::device::{Access, Kernel, Memory};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr, Parameters, ValueType};
use crate::support::bytes::{for_each_window, word};

/// By address. No two overlap.
#[derive(Default)]
pub(super) struct Included {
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
        self.note_releases(access);
        let range = buffer.memory.range();
        let mut recorded = self.buffers.values().map(|it| it.memory.range()).chain([arena]);
        if let Some(other) = recorded.find(|it| it.overlaps(range)) {
            return Err(Error::invalid(format!(
                "the buffer at {range} overlaps {other}, which this recorder records already; include each byte once"
            )));
        }
        if !range.is_empty() {
            self.forget_released(range);
            self.buffers.insert(range.start(), buffer);
        }
        Ok(())
    }

    /// The live buffers. The kernel's own globals are recorded as such, and are left out.
    pub(super) fn live_besides(&mut self, access: &Access<'_>, kernel: &Kernel) -> Vec<LiveBuffer> {
        self.note_releases(access);
        let is_global = |it: &LiveBuffer| {
            let mut globals = kernel.program().variables();
            globals.any(|(.., global)| global.range().overlaps(it.memory.range()))
        };
        self.buffers.values().filter(|it| !is_global(it)).cloned().collect()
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
