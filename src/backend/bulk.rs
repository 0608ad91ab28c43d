//! The faster ways with much memory that some back ends have.

use std::sync::{Mutex, MutexGuard};

use crate::error::{Error, Result, log_failed_drop};
use crate::shared::bulk::{Hasher, Staging};
use crate::support::sync;
use crate::support::unreported::Unreported;

/// A GPU's hashing kernel and pinned buffer.
pub(crate) struct Bulk {
    /// `None` only while it is dropped.
    tools: Mutex<Option<Tools>>,
    /// Makes their context the calling thread's, and keeps it alive.
    bind: Box<dyn Fn() -> Result<()> + Send + Sync>,
}

pub(crate) struct Tools {
    pub(crate) hasher: Hasher,
    pub(crate) staging: Staging,
}

/// The tools, for one thread, which has their context current until it uses another device.
pub(crate) struct Turn<'a> {
    bulk: &'a Bulk,
    tools: MutexGuard<'a, Option<Tools>>,
    unreported: &'a Unreported,
}

impl Bulk {
    /// Returns `None` if the device cannot run the kernel, or has no room for what that takes.
    #[cfg(feature = "cuda")]
    pub(super) fn new(
        driver: &'static crate::shared::cuda::Driver,
        bind: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) -> Option<Self> {
        bind().ok().filter(|()| !crate::shared::bulk::is_turned_off())?;
        let hasher = Hasher::new(driver)?;
        let Some(staging) = Staging::new(driver) else {
            log_failed_drop("the hashing kernel", hasher.release().map_err(Error::from));
            return None;
        };
        Some(Self { tools: Some(Tools { hasher, staging }).into(), bind: Box::new(bind) })
    }

    /// `unreported` gets a failure that only the end of the turn sees.
    pub(crate) fn take_turn<'a>(&'a self, unreported: &'a Unreported) -> Result<Turn<'a>> {
        let tools = sync::lock(&self.tools);
        (self.bind)()?;
        Ok(Turn { bulk: self, tools, unreported })
    }
}

impl Turn<'_> {
    pub(crate) fn tools(&mut self) -> &mut Tools {
        self.tools.as_mut().expect("they are there until the drop")
    }

    /// Waits for the copy that is under way, whichever device the thread has used meanwhile.
    pub(crate) fn finish(&mut self) -> Result<()> {
        (self.bulk.bind)().and_then(|()| Ok(self.tools().staging.wait()?))
    }
}

/// The memory that a copy uses may be written once the turn is over. If this wait fails, a release has one of its own.
impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Err(failure) = self.finish() {
            self.unreported.keep(failure);
        }
    }
}

impl Drop for Bulk {
    fn drop(&mut self) {
        let Some(Tools { hasher, staging }) = sync::lock(&self.tools).take() else { return };
        log_failed_drop(
            "the hashing kernel",
            (self.bind)().and_then(|()| Ok(hasher.release().and(staging.release())?)),
        );
    }
}
