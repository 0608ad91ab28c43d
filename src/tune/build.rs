//! The command by which a sweep builds its images.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;

use super::template::Template;
use crate::error::{Error, Result};
use crate::rebuild::ArgOrder;

pub(super) const OUT: &str = "out";
pub(super) const BITCODE: &str = "bitcode";
pub(super) const SCALARS: &str = "scalars";
pub(super) const KERNEL: &str = "kernel";

/// The placeholders that are no parameters.
pub(super) const OWN_NAMES: [&str; 4] = [OUT, BITCODE, SCALARS, KERNEL];

/// The file that a command has made, or why it has made none.
pub(super) type Outcome = Result<PathBuf, String>;

/// What has come of the commands that have run, by their words.
type Outcomes = HashMap<Vec<String>, Outcome>;

/// A command that builds an image for each combination of a sweep's [parameters](super::Parameter).
///
/// It runs in this process's directory and without a shell, so a value stays inside its word. A word that is empty because of
/// its values is left out.
///
/// | Placeholder | Stands for |
/// |---|---|
/// | `{out}` | The file to write: anything that [`Launch::set_image`](crate::Launch::set_image) takes |
/// | `{NAME}` | The value of that parameter. `{{NAME}}` is the text `{NAME}` |
/// | `{bitcode}` | A file with the recorded image's [bitcode](crate::Launch::bitcode) |
/// | `{kernel}` | The kernel's symbol |
/// | `{arg:NAME}`, `{arg:N}` | An argument that is the same number in all launches, by its name or its index |
/// | `{scalars}` | A JSON file with all such arguments |
///
/// Nothing tells which files a command reads, so each sweep runs it again. An image with the same content keeps its results.
#[derive(Clone, Debug)]
pub struct Build {
    words: Vec<Template>,
    pub(super) jobs: NonZeroUsize,
    pub(super) order: ArgOrder,
    pub(super) remembered: Option<Arc<Mutex<Outcomes>>>,
}

impl Build {
    /// Takes the program and its arguments.
    ///
    /// # Errors
    /// If no word has `{out}`.
    pub fn new(words: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let build = Self {
            words: words.into_iter().map(|word| Template::new(word.as_ref())).collect(),
            jobs: thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            order: ArgOrder::ByName,
            remembered: None,
        };
        if !build.uses(OUT) {
            return Err(Error::invalid(
                "the build's command does not say where its image goes; have it write to {out}, as in `cc -shared kernel.c -o {out}`",
            ));
        }
        Ok(build)
    }

    /// How many commands run at once, by default one for each processor. Commands that write to the same files need 1.
    #[must_use]
    pub fn jobs(self, jobs: NonZeroUsize) -> Self {
        Self { jobs, ..self }
    }

    /// How the built kernels get the recorded arguments. Those that are built from `{bitcode}` keep their [order](ArgOrder::Same).
    #[must_use]
    pub fn arg_order(self, order: ArgOrder) -> Self {
        Self { order, ..self }
    }

    /// Runs no command twice in the sweeps that get this value or a clone of it, as for several kernels of one program.
    /// The sources must not change meanwhile.
    #[must_use]
    pub fn shared(self) -> Self {
        Self { remembered: Some(Arc::default()), ..self }
    }

    pub(super) fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.words.iter().flat_map(Template::placeholders)
    }

    pub(super) fn uses(&self, name: &str) -> bool {
        self.placeholders().any(|placeholder| placeholder == name)
    }

    pub(super) fn words_with(&self, values: &[(String, String)]) -> Vec<String> {
        let mut words = Vec::new();
        for template in &self.words {
            let word = template.fill(values);
            if !word.is_empty() || template.placeholders().next().is_none() {
                words.push(word);
            }
        }
        words
    }
}
