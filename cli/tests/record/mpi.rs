//! One recording for each rank of a job.

use std::fs;
use std::process::{Command, Stdio};

use offload_rr::Recording;
use offload_rr_test_support::{assert_mentions, mpirun};

use crate::command::{Finished, command, replay, utf8};
use crate::run::{Output, repeats, summary};

#[test]
fn mpirun_gives_one_recording_for_each_chosen_rank() {
    let Some(program) = repeats() else { return };
    for (flags, ranks) in [
        (&["--limit", "1"][..], &[0, 1, 2, 3][..]),
        (&["--limit", "1", "--ranks", "0,2-3"], &[0, 2, 3]),
    ] {
        let output = Output::new();
        let mut record = output.command(flags, "sh");
        record.args(["-c", r#"exec "$0" 1 $((1 + OMPI_COMM_WORLD_RANK)) 0"#]).arg(program.path());
        let Some(mut job) = mpirun(4, &record) else { return };
        let recorded = Finished::of(job.env("SLURM_PROCID", "0")).exits(0);
        assert_eq!(recorded.stdout.lines().count(), 4);

        let twice: Vec<u32> = ranks.iter().flat_map(|&rank| [rank, rank]).collect();
        let launches = output.verify();
        assert_eq!(launches.iter().map(|launch| launch["rank"].clone()).collect::<Vec<_>>(), twice);
        let last = twice.len() - 1;
        assert_eq!(
            replay(output.path(), &["--launch", &last.to_string(), "--json"]).each("launch"),
            [last]
        );
        assert_mentions(
            &Finished::of(&mut command("inspect", output.path(), &[])).exits(0).stdout,
            &["(rank 3)"],
        );
        let of_rank = Recording::open(output.path().join("rank-3")).unwrap();
        assert_eq!(of_rank.launch(0).unwrap().regions()[0].len(), 4 * 8);
    }
}

#[test]
fn slurm_s_variables_do_the_same() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    let task = |rank: &str, flags: &[&str]| {
        Finished::of(
            output
                .command(flags, program.path())
                .args(["1", "1", "0"])
                .env("SLURM_PROCID", rank)
                .env("SLURM_STEP_NUM_TASKS", "12"),
        )
    };
    for rank in ["10", "9"] {
        task(rank, &["--kernel", "finish", "--ranks", "9-10"])
            .fails(0, &[&format!("rank {rank}: recorded 1 launch")]);
    }
    assert_eq!(
        output.verify().iter().map(|launch| launch["rank"].clone()).collect::<Vec<_>>(),
        [9, 10]
    );
    let again = task("9", &[]);
    assert_eq!(again.stdout, "1.5\n");
    again.fails(0, &["rank 9 runs unrecorded", "rank-9 exists already"]);
    let problems = Recording::open(output.path()).unwrap().rank_problems().unwrap();
    assert!(matches!(&problems[..], [only] if only.rank() == 9 && only.is_of_other_run()));
    task("1", &["--ranks", "12"]).fails(2, &["rank 12, and the job has 12"]);
    task("first", &[]).fails(2, &["SLURM_PROCID is `first`"]);
}

#[test]
fn a_rank_that_records_nothing_does_not_end_the_job() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    // Rank 1 launches no wanted kernel, and rank 2 more memory than it may record. Rank 0 outlasts both.
    let script = r#"case $OMPI_COMM_WORLD_RANK in 0) "$0" 1 1 0; sleep 2; echo done;; 1) "$0" 0 1 0;; 2) "$0" 1 999 0;; esac"#;
    let mut record = output.command(&["--memory-size", "1K", "--kernel", "step"], "sh");
    let Some(mut job) = mpirun(3, record.args(["-c", script]).arg(program.path())) else { return };
    let recorded = Finished::of(&mut job).exits(0);
    assert_mentions(&recorded.stdout, &["done"]);
    let stories = ["rank 1: nothing was recorded", "rank 2: a launch of step"];
    assert_mentions(&recorded.stderr, &stories);

    let run = |subcommand, flags| Finished::of(&mut command(subcommand, output.path(), flags));
    let listed = run("inspect", &["--json"]).exits(0).json().remove(0);
    assert_eq!(
        [0, 1].map(|index| listed["rank_problems"][index]["failure"].as_bool()),
        [Some(false), Some(true)]
    );
    run("inspect", &[]).fails(0, &stories);
    assert_mentions(&run("check", &[]).exits(2).stdout, &stories);
    run("replay", &["--verify"]).fails(2, &stories);
    run("replay", &["--verify", "--launch", "0"]).fails(0, &stories);
    replay(output.path().join("rank-2"), &[]).fails(2, &stories[1..]);

    // Another run cannot fill the gap.
    Finished::of(output.command(&[], program.path()).args(["1", "999", "0"]).env("PMI_RANK", "2"))
        .exits(0);
    run("check", &[]).fails(2, &["rank 2: it is from another run"]);
}

#[test]
fn an_idle_rank_is_no_failure() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    let script = r#""$0" $((1 - OMPI_COMM_WORLD_RANK)) 1 0"#;
    let mut record = output.command(&["--kernel", "step"], "sh");
    let Some(mut job) = mpirun(2, record.args(["-c", script]).arg(program.path())) else { return };
    Finished::of(&mut job).exits(0);
    replay(output.path(), &["--verify"]).fails(0, &["rank 1: nothing was recorded"]);
    Finished::of(&mut command("check", output.path(), &[])).exits(0);
}

#[test]
fn a_rank_that_cannot_start_recording_runs_its_program() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    fs::write(output.path(), "no directory").unwrap();
    let ended = Finished::of(
        output.command(&[], program.path()).args(["1", "1", "7"]).env("PMI_RANK", "0"),
    );
    assert_eq!(ended.stdout, "1.5\n");
    ended.fails(7, &["rank 0 runs unrecorded"]);
}

#[test]
fn a_batch_script_and_an_interactive_shell_are_no_ranks() {
    let Some(program) = repeats() else { return };
    let mut shell = Command::new("sh").stdin(Stdio::piped()).spawn().unwrap();
    let shell_id = shell.id().to_string();
    let under_terminal = [
        ("SLURM_STEP_ID", "0"),
        ("SLURM_STEP_NUM_TASKS", "8"),
        ("SLURM_PTY_PORT", "1"),
        ("SLURM_TASK_PID", &shell_id),
    ];
    for more in [&[][..], &under_terminal] {
        let output = Output::new();
        let mut record = output.command(&["--json"], program.path());
        record
            .args(["1", "1", "0"])
            .envs([("SLURM_PROCID", "0"), ("SLURM_NTASKS", "8")])
            .envs(more.iter().copied());
        assert_eq!(summary(&Finished::of(&mut record).exits(0))["path"], utf8(&output.path()));
    }
    shell.wait().unwrap();
}

#[test]
fn a_rank_that_may_have_missed_its_launches_fails_the_check() {
    let Some(program) = repeats() else { return };
    for wrapper in [
        r#"ulimit -f 200; exec "$0" record -o "$1" -- "$2" 1 1 0"#,
        r#""$0" record -o "$1" -- env OFFLOAD_RR_CAPTURE= "$2" 1 1 0"#,
    ] {
        let output = Output::new();
        let mut rank = Command::new("sh");
        rank.args(["-c", wrapper, env!("CARGO_BIN_EXE_offload-rr")])
            .arg(output.path())
            .arg(program.path());
        assert_eq!(Finished::of(rank.env("PMI_RANK", "1")).exits(0).stdout, "1.5\n");
        Finished::of(
            output.command(&[], program.path()).args(["1", "1", "0"]).env("PMI_RANK", "0"),
        )
        .exits(0);
        assert_mentions(
            &Finished::of(&mut command("check", output.path(), &[])).exits(2).stdout,
            &["rank 1"],
        );
    }
}

#[test]
fn a_rank_that_is_not_chosen_keeps_ignoring_sigpipe() {
    let script =
        r#"trap '' PIPE; "$0" record -o unused --ranks 1 -- sh -c 'kill -PIPE $$; echo alive'"#;
    let mut rank = Command::new("sh");
    rank.args(["-c", script, env!("CARGO_BIN_EXE_offload-rr")]).env("PMI_RANK", "0");
    assert_eq!(Finished::of(&mut rank).exits(0).stdout, "alive\n");
}
