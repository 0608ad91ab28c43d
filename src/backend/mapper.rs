//! The vendor's driver behind a device of liboffload's, for the virtual memory that liboffload lacks.
//!
//! The driver also fills its mappings. AMD's plugin fills through `hsa_amd_memory_fill`, which takes a mapping
//! for a bare reservation and refuses it. On a busy queue, the plugin then ends the process.

use std::sync::OnceLock;

use super::{Backend, Command, Stream};
use crate::error::Result;
use crate::image::ImageKind;
use crate::model::AddrRange;
use crate::support::guard::{Guard, Resource};

/// A [`Mapper`] that is only looked for once it is needed.
pub(super) struct LazyMapper {
    image_kind: ImageKind,
    /// What liboffload calls the device.
    uid: String,
    found: OnceLock<Option<Mapper>>,
}

impl LazyMapper {
    pub(super) fn new(image_kind: ImageKind, uid: String) -> Self {
        Self { image_kind, uid, found: OnceLock::new() }
    }

    /// Returns `None` if this build cannot reach the driver, or that does not have the device.
    pub(super) fn find(&self) -> Result<Option<&Mapper>> {
        if let Some(found) = self.found.get() {
            return Ok(found.as_ref());
        }
        let found = super::find_by_uid(self.image_kind, &self.uid)?.map(Mapper::new).transpose()?;
        Ok(self.found.get_or_init(|| found).as_ref())
    }

    /// The mapper, if it has been found.
    pub(super) fn get(&self) -> Option<&Mapper> {
        self.found.get()?.as_ref()
    }

    /// The mapper, if `range` is memory of its own.
    pub(super) fn owner_of(&self, range: AddrRange) -> Option<&Mapper> {
        self.get().filter(|mapper| mapper.driver.has_mapped(range))
    }
}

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
    fn new(driver: Box<dyn Backend>) -> Result<Self> {
        Ok(Self { fills: Guard::new(Fills(driver.create_stream()?)), driver })
    }

    pub(super) fn driver(&self) -> &dyn Backend {
        &*self.driver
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
