//! Several recorders, readers and threads at once.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Barrier;
use std::thread::{self, ScopedJoinHandle};

use offload_rr::strategy::Step;
use offload_rr::{Error, Launch, Rank, Recording};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::BASIC;
use offload_rr_test_support::session::{Session, builder, load, verify};
use rustix::process::Signal;

use crate::fault::{Calls, Fault, hits, scratch};
use crate::job::{self, Job, offload_rr, wait_until};
use crate::record::{ARGS, record, repeats};
use crate::scene::{Scene, TO_NATIVE};

#[test]
fn of_eight_recorders_aimed_at_one_directory_one_records_and_the_rest_are_refused() {
    for _ in 0..20 {
        let (scratch, start) = (scratch(), Barrier::new(8));
        let path = scratch.path().join("new/run.rr");
        let try_to_record = || {
            start.wait();
            let recorder = builder().memory_size(1 << 20).record(&path)?;
            let session = Session { recorder, program: load(&BASIC)? };
            session.launch("increment_global", ());
            session.recorder.finish()
        };
        let results = thread::scope(|scope| {
            [(); 8].map(|()| scope.spawn(try_to_record)).map(|thread| thread.join().unwrap())
        });
        let refused = results.iter().filter(|it| matches!(it, Err(Error::AlreadyExists { .. })));
        assert_eq!(refused.count(), 7, "{results:?}");
        let recording = Recording::open(&path).unwrap();
        assert_eq!((recording.len(), recording.is_unfinished()), (1, false));
        assert!(verify(&recording.launch(0).unwrap()).unwrap().is_match());
    }
}

/// Starts a command, and returns once it has stopped before the given call.
fn stopped_at(call: usize, directory: &Path, command: &mut std::process::Command) -> Job {
    let job = Job::start(Fault::Stop.at(call, Calls::Below(directory), command));
    job.wait_for_line("fault at");
    wait_until("it has stopped", || job.states().contains(&"T".to_owned()));
    job
}

#[test]
fn wherever_a_writer_stands_a_second_one_wins_or_is_refused() {
    let (scene, mut winners) = (Scene::new(), BTreeSet::new());
    for (call, does_exist) in (0..8).flat_map(|call| [(call, false), (call, true)]) {
        let (mut command, place) = scene.command(TO_NATIVE);
        if does_exist {
            fs::create_dir(place.path().join("out")).unwrap();
        }
        let first = stopped_at(call, place.path(), &mut command);
        let second = job::run(scene.command(TO_NATIVE).0.current_dir(place.path()));
        first.signal(Signal::CONT);
        let mut both = [first.wait(), second];
        winners.insert(both[0].status.success());
        both.sort_by_key(|ended| ended.status.code());
        both[0].exits(0);
        assert_mentions(&both[1].exits(2).stderr, &["exists already", "name a new"]);
        job::run(offload_rr(&["replay", "out", "--verify"]).current_dir(place.path())).exits(0);
    }
    assert_eq!(winners.len(), 2);
}

#[test]
fn a_rank_and_a_plain_recorder_never_share_a_directory() {
    let Some(program) = repeats() else { return };
    assert_eq!(Rank::from_env().unwrap(), None);
    for (call, is_rank_first) in [(0, true), (1, false)] {
        let scratch = scratch();
        let [mut first, mut second] = [is_rank_first, !is_rank_first].map(|is_rank| {
            let mut command = record(scratch.path(), program.path());
            command.args(ARGS).envs(is_rank.then_some(("PMI_RANK", "0")));
            command
        });
        // It has found the directory free, and has made nothing in it yet.
        let first = stopped_at(call, scratch.path(), &mut first);
        job::run(&mut second).exits(0);
        first.signal(Signal::CONT);
        assert_mentions(
            &first.wait().exits(if is_rank_first { 0 } else { 2 }).stderr,
            &["exists already"],
        );
        let has = |name| scratch.path().join("run.rr").join(name).exists();
        assert_eq!([has("packs"), has("rank-0")], [is_rank_first, !is_rank_first]);
        assert_eq!(Recording::open(scratch.path().join("run.rr")).unwrap().len(), 2);
    }
}

#[test]
fn wherever_a_writer_stands_a_reader_gets_whole_launches_or_a_refusal() {
    let Some(program) = repeats() else { return };
    let start = || {
        let place = scratch();
        let mut command = record(place.path(), program.path());
        command.args(ARGS);
        (command, place)
    };
    let (mut command, place) = start();
    let calls = hits(&job::run(Fault::List.at(0, Calls::Below(place.path()), &mut command))).len();
    let mut seen = BTreeSet::new();
    for call in 0..calls {
        let (mut command, place) = start();
        let (writer, path) =
            (stopped_at(call, place.path(), &mut command), place.path().join("run.rr"));
        let opened = Recording::open(&path);
        if let Ok(recording) = &opened {
            assert!(recording.is_unfinished());
            let whole = recording.launches().map(Result::unwrap).filter(Launch::has_output);
            let whole: Vec<_> = whole.collect();
            if seen.insert((whole.len(), recording.len())) && !whole.is_empty() {
                let last = (whole.len() - 1).to_string();
                let mut replay = offload_rr(&["replay", "run.rr", "--verify", "--launch", &last]);
                job::run(replay.current_dir(&place)).exits(0);
            }
        } else {
            assert_eq!(fs::read_dir(path.join("launches")).map_or(0, Iterator::count), 0);
        }
        writer.signal(Signal::CONT);
        writer.wait().exits(0);
    }
    assert_eq!(seen, [(0, 0), (0, 1), (1, 1), (1, 2), (2, 2)].into());
}

#[test]
fn eight_threads_allocate_free_and_launch_while_a_ninth_reads() {
    const ROUNDS: usize = 12;
    let scratch = scratch();
    // It has room for five of the large buffers, and only one of the two kernels is recorded.
    let builder = builder().memory_size(1 << 20).kernel("increment");
    let session = Session::start(builder, &BASIC, scratch.path());
    let work = |thread: i32| {
        let mut launches = Vec::new();
        while launches.len() < ROUNDS {
            let large = match session.recorder.alloc::<i32>(50_000) {
                Err(Error::ArenaFull { .. }) => {
                    thread::yield_now();
                    continue;
                }
                other => other.unwrap().named(thread.to_string()),
            };
            let small = session.recorder.upload(&[thread]).unwrap();
            assert!(large.to_vec().unwrap() == vec![0; 50_000], "its last owner has left data");
            large.write(0, &vec![thread; 50_000]).unwrap();
            assert_eq!(session.launch("numbered_0", (&small,)), None);
            launches.push((session.launch("increment", (&large,)).unwrap(), thread));
            assert_eq!(small.to_vec().unwrap(), [3 * thread + 1]);
            assert_eq!(large.to_vec().unwrap()[..2], [thread + 1, thread]);
        }
        launches
    };
    let mut launches: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (1..=8).map(|thread| scope.spawn(move || work(thread))).collect();
        while !threads.iter().all(ScopedJoinHandle::is_finished) {
            let recording = Recording::open(scratch.path()).unwrap();
            let newest = recording.len().saturating_sub(2)..recording.len();
            for launch in newest.map(|index| recording.launch(index).unwrap()) {
                let is_last = launch.index() + 1 == recording.len();
                assert!(is_last && !launch.has_output() || verify(&launch).unwrap().is_match());
            }
        }
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(session.recorder.finish().unwrap(), 8 * ROUNDS);

    launches.sort_unstable();
    let recording = Recording::open(scratch.path()).unwrap();
    for (launch, (index, thread)) in recording.launches().map(Result::unwrap).zip(launches) {
        let argument = launch.args().unwrap()[0].to_bits();
        let mut buffers = launch.regions().iter().flat_map(offload_rr::Region::allocations);
        let name = buffers.find(|buffer| buffer.addr().get() == argument).unwrap().name();
        assert_eq!((launch.index(), name), (index, Some(&*thread.to_string())));
        assert!(verify(&launch).unwrap().is_match());
    }
    let trace = recording.trace().unwrap();
    let frees = trace.steps().iter().filter(|step| matches!(step, Step::Free(_))).count();
    assert_eq!(frees, 2 * 8 * ROUNDS);
}
