//! Knowing a kernel again in a recording of another build.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::error::Result;
use crate::image::unnamespaced;
use crate::openmp::TargetRegion;
use crate::rebuild::kernel::functions;
use crate::recording::Launch;

/// What a kernel is known by in any build.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

/// The lines and ordinals of the OpenMP kernels in each function.
type Regions = HashMap<String, BTreeSet<(u32, u32)>>;

/// The kernels of one build.
#[derive(Default)]
pub(super) struct Build {
    /// Those of the recorded images, launched or not.
    built: Regions,
    /// Those that ran, recorded or not.
    launched: Regions,
    symbols: HashSet<String>,
}

impl Build {
    pub(super) fn add_launched(&mut self, symbol: &str) {
        let Identity { function, region } = Identity::of(symbol);
        self.launched.entry(function).or_default().extend(region);
    }

    pub(super) fn add_image_of(&mut self, launch: &Launch) -> Result<()> {
        let is_new = TargetRegion::of_symbol(launch.kernel_name()).is_some()
            && self.symbols.insert(launch.kernel_name().to_owned());
        let Some(image) = launch.images().first().filter(|_| is_new) else { return Ok(()) };
        for symbol in functions(&image.content().to_vec()?) {
            let Identity { function, region } = Identity::of(&symbol);
            self.built.entry(function).or_default().extend(region);
            self.symbols.insert(symbol);
        }
        Ok(())
    }

    /// What the `other` build knows a kernel of this one by. An edit moves the kernels below it, so if a function has as
    /// many in both, or else has launched as many, they go by their order.
    pub(super) fn translate(&self, symbol: &str, other: &Self) -> Identity {
        let identity = Identity::of(symbol);
        let by_order = |(ours, theirs): (&Regions, &Regions)| {
            let (ours, theirs) =
                ours.get(&identity.function).zip(theirs.get(&identity.function))?;
            let position = ours.iter().position(|&it| Some(it) == identity.region)?;
            theirs.iter().nth(position).copied().filter(|_| ours.len() == theirs.len())
        };
        let moved = [(&self.built, &other.built), (&self.launched, &other.launched)]
            .into_iter()
            .find_map(by_order);
        Identity { region: moved.or(identity.region), ..identity }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_of_an_image_that_was_not_recorded_may_move_too() {
        let symbol = |line| format!("__omp_offloading_fd00_1a2b_helper_l{line}");
        let [before, after] = [[2, 7], [3, 8]].map(|lines| {
            let mut build = Build::default();
            for line in lines {
                build.add_launched(&symbol(line));
            }
            build
        });
        assert_eq!(after.translate(&symbol(8), &before), Identity::of(&symbol(7)));
    }
}
