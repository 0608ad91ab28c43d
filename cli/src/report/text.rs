//! Names and numbers as the page shows them. `maud` escapes whatever goes into the markup.

use std::fmt::Display;
use std::time::Duration;

use crate::print::{self, shorten};

const MAX_NAME: usize = 160;
const MAX_SENTENCE: usize = 480;

/// A name from a file, which may be of any length.
pub(super) fn name(name: &str) -> String {
    shorten(name, MAX_NAME)
}

pub(super) fn sentence(sentence: impl Display) -> String {
    shorten(&sentence.to_string(), MAX_SENTENCE)
}

pub(super) fn time(time: Duration) -> String {
    let text = format!("{time:.1?}");
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(0));
    format!("{number} {unit}")
}

pub(super) fn time_or_dash(known: Option<Duration>) -> String {
    known.map_or_else(|| "–".to_owned(), time)
}

pub(super) fn count(count: usize, one: &str, many: &str) -> String {
    print::count(count as u64, one, many)
}

pub(super) fn launches(launches: usize) -> String {
    count(launches, "launch", "launches")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_keeps_both_ends() {
        assert_eq!(["äbcd", "äbcdé", "\n"].map(|text| shorten(text, 4)), ["äbcd", "äb…dé", "\\n"]);
    }
}
