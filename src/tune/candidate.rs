//! What a sweep tries: an image, and sizes for each configuration.

use std::fs;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::Sizes;
use crate::error::Result;
use crate::model::encoding;
use crate::recording::{Argument, Launch};

/// Names with their values, in the order in which they were declared.
pub(super) type Assignments = Vec<(String, String)>;

/// An image is known by its content, so that a rebuilt file is measured again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ImageId {
    pub(super) name: String,
    /// The file that the name stood for, if any, as an absolute path without links.
    pub(super) file: Option<String>,
    #[serde(with = "encoding::hex")]
    pub(super) hash: u128,
    /// Whether it could not be built or used, so that `hash` is only that of its name.
    #[serde(default)]
    pub(super) is_unusable: bool,
    /// The words of the command that has built it, if a sweep has.
    #[serde(default)]
    pub(super) command: Option<Vec<String>>,
    /// The kernel's arguments that this command was told.
    #[serde(default)]
    pub(super) assumptions: Assignments,
}

impl ImageId {
    /// `hash` is `None` for one that cannot be used, which is then known by its name.
    pub(super) fn new(name: String, hash: Option<u128>) -> Self {
        let is_unusable = hash.is_none();
        let hash = hash.unwrap_or_else(|| XxHash3_128::oneshot(name.as_bytes()));
        Self {
            file: file_of(&name),
            name,
            hash,
            is_unusable,
            command: None,
            assumptions: Vec::new(),
        }
    }

    /// Whether both go by the same name, or by two spellings of one file.
    fn is_namesake_of(&self, other: &Self) -> bool {
        if self.name == other.name {
            return true;
        }
        if self.command.is_some() || other.command.is_some() {
            return false;
        }
        let [ours, theirs] = [self, other].map(|it| it.file.clone().or_else(|| file_of(&it.name)));
        ours.is_some() && ours == theirs
    }
}

/// A hash of what a launch runs: its kernel's image, the libraries that this calls, and the order of its arguments.
pub(super) fn hash_of_code(launch: &Launch) -> Result<u128> {
    let image = &launch.images()[0];
    let mut code = image.content().to_vec()?;
    for library in &image.libraries {
        code.extend(library.content.digest()?.to_le_bytes());
    }
    for index in launch.arg_order().into_iter().flatten().filter_map(Argument::index) {
        code.extend(index.to_le_bytes());
    }
    Ok(XxHash3_128::oneshot(&code))
}

fn file_of(name: &str) -> Option<String> {
    fs::canonicalize(name).ok()?.into_os_string().into_string().ok()
}

/// One image for all launches of a kernel, and sizes for each of their configurations.
///
/// Two are equal if they run the same code with the same sizes, whatever their names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Candidate {
    pub(super) image: Option<ImageId>,
    pub(super) sizes: Vec<Sizes>,
    pub(super) parameters: Assignments,
}

impl Candidate {
    /// The name of its image, or `None` for the recorded one. One that the sweep has built is named `NAME=V NAME=V`.
    pub fn image(&self) -> Option<&str> {
        self.image.as_ref().map(|image| image.name.as_str())
    }

    /// The number of teams along x that the first launch gets, or `None` if that is left to the runtime, as it was when it was recorded.
    pub fn teams(&self) -> Option<u32> {
        Some(self.sizes.first()?.teams?.x)
    }

    /// The same for threads.
    pub fn threads(&self) -> Option<u32> {
        Some(self.sizes.first()?.threads?.x)
    }

    /// The sizes for each of the ranking's [configurations](super::Ranking::configurations).
    pub fn sizes(&self) -> &[Sizes] {
        &self.sizes
    }

    /// The name and the value of each [parameter](super::Parameter) that its image or its sizes come from.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        pairs(&self.parameters)
    }

    /// The words of the command that has built its image, if the sweep has.
    pub fn command(&self) -> Option<&[String]> {
        self.image.as_ref()?.command.as_deref()
    }

    /// The name and the value of each argument of the kernel that this command was told. The image may be right for those values only.
    pub fn assumptions(&self) -> impl Iterator<Item = (&str, &str)> {
        self.image.iter().flat_map(|image| pairs(&image.assumptions))
    }

    /// The recorded image with these sizes.
    pub(super) fn with_sizes(sizes: Vec<Sizes>) -> Self {
        Self { image: None, sizes, parameters: Vec::new() }
    }

    /// Whether its image's name stands for other content among `current`. A build that fails may do so only once, and does not count.
    pub(super) fn is_superseded_by(&self, current: &[ImageId]) -> bool {
        self.image.as_ref().is_some_and(|ours| {
            let usable = current.iter().filter(|image| !image.is_unusable);
            let mut namesakes = usable.filter(|image| image.is_namesake_of(ours)).peekable();
            namesakes.peek().is_some() && namesakes.all(|image| image.hash != ours.hash)
        })
    }

    /// Whether its name or its command may no longer stand for its image, as the sweep with the `current` images has not seen that they do.
    pub(super) fn is_outdated_by(&self, current: &[ImageId]) -> bool {
        let Some(ours) = &self.image else { return false };
        let is_in_doubt =
            ours.command.is_some() || current.iter().any(|it| it.is_namesake_of(ours));
        let is_ours = |image: &ImageId| image.hash == ours.hash && image.command == ours.command;
        is_in_doubt && !current.iter().any(is_ours)
    }

    pub(super) fn image_hash(&self) -> Option<u128> {
        self.image.as_ref().map(|image| image.hash)
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.image_hash() == other.image_hash() && self.sizes == other.sizes
    }
}

fn pairs(assignments: &Assignments) -> impl Iterator<Item = (&str, &str)> {
    assignments.iter().map(|(name, value)| (name.as_str(), value.as_str()))
}
