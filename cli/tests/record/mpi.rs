//! One recording for each rank of a job.

use offload_rr::Recording;
use offload_rr_test_support::{assert_mentions, mpirun};

use crate::command::{Finished, command, replay};
use crate::run::{Output, repeats};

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
                .env("SLURM_NTASKS", "12"),
        )
    };
    for rank in ["10", "9"] {
        task(rank, &["--kernel", "finish"]).fails(0, &[&format!("rank {rank}: recorded 1 launch")]);
    }
    assert_eq!(
        output.verify().iter().map(|launch| launch["rank"].clone()).collect::<Vec<_>>(),
        [9, 10]
    );
    task("9", &[]).fails(2, &["rank-9 exists already"]);
    task("1", &["--ranks", "12"]).fails(2, &["rank 12, and the job has 12"]);
    task("first", &[]).fails(2, &["SLURM_PROCID is `first`"]);
}
