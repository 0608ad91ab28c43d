//! A launch that a program made through a GPU's driver, with no runtime in between that we know.

use serde::{Deserialize, Serialize};

use super::extract::Search;
use super::{Allocation, Launch, Region};
use crate::error::{Error, Result};
use crate::model::{DeviceAddr, LaunchAttributes};

/// All but its grid. `docs/format.md` specifies how it is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DriverRequest {
    pub(crate) attributes: LaunchAttributes,
    /// Whether an argument may be a tensor map, in which an address has a form that only the driver knows.
    pub(crate) has_tensor_map: bool,
    /// The allocations that the host's threads can write to at any time: pinned and managed memory.
    pub(crate) shared_with_host: Vec<DeviceAddr>,
    /// What the arguments seem to stand for and the recording lacks, each with its remedy.
    pub(crate) lacks: Vec<String>,
}

impl Launch {
    /// The attributes of a launch that was captured from a CUDA program.
    pub fn attributes(&self) -> Option<&LaunchAttributes> {
        self.call.driver_request().map(|it| &it.attributes)
    }

    /// Refuses a kernel whose parameters have other `sizes` than the arguments.
    pub(crate) fn check_parameter_sizes(&self, sizes: &[usize]) -> Result<()> {
        let recorded: Vec<_> = self.parameters.iter().map(|(_, bytes)| bytes.len()).collect();
        if recorded == sizes {
            return Ok(());
        }
        Err(Error::bad_image(format!(
            "its kernel has parameters of {sizes:?} bytes, and the recorded one of {recorded:?}; keep the parameters, or record the rebuilt program"
        )))
    }

    /// The allocations that have changed, and not by the kernel's doing, as when a thread loads the next batch into pinned memory.
    pub(crate) fn written_by_host(&self) -> Result<Vec<&Allocation>> {
        let request = self
            .call
            .driver_request()
            .filter(|it| !it.has_tensor_map && !it.shared_with_host.is_empty());
        let Some(request) = request else { return Ok(Vec::new()) };
        let is_shared =
            |region: &Region| region.addr.is_some_and(|it| request.shared_with_host.contains(&it));
        let (mut changed, mut has_other_result) = (Vec::new(), false);
        for (index, region) in self.regions.iter().enumerate() {
            match (region.snapshot.has_changed()?, is_shared(region)) {
                (true, true) => changed.push(index),
                (has_changed, _) => has_other_result |= has_changed,
            }
        }
        for global in &self.globals {
            has_other_result |= global.snapshot.has_changed()?;
        }
        let unreachable = Search::new(&self.as_recorded()).unreachable_among(&changed)?;
        // If nothing else has changed, the kernel has more likely got there in a way that the search does not see.
        if !has_other_result && unreachable.len() == changed.len() {
            return Ok(Vec::new());
        }
        Ok(unreachable.into_iter().flat_map(|index| self.regions[index].allocations()).collect())
    }
}
