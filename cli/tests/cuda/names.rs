//! Several builds of one kernel, as a JIT compiler makes them.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::cuda::kernels;
use serde_json::Value;

use crate::command::{Finished, OFFLOAD_RR, command, utf8};
use crate::run::summary;
use crate::scene::{Stage, record};

fn names(rows: &Value) -> Vec<String> {
    rows.as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn each_build_has_one_name_of_its_own_in_all_commands() {
    let Some(Stage { machine, client, .. }) = Stage::new("") else { return };
    let images = [1, 2, 3]
        .map(|step| machine.write(&format!("build-{step}"), kernels(&[&format!("-DSTEP={step}")])));
    let mut args = vec!["-c", r#"for image; do "$0" "$image" one; done"#, utf8(&client)];
    args.extend(images.iter().map(utf8));

    let take = record(&machine, &[], "sh", &args).has(0, &["add 1 of 1"; 3]);
    let recorded = names(&summary(&take.finished)["kernels"]);
    let distinct = BTreeSet::from_iter(recorded.clone());
    assert!(
        distinct.len() == 3 && distinct.iter().all(|it| it.starts_with("add@")),
        "{distinct:?}"
    );

    let mut profile = Command::new(OFFLOAD_RR);
    profile.args(["profile", "--json", "--", "sh"]).args(&args);
    let profiled = summary(&Finished::of(machine.prepare(&mut profile)).exits(0));
    assert_eq!(BTreeSet::from_iter(names(&profiled["totals"])), distinct);
    let inspected = take.run("inspect", &["--json"]).exits(0).json().remove(0);
    assert_eq!(names(&inspected["launches"]), recorded);

    let line = format!("launch 1 {}", recorded[1]);
    for subcommand in ["replay", "check", "tune"] {
        let chosen = take.run(subcommand, &["--kernel", &recorded[1]]).exits(0);
        assert!(
            chosen.stdout.starts_with(&line) && !chosen.stdout.contains("launch 2"),
            "{chosen:#?}"
        );
    }
    take.run("report", &["-o", "page.html"]).exits(0);
    let page = fs::read_to_string(take.output.scratch().join("page.html")).unwrap();
    assert_mentions(&page, &recorded.iter().map(String::as_str).collect::<Vec<_>>());

    // A copy has no totals.
    take.run("convert", &["copy", "--to", "native", "--launch", "0,2"]).exits(0);
    let copied =
        Finished::of(&mut command("inspect", take.output.scratch().join("copy"), &["--json"]));
    assert_eq!(names(&copied.exits(0).each("launches")[0]), [&*recorded[0], &recorded[2]]);

    let counts = ["add 0 of 1", "add 1 of 1", "add 0 of 1"];
    record(&machine, &["--kernel", &recorded[1]], "sh", &args).has(0, &counts);
}
