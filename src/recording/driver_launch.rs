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
    /// The allocations that the host's threads can write to at any time: pinned and managed memory that no tensor map leads to.
    pub(crate) shared_with_host: Vec<DeviceAddr>,
    /// Whether the kernel or the arguments are not the program's, and so cannot show that a write was the host's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_altered: bool,
    /// That of the GPU, as in `sm_90`. The image may be for an older one.
    pub(crate) capability: u32,
    /// What the arguments seem to stand for and the recording lacks, each with its remedy.
    pub(crate) lacks: Vec<String>,
}

impl DriverRequest {
    /// How the name of a pinned allocation starts.
    pub(crate) const PINNED: &str = "pinned";
    /// How the name of another module's variable starts, which a launch has as an allocation.
    pub(crate) const VARIABLE: &str = "variable";
}

impl Launch {
    /// The attributes of a launch that was captured from a CUDA program.
    pub fn attributes(&self) -> Option<&LaunchAttributes> {
        self.call.driver_request().map(|it| &it.attributes)
    }

    /// Refuses a kernel whose parameters have other `sizes` than the arguments.
    pub(crate) fn check_parameter_sizes(&self, sizes: &[usize]) -> Result<()> {
        let recorded: Vec<_> =
            self.current_parameters().iter().map(|(_, bytes)| bytes.len()).collect();
        if recorded == sizes {
            return Ok(());
        }
        Err(Error::bad_image(format!(
            "its kernel has parameters of {sizes:?} bytes, and the recorded one of {recorded:?}; keep the parameters, or record the rebuilt program"
        )))
    }

    /// Whether this is pinned or managed memory that no tensor map leads to.
    pub(crate) fn is_shared_with_host(&self, region: &Region) -> bool {
        region
            .addr
            .zip(self.call.driver_request())
            .is_some_and(|(addr, it)| it.shared_with_host.contains(&addr))
    }

    /// Whether a CUDA program had this region in the host's memory.
    pub(crate) fn is_pinned(&self, region: &Region) -> bool {
        let name = region.allocations().first().and_then(Allocation::name);
        self.call.driver_request().is_some()
            && name.is_some_and(|name| name.starts_with(DriverRequest::PINNED))
    }

    /// Those of the regions at `addrs` that the host can write to, and that no chain of pointers leads the kernel to.
    pub(crate) fn left_to_host(&self, addrs: &[DeviceAddr]) -> Result<Vec<&Region>> {
        let is_chosen = |it: &Region| {
            self.is_shared_with_host(it) && it.addr.is_some_and(|addr| addrs.contains(&addr))
        };
        let chosen: Vec<_> =
            (0..self.regions.len()).filter(|&index| is_chosen(&self.regions[index])).collect();
        if chosen.is_empty() || self.call.driver_request().is_some_and(|it| it.is_altered) {
            return Ok(Vec::new());
        }
        let unreachable = Search::new(&self.as_recorded()).unreachable_among(&chosen)?;
        Ok(unreachable.into_iter().map(|index| &self.regions[index]).collect())
    }
}
