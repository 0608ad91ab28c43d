//! What a recording holds over all of its launches and results, for whoever is about to pass it on.

use std::collections::{BTreeMap, BTreeSet};

use offload_rr::{Image, Launch, Recording};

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

/// Prints how much of each variable the results of the whole run hold.
pub(super) fn print_results(results: &[ResultTotal]) -> Result<(), Failure> {
    if results.is_empty() {
        return Ok(());
    }
    let sizes = results.iter().map(|it| (&it.variable, &it.bytes_kept));
    let count = print::count(results.iter().map(|it| it.copies).sum(), "result", "results");
    print::result(format_args!(
        "\n{count} of the whole run, of which it holds: {}",
        list(sizes, MAX_NAMED)
    ))
}

/// The results of one variable.
#[derive(Default)]
pub(super) struct ResultTotal {
    pub(super) variable: String,
    pub(super) type_name: Option<String>,
    pub(super) copies: u64,
    pub(super) bytes: u64,
    pub(super) bytes_kept: u64,
}

impl ResultTotal {
    pub(super) fn all(recording: &Recording) -> offload_rr::Result<Vec<Self>> {
        let results = recording.results()?;
        let mut totals = BTreeMap::<_, Self>::new();
        for result in &results {
            let variable = result.variable().unwrap_or("unnamed");
            let new = || Self {
                variable: variable.to_owned(),
                type_name: result.type_name(),
                ..Self::default()
            };
            let total = totals.entry(variable).or_insert_with(new);
            total.copies += 1;
            total.bytes =
                total.bytes.saturating_add(result.section().start.abs_diff(result.section().end));
            total.bytes_kept =
                total.bytes_kept.saturating_add(result.content().map_or(0, |it| it.len()));
        }
        Ok(totals.into_values().collect())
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
