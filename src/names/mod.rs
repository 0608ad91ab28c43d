//! Names by which people tell kernels apart.
//!
//! A symbol may be a page long, and two builds may share one. [`KernelNames`] gives each kernel of a run a short name that
//! no other has, and [`KernelInfo::is_named`] finds the kernel again by that.
//!
//! ```
//! use offload_rr::names::{KernelInfo, KernelNames};
//!
//! let kernels = ["_Z5scalePf", "_Z5scalePd", "_Z4fillPd"].map(KernelInfo::of_symbol);
//! let names = KernelNames::new(kernels.clone());
//! assert_eq!(kernels.each_ref().map(|it| names.of(it)), ["scale [float]", "scale [double]", "fill"]);
//! assert!(kernels[0].is_named("scale [float]") && !kernels[1].is_named("scale [float]"));
//! ```

mod cpp;
mod info;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

pub use info::KernelInfo;

use crate::recording::KernelTotal;

/// A name has at most this many details. Beyond them, only its tag tells it apart.
const MAX_DETAILS: usize = 2;

const MIN_TAG_LEN: usize = 4;

/// The names of kernels that are shown together.
///
/// A name is the kernel's [short name](KernelInfo::short_name). If others have that too, it goes on with details that they lack, such as
/// a type, a namespace or a file: `scale [float]`. If that leaves any, it ends with the start of a hash of the symbol and the
/// build: `scale@3fa2`. No name has a control character, but all come from files: do not trust one as a path or as markup.
#[derive(Clone, Debug, Default)]
pub struct KernelNames {
    by_symbol: HashMap<String, Vec<Named>>,
}

#[derive(Clone, Debug)]
struct Named {
    build: Option<String>,
    /// Without the tag.
    text: String,
    /// Empty, or `@` and its digits.
    tag: String,
}

impl KernelNames {
    /// Names these kernels, which may come in any order and any number of times.
    pub fn new(kernels: impl IntoIterator<Item = KernelInfo>) -> Self {
        let mut seen = HashSet::new();
        let mut by_short_name = HashMap::<String, Vec<KernelInfo>>::new();
        for kernel in kernels {
            if seen.insert((kernel.symbol.clone(), kernel.build.clone())) {
                by_short_name.entry(kernel.short_name()).or_default().push(kernel);
            }
        }
        let mut names = Self::default();
        for (short_name, namesakes) in by_short_name {
            for (kernel, name) in namesakes.iter().zip(tell_apart(&short_name, &namesakes)) {
                names.by_symbol.entry(kernel.symbol.clone()).or_default().push(name);
            }
        }
        names
    }

    /// Names the kernels of a whole run. A kernel has the same name in a profile, in a summary and in the recording of one build.
    pub fn of_totals<'a>(totals: impl IntoIterator<Item = &'a KernelTotal>) -> Self {
        Self::new(totals.into_iter().map(KernelInfo::from))
    }

    /// The name of `kernel`. One that is known only [by its symbol](KernelInfo::of_symbol) stands for all of its builds.
    pub fn of(&self, kernel: &KernelInfo) -> String {
        let builds = self.by_symbol.get(&kernel.symbol).map_or(&[][..], Vec::as_slice);
        match (builds.iter().find(|it| it.build == kernel.build), builds) {
            (Some(named), _) | (None, [named]) => format!("{}{}", named.text, named.tag),
            (None, []) => kernel.short_name(),
            (None, [named, ..]) if kernel.build.is_none() => named.text.clone(),
            (None, _) => format!("{}@{}", kernel.short_name(), &kernel.tag()[..MIN_TAG_LEN]),
        }
    }
}

/// The name of each of the kernels that have one `short_name`.
fn tell_apart(short_name: &str, kernels: &[KernelInfo]) -> Vec<Named> {
    if let [kernel] = kernels {
        let build = kernel.build.clone();
        return vec![Named { build, text: short_name.to_owned(), tag: String::new() }];
    }
    let details: Vec<Vec<String>> = kernels.iter().map(KernelInfo::details).collect();
    let mut owners = HashMap::<&str, HashSet<usize>>::new();
    for (index, details) in details.iter().enumerate() {
        for detail in details {
            owners.entry(detail).or_default().insert(index);
        }
    }
    let tags: Vec<String> = kernels.iter().map(KernelInfo::tag).collect();

    let name = |(index, kernel): (usize, &KernelInfo)| {
        let mut rivals: Vec<usize> = (0..kernels.len()).filter(|&it| it != index).collect();
        let chosen = choose_details(&details[index], &owners, &mut rivals);
        let shared_digits = |&rival: &usize| {
            tags[index].bytes().zip(tags[rival].bytes()).take_while(|(a, b)| a == b).count()
        };
        let tag = rivals
            .iter()
            .map(shared_digits)
            .max()
            .map(|shared| format!("@{:.len$}", tags[index], len = MIN_TAG_LEN.max(shared + 1)));
        Named {
            build: kernel.build.clone(),
            text: info::with_details(short_name, &chosen),
            tag: tag.unwrap_or_default(),
        }
    };
    kernels.iter().enumerate().map(name).collect()
}

/// Takes the detail that the fewest `rivals` have, again and again, and keeps only those rivals that have all that were taken.
fn choose_details<'a>(
    details: &'a [String],
    owners: &HashMap<&str, HashSet<usize>>,
    rivals: &mut Vec<usize>,
) -> Vec<&'a str> {
    let mut chosen = Vec::new();
    while chosen.len() < MAX_DETAILS {
        let rivals_with = |detail: &&str| {
            let owners = &owners[detail];
            rivals.iter().filter(|rival| owners.contains(rival)).count()
        };
        let best = details.iter().map(String::as_str).min_by_key(rivals_with);
        let Some(best) = best.filter(|best| rivals_with(best) < rivals.len()) else { break };
        rivals.retain(|rival| owners[best].contains(rival));
        chosen.push(best);
    }
    chosen
}
