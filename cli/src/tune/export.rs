//! The tables of all launches and shards: `results.json` and `results.csv`.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use offload_rr::tune::Ranking;
use rustix::fs::{FlockOperation, flock};
use serde_json::Value;

use super::json::to_json;
use crate::{Failure, output};

const CSV: &str = "results.csv";
const JSON: &str = "results.json";

/// How many of the columns every release has written.
const FIRST_COLUMNS: usize = 13;

const COLUMNS: [&str; 21] = [
    "launch",
    "kernel",
    "image",
    "teams",
    "threads",
    "verdict",
    "runs",
    "median_ns",
    "spread_ns",
    "baseline_ns",
    "speed_up",
    "shard",
    "reason",
    "launches",
    "teams_y",
    "teams_z",
    "threads_y",
    "threads_z",
    "shared_memory",
    "caches",
    "command",
];

/// Refuses a directory in which a table would replace a file that no sweep there has written.
pub(super) fn check_tables_are_ours(directory: &Path) -> Result<(), Failure> {
    for (name, count_rows) in [(CSV, count_csv_rows as fn(&str) -> _), (JSON, count_json_rows)] {
        let path = directory.join(name);
        let rows = match path.symlink_metadata() {
            Err(error)
                if [ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) =>
            {
                continue;
            }
            Ok(metadata) if metadata.is_file() => {
                fs::read_to_string(&path).ok().and_then(|text| count_rows(&text))
            }
            _ => None,
        };
        // Rows come from the shards' own files. Without those, this is a copy that somebody wants to keep.
        if rows.is_none() || rows != Some(0) && Ranking::read_all(directory)?.is_empty() {
            return Err(Failure::Usage(format!(
                "{} is not from a sweep in that directory, and would be replaced; move it, or name another directory with -o",
                path.display()
            )));
        }
    }
    Ok(())
}

fn count_csv_rows(text: &str) -> Option<usize> {
    let mut lines = text.lines();
    let columns: Vec<_> = lines.next()?.split(',').collect();
    (columns == COLUMNS || columns == COLUMNS[..FIRST_COLUMNS]).then(|| lines.count())
}

fn count_json_rows(text: &str) -> Option<usize> {
    let rankings: Vec<Value> = serde_json::from_str(text).ok()?;
    rankings
        .iter()
        .all(|it| it["candidates"].is_array() && it["baselines"].is_array())
        .then_some(rankings.len())
}

pub(super) fn write(directory: &Path) -> Result<(), Failure> {
    // Shards take turns, so that an older view cannot replace a newer one. Not every file system has locks.
    let _turn = File::open(directory).inspect(|turn| {
        flock(turn, FlockOperation::LockExclusive).ok();
    });
    check_tables_are_ours(directory)?;
    let rankings: Vec<Value> = Ranking::read_all(directory)?.iter().map(to_json).collect();
    let mut lines = vec![COLUMNS.join(",")];
    for ranking in &rankings {
        for entry in ranking["candidates"].as_array().into_iter().flatten() {
            lines.push(COLUMNS.map(|column| csv_field(cell(ranking, entry, column))).join(","));
        }
    }
    output::write(&directory.join(CSV), (lines.join("\n") + "\n").as_bytes())?;
    output::write(&directory.join(JSON), format!("{:#}\n", Value::from(rankings)).as_bytes())
}

/// Sizes are those of the first launch.
fn cell<'a>(ranking: &'a Value, entry: &'a Value, column: &str) -> &'a Value {
    let sizes = &entry["sizes"][0];
    match column {
        "launch" | "launches" | "kernel" | "caches" => &ranking[column],
        "teams_y" => &sizes["teams"][1],
        "teams_z" => &sizes["teams"][2],
        "threads_y" => &sizes["threads"][1],
        "threads_z" => &sizes["threads"][2],
        "shared_memory" => &sizes[column],
        _ => &entry[column],
    }
}

fn csv_field(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        // A spreadsheet would take it for a formula.
        Value::String(text) if text.starts_with(['=', '+', '-', '@']) => format!("'{text}"),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(Value::to_string).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    };
    if text.contains([',', '"', '\n', '\r']) {
        format!("\"{}\"", text.replace('"', "\"\""))
    } else {
        text
    }
}
