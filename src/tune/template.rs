//! Text with placeholders, such as `-DTILE={TILE}`.

/// How the placeholder of one of the kernel's arguments starts.
pub(super) const ARGUMENT: &str = "arg:";

/// `{NAME}` is a placeholder, and `{{NAME}}` is that text with single braces. Any other brace is just text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Template(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(String),
    Placeholder(String),
}

impl Template {
    pub(super) fn new(text: &str) -> Self {
        let mut pieces = Vec::new();
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let piece;
            (piece, rest) = if let Some((name, after)) = enclosed(rest, "{{", "}}") {
                (Piece::Text(format!("{{{name}}}")), after)
            } else if let Some((name, after)) = enclosed(rest, "{", "}") {
                (Piece::Placeholder(name.to_owned()), after)
            } else {
                (Piece::Text(first.into()), &rest[first.len_utf8()..])
            };
            pieces.push(piece);
        }
        Self(pieces)
    }

    pub(super) fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Placeholder(name) => Some(name.as_str()),
            Piece::Text(_) => None,
        })
    }

    /// A value is not searched for placeholders again. A placeholder without a value stays as it is.
    pub(super) fn fill(&self, values: &[(String, String)]) -> String {
        let mut text = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(part) => text.push_str(part),
                Piece::Placeholder(name) => match values.iter().find(|(known, _)| known == name) {
                    Some((_, value)) => text.push_str(value),
                    None => text.extend(["{", name, "}"]),
                },
            }
        }
        text
    }
}

/// The name between `open` and `close` at the start of `text`, and what follows.
fn enclosed<'a>(text: &'a str, open: &str, close: &str) -> Option<(&'a str, &'a str)> {
    let (name, rest) = text.strip_prefix(open)?.split_once(close)?;
    (is_identifier(name) || name.starts_with(ARGUMENT)).then_some((name, rest))
}

pub(super) fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit())
        && text.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_in_single_braces_are_replaced_and_only_once() {
        let template = Template::new("-D{A}=é{{A}}{1,2}{arg:0}{}{A");
        assert_eq!(template.placeholders().collect::<Vec<_>>(), ["A", "arg:0"]);
        let values = [("A", "{arg:0} $x"), ("arg:0", "7")].map(|(a, b)| (a.into(), b.into()));
        assert_eq!(template.fill(&values), "-D{arg:0} $x=é{A}{1,2}7{}{A");
    }
}
