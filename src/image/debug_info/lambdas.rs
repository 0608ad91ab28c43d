//! Finding the lambda that a generic kernel runs, as those of Kokkos and RAJA do.

use std::collections::{HashSet, VecDeque};

use gimli::constants as dw;
use serde::{Deserialize, Serialize};

use super::{Entry, Place, Units, declaration_line};

/// How clang names the type of a lambda among a template's arguments, before its place in the source.
pub(crate) const LAMBDA: &str = "(lambda at ";

/// How many of the types that a kernel's parameters lead to are looked at.
const MAX_TYPES: usize = 512;

/// A line of a source file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct SourceLine {
    pub(crate) file: String,
    pub(crate) line: u32,
}

impl<'a> Units<'a> {
    /// Where the outermost lambda among the `kernel`'s parameters is written. A library may wrap its user's lambda in
    /// one of its own, so one in the compiled file comes first, and one in the kernel's own file last.
    pub(super) fn lambda_of(&self, kernel: Place) -> Option<SourceLine> {
        let compiled = self.units[kernel.0].name.map(|it| it.to_string_lossy());
        let own = self.declared_in(kernel);
        let is_in = |lambda: &SourceLine, file: Option<&str>| {
            file.is_some_and(|file| is_same_path(file, &lambda.file))
        };
        let lambdas = self.lambdas_among(kernel).into_iter();
        lambdas.min_by_key(|it| (!is_in(it, compiled.as_deref()), is_in(it, own.as_deref())))
    }

    /// Those that the types of a function's parameters name or contain, the outermost first.
    fn lambdas_among(&self, function: Place) -> Vec<SourceLine> {
        let mut types = VecDeque::from(self.types_of_parts(function, dw::DW_TAG_formal_parameter));
        let (mut lambdas, mut seen) = (Vec::new(), HashSet::new());
        while let Some(place) = types.pop_front().filter(|_| seen.len() < MAX_TYPES) {
            let Some(entry) = self.entry(place).filter(|_| seen.insert(place)) else { continue };
            if let Some(inner) = self.type_of(place.0, &entry) {
                types.push_front(inner);
                continue;
            }
            lambdas.extend(self.lambdas_of_class(place, &entry));
            types.extend(self.types_of_parts(place, dw::DW_TAG_member));
        }
        lambdas
    }

    /// The class itself if it is a closure, which has no name, and else the lambdas among its template's arguments.
    fn lambdas_of_class(&self, class: Place, entry: &Entry<'a>) -> Vec<SourceLine> {
        let closure =
            || Some(SourceLine { file: self.declared_in(class)?, line: declaration_line(entry)? });
        match self.text(class.0, entry, dw::DW_AT_name) {
            Some(name) => lambdas_in_name(&name).collect(),
            None if entry.tag() == dw::DW_TAG_class_type => closure().into_iter().collect(),
            None => Vec::new(),
        }
    }

    fn types_of_parts(&self, whole: Place, tag: gimli::DwTag) -> Vec<Place> {
        let parts = self.children(whole).unwrap_or_default();
        let tagged = parts.iter().filter(|part| part.tag() == tag);
        tagged.filter_map(|part| self.type_of(whole.0, part)).collect()
    }
}

/// One of the two may start from the directory that the compiler ran in, and the other from the root.
fn is_same_path(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|it| std::path::Path::new(it.trim_start_matches("./")));
    one.ends_with(other) || other.ends_with(one)
}

fn lambdas_in_name(name: &str) -> impl Iterator<Item = SourceLine> {
    let line_at_start = |text: &str| {
        // The file's name may have a parenthesis too.
        text.match_indices(')').find_map(|(end, _)| {
            let (place, column) = text[..end].rsplit_once(':')?;
            let (file, line) = place.rsplit_once(':')?;
            column.parse::<u32>().ok()?;
            Some(SourceLine { file: file.to_owned(), line: line.parse().ok()? })
        })
    };
    name.split(LAMBDA).skip(1).filter_map(line_at_start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_s_name_has_the_lines_of_its_lambdas() {
        let name = "Both<(lambda at run (2)/a.cpp:9:35), Policy<4>, (lambda at b.h:3:1)>";
        let lines: Vec<_> = lambdas_in_name(name).map(|it| (it.file, it.line)).collect();
        assert_eq!(lines, [("run (2)/a.cpp".to_owned(), 9), ("b.h".to_owned(), 3)]);
    }
}
