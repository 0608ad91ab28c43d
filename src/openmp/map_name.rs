//! The names that a compiler gives the entries of `map` clauses when it writes debug information.

/// clang writes `;expression;file;line;column;;`, and flang puts the file first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MapName<'a> {
    pub(crate) expression: &'a str,
    pub(crate) file: &'a str,
    /// The line and the column.
    pub(crate) position: (u32, u32),
}

impl<'a> MapName<'a> {
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let mut fields = text.strip_prefix(';')?.strip_suffix(";;")?.rsplitn(4, ';');
        let (column, line) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let (second, first) = (fields.next()?, fields.next()?);
        let is_file = |text: &str| text.contains(['/', '.']);
        let (expression, file) =
            if is_file(first) && !is_file(second) { (second, first) } else { (first, second) };
        (!["", "unknown"].contains(&expression)).then_some(Self {
            expression,
            file,
            position: (line, column),
        })
    }
}
