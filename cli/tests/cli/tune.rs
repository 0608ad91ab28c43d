//! `offload-rr tune`

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use offload_rr::Grid;
use offload_rr::tune::{Ranking, Verdict};
use offload_rr_test_support::kernels::TUNING;
use offload_rr_test_support::session::{Recorded, record};
use offload_rr_test_support::{assert_mentions, files, mpirun};
use serde_json::Value;

use crate::command::{Finished, command};

/// `cover` with 16 teams of 4 threads, of which it needs 2.
fn recorded() -> Recorded {
    record(&TUNING, |session| {
        let values = session.recorder.alloc::<u32>(8).unwrap().named("values");
        session.try_launch(&session.program, "cover", Grid::new(16, 4), (&values,)).unwrap();
    })
}

fn tune(recorded: &Recorded, flags: &[&str]) -> Command {
    let mut tune = command("tune", &recorded.path, flags);
    tune.current_dir(&recorded.scratch);
    for tally in ["CRASHES", "RUNS_WITH_2_TEAMS"] {
        tune.env(tally, recorded.scratch.path().join(tally));
    }
    tune
}

fn tally(recorded: &Recorded, name: &str) -> u64 {
    recorded.scratch.path().join(name).metadata().map_or(0, |file| file.len())
}

fn results(recorded: &Recorded) -> PathBuf {
    recorded.scratch.path().join("run.tune")
}

/// Each candidate's teams and verdict, in the order of the ranking.
fn verdicts(ranking: &Value) -> Vec<String> {
    let candidates = ranking["candidates"].as_array().unwrap().iter();
    candidates
        .map(|candidate| {
            format!("{} {}", candidate["teams"], candidate["verdict"].as_str().unwrap())
        })
        .collect()
}

#[test]
fn wrong_crashing_and_hanging_candidates_are_listed_and_never_win() {
    let recorded = recorded();
    let before = files::walk(&recorded.path);
    let flags = ["--num-teams", "1,2,3,5,16,64", "--timeout", "3", "--json"];
    let ranking = Finished::of(&mut tune(&recorded, &flags)).exits(0).json().remove(0);
    assert_eq!(
        verdicts(&ranking),
        ["2 measured", "64 dropped", "1 wrong", "3 crashed", "5 timed_out"]
    );
    assert_eq!((&ranking["winner"]["teams"], &ranking["winner"]["runs"]), (&2.into(), &15.into()));
    assert!(ranking["winner"]["speed_up"].as_f64().unwrap() > 1.0);
    let [_, dropped, half, ..] = &ranking["candidates"].as_array().unwrap()[..] else { panic!() };
    assert!(dropped["runs"].as_u64().unwrap() < 15 && half["speed_up"].is_null());
    assert_mentions(&half["reason"], &["`values`", "4 u32 values"]);
    assert_eq!(tally(&recorded, "CRASHES"), 2);

    assert_eq!(files::read_json(&results(&recorded).join("results.json"))[0], ranking);
    let csv = fs::read_to_string(results(&recorded).join("results.csv")).unwrap();
    assert!(
        csv.lines().count() == 6
            && csv.lines().nth(1).unwrap().starts_with("0,cover,,2,4,measured,15,"),
        "{csv}"
    );
    assert_eq!(files::walk(&recorded.path), before);

    // Nothing is tried again, not even what failed.
    let runs = tally(&recorded, "RUNS_WITH_2_TEAMS");
    let again = Finished::of(&mut tune(&recorded, &flags[..4])).exits(0);
    assert_mentions(
        &again.stdout,
        &["best: image recorded, 2 teams, 4 threads", "crashed: the kernel died of SIGABRT"],
    );
    assert_eq!((tally(&recorded, "CRASHES"), tally(&recorded, "RUNS_WITH_2_TEAMS")), (2, runs));
}

#[test]
fn no_speed_up_is_claimed_within_the_noise() {
    // The number of threads changes nothing that takes time.
    let ranking = Finished::of(&mut tune(&recorded(), &["--num-threads", "2,8", "--json"]))
        .exits(0)
        .json()
        .remove(0);
    assert_eq!(
        (&ranking["winner"], &ranking["candidates"][0]["speed_up"]),
        (&Value::Null, &Value::Null),
        "{ranking}"
    );
}

#[test]
fn the_defaults_lie_around_the_recorded_grid() {
    let ranking = Finished::of(&mut tune(&recorded(), &["--repetitions", "1", "--json"]))
        .exits(0)
        .json()
        .remove(0);
    let sizes = |key: &str| {
        ranking["candidates"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it[key].as_u64().unwrap())
            .collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(
        (sizes("teams"), sizes("threads")),
        ([4, 8, 16, 32, 64].into(), [1, 2, 4, 8, 16].into())
    );
}

fn runs_so_far(directory: &Path) -> usize {
    let ranking = Ranking::read_all(directory).ok().and_then(|mut rankings| rankings.pop());
    ranking
        .and_then(|ranking| ranking.entries().first()?.timing())
        .map_or(0, |timing| timing.times().len())
}

#[test]
fn an_interrupted_sweep_resumes_with_the_times_that_it_has() {
    let recorded = recorded();
    let mut endless = tune(&recorded, &["--num-teams", "2", "--repetitions", "100000"])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    while runs_so_far(&results(&recorded)) < 3 {
        thread::sleep(Duration::from_millis(5));
    }
    Finished::of(&mut tune(&recorded, &["--num-teams", "2"]))
        .fails(2, &["another process is tuning"]);
    endless.kill().and_then(|()| endless.wait()).unwrap();
    let interrupted = Ranking::read_all(results(&recorded)).unwrap().remove(0);
    let (entry, earlier) = (&interrupted.entries()[0], interrupted.entries()[0].timing().unwrap());
    assert_eq!((interrupted.is_complete(), entry.verdict()), (false, Verdict::Pending));
    assert!(results(&recorded).join("results.csv").exists());

    let wanted = (earlier.times().len() + 2).to_string();
    Finished::of(&mut tune(&recorded, &["--num-teams", "2", "--repetitions", &wanted])).exits(0);
    let finished =
        Ranking::read_all(results(&recorded)).unwrap().remove(0).entries()[0].timing().unwrap();
    assert_eq!(finished.times().len().to_string(), wanted);
    assert!(earlier.times().iter().all(|time| finished.times().contains(time)));
    Finished::of(&mut tune(&recorded, &["--num-teams", "2", "--tolerance", "values[..4]=ignore"]))
        .fails(2, &["other tolerances"]);
}

#[test]
fn the_ranks_of_a_job_measure_each_candidate_once_and_give_one_ranking() {
    let recorded = recorded();
    let sweep = tune(&recorded, &["--num-teams", "1,2,3,4,8", "--repetitions", "5", "--json"]);
    let Some(mut job) = mpirun(2, &sweep) else { return };
    job.current_dir(&recorded.scratch)
        .envs(sweep.get_envs().map(|(name, value)| (name, value.unwrap())));
    let [ranking] = &Finished::of(&mut job).exits(0).json()[..] else { panic!("not one ranking") };
    let candidates = ranking["candidates"].as_array().unwrap().iter();
    let mut shards: Vec<_> = candidates
        .map(|it| (it["teams"].as_u64().unwrap(), it["shard"].as_str().unwrap()))
        .collect();
    shards.sort_unstable();
    assert_eq!(shards, [(1, "0/2"), (2, "1/2"), (3, "0/2"), (4, "1/2"), (8, "0/2")]);
    assert_eq!(
        (ranking["baselines"].as_array().unwrap().len(), &ranking["complete"]),
        (2, &true.into())
    );
    // Each timed run has its warm-up. Judging adds 3 to 18 runs, and a winner has 24 more that are timed.
    let runs = tally(&recorded, "RUNS_WITH_2_TEAMS");
    assert!(
        if ranking["winner"].is_null() { runs >= 13 } else { (61..=76).contains(&runs) },
        "{runs}"
    );
    assert_eq!(tally(&recorded, "CRASHES"), 2);
}

#[test]
fn shards_come_from_a_flag_or_from_a_job_array() {
    let recorded = recorded();
    let flags = ["--num-teams", "1,2,3", "--repetitions", "1", "--json"];
    let mut task = tune(&recorded, &flags);
    task.envs(
        [("ID", "6"), ("MIN", "5"), ("MAX", "6"), ("COUNT", "2")]
            .map(|(name, value)| (format!("SLURM_ARRAY_TASK_{name}"), value)),
    );
    Finished::of(task.env("SLURM_PROCID", "0").env("SLURM_NTASKS", "1"))
        .fails(0, &["shard 1/2 is done, and others are not"]);
    let ranking =
        Finished::of(tune(&recorded, &flags).args(["--shard", "0/2"])).exits(0).json().remove(0);
    assert_eq!(verdicts(&ranking), ["2 measured", "1 wrong", "3 crashed"]);
    Finished::of(&mut tune(&recorded, &["--shard", "2/2"])).fails(2, &["count from 0"]);
}

#[test]
fn what_makes_no_sense_is_refused() {
    let recorded = recorded();
    Finished::of(&mut tune(&recorded, &["--num-teams", "16"])).fails(2, &["nothing to try"]);
    Finished::of(&mut tune(&recorded, &["-o", "run.rr/results"])).fails(2, &["into the recording"]);
    fs::create_dir_all(results(&recorded)).unwrap();
    fs::write(results(&recorded).join("launch-0.shard-0-of-1.json"), "{").unwrap();
    Finished::of(&mut tune(&recorded, &[]))
        .fails(2, &["launch-0.shard-0-of-1.json holds no tuning results"]);
}

#[test]
fn a_sweep_in_which_nothing_could_be_measured_fails() {
    let recorded = recorded();
    let sweep = |flags: &[&str]| Finished::of(tune(&recorded, flags).args(["--repetitions", "1"]));
    sweep(&["--num-teams", "3", "-o", "crashed"]).fails(3, &["no candidate could be measured"]);
    sweep(&["--num-teams", "1,3", "-o", "wrong"]).exits(0);
    sweep(&["--num-teams", "2,3", "--shard", "1/3"]).exits(3);
    sweep(&["--num-teams", "2,3", "--shard", "2/3"]).exits(0);
    // A rank leaves that to the last one, as a launcher would end the others.
    let rank = |index| {
        Finished::of(
            tune(&recorded, &["--num-teams", "3", "--num-threads", "1,2", "-o", "job"])
                .env("PMI_RANK", index)
                .env("PMI_SIZE", "2"),
        )
    };
    rank("0").exits(0);
    rank("1").exits(3);
}

#[test]
fn files_of_the_user_are_not_replaced() {
    let recorded = recorded();
    let sweep = |directory| {
        Finished::of(&mut tune(
            &recorded,
            &["--num-teams", "2", "--repetitions", "1", "-o", directory],
        ))
    };
    sweep("ours").exits(0);
    sweep("ours").exits(0);
    for name in ["results.csv", "results.json"] {
        let (ours, theirs) = (
            recorded.scratch.path().join("ours").join(name),
            recorded.scratch.path().join("theirs").join(name),
        );
        fs::create_dir_all(theirs.parent().unwrap()).unwrap();
        for content in [b"my measurements\n".to_vec(), fs::read(&ours).unwrap()] {
            fs::write(&theirs, &content).unwrap();
            sweep("theirs").fails(2, &[name, "would be replaced"]);
            assert_eq!(
                (fs::read(&theirs).unwrap(), files::walk(theirs.parent().unwrap()).len()),
                (content, 1)
            );
        }
        fs::remove_file(theirs).unwrap();
    }
}
