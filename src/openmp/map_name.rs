//! The names that a compiler gives the entries of `map` clauses when it writes debug information.

use std::mem;

/// clang writes `;expression;file;line;column;;`, and flang puts the file first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MapName<'a> {
    pub(crate) expression: &'a str,
    pub(crate) file: &'a str,
    /// The line and the column.
    pub(crate) position: (u32, u32),
}

impl<'a> MapName<'a> {
    /// `None` unless it names an expression.
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let mut name = Self::parse_flang(text)?;
        let is_file = |text: &str| text.contains(['/', '.']);
        if !is_file(name.file) || is_file(name.expression) {
            mem::swap(&mut name.file, &mut name.expression);
        }
        name.is_known().then_some(name)
    }

    /// One of flang's, which gives an entry a position even if it leaves its expression unknown.
    pub(crate) fn parse_flang(text: &'a str) -> Option<Self> {
        let mut fields = text.strip_prefix(';')?.strip_suffix(";;")?.rsplitn(4, ';');
        let column = fields.next()?.parse().ok()?;
        let line = fields.next()?.parse().ok()?;
        Some(Self { expression: fields.next()?, file: fields.next()?, position: (line, column) })
    }

    pub(super) fn is_known(&self) -> bool {
        !["", "unknown"].contains(&self.expression)
    }
}
