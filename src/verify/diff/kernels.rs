//! Knowing a kernel again in a recording of another build.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::error::Result;
use crate::image::unnamespaced;
use crate::openmp::TargetRegion;
use crate::recording::{Launch, rebuilt};

/// What a kernel is known by in any build.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    function: String,
    /// The line and the ordinal of an OpenMP kernel.
    region: Option<(u32, u32)>,
}

impl Identity {
    pub(super) fn of(symbol: &str) -> Self {
        let region = TargetRegion::of_symbol(symbol);
        Self {
            function: unnamespaced(region.map_or(symbol, TargetRegion::function)),
            region: region.map(|it| (it.line(), it.ordinal())),
        }
    }
}

/// The OpenMP kernels of each function of one build, launched or not.
#[derive(Default)]
pub(super) struct Build {
    regions: HashMap<String, BTreeSet<(u32, u32)>>,
    symbols: HashSet<String>,
}

impl Build {
    pub(super) fn add_image_of(&mut self, launch: &Launch) -> Result<()> {
        let is_new = TargetRegion::of_symbol(launch.kernel_name()).is_some()
            && self.symbols.insert(launch.kernel_name().to_owned());
        let Some(image) = launch.images().first().filter(|_| is_new) else { return Ok(()) };
        for symbol in rebuilt::functions(&image.content().to_vec()?) {
            let Identity { function, region } = Identity::of(&symbol);
            self.regions.entry(function).or_default().extend(region);
            self.symbols.insert(symbol);
        }
        Ok(())
    }

    /// What the `other` build knows a kernel of this one by. An edit moves the kernels below it, so if a function has as
    /// many in both, they go by their order.
    pub(super) fn translate(&self, symbol: &str, other: &Self) -> Identity {
        let identity = Identity::of(symbol);
        let both = self.regions.get(&identity.function).zip(other.regions.get(&identity.function));
        let pairs = both
            .filter(|(ours, theirs)| ours.len() == theirs.len())
            .into_iter()
            .flat_map(|(ours, theirs)| ours.iter().zip(theirs));
        let moved = pairs
            .into_iter()
            .find(|&(&ours, _)| Some(ours) == identity.region)
            .map(|(_, &theirs)| theirs);
        Identity { region: moved.or(identity.region), ..identity }
    }
}
