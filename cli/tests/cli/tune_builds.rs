//! `offload-rr tune --build`

use std::fs;
use std::process::Command;

use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::session::{Recorded, record};
use serde_json::{Value, json};

use crate::command::{Finished, command};

/// Each run leaves a line in the file `events`.
const SOURCE: &str = r#"
    #include <stdio.h>
    void add(int *x, int step) {
        FILE *events = fopen("events", "a");
        fputs("run\n", events);
        fclose(events);
        *x += (STEP) + 0 * SALT;
    }
    const double salt = SALT;
"#;

const CC: &str = "cc -shared -fPIC -O1 add.c -DSALT=1 -DSTEP={STEP} -o {out}";

/// Two launches, with the steps 1 and 2.
fn recorded() -> Recorded {
    let image = compile("void add(int *x, int step) { *x += step; }", &[]);
    let recorded = record(&image, |session| {
        let x = session.recorder.alloc::<i32>(1).unwrap().named("x");
        session.launch("add", (&x, 1));
        session.launch("add", (&x, 2));
    });
    fs::write(recorded.scratch.path().join("add.c"), SOURCE).unwrap();
    recorded
}

fn tune(recorded: &Recorded, flags: &[&str]) -> Command {
    let mut tune = command("tune", &recorded.path, flags);
    tune.args(["--repetitions", "1", "--json"]).current_dir(&recorded.scratch);
    tune
}

fn candidates(tune: &mut Command) -> Vec<Value> {
    Finished::of(tune).exits(0).json()[0]["candidates"].as_array().unwrap().clone()
}

/// Each candidate's name with its verdict.
fn verdicts(candidates: &[Value]) -> Value {
    candidates.iter().map(|it| (it["image"].as_str().unwrap(), it["verdict"].clone())).collect()
}

fn events(recorded: &Recorded) -> String {
    fs::read_to_string(recorded.scratch.path().join("events")).unwrap()
}

#[test]
fn each_combination_is_a_row_and_only_new_content_is_measured() {
    let recorded = recorded();
    fs::write(recorded.scratch.path().join("junk"), "no image").unwrap();
    let values = "STEP=step,step + 0,1,$(touch planted);";
    let flags = ["--build", CC, "--param", values, "--image", "junk"];
    let first = candidates(&mut tune(&recorded, &flags));
    assert_eq!(
        verdicts(&first),
        json!({
            "STEP=step": "measured",
            "STEP=step + 0": "duplicate",
            "STEP=1": "wrong",
            "STEP=$(touch planted);": "refused",
            "junk": "refused",
        })
    );
    assert!(!recorded.scratch.path().join("planted").exists());
    assert_mentions(
        &json!(first),
        &["in launch 1, ", "exit status: 1", "error", "'-DSTEP=step + 0'"],
    );

    let before = events(&recorded);
    assert_eq!(verdicts(&candidates(&mut tune(&recorded, &flags))), verdicts(&first));
    assert_eq!(events(&recorded), before);

    // The command is the same, and what it builds is not.
    fs::write(recorded.scratch.path().join("add.c"), SOURCE.replace("0 *", "1 *")).unwrap();
    let edited = candidates(&mut tune(&recorded, &flags));
    assert_eq!((edited.len(), &verdicts(&edited)["STEP=step"]), (5, &json!("wrong")));
}

#[test]
fn shards_build_their_own_share_and_never_while_another_times() {
    let recorded = recorded();
    let script = "echo begun >>events; sleep $1; cc -shared -fPIC add.c -DSTEP=step -DSALT=$1 -o $2; echo built >>events";
    fs::write(recorded.scratch.path().join("build.sh"), script).unwrap();
    let flags =
        ["--build", "sh build.sh {DELAY} {out}", "--param", "DELAY=0,0.5,0.01,0.6", "--jobs", "1"];
    let shards = ["0/2", "1/2"].map(|shard| {
        tune(&recorded, &flags)
            .args(["--shard", shard])
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap()
    });
    for mut shard in shards {
        assert!(shard.wait().unwrap().success());
    }
    let mut building = 0;
    for event in events(&recorded).lines() {
        building += i32::from(event == "begun") - i32::from(event == "built");
        assert!(event != "run" || building == 0, "{}", events(&recorded));
    }
    assert_eq!(events(&recorded).matches("built").count(), 4);
    let table = fs::read_to_string(recorded.scratch.path().join("run.tune/results.csv")).unwrap();
    assert_eq!(table.matches(",measured,").count(), 4, "{table}");
}

#[test]
fn a_large_space_is_sampled_from_a_seed() {
    let recorded = recorded();
    let values = (0..100).map(|value| value.to_string()).collect::<Vec<_>>().join(",");
    let sweep = |directory: &str| {
        let mut tune =
            tune(&recorded, &["--build", "false {A} {B} {C} {D} {out}", "-o", directory]);
        for name in ["A", "B", "C", "D"] {
            tune.args(["--param", &format!("{name}={values}")]);
        }
        tune
    };
    let sample = |budget, seed| {
        let directory = format!("{budget}-{seed}");
        let failed =
            Finished::of(sweep(&directory).args(["--budget", budget, "--seed", seed])).exits(2);
        let candidates = failed.json()[0]["candidates"].take();
        candidates.as_array().unwrap().iter().map(|it| it["image"].clone()).collect::<Vec<_>>()
    };
    let [few, more, others] = [sample("3", "1"), sample("5", "1"), sample("3", "2")];
    assert_eq!((more.len(), &more[..3]), (5, &few[..]));
    assert!(others.iter().all(|name| !few.contains(name)));
    Finished::of(&mut sweep("all")).fails(2, &["100000001 combinations", "--budget"]);
}

#[test]
fn a_command_or_a_size_that_makes_no_sense_is_refused() {
    let recorded = recorded();
    for (flags, cause) in [
        (&["--build", "cc add.c"][..], "{out}"),
        (&["--build", "cc 'add.c -o {out}"], "quote open"),
        (&["--build", "make && cp app {out}"], "without a shell"),
        (&["--build", "CC=gcc make {out}"], "`env` in front"),
        (&["--build", "cc -D{TILE} -o {out}"], "no such parameter"),
        (&["--build", "cc -o {out}", "--param", "TILE=1"], "nothing uses the parameter `TILE`"),
        (&["--build", "cc -D{arg:0} -o {out}"], "no number that the kernel takes by value"),
        (&["--build", "no-such-compiler {out}"], "cannot be started"),
        (&["--build", "true {out}"], "wrote no file"),
        (&["--num-threads", "{T}", "--param", "T=wide"], "`wide` is not a number"),
        (&["--num-threads", "cover"], "`cover` for teams only"),
        (&["--fail-if-slower", "1.1"], "give an image or a build"),
    ] {
        Finished::of(&mut tune(&recorded, flags)).fails(2, &[cause]);
    }
}
