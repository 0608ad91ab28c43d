//! Showing what a profiled program has copied to and from its devices.

use offload_rr::capture::{CopyTotal, Direction};
use serde_json::{Value, json};

use crate::{print, totals};

/// A CUDA program may have an allocation for every copy. The JSON has them all.
const MAX_ROWS: usize = 30;

/// It starts with an empty line.
pub(super) fn table(copies: &[CopyTotal]) -> Option<String> {
    if copies.is_empty() {
        return None;
    }
    let rows = copies.iter().take(MAX_ROWS).map(|total| {
        let direction = match total.direction() {
            Direction::ToDevice => "to device",
            Direction::FromDevice => "from device",
        };
        let mark = if total.timed() < total.copies() { "~" } else { "" };
        [
            total.variable().map_or_else(|| "(no name)".to_owned(), print::name),
            direction.to_owned(),
            total.copies().to_string(),
            print::size(total.bytes()),
            totals::show_time(total.time(), mark),
            source(total).map_or_else(|| "-".to_owned(), |it| print::name(&it)),
        ]
    });
    let heading = ["VARIABLE", "COPIED", "COPIES", "SIZE", "TIME", "SOURCE"];
    let mut lines = vec![String::new(), print::format_table(heading, rows)];
    if let more @ 1.. = copies.len().saturating_sub(MAX_ROWS) {
        let rows = print::count(more as u64, "more row", "more rows");
        lines.push(format!("and {rows} with no more time than these, which --json lists"));
    }
    Some(lines.join("\n"))
}

pub(super) fn to_json(copies: &[CopyTotal]) -> Value {
    let describe = |total: &CopyTotal| {
        let direction = match total.direction() {
            Direction::ToDevice => "to_device",
            Direction::FromDevice => "from_device",
        };
        json!({
            "variable": total.variable(),
            "source": source(total),
            "direction": direction,
            "copies": total.copies(),
            "bytes": total.bytes(),
            "timed": total.timed(),
            "time_ns": total.time().map(print::nanoseconds),
        })
    };
    copies.iter().map(describe).collect()
}

fn source(total: &CopyTotal) -> Option<String> {
    total.source().map(|(file, line)| format!("{file}:{line}"))
}
