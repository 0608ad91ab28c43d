//! A job's recording knows its run and its ranks, under each launcher's variables.

use std::fs;

use offload_rr_test_support::openmp::Program;
use offload_rr_test_support::{assert_mentions, files};

use crate::command::{Finished, command, utf8};
use crate::run::{Output, repeats};

/// The variables for a rank, the number of ranks, and the run's name.
type Launcher = [&'static str; 3];

const TORCHRUN: Launcher = ["RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"];
const FLUX: Launcher = ["FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_JOB_ID"];
const MPICH: Launcher = ["PMI_RANK", "PMI_SIZE", "TELLS_NO_NAME"];

struct Run<'a> {
    launcher: Launcher,
    name: &'a str,
    size: u32,
    flags: &'a [&'a str],
}

impl Run<'_> {
    /// Each rank has to print and end as it does alone.
    fn record(&self, output: &Output, program: &Program, ranks: &[u32]) {
        for rank in ranks {
            let values = [rank.to_string(), self.size.to_string(), self.name.to_owned()];
            let mut record = output.command(self.flags, program.path());
            record.args(["1", "1", "7"]).envs(self.launcher.into_iter().zip(values));
            assert_eq!(Finished::of(&mut record).exits(7).stdout, "1.5\n");
        }
    }
}

fn run(output: &Output, subcommand: &str, flags: &[&str]) -> Finished {
    Finished::of(command(subcommand, output.path(), flags).current_dir(output.scratch()))
}

/// Neither the directory nor its archive may pass.
#[track_caller]
fn assert_fails(output: &Output, reason: &str) {
    run(output, "inspect", &[]).fails(0, &[reason]);
    run(output, "convert", &["flat.rr"]).fails(2, &[reason]);
    run(output, "convert", &["sent.tar"]).fails(0, &[reason]);
    let archive = output.scratch().join("sent.tar");
    for path in [&output.path(), &archive] {
        for (subcommand, flags) in [("check", &[][..]), ("replay", &[]), ("diff", &[utf8(path)])] {
            Finished::of(&mut command(subcommand, path, flags)).fails(2, &[reason]);
        }
    }
    fs::remove_file(archive).unwrap();
}

#[test]
fn a_job_is_whole_once_each_chosen_rank_is_there() {
    let Some(program) = repeats() else { return };
    for (launcher, flags, last) in [(TORCHRUN, &[][..], 2), (FLUX, &["--ranks", "0,3"], 3)] {
        let (output, job) = (Output::new(), Run { launcher, name: "first", size: 4, flags });
        let others: Vec<_> = (0..4).filter(|&rank| rank != last).collect();
        job.record(&output, program, &others);
        assert_fails(&output, &format!("rank {last}: it is missing"));
        run(&output, "replay", &["--verify", "--launch", "0"]).fails(0, &["is missing"]);
        Finished::of(&mut command("check", output.path().join("rank-0"), &[])).exits(0);

        job.record(&output, program, &[last]);
        assert_eq!(run(&output, "check", &[]).exits(0).stderr, "");
        assert_mentions(&run(&output, "inspect", &[]).stdout, &["from a job of 4 ranks, run 0x"]);
        assert_eq!(run(&output, "inspect", &["--json"]).json()[0]["job"]["ranks"], 4);
    }
}

#[test]
fn a_directory_that_a_later_run_has_tried_fails_until_its_mark_is_removed() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    let job = Run { launcher: MPICH, name: "", size: 2, flags: &[] };
    job.record(&output, program, &[0, 1, 1]);
    assert_fails(&output, "rank 1: a later run");
    for subcommand in ["check", "replay", "tune"] {
        run(&output, subcommand, &["--launch", "0"]).fails(2, &["more than one run"]);
    }
    let (of_rank, archive) = (output.path().join("rank-1"), output.scratch().join("one.tar"));
    Finished::of(&mut command("convert", &of_rank, &[utf8(&archive)])).exits(0);
    let link = output.scratch().join("link");
    std::os::unix::fs::symlink(&of_rank, &link).unwrap();
    for path in [of_rank, archive, link] {
        Finished::of(&mut command("check", path, &[])).fails(2, &["a later run"]);
    }
    fs::remove_file(output.path().join("rank-1.refused.json")).unwrap();
    run(&output, "check", &[]).exits(0);

    let plain = Output::new();
    plain.record(&[], program, &["1", "1", "0"]).exits(0);
    job.record(&plain, program, &[0]);
    assert_fails(&plain, "rank 0: a later run");
}

#[test]
fn runs_whose_ranks_find_their_places_free_are_told_apart() {
    let Some(program) = repeats() else { return };
    let first = Run { launcher: FLUX, name: "first", size: 2, flags: &[] };
    let nameless = |flags| Run { launcher: MPICH, flags, ..first };
    for (earlier, later) in [
        (&first, &Run { name: "second", ..first }),
        (&first, &Run { name: "second", flags: &["--kernel", "absent"], ..first }),
        (&nameless(&[]), &Run { size: 4, ..nameless(&[]) }),
        (&nameless(&["--ranks", "0"]), &nameless(&["--ranks", "1"])),
    ] {
        let output = Output::new();
        earlier.record(&output, program, &[0]);
        later.record(&output, program, &[1]);
        assert_fails(&output, "rank 1: it is from another run than rank 0");
    }
}

#[test]
fn a_run_that_has_recorded_nothing_is_not_in_the_way() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    let first = Run { launcher: FLUX, name: "first", size: 2, flags: &["--kernel", "absent"] };
    first.record(&output, program, &[0, 1]);
    Run { name: "second", flags: &[], ..first }.record(&output, program, &[0, 1]);
    assert_eq!(run(&output, "check", &[]).exits(0).stderr, "");
}

#[test]
fn the_ranks_of_an_earlier_release_open_without_a_job() {
    let output = Output::new();
    fs::create_dir(output.path()).unwrap();
    files::copy(&files::format_2("structures.rr"), &output.path().join("rank-3"));
    let listed = run(&output, "inspect", &["--json"]).exits(0).json().remove(0);
    assert_eq!((&listed["job"], &listed["rank_problems"]), (&().into(), &serde_json::json!([])));
    run(&output, "diff", &[utf8(&output.path())]).exits(0);
}
