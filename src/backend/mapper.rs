//! The vendor's driver behind a device of liboffload's, for the virtual memory that liboffload lacks.
//!
//! The driver also fills its mappings. AMD's plugin fills through `hsa_amd_memory_fill`, which takes a mapping
//! for a bare reservation and refuses it. On a busy queue, the plugin then ends the process.

use super::{Backend, Command, Stream};
use crate::error::Result;
use crate::model::AddrRange;
use crate::support::guard::{Guard, Resource};

pub(super) struct Mapper {
    fills: Guard<Fills>,
    driver: Box<dyn Backend>,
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
        Ok(Self { fills: Guard::new(Fills(driver.create_stream()?)), driver })
    }

    pub(super) fn driver(&self) -> &dyn Backend {
        &*self.driver
    }

    pub(super) fn has_mapped(&self, range: AddrRange) -> bool {
        self.driver.has_mapped(range)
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
