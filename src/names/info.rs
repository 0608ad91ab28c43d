//! What one kernel may be called, whatever others there are.

use std::collections::HashSet;
use std::path::Path;

use twox_hash::XxHash3_128;

use super::cpp::{self, Name};
use crate::image::SourceLine;
use crate::openmp::TargetRegion;
use crate::recording::{KernelTotal, Launch};

/// A longer label is abbreviated.
const MAX_LABEL_LEN: usize = 60;

/// A longer abbreviation loses more of its templates' arguments, and then is cut.
const MAX_SHORT_NAME_LEN: usize = 100;

/// What a name keeps of its end when it is cut, which has an OpenMP kernel's line.
const KEPT_END_LEN: usize = 20;

const MAX_DETAIL_LEN: usize = 48;
const DETAIL_SEPARATOR: &str = "; ";

/// The facts that a kernel's name is made of. Get them from a [`Launch`] or a [`KernelTotal`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KernelInfo {
    pub(super) symbol: String,
    /// Tells apart the kernels that share the symbol.
    pub(super) build: Option<String>,
    source_file: Option<String>,
    /// The outermost lambda among its parameters.
    lambda: Option<SourceLine>,
}

impl KernelInfo {
    /// A kernel of which nothing else is known.
    pub fn of_symbol(symbol: &str) -> Self {
        Self { symbol: symbol.to_owned(), build: None, source_file: None, lambda: None }
    }

    /// The kernel's symbol.
    pub fn symbol(&self) -> &str {
        &self.symbol
    }

    /// The function and the line of an OpenMP kernel, as in `Mesh::step:42`, and else the function. It is demangled, and of any length.
    pub fn label(&self) -> String {
        self.function() + &self.place_in_function()
    }

    /// The file and the line of an OpenMP kernel that was built with `-g`. For a template that runs its user's lambda, as those of
    /// Kokkos and RAJA do, they are the lambda's.
    pub fn source(&self) -> Option<(&str, u32)> {
        match self.user_lambda() {
            Some(lambda) => Some((&lambda.file, lambda.line)),
            None => Some((self.source_file.as_deref()?, self.region()?.line())),
        }
    }

    /// A name of at most 101 characters, which other kernels may have too.
    ///
    /// A template that runs its user's lambda goes by that lambda's line, as in `flux.cpp:42`. Any other kernel goes by its
    /// [label](Self::label). A long one loses its namespaces and lambdas first, then the numbers and plain types among its
    /// templates' arguments, and only then its middle.
    pub fn short_name(&self) -> String {
        let name = match self.user_lambda() {
            Some(SourceLine { file, line }) => {
                format!("{}:{line}", file.rsplit('/').next().unwrap_or(file))
            }
            None => self.abbreviated_label(),
        };
        cut(&printable(&name))
    }

    /// Whether [`KernelNames`](super::KernelNames) may give this kernel that name. Of the kernels that it has named together, only one
    /// has it.
    pub fn is_named(&self, name: &str) -> bool {
        let Some(rest) = name.strip_prefix(&self.short_name()) else { return false };
        let (details, tag) = match rest.rsplit_once('@') {
            Some((details, tag)) if !tag.ends_with(']') => (details, tag),
            _ => (rest, ""),
        };
        let has_details = || {
            let list = details.strip_prefix(" [").and_then(|it| it.strip_suffix(']'));
            let own = self.details();
            list.is_some_and(|list| {
                list.split(DETAIL_SEPARATOR).all(|detail| own.iter().any(|it| it == detail))
            })
        };
        self.tag().starts_with(tag) && (details.is_empty() || has_details())
    }

    /// What may tell it from a kernel with the same short name, the most telling first.
    pub(super) fn details(&self) -> Vec<String> {
        let signature = cpp::signature(self.function_symbol()).unwrap_or_else(|| self.function());
        let mut details = Name::parse(&signature).details();
        if let Some((file, _)) = self.source() {
            details.extend(Path::new(file).iter().rev().map(|it| it.display().to_string()));
        }
        if let Some(region) = self.region().filter(|_| self.user_lambda().is_some()) {
            details.push(format!("region {}", region.line()));
        }
        let mut seen = HashSet::new();
        details.retain(|it| {
            let is_plain = !it.contains(DETAIL_SEPARATOR) && !it.contains(char::is_control);
            is_plain && it.len() <= MAX_DETAIL_LEN && seen.insert(it.clone())
        });
        details
    }

    /// The hash of its symbol and its build, in hex.
    pub(super) fn tag(&self) -> String {
        let text = format!("{}\0{}", self.symbol, self.build.as_deref().unwrap_or_default());
        format!("{:032x}", XxHash3_128::oneshot(text.as_bytes()))
    }

    fn abbreviated_label(&self) -> String {
        let (function, place) = (self.function(), self.place_in_function());
        if function.len() + place.len() <= MAX_LABEL_LEN || function == self.function_symbol() {
            return function + &place;
        }
        // A CUDA kernel is never a method.
        let (name, may_be_method) = (Name::parse(&function), self.region().is_some());
        let brief = name.brief(may_be_method) + &place;
        if brief.len() <= MAX_SHORT_NAME_LEN {
            brief
        } else {
            name.skeleton(may_be_method) + &place
        }
    }

    /// A region in the user's own function may call lambdas too, and yet has the line to go by.
    fn user_lambda(&self) -> Option<&SourceLine> {
        self.lambda.as_ref().filter(|_| self.takes_lambda())
    }

    /// Whether it is a region in a template that has a lambda among its arguments.
    pub(crate) fn takes_lambda(&self) -> bool {
        self.region().is_some() && Name::parse(&self.function()).takes_lambda()
    }

    fn region(&self) -> Option<TargetRegion<'_>> {
        TargetRegion::of_symbol(&self.symbol)
    }

    fn function_symbol(&self) -> &str {
        self.region().map_or(&self.symbol, TargetRegion::function)
    }

    fn function(&self) -> String {
        let symbol = self.function_symbol();
        let demangled = cpp::demangle(symbol).or_else(|| demangle_fortran(symbol));
        demangled.unwrap_or_else(|| symbol.to_owned())
    }

    /// An OpenMP kernel's `:LINE`, with its number if it is not the first in that line.
    fn place_in_function(&self) -> String {
        match self.region().map(|it| (it.line(), it.ordinal())) {
            None => String::new(),
            Some((line, 0)) => format!(":{line}"),
            Some((line, ordinal)) => format!(":{line}#{}", u64::from(ordinal) + 1),
        }
    }
}

impl From<&KernelTotal> for KernelInfo {
    fn from(total: &KernelTotal) -> Self {
        Self {
            symbol: total.kernel.clone(),
            build: Some(total.program.clone()),
            source_file: total.source_file.clone(),
            lambda: total.lambda.clone(),
        }
    }
}

impl From<&Launch> for KernelInfo {
    fn from(launch: &Launch) -> Self {
        let declaration = launch.declaration.as_ref();
        // A damaged image is reported by whatever needs it.
        let image = || Some(format!("{:x}", launch.kernel_id().ok()?.image?));
        Self {
            symbol: launch.kernel.clone(),
            build: declaration.and_then(|it| it.program.clone()).or_else(image),
            source_file: declaration.and_then(|it| it.file.clone()),
            lambda: declaration.and_then(|it| it.lambda.clone()),
        }
    }
}

pub(super) fn with_details(short_name: &str, details: &[&str]) -> String {
    if details.is_empty() {
        return short_name.to_owned();
    }
    format!("{short_name} [{}]", details.join(DETAIL_SEPARATOR))
}

/// flang puts a capital before each name on the way to a procedure, and writes those names in lower case.
fn demangle_fortran(function: &str) -> Option<String> {
    let names = function.strip_prefix("_Q")?.split(|it: char| it.is_ascii_uppercase());
    Some(names.filter(|name| !name.is_empty()).collect::<Vec<_>>().join("::"))
        .filter(|it| !it.is_empty())
}

fn printable(text: &str) -> String {
    let escape = |letter: char| {
        if letter.is_control() { letter.escape_default().collect() } else { String::from(letter) }
    };
    text.chars().map(escape).collect()
}

/// A template's first arguments say what it does, so most of the start stays.
fn cut(name: &str) -> String {
    let len = name.chars().count();
    if len <= MAX_SHORT_NAME_LEN {
        return name.to_owned();
    }
    let start = name.chars().take(MAX_SHORT_NAME_LEN - KEPT_END_LEN);
    start.chain(['…']).chain(name.chars().skip(len - KEPT_END_LEN)).collect()
}
