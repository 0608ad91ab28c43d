//! Making the next run start with cold caches.

use super::{Replay, Stage};
use crate::error::Result;
use crate::os::caches;

/// A GPU's caches cannot be flushed, but they can be filled with something else. This is twice the largest, that of AMD's MI300.
const FILLER_LEN: usize = 512 << 20;

impl Replay {
    /// Takes the launch's input out of the device's caches, where a restore has left it.
    pub(in crate::replay) fn evict_input(&mut self) -> Result<()> {
        self.require(&[Stage::Input], "call `restore` first")?;
        let device = self.session.device().clone();
        let queue = &self.session.queue;
        if !device.is_host() {
            let filler = match self.session.cache_filler.take() {
                Some(filler) => filler,
                None => device.alloc::<u8>(FILLER_LEN)?,
            };
            queue.fill(self.session.cache_filler.insert(filler), 1)?;
            return queue.wait();
        }
        queue.wait()?;
        for binding in &self.loaded()?.bindings.recorded {
            // SAFETY: on the host, the session's memory and its images are mapped for as long as it is borrowed.
            unsafe { caches::evict(binding.memory.range()) };
        }
        Ok(())
    }
}
