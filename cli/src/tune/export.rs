//! The tables of all launches and shards: `results.json` and `results.csv`.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use offload_rr::tune::Ranking;
use rustix::fs::{FlockOperation, flock};
use serde_json::Value;

use super::results::to_json;
use crate::{Failure, output};

const CSV: &str = "results.csv";
const JSON: &str = "results.json";

const COLUMNS: [&str; 13] = [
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
    lines.next()?.split(',').eq(COLUMNS).then(|| lines.count())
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
            lines.push(
                COLUMNS
                    .map(|column| csv_field(entry.get(column).unwrap_or(&ranking[column])))
                    .join(","),
            );
        }
    }
    output::write(&directory.join(CSV), (lines.join("\n") + "\n").as_bytes())?;
    output::write(&directory.join(JSON), format!("{:#}\n", Value::from(rankings)).as_bytes())
}

fn csv_field(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.contains([',', '"', '\n', '\r']) => {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
