//! Writing for a terminal. Results go to standard output, and all else to standard error.
//!
//! Names come from files, so control characters are escaped on the way out.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use comfy_table::{Table, presets};
use offload_rr::Launch;

use crate::Failure;

/// Prints text that may have several lines.
pub(crate) fn result(text: impl Display) -> Result<(), Failure> {
    let lines: Vec<String> = text.to_string().lines().map(printable).collect();
    writeln!(io::stdout(), "{}", lines.join("\n")).map_err(Failure::Output)
}

/// Prints one line of JSON, which has its own escapes.
pub(crate) fn json(value: &serde_json::Value) -> Result<(), Failure> {
    writeln!(io::stdout(), "{value}").map_err(Failure::Output)
}

pub(crate) fn diagnostic(label: &str, message: impl Display) {
    aside(format!("{label}: {}", sentence(&message.to_string())));
}

/// Prints text that is printable already on standard error, in one piece.
pub(crate) fn aside(text: impl Display) {
    // If standard error is closed, the exit status still tells.
    io::stderr().write_all(format!("{text}\n").as_bytes()).ok();
}

pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<(), Failure> {
    result(format_table(header, rows))
}

pub(crate) fn format_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// One line, with nothing in it that a terminal would obey.
pub(crate) fn printable(text: &str) -> String {
    text.chars().fold(String::new(), |mut safe, character| {
        if character.is_control() {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
        safe
    })
}

/// A name from a program, which may be as long as a page.
pub(crate) fn name(name: &str) -> String {
    shorten(name, 100)
}

/// Printable text that may have symbols in it. A word that is longer than any usual path is taken for one too.
pub(crate) fn sentence(text: &str) -> String {
    let is_symbol = |word: &str| word.trim_start_matches('`').starts_with('_');
    text.split(' ')
        .map(|word| if is_symbol(word) { name(word) } else { shorten(word, 400) })
        .collect::<Vec<_>>()
        .join(" ")
}

/// Cuts out the middle, since a kernel's line and an error's remedy are at the end.
pub(crate) fn shorten(text: &str, most: usize) -> String {
    let starts = || text.char_indices().map(|(start, _)| start);
    match (starts().nth(most), starts().nth(most / 2), starts().nth_back(most / 2 - 1)) {
        (Some(_), Some(head), Some(tail)) => {
            format!("{}…{}", printable(&text[..head]), printable(&text[tail..]))
        }
        _ => printable(text),
    }
}

pub(crate) fn geometry(launch: &Launch) -> String {
    launch.requested_grid().map_or_else(|| launch.geometry().to_string(), |grid| grid.to_string())
}

pub(crate) fn size(bytes: u64) -> String {
    let unit = ["KiB", "MiB", "GiB", "TiB"]
        .into_iter()
        .zip(1..)
        .take_while(|&(_, power)| bytes >> (10 * power) > 0)
        .last();
    #[expect(clippy::cast_precision_loss, reason = "one decimal is shown")]
    unit.map_or_else(
        || format!("{bytes} B"),
        |(unit, power)| format!("{:.1} {unit}", bytes as f64 / 1024_f64.powi(power)),
    )
}

pub(crate) fn count(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

pub(crate) fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_the_largest_unit_that_fits() {
        assert_eq!(
            [0, 1023, 1024, 3 << 19, 1 << 50].map(size),
            ["0 B", "1023 B", "1.0 KiB", "1.5 MiB", "1024.0 TiB"]
        );
    }
}
