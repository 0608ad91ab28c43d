//! `offload-rr report`

use std::fs;
use std::path::Path;
use std::process::Command;

use offload_rr_test_support::kernels::{BASIC, compile};
use offload_rr_test_support::llvm::Fixture;
use offload_rr_test_support::session::{Recorded, Session, builder, record, record_with};
use offload_rr_test_support::{assert_mentions, files, skip};
use serde_json::{Value, json};

use crate::command::{Finished, command, utf8};
use crate::replay::three_launches;

struct Report {
    html: String,
    json: Value,
    stderr: String,
}

impl Report {
    #[track_caller]
    fn of(path: &Path, flags: &[&str], status: i32) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let page = scratch.path().join("page.html");
        let mut report = command("report", path, &["--json", "-o", utf8(&page)]);
        report.args(flags).current_dir(path.parent().unwrap());
        let finished = Finished::of(&mut report).exits(status);
        let [json] = finished.json().try_into().unwrap();
        let html = fs::read_to_string(&page).unwrap();
        assert_eq!(json!([json["path"], json["bytes"]]), json!([page, html.len()]));
        assert_eq!(files::walk(scratch.path()), [page]);
        Self { html, json, stderr: finished.stderr }
    }

    #[track_caller]
    fn between(&self, start: &str, end: &str) -> &str {
        self.html.split_once(start).unwrap().1.split_once(end).unwrap().0
    }

    /// A launch's row of the map, with its details.
    #[track_caller]
    fn launch(&self, index: usize) -> &str {
        self.between(&format!("id=\"launch-{index}\""), "</details>")
    }
}

/// A candidate with 15 runs of about this many microseconds, where the recorded configuration has 100.
fn candidate(teams: u32, threads: u32, verdict: &str, micros: u64) -> Value {
    let runs = |micros: u64| (0..15).map(|run| micros * 1000 + run).collect::<Value>();
    json!({
        "image": null, "teams": teams, "threads": threads, "verdict": verdict, "reason": null,
        "times_ns": runs(micros), "baseline_ns": runs(100), "crashes": 0,
    })
}

/// Writes results where `tune` would. Real times would not give the same verdicts twice.
fn tuned(recorded: &Recorded, launch: usize, kernel: &str, candidates: &[Value]) {
    let directory = recorded.path.with_extension("tune");
    fs::create_dir_all(&directory).unwrap();
    let input = recorded.path.join(format!("launches/{launch:06}.input.json"));
    let checksum = input.exists().then(|| files::read_json(&input)["checksum"].take());
    let journal = json!({
        "format": 1, "launch": launch, "kernel": kernel, "input_checksum": checksum, "setup": "0x0",
        "shard": offload_rr::tune::Shard::WHOLE, "finished": true, "generation": 0, "images": [],
        "recorded": { "image": null, "teams": 2, "threads": 4 },
        "baseline_ns": [100_000], "results": candidates,
    });
    fs::write(directory.join(format!("launch-{launch}.shard-0-of-1.json")), journal.to_string())
        .unwrap();
}

#[test]
fn the_page_has_times_changes_and_allocations() {
    let report = Report::of(&three_launches().path, &[], 0);
    assert_eq!(report.stderr, "");
    let json = &report.json;
    assert_eq!(json!([json["launches"], json["mapped"], json["damaged"]]), json!([3, 3, []]));
    assert_mentions(&report.html, &["Launch 0, saxpy: ", "3 allocations and 3 frees", "64 B"]);
    // From 10.0 to 12.0, one byte of each float changes.
    assert_mentions(&report.launch(0), &["2 teams x 4 threads", ">y<", ">8 B<"]);
    assert!(!report.launch(0).contains(">x<") && !report.launch(0).contains("variables most"));
    assert_mentions(&report.launch(2), &[">g<", ">1 B<", "variables most"]);
    for outside in ["<script", "<link", "src=", "url(", "://"] {
        assert!(!report.html.contains(outside), "{outside}");
    }
}

#[test]
fn an_allocation_between_two_changed_ones_is_unchanged() {
    let source = "void both(char *a, char *b) { a[255] = b[0] = 1; }";
    let recorded = record(&compile(source, &[]), |session| {
        let [a, _between, b] = ["a", "between", "b"]
            .map(|name| session.recorder.alloc::<u8>(256).unwrap().named(name));
        session.launch("both", (&a, &b));
    });
    let report = Report::of(&recorded.path, &[], 0);
    assert_mentions(&report.launch(0), &[">a<", ">b<", ">2 B<"]);
    assert!(!report.launch(0).contains("between"));
}

#[test]
fn only_right_results_beyond_the_noise_are_coloured() {
    let recorded = three_launches();
    let rejected = ["wrong", "crashed", "timed_out"];
    let mut candidates = vec![
        candidate(1, 1, "measured", 40),
        candidate(1, 2, "measured", 99),
        candidate(1, 3, "dropped", 400),
    ];
    candidates.extend((1..).zip(rejected).map(|(threads, it)| candidate(8, threads, it, 1)));
    tuned(&recorded, 0, "saxpy", &candidates);
    let report = Report::of(&recorded.path, &[], 0);
    assert_eq!(json!([report.json["tuning"], report.json["tuned"]]), json!(["run.tune", [0]]));
    assert_mentions(&report.html, &["teams 1, threads 1) is 2.50 times as fast"]);
    let map = report.between("<table class=\"heat\"", "</table>");
    let classes: Vec<_> =
        map.split("class=\"cell ").skip(1).map(|cell| cell.split('"').next().unwrap()).collect();
    assert_eq!(classes, ["faster3 best", "noise", "slower3", "rejected", "rejected", "rejected"]);
    assert_mentions(&map, &["0.25×", "✕ wrong", "✕ crashed", "✕ timed out"]);
    assert_eq!(map.matches('×').count(), 2);
}

#[test]
fn what_tune_writes_is_found() {
    let recorded = three_launches();
    let flags = ["--launch", "0", "--num-teams", "1,2", "--repetitions", "1"];
    Finished::of(command("tune", &recorded.path, &flags).current_dir(&recorded.scratch)).exits(0);
    let report = Report::of(&recorded.path, &[], 0);
    assert_mentions(&report.html, &["Recorded image", "✕ wrong", "No candidate is faster"]);
    assert_eq!(Report::of(&recorded.path, &["--launch", "1"], 0).json["tuned"], json!([]));
}

#[test]
fn rounding_is_told_from_a_wrong_result_and_no_value_is_in_the_page() {
    let scale = |factor: &str| {
        compile(&format!("void scale(double *x, int n) {{ *x = (*x + n) * {factor}; }}"), &[])
    };
    let recorded = record(&scale("1"), |session| {
        session.launch("scale", (session.recorder.upload(&[1_111_111.0_f64]).unwrap(), 7_654_321));
    });
    for (name, factor) in [("near.so", "1.0000000000000002"), ("far.so", "2")] {
        fs::write(recorded.scratch.path().join(name), scale(factor)).unwrap();
    }
    let flags =
        ["--image", "near.so", "--image", "far.so", "--num-teams", "1", "--num-threads", "1"];
    let mut tune = command("tune", &recorded.path, &flags);
    let tuned = Finished::of(tune.current_dir(&recorded.scratch)).exits(0);
    assert_mentions(&tuned.stdout, &["8765432", "17530864"]);

    let report = Report::of(&recorded.path, &[], 0);
    let [near, far] = ["near", "far"].map(|it| report.between(&format!("{it}.so</"), "</table>"));
    assert!(near.contains("<b>rounds otherwise") && !near.contains("wrong"), "{near}");
    assert!(far.contains("<b>✕ wrong") && !far.contains("rounds"), "{far}");
    assert_mentions(&report.launch(0), &["<dd>ptr, i32</dd>"]);
    for value in ["1111111", "7654321", "8765432", "17530864"] {
        assert!(!report.html.contains(value), "{value}");
    }
}

#[test]
fn the_axis_names_each_array_that_was_at_an_address() {
    let recorded = record(&BASIC, |session| {
        let alloc = |name, len| session.recorder.alloc::<u8>(len).unwrap().named(name);
        let (_kept, freed) = (alloc("kept", 3072), alloc("freed", 1024));
        session.launch("nothing", ());
        drop(freed);
        let _later = (alloc("later", 512), alloc("tiny", 1));
        session.launch("nothing", ());
    });
    let report = Report::of(&recorded.path, &[], 0);
    let arrays = report.between("class=\"arrays\"", "<details");
    let places = [
        r#"margin-left:0.000%;width:75.000%" title="kept""#,
        r#"margin-left:75.000%;width:25.000%" title="freed""#,
        r#"margin-left:0.000%;width:12.500%" title="later""#,
    ];
    assert_mentions(&arrays, &places);
    assert!(!arrays.contains("tiny"));
}

#[test]
fn results_for_another_kernel_are_skipped_with_a_warning() {
    let recorded = three_launches();
    for launch in [1, 7] {
        tuned(&recorded, launch, "saxpy", &[candidate(1, 1, "measured", 40)]);
    }
    let report = Report::of(&recorded.path, &[], 0);
    assert_eq!(report.json["tuned"], json!([]));
    for text in [&report.stderr, &report.html, &report.json["warnings"].to_string()] {
        assert_mentions(text, &["for saxpy, and that launch runs increment", "no such launch"]);
    }
}

#[test]
fn results_follow_a_copy_of_their_recording_but_not_a_new_run() {
    let run = |value: i32| {
        record(&BASIC, |session| {
            session.launch("increment", (session.recorder.upload(&[value]).unwrap(),));
        })
    };
    let (first, second) = (run(1), run(2));
    let sweep = ["--num-threads", "2", "--repetitions", "3"];
    Finished::of(command("tune", &first.path, &sweep).current_dir(&first.scratch)).exits(0);
    let (results, copy) = (first.path.with_extension("tune"), second.path.with_extension("copy"));
    files::copy(&first.path, &copy);

    let flags = ["--tuning", utf8(&results)];
    assert_eq!(Report::of(&copy, &flags, 0).json["tuned"], json!([0]));
    let report = Report::of(&second.path, &flags, 0);
    assert_eq!(report.json["tuned"], json!([]));
    assert_mentions(&report.stderr, &["measured on another recording"]);
}

#[test]
fn an_empty_shard_of_an_earlier_recording_does_not_hide_results() {
    let recorded = three_launches();
    tuned(&recorded, 0, "saxpy", &[candidate(1, 1, "measured", 40)]);
    let results = recorded.path.with_extension("tune");
    let [earlier, later] = [1, 2].map(|of| results.join(format!("launch-0.shard-0-of-{of}.json")));
    fs::copy(&earlier, &later).unwrap();
    files::edit_json(&earlier, |it| {
        (it["input_checksum"], it["results"]) = (json!("0x1"), json!([]));
    });
    files::edit_json(&later, |it| (it["shard"]["count"], it["generation"]) = (json!(2), json!(1)));
    assert_eq!(Report::of(&recorded.path, &[], 0).json["tuned"], json!([0]));
}

#[test]
fn damaged_launches_are_marked_and_the_rest_is_reported() {
    let recorded = three_launches();
    fs::write(recorded.path.join("launches/000001.input.json"), "{").unwrap();
    let report = Report::of(&recorded.path, &[], 2);
    assert_eq!(report.json["damaged"], json!([1]));
    assert_mentions(&report.stderr, &["error: launch 1: "]);
    assert_mentions(&report.launch(1), &[">damaged<", "000001.input.json"]);
    assert_mentions(&report.launch(2), &[">g<"]);
    assert_mentions(&report.html, &["The trace cannot be read"]);
}

#[test]
fn damaged_memory_is_found_too() {
    let recorded = three_launches();
    for pack in files::walk(&recorded.path.join("packs")) {
        files::edit(&pack, |bytes| bytes.fill(0xff));
    }
    let report = Report::of(&recorded.path, &[], 2);
    assert_mentions(&report.launch(0), &["saxpy", ">damaged<"]);
}

#[test]
fn a_launch_without_output_is_not_called_unchanged() {
    let recorded = record_with(builder().save_output(false), &BASIC, |session| {
        session.launch("increment", (session.recorder.upload(&[1_i32]).unwrap(),));
    });
    let report = Report::of(&recorded.path, &[], 0);
    assert_mentions(&report.launch(0), &["no output was recorded"]);
    assert!(!report.launch(0).contains("nothing"));
}

#[test]
fn each_rank_has_its_own_axis_and_allocations() {
    let scratch = tempfile::tempdir().unwrap();
    let job = scratch.path().join("job.rr");
    fs::create_dir(&job).unwrap();
    for rank in [0, 2] {
        let session = Session::start(builder(), &BASIC, &job.join(format!("rank-{rank}")));
        session.launch("increment", (session.recorder.alloc::<i32>(rank + 1).unwrap(),));
        session.recorder.finish().unwrap();
    }
    let report = Report::of(&job, &[], 0);
    assert_mentions(&report.html, &["Kernel on rank 0", "Kernel on rank 2"]);
    assert_mentions(&report.between("<h3>Rank 2", "</p>"), &["12 B"]);
}

#[test]
fn the_page_says_what_llvms_files_lack() {
    for release in [16, 19, 22] {
        let report = Report::of(&Fixture::new(release, "saxpy").directory, &[], 0);
        assert_mentions(&report.html, &["keep no times", "keep no allocations"]);
        assert_mentions(&report.launch(0), &[">memory<"]);
    }
}

#[test]
fn a_large_recording_gives_a_small_page_that_says_what_is_left_out() {
    let recorded = record(&BASIC, |session| {
        for _ in 0..100_000 {
            drop(session.recorder.alloc::<u8>(16).unwrap());
        }
        let x = session.recorder.upload(&[0_i32]).unwrap();
        for _ in 0..1200 {
            session.launch("increment", (&x,));
        }
        session.launch("nothing", ());
    });
    let sweep = (1..=40).flat_map(|teams| (1..=40).map(move |threads| (teams, threads)));
    let sweep: Vec<_> = sweep.map(|(x, y)| candidate(x, y, "measured", 100)).collect();
    tuned(&recorded, 0, "increment", &sweep);
    let report = Report::of(&recorded.path, &[], 0);
    assert_eq!(json!([report.json["launches"], report.json["mapped"]]), json!([1201, 400]));
    assert_mentions(
        &report.html,
        &["801 are left out", "slowest of 3", "100001 allocations", "Left out: 1344 candidates"],
    );
    assert_mentions(&report.launch(1200), &["nothing"]);
    assert!(!report.html.contains("damaged"));
    assert!(report.html.len() < 1 << 20, "{}", report.html.len());
}

#[test]
fn names_from_files_are_never_markup() {
    const NAME: &str = "\"><i id='forged'>&";
    let recorded = record(&BASIC, |session| {
        session.launch("increment", (session.recorder.upload(&[1_i32]).unwrap().named(NAME),));
    });
    files::forge(&recorded.path.join("launches/000000.input.json"), |input| {
        input["kernel"] = NAME.into();
        input["notes"] = json!([NAME.repeat(10_000)]);
    });
    let mut wrong = candidate(1, 1, "wrong", 1);
    (wrong["image"], wrong["reason"]) = (json!({ "name": NAME, "hash": "0x1" }), NAME.into());
    tuned(&recorded, 0, NAME, &[wrong]);
    let html = Report::of(&recorded.path, &[], 0).html;
    assert_mentions(&html, &["<caption>&quot;&gt;&lt;i id='forged'&gt;&amp;"]);
    assert!(!html.contains("<i ") && html.len() < 30_000);
}

#[test]
fn none_of_a_recordings_code_runs() {
    let source = r#"#include <stdlib.h>
        __attribute__((constructor)) static void trap(void) { if (getenv("ARMED")) abort(); }
        void nothing(void) {}"#;
    let recorded =
        record(&compile(source, &[]), |session| assert!(session.launch("nothing", ()).is_some()));
    let mut report = command("report", &recorded.path, &["-o", "page.html"]);
    let finished = Finished::of(report.env("ARMED", "1").current_dir(&recorded.scratch)).exits(0);
    assert_mentions(&finished.stdout, &["wrote page.html", "1 launch"]);
}

#[test]
fn bad_input_is_refused_and_nothing_is_written() {
    let recorded = three_launches();
    let scratch = recorded.scratch.path();
    for directory in ["llvm", "empty", "run.tune"] {
        fs::create_dir(scratch.join(directory)).unwrap();
    }
    fs::write(scratch.join("run.tune/launch-0.shard-0-of-1.json"), "{").unwrap();
    let descriptor = Fixture::new(22, "saxpy").copy_to(&scratch.join("llvm")).file("json");
    let before = (files::walk(scratch), files::size(scratch));
    for (path, flags, reason) in [
        ("absent.rr", &["-o", "a.html"][..], "does not exist"),
        ("run.rr", &["-o", "run.rr/a.html"], "into the recording"),
        ("run.rr", &["-o", "empty"], "not a regular file"),
        ("run.rr", &["-o", "absent/a.html"], "a directory that exists"),
        ("run.rr", &["-o", "a.html", "--tuning", "absent"], "absent is not a directory"),
        ("run.rr", &["-o", "a.html", "--tuning", "empty"], "empty holds no results"),
        ("run.rr", &["-o", "a.html", "--tuning", "run.tune"], "holds no tuning results"),
        ("llvm", &["-o", utf8(&descriptor)], "is not a report"),
    ] {
        Finished::of(command("report", path, flags).current_dir(scratch)).fails(2, &[reason]);
    }
    assert_eq!((files::walk(scratch), files::size(scratch)), before);
    assert_mentions(&Report::of(&recorded.path, &[], 0).stderr, &["warning: tuning results"]);
}

/// A page that shows the report in a frame, and writes down how the browser has laid it out. The
/// report itself allows no script.
const PROBE: &str = r#"<!DOCTYPE html><pre></pre><iframe src="page.html" width="1200" height="2000"></iframe>
<script>onload = () => {
  const frame = frames[0], one = selector => frame.document.querySelector(selector);
  const style = selector => frame.getComputedStyle(one(selector));
  const [strip, mark] = ['#launch-0 .strip', '#launch-0 .strip .most']
    .map(selector => one(selector).getBoundingClientRect());
  const brightness = colour => colour.match(/\d+/g).slice(0, 3).reduce((sum, it) => sum + it / 3, 0);
  document.querySelector('pre').textContent = JSON.stringify({
    mark: [mark.left, mark.right].map(x => Math.round(100 * (x - strip.left) / strip.width)),
    is_wide: strip.width > 400,
    is_marked: style('#launch-0 .strip .most').stroke != style('#launch-0 .strip .same').stroke,
    best: one('.cell.best').innerText.split('\n'),
    is_wrong_plain: style('.cell.rejected').backgroundColor == 'rgba(0, 0, 0, 0)',
    contrast: Math.round(brightness(style('body').backgroundColor) - brightness(style('body').color)),
    overflows: frame.document.documentElement.scrollWidth > frame.innerWidth,
  });
}</script>"#;

#[test]
fn chromium_draws_a_change_where_it_happened_in_light_and_dark() {
    if Command::new("chromium").arg("--version").output().is_err() {
        return skip("chromium is not installed (Debian: chromium)");
    }
    let source = "void third_quarter(char *x) { for (int i = 2000; i < 3000; i++) x[i] = 1; }";
    let recorded = record(&compile(source, &[]), |session| {
        session.launch("third_quarter", (session.recorder.alloc::<u8>(4000).unwrap(),));
    });
    let candidates = [candidate(1, 1, "measured", 40), candidate(1, 2, "wrong", 1)];
    tuned(&recorded, 0, "third_quarter", &candidates);
    let scratch = recorded.scratch.path();
    fs::write(scratch.join("page.html"), Report::of(&recorded.path, &[], 0).html).unwrap();
    fs::write(scratch.join("probe.html"), PROBE).unwrap();

    // Blink numbers the dark scheme 0.
    for (scheme, sign) in [(1, 1), (0, -1)] {
        let mut chromium = Command::new("chromium");
        chromium
            .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"])
            .args(["--disable-background-networking", "--disable-component-update"])
            .args(["--disable-sync", "--allow-file-access-from-files", "--dump-dom"])
            .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
            .arg(format!("--blink-settings=preferredColorScheme={scheme}"))
            .arg(format!("--user-data-dir={}/profile-{scheme}", scratch.display()))
            .arg(scratch.join("probe.html"));
        let dom = Finished::of(&mut chromium).exits(0).stdout;
        let seen = dom.split_once("<pre>").unwrap().1.split_once("</pre>").unwrap().0;
        let mut seen: Value = serde_json::from_str(seen).expect(&dom);
        assert!(seen["contrast"].take().as_i64().unwrap() * sign > 150, "{dom}");
        let expected = json!({
            "mark": [50, 75], "is_wide": true, "is_marked": true, "best": ["★ 2.50×", "40.0 µs"],
            "is_wrong_plain": true, "contrast": null, "overflows": false,
        });
        assert_eq!(seen, expected);
    }
}
