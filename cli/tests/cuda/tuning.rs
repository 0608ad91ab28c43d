//! Other grids for a captured launch.

use serde_json::Value;

use crate::scene::{ALL, Stage, Take};

/// The teams, the threads and the outcome of each candidate.
fn sweep(take: &Take<'_>, launch: &str, flags: &[&str]) -> Vec<String> {
    let results = tempfile::tempdir().unwrap();
    let fixed = [
        "--launch",
        launch,
        "--json",
        "--repetitions",
        "1",
        "-o",
        results.path().to_str().unwrap(),
    ];
    let tuned = take.run("tune", &[&fixed, flags].concat()).exits(0).json();
    let describe = |it: &Value| {
        format!("{} x {} {}", it["teams"], it["threads"], it["verdict"].as_str().unwrap())
    };
    let mut rows: Vec<_> =
        tuned[0]["candidates"].as_array().unwrap().iter().map(describe).collect();
    rows.sort();
    rows
}

#[test]
fn the_defaults_keep_the_number_of_threads() {
    let Some(stage) = Stage::new("") else { return };
    let rows = [
        "1 x 1024 refused",
        "2 x 512 measured",
        "32 x 32 measured",
        "4 x 256 measured",
        "8 x 128 measured",
    ];
    assert_eq!(sweep(&stage.play("one", &[]), "0", &[]), rows);
}

#[test]
fn a_grid_that_the_launch_cannot_have_is_refused() {
    let Some(stage) = Stage::new("") else { return };
    let take = stage.play("launches", &ALL);
    assert_eq!(sweep(&take, "4", &[]), ["2 x 128 measured", "8 x 32 measured"]);
    assert_eq!(
        sweep(&take, "3", &["--num-teams", "8,128"]),
        ["128 x 64 refused", "8 x 64 measured"]
    );
    take.run("replay", &["--launch", "3", "--num-teams", "128"])
        .fails(2, &["fit on the GPU all at once"]);
    take.run("replay", &["--launch", "4", "--num-teams", "3"])
        .fails(2, &["a multiple of its cluster, 2"]);
}
