//! What each kernel of a GPU's image uses, kept so that an image is parsed once for all of its launches.

use std::collections::{BTreeSet, HashMap};

use crate::error::Result;
use crate::image::GpuImage;
use crate::recording::Content;

/// By the digest of each image.
#[derive(Debug, Default)]
pub(crate) struct KnownUses(HashMap<u128, ImageUses>);

#[derive(Debug, Default)]
pub(super) struct ImageUses {
    /// The variables that kernels can change, and whether each has a namesake.
    pub(super) state: Vec<(String, bool)>,
    /// See [`GpuImage::stored_functions`].
    pub(super) stored_functions: Vec<(String, String)>,
    pub(super) kernels: HashMap<String, KernelUses>,
}

#[derive(Debug, Default)]
pub(super) struct KernelUses {
    /// For each of the image's variables, whether the kernel refers to it, if the image tells.
    pub(super) state: Vec<Option<bool>>,
    /// The functions that it may call through a pointer, and those whose addresses it takes.
    pub(super) called: BTreeSet<String>,
    pub(super) taken: BTreeSet<String>,
}

impl KnownUses {
    /// The result has an entry for `kernel`.
    pub(super) fn of(&mut self, image: &Content, kernel: &str) -> Result<&ImageUses> {
        let known = self.0.entry(image.digest()?).or_default();
        if !known.kernels.contains_key(kernel) {
            // After a second kernel, more are likely to follow.
            *known = ImageUses::read(&image.to_vec()?, kernel, !known.kernels.is_empty());
        }
        Ok(known)
    }
}

impl ImageUses {
    fn read(image: &[u8], kernel: &str, wants_all: bool) -> Self {
        // Loading a damaged image says what is wrong with it.
        let Ok(image) = GpuImage::parse(image) else {
            return Self {
                kernels: [(kernel.to_owned(), KernelUses::default())].into(),
                ..Self::default()
            };
        };
        let variables = image.variables().into_iter().filter(|it| it.is_kernels_state);
        let state: Vec<_> = variables.map(|it| (it.name.to_owned(), it.has_namesake)).collect();
        let reach_of = image.reaches();
        let uses = |kernel: String| {
            let reach = reach_of(&kernel);
            let [called, taken] = [&reach.called, &reach.taken]
                .map(|all| all.iter().copied().map(str::to_owned).collect());
            (
                kernel,
                KernelUses {
                    state: state.iter().map(|(name, _)| reach.uses(name)).collect(),
                    called,
                    taken,
                },
            )
        };
        let others = if wants_all { image.functions() } else { Vec::new() };
        Self {
            kernels: others.into_iter().chain([kernel.to_owned()]).map(uses).collect(),
            stored_functions: image
                .stored_functions()
                .into_iter()
                .map(|(source, it)| (source, it.to_owned()))
                .collect(),
            state,
        }
    }
}
