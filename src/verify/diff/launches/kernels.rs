//! Knowing a kernel again in a recording of another build, as a replay with another image does.

use std::collections::{BTreeSet, HashMap};

use crate::error::Result;
use crate::openmp::TargetRegion;
use crate::rebuild::kernel::{counterpart, functions, is_same_file, lasting_name};
use crate::recording::{KernelTotal, Launch};

/// The kernels of one build.
#[derive(Default)]
pub(super) struct Build {
    families: HashMap<String, Family>,
    /// The source file of each that has one.
    files: HashMap<String, String>,
}

/// The symbols of the kernels that may be taken for each other.
#[derive(Default)]
struct Family {
    /// Those of the recorded images, and those that ran.
    built: BTreeSet<String>,
    /// Those that ran, recorded or not.
    launched: BTreeSet<String>,
}

impl Build {
    pub(super) fn add_total(&mut self, total: &KernelTotal) {
        self.add_launched(total.name());
        self.files
            .extend(total.source_file().map(|file| (total.name().to_owned(), file.to_owned())));
    }

    pub(super) fn add_launch(&mut self, launch: &Launch) -> Result<()> {
        let symbol = launch.kernel_name();
        let is_new = self.family_of(symbol).built.insert(symbol.to_owned());
        self.add_launched(symbol);
        let is_openmp = TargetRegion::of_symbol(symbol).is_some();
        let Some(image) = launch.images().first().filter(|_| is_new && is_openmp) else {
            return Ok(());
        };
        for symbol in functions(&image.content().to_vec()?) {
            self.family_of(&symbol).built.insert(symbol.clone());
        }
        Ok(())
    }

    /// The symbol that one of its kernels has in the `other` build, if anything tells.
    ///
    /// A function whose regions have changed in number may still have launched as many.
    pub(super) fn find(&self, symbol: &str, other: &Self) -> Option<String> {
        let key = lasting_name(symbol);
        let (ours, theirs) = (self.families.get(&key)?, other.families.get(&key)?);
        let is_from_its_file = |candidate: &str| {
            Some(is_same_file(self.files.get(symbol)?, other.files.get(candidate)?))
        };
        let among = |[old, new]: [Vec<String>; 2]| {
            counterpart(symbol, &old, &new, is_from_its_file).ok().filter(|it| new.contains(it))
        };
        let all = [ours, theirs].map(|it| it.built.union(&it.launched).cloned().collect());
        among(all).or_else(|| among([ours, theirs].map(|it| it.launched.iter().cloned().collect())))
    }

    fn add_launched(&mut self, symbol: &str) {
        self.family_of(symbol).launched.insert(symbol.to_owned());
    }

    fn family_of(&mut self, symbol: &str) -> &mut Family {
        self.families.entry(lasting_name(symbol)).or_default()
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
        assert_eq!(before.find(&symbol(7), &after), Some(symbol(8)));
    }
}
