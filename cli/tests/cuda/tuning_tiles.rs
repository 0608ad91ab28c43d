//! Sweeps over a kernel with two dimensions and shared memory, which states its own times.

use std::fs;

use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::openmp::Clang;
use offload_rr_test_support::simulated::Rig;
use offload_rr_test_support::{assert_mentions, files};
use serde_json::{Value, json};

use crate::command::utf8;
use crate::scene::{ALL, Stage, Take};

/// Writes a build of `tiles.c` under `name`, and returns its path.
fn build(stage: &Stage, name: &str, flags: &[&str]) -> String {
    let flags = [&["-Wl,-Bsymbolic", "-nostartfiles"], flags].concat();
    let image = compile(include_str!("../../../tests/programs/cuda/tiles.c"), &flags);
    let mut image = Rig::Cuda.relabel(&image);
    // The lowest byte of the ELF header's flags is the compute capability.
    image[48] = 90;
    utf8(&stage.machine.write(name, image)).to_owned()
}

fn stage(settings: &str, flags: &[&str]) -> Option<Stage> {
    let mut stage = Stage::new(&format!("compute-capability 90; {settings}"))?;
    stage.image = build(&stage, "recorded", flags).into();
    Some(stage)
}

fn ranking(take: &Take<'_>, flags: &[&str]) -> Value {
    let [ranking] = &take.run("tune", &[flags, &["--json"]].concat()).exits(0).json()[..] else {
        panic!("not one ranking")
    };
    ranking.clone()
}

fn each(ranking: &Value, key: &str) -> Value {
    ranking["candidates"].as_array().unwrap().iter().map(|it| it[key].clone()).collect()
}

#[test]
fn a_winner_is_right_on_all_launches_and_fastest_on_them_together() {
    let Some(stage) = stage("", &[]) else { return };
    let take = stage.play("tiles", &ALL);
    let fixed = build(&stage, "fixed", &["-DROWS=8", "-DTIME=10"]);
    let early = build(&stage, "early", &["-DTIME=rows==8?100:2500"]);
    let late = build(&stage, "late", &["-DTIME=rows==8?1100:200"]);
    let flags = ["--image", &fixed, "--image", &early, "--image", &late, "--repetitions", "5"];
    let tuned = take.run("tune", &flags).exits(0);
    assert_mentions(
        &tuned.stdout,
        &[
            "launches 0-2 tiles; 3 of 3 launches, timed with warm caches",
            "measured: slower on launch 2 (0.40x)",
            "wrong: in launch 2, ",
            "late, the recorded sizes, 1.25 times as fast",
            "it is slower on launches 0-1 (down to 0.91x)",
        ],
    );
    let ranking = ranking(&take, &flags);
    assert_eq!(each(&ranking, "image"), json!([late, early, fixed]));
    assert_eq!(each(&ranking, "slower_on"), json!([[0, 1], [2], []]));
    assert_eq!(ranking["launches"], json!([0, 1, 2]));

    // On the first two alone, the specialised build is right.
    let narrowed = self::ranking(&take, &[&flags[..], &["--launch", "0-1"]].concat());
    assert_eq!(narrowed["winner"]["image"], fixed);

    // Once that file is rebuilt, it wins in no ranking.
    build(&stage, "fixed", &["-DROWS=1"]);
    take.run("tune", &flags).exits(0);
    let all = files::read_json(&take.output.scratch().join("run with space.tune/results.json"));
    assert_eq!((&all[0]["launches"], &all[0]["winner"]), (&json!([0, 1]), &Value::Null));
}

#[test]
fn launches_of_different_configurations_get_their_own_sizes() {
    let Some(stage) = stage("", &["-DTIME=t->place.teams.y*4==rows*2?500:1000"]) else { return };
    let take = stage.play("tiles", &ALL);
    // 4 rows of teams are fastest for the first two launches, and 8 for the last. 2 are too few for that.
    let flags = ["--num-teams", "8x2,8x4,8x8", "--repetitions", "5"];
    assert_mentions(
        &take.run("tune", &flags).exits(0).stdout,
        &[
            "wrong: in launch 2, ",
            "the sizes below, 2.00 times as fast",
            "for launches 0-1 (8x2 teams, 8x4 threads, 128 bytes shared): 8x4 teams",
            "for launch 2 (8x4 teams, 8x4 threads, 128 bytes shared): 8x8 teams",
        ],
    );
    assert_eq!(each(&ranking(&take, &flags), "verdict").as_array().unwrap().len(), 4);
}

#[test]
fn the_defaults_have_rows_and_enough_shared_memory() {
    let Some(stage) = stage("", &[]) else { return };
    let take = stage.play("tiles", &ALL);
    let ranking = ranking(&take, &["--launch", "0", "--repetitions", "1"]);
    let all = each(&ranking, "sizes");
    let sizes: Vec<_> = all.as_array().unwrap().iter().map(|it| &it[0]).collect();
    let expected = json!({ "launches": [0], "teams": [2, 1, 1], "threads": [32, 8, 1], "shared_memory": 1024 });
    assert!(sizes.contains(&&expected), "{all}");
    for sizes in sizes {
        let threads = [0, 1].map(|axis| sizes["threads"][axis].as_u64().unwrap());
        assert!(sizes["shared_memory"].as_u64().unwrap() >= 4 * threads[0] * threads[1], "{sizes}");
    }
    assert!(each(&ranking, "verdict").as_array().unwrap().iter().all(|it| it == "measured"));

    let replay = ["--verify", "--num-threads", "64x8", "--num-teams", "cover"];
    take.run("replay", &replay).exits(0);
    take.run("replay", &[&replay[..], &["--shared-memory", "threads*4096"]].concat())
        .fails(2, &["bytes of shared memory"]);
}

#[test]
fn a_parameter_sets_the_build_and_the_sizes_and_the_report_shows_it() {
    let Some(stage) = stage("", &[]) else { return };
    let take = stage.play("tiles", &ALL);
    build(&stage, "tile-16", &["-DTILE=16", "-DTIME=800"]);
    build(&stage, "tile-32", &["-DTILE=32", "-DTIME=threads.y==2?400:2000"]);
    let copy = format!("cp '{}' {{out}}", utf8(&stage.machine.path("tile-{TILE}")));
    let flags = [
        ["--build", &copy],
        ["--param", "TILE=16,32"],
        ["--param", "HIGH=2,4"],
        ["--num-threads", "{TILE}x{HIGH}"],
        ["--num-teams", "cover"],
        ["--shared-memory", "threads*4"],
        ["--repetitions", "5"],
        ["-o", "sweep"],
    ];
    assert_mentions(
        &take.run("tune", flags.as_flattened()).exits(0).stdout,
        &[
            "best: image TILE=32, the sizes below, 2.50",
            "2x4 teams, 32x2 threads, 256 bytes shared",
            "built by: cp ",
        ],
    );
    let ranking = files::read_json(&take.output.scratch().join("sweep/results.json")).take();
    assert_eq!(
        each(&ranking[0], "verdict"),
        json!(["measured", "measured", "measured", "dropped"])
    );
    assert_eq!(ranking[0]["winner"]["parameters"], json!({ "TILE": "32", "HIGH": "2" }));

    take.run("report", &["-o", "page.html", "--tuning", "sweep"]).exits(0);
    let page = fs::read_to_string(take.output.scratch().join("page.html")).unwrap();
    assert_mentions(&page, &["Launches 0-2: tiles", ">TILE<", ">HIGH<", "★ 2.50×", "warm caches"]);
}

#[test]
fn an_earlier_build_keeps_its_results_and_wins_only_if_it_is_built_again() {
    let Some(stage) = stage("", &[]) else { return };
    let take = stage.play("tiles", &ALL);
    let fast = build(&stage, "fast", &["-DTIME=100"]);
    build(&stage, "level", &["-DTIME=1001"]);
    let copy = format!("cp '{}' {{out}}", utf8(&stage.machine.path("{NAME}")));
    let sweep = |names| {
        ranking(&take, &["--build", &copy, "--param", names, "--launch", "0", "--repetitions", "5"])
    };
    let first = sweep("NAME=fast,level");
    assert_eq!(first["winner"]["image"], "NAME=fast");
    let narrowed = sweep("NAME=level");
    assert_eq!(
        (&narrowed["winner"], each(&narrowed, "outdated")),
        (&Value::Null, json!([false, true]))
    );

    fs::rename(&fast, stage.machine.path("away")).unwrap();
    let failed = sweep("NAME=fast,level");
    assert_eq!(
        (&failed["winner"], each(&failed, "verdict")),
        (&Value::Null, json!(["measured", "measured", "refused"]))
    );
    fs::rename(stage.machine.path("away"), &fast).unwrap();
    assert_eq!(sweep("NAME=fast,level")["winner"], first["winner"]);
}

#[test]
fn the_gate_fails_for_a_kernel_that_is_too_slow_wrong_or_unusable() {
    let Some(stage) = stage("", &[]) else { return };
    let take = stage.play("tiles", &ALL);
    let gate = |image: &str, limit| {
        take.run("tune", &["--image", image, "--fail-if-slower", limit, "--repetitions", "1"])
    };
    let slower = build(&stage, "rebuilt", &["-DTIME=1300"]);
    gate(&slower, "1.2").fails(1, &["confirmed to take more than 1.2 times as long"]);
    gate(&slower, "1.4").exits(0);
    gate(&build(&stage, "wrong", &["-DROWS=8"]), "9").fails(1, &["fails the gate (wrong)"]);
    gate(utf8(&stage.machine.write("text", "no image")), "9")
        .fails(2, &["fails the gate (refused)"]);
    // What earlier runs have found in that directory does not count.
    gate(utf8(&stage.image), "1").exits(0);
    // Nor does what other shards have found.
    let wrong = build(&stage, "sharded", &["-DROWS=1"]);
    take.run("tune", &["--image", &wrong, "--shard", "0/2", "--repetitions", "1"]).exits(0);
    gate(&wrong, "9").exits(1);
    take.run("tune", &["--image", &slower, "--shard", "0/2", "--fail-if-slower", "1.2"]).exits(1);
    gate(utf8(&stage.image), "1.2").exits(0);
    take.run("tune", &["--image", &slower, "--budget", "1", "--fail-if-slower", "2"])
        .fails(2, &["no budget"]);
    gate(&slower, "0.9").fails(2, &["a factor from 1"]);
}

#[test]
fn cold_caches_are_filled_before_each_timed_run() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let Some(stage) = stage(&format!("log {}", utf8(log.path())), &[]) else { return };
    let take = stage.play("tiles", &ALL);
    let fills = |caches| {
        let flags = [
            "--launch",
            "0",
            "--num-teams",
            "16",
            "--repetitions",
            "1",
            "--caches",
            caches,
            "-o",
            caches,
        ];
        assert_eq!(ranking(&take, &flags)["caches"], caches);
        let calls = fs::read_to_string(log.path()).unwrap();
        fs::write(log.path(), "").unwrap();
        (calls.matches("allocated 536870912").count(), calls.matches("call cuMemset").count())
    };
    let (warm, cold) = (fills("warm"), fills("cold"));
    assert_eq!((warm.0, cold.0), (0, 1));
    // The baseline is timed once as a check, and then with the candidate.
    assert!(cold.1 >= warm.1 + 3, "{warm:?} {cold:?}");
    take.run("tune", &["--launch", "0", "-o", "cold"]).fails(2, &["other caches"]);
}

/// The simulator loads and launches real code for `sm_90`, which then does nothing, and so is wrong.
#[test]
fn nvcc_and_clang_build_candidates_for_sm_90() {
    let Some(stage) = stage("", &[]) else { return };
    let take = stage.play("tiles", &ALL);
    let right = build(&stage, "right", &["-DTIME=900"]);
    let source = format!(
        r#"extern "C" __attribute__((global)) void tiles(int *values, int rows, int step) {{
               static_assert(TILE <= 32, "too wide");
               asm volatile("\n// simulated image: {right}");
               values[rows] += step * TILE;
           }}"#
    );
    let source = stage.machine.write("tiles.cu", source);
    let verdicts = |command: &str, parameter, directory| {
        let flags =
            ["--build", command, "--param", parameter, "--repetitions", "1", "-o", directory];
        let ranking = ranking(&take, &flags);
        (each(&ranking, "verdict"), each(&ranking, "reason").to_string())
    };
    let nvcc = format!("nvcc -arch=sm_90 {{FLAGS}} -DTILE=8 '{}' -o {{out}}", utf8(&source));
    let (all, reasons) = verdicts(&nvcc, "FLAGS=-ptx,-cubin,--no-such-flag", "nvcc");
    assert_eq!(all, json!(["measured", "wrong", "refused"]), "{reasons}");

    if Clang::V22.can_build() {
        let clang = format!(
            "{} --offload-arch=sm_90 --cuda-device-only -nocudainc -nocudalib -O2 -emit-llvm -c -DTILE={{TILE}} '{}' -o {{out}}",
            utf8(&Clang::V22.tool("clang")),
            utf8(&source)
        );
        let (all, reasons) = verdicts(&clang, "TILE=8,64", "clang");
        assert_eq!(all, json!(["wrong", "refused"]), "{reasons}");
        assert_mentions(&reasons, &["too wide"]);
    }
}
