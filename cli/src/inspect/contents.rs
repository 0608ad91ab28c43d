//! What a recording holds over all of its launches, for whoever is about to pass it on.

use std::collections::{BTreeMap, BTreeSet};

use offload_rr::{Image, Launch};

use crate::{Failure, print};

/// Of each kind. Libraries are all named.
const MAX_NAMED: usize = 40;

/// The largest size that has been seen under each name.
#[derive(Default)]
pub(super) struct Contents {
    allocations: BTreeMap<String, u64>,
    globals: BTreeMap<String, u64>,
    /// Images have no names, so these are all kinds and sizes.
    images: BTreeSet<(String, u64)>,
    libraries: BTreeMap<String, u64>,
}

impl Contents {
    pub(super) fn add(&mut self, launch: &Launch) {
        for region in launch.regions() {
            if region.allocations().is_empty() {
                note(&mut self.allocations, "all of the device's memory", region.len());
            }
            for allocation in region.allocations() {
                let name =
                    allocation.name().map_or_else(|| allocation.addr().to_string(), str::to_owned);
                note(&mut self.allocations, &name, allocation.len());
            }
        }
        for global in launch.globals() {
            note(&mut self.globals, global.name(), global.snapshot().before().len());
        }
        for image in launch.images() {
            let kind = image.kind().map_or_else(|_| "unreadable".to_owned(), |it| it.to_string());
            self.images.insert((kind, image.content().len()));
        }
        for (path, content) in launch.images().iter().flat_map(Image::libraries) {
            note(&mut self.libraries, &path.to_string_lossy(), content.len());
        }
    }

    pub(super) fn print(&self) -> Result<(), Failure> {
        if self.images.is_empty() && self.allocations.is_empty() {
            return Ok(());
        }
        print::result("\nthese launches hold:")?;
        let images = self.images.iter().map(|(kind, size)| (kind, size));
        for (label, text) in [
            ("memory", list(self.allocations.iter(), MAX_NAMED)),
            ("globals", list(self.globals.iter(), MAX_NAMED)),
            ("images", list(images, MAX_NAMED)),
            ("libraries", list(self.libraries.iter(), usize::MAX)),
        ] {
            if !text.is_empty() {
                print::result(format_args!("  {label:<12}{text}"))?;
            }
        }
        Ok(())
    }
}

fn note(sizes: &mut BTreeMap<String, u64>, name: &str, size: u64) {
    match sizes.get_mut(name) {
        Some(largest) => *largest = size.max(*largest),
        None => drop(sizes.insert(name.to_owned(), size)),
    }
}

fn list<'a>(sizes: impl ExactSizeIterator<Item = (&'a String, &'a u64)>, most: usize) -> String {
    let more = sizes.len().saturating_sub(most);
    let describe =
        |(name, &size): (&String, _)| format!("{} ({})", print::sentence(name), print::size(size));
    let mut named: Vec<_> = sizes.take(most).map(describe).collect();
    named.extend((more > 0).then(|| format!("and {more} more, which --json lists")));
    named.join(", ")
}
