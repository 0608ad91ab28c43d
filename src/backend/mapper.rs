//! Mappings that a vendor's driver makes for a device of liboffload's, which cannot map.
//!
//! The driver also fills them. AMD's plugin fills through `hsa_amd_memory_fill`, which takes a mapping
//! for a bare reservation and refuses it. On a busy queue, the plugin then ends the process.

use std::sync::Mutex;

use super::{Backend, Command, Stream};
use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr};
use crate::support::guard::{Guard, Resource};
use crate::support::sync;

pub(super) struct Mapper {
    fills: Guard<Fills>,
    driver: Box<dyn Backend>,
    mappings: Mutex<Vec<AddrRange>>,
}

struct Fills(Box<dyn Stream>);

impl Resource for Fills {
    const NAME: &str = "the driver's stream";

    fn wait_until_unused(&self) -> Result<()> {
        self.0.wait()
    }

    fn release(self) -> Result<()> {
        self.0.destroy()
    }
}

impl Mapper {
    pub(super) fn new(driver: Box<dyn Backend>) -> Result<Self> {
        Ok(Self {
            fills: Guard::new(Fills(driver.create_stream()?)),
            driver,
            mappings: Mutex::default(),
        })
    }

    pub(super) fn driver(&self) -> &dyn Backend {
        &*self.driver
    }

    pub(super) fn map(&self, hint: Option<DeviceAddr>, len: u64) -> Result<AddrRange> {
        self.driver.va_map(hint, len).inspect(|&range| sync::lock(&self.mappings).push(range))
    }

    /// # Safety
    /// As for [`Backend::va_unmap`].
    pub(super) unsafe fn unmap(&self, range: AddrRange) -> Result<()> {
        sync::lock(&self.mappings).retain(|&mapping| mapping != range);
        // SAFETY: the driver made this mapping, and the caller says that nothing uses it.
        unsafe { self.driver.va_unmap(range) }
    }

    pub(super) fn has_mapped(&self, range: AddrRange) -> bool {
        sync::lock(&self.mappings).iter().any(|mapping| mapping.encloses(range))
    }

    /// Fills, and waits for that, as liboffload's queues are not ordered after the driver's stream.
    ///
    /// # Safety
    /// `to` is live until the fill has run, and fits the pattern as in a [`Command::Fill`].
    pub(super) unsafe fn fill(&self, to: AddrRange, pattern: Vec<u8>) -> Result<()> {
        let Fills(stream) = &*self.fills;
        // SAFETY: the caller vouches for the range.
        unsafe { stream.submit(Command::Fill { to, pattern }) }?;
        stream.wait()
    }
}
