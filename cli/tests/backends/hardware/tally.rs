//! What the launches of a replay prove. A match of a launch that changes nothing proves little.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::report;
use crate::command::replay;

/// What `replay --verify --json` says of each launch.
pub(super) struct Tally(Vec<Value>);

impl Tally {
    /// Replays a recording, and reports how many launches have each outcome.
    pub(super) fn of(recording: &Path, flags: &[&str]) -> Self {
        let replayed = replay(recording, &[&["--verify", "--json"], flags].concat());
        print!("{}", replayed.stderr);
        let (launches, mut counts) = (replayed.json(), BTreeMap::<_, u32>::new());
        for launch in &launches {
            let relocated = if launch["relocated"] == true { " after relocation" } else { "" };
            *counts.entry(format!("{}{relocated}", outcome(launch))).or_default() += 1;
            println!(
                "{} {} {} {}",
                outcome(launch),
                launch["kernel"],
                launch["error"],
                launch["notes"]
            );
        }
        for (outcome, count) in counts {
            report(format_args!("{count} x {outcome}"));
        }
        Self(launches)
    }

    /// Whether most launches match and change something, and none differs or fails. That is for kernels that others have written.
    pub(super) fn mostly_matches(&self) -> bool {
        let count =
            |outcomes: &[&str]| self.0.iter().filter(|it| outcomes.contains(&outcome(it))).count();
        let (matches, open) =
            (count(&["match"]), count(&["idle", "nondeterministic", "not_verified"]));
        matches > open && matches + open == self.0.len()
    }

    /// Those of these C++ `kernels` that have no launch, or one that is idle or does not match.
    pub(super) fn unproven<'a>(&self, kernels: &[&'a str]) -> Vec<&'a str> {
        let is_proven = |name: &str| {
            let in_symbol = format!("{}{name}", name.len());
            let launches =
                self.0.iter().filter(|it| it["kernel"].as_str().unwrap().contains(&in_symbol));
            let outcomes: Vec<_> = launches.map(outcome).collect();
            !outcomes.is_empty() && outcomes.iter().all(|&it| it == "match")
        };
        kernels.iter().copied().filter(|name| !is_proven(name)).collect()
    }

    pub(super) fn all_match(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(|it| outcome(it) == "match")
    }
}

fn outcome(launch: &Value) -> &str {
    match launch["verdict"].as_str().unwrap() {
        "match" if launch["idle"] == true => "idle",
        verdict => verdict,
    }
}

#[test]
fn idle_and_unverified_launches_prove_nothing() {
    let tally = |outcomes: &[&str]| {
        let launch = |(index, &outcome): (usize, &&str)| {
            let verdict = if outcome == "idle" { "match" } else { outcome };
            json!({ "kernel": format!("_Z2k{index}Pd"), "verdict": verdict, "idle": outcome == "idle" })
        };
        Tally(outcomes.iter().enumerate().map(launch).collect())
    };
    assert!(tally(&["match", "match", "idle"]).mostly_matches());
    for outcomes in
        [&[][..], &["idle"], &["match", "not_verified"], &["match", "match", "mismatch"]]
    {
        assert!(!tally(outcomes).mostly_matches() && !tally(outcomes).all_match(), "{outcomes:?}");
    }
    assert_eq!(
        tally(&["match", "idle", "not_verified"]).unproven(&["k0", "k1", "k2", "k3"]),
        ["k1", "k2", "k3"]
    );
}
