//! Restoring again and again, from a copy of the pages that are written.

use offload_rr::{DeviceAddr, Replay};
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::session::{record, replay, run};
use offload_rr_test_support::this_test_again;

const WORDS: usize = 1 << 20;
const NO_TRACKING: &str = "OFFLOAD_RR_NO_PAGE_TRACKING";

/// Adds 1 to a word in every `step`, and stores how many page faults that took if there is a place for it.
const SOURCE: &str = "
    #define _GNU_SOURCE
    #include <sys/resource.h>
    long calls, faults;
    void touch(long *words, long count, long step) {
        struct rusage before, after;
        calls++;
        getrusage(RUSAGE_THREAD, &before);
        for (long i = 0; i < count; i += step)
            words[i]++;
        getrusage(RUSAGE_THREAD, &after);
        faults = after.ru_minflt - before.ru_minflt;
    }";

fn with_replay(step: usize, body: impl FnOnce(&mut Replay, DeviceAddr, &[usize])) {
    let words: Vec<usize> = (0..WORDS).collect();
    let recorded = record(&compile(SOURCE, &[]), |session| {
        let _unaligned = session.recorder.alloc::<u8>(1).unwrap();
        session.launch("touch", (&session.recorder.upload(&words).unwrap(), WORDS, step));
    });
    let launch = recorded.launch(0);
    let mut replay = replay(&launch).unwrap();
    replay.set_tolerances(&["faults=ignore".parse().unwrap()]).unwrap();
    body(&mut replay, launch.regions()[1].addr().unwrap(), &words);
}

#[test]
fn whatever_a_run_or_a_patch_has_written_is_noticed_and_undone() {
    if std::env::var_os(NO_TRACKING).is_none() {
        assert!(
            this_test_again().env(NO_TRACKING, "1").output().unwrap().status.success(),
            "without tracking"
        );
    }
    with_replay(50_000, |replay, addr, words| {
        // Other steps write to pages that the recorded run did not.
        for (step, patch) in [
            (50_000_usize, None),
            (50_000, None),
            (50_000, Some(777_777)),
            (30_001, None),
            (50_000, None),
            (509, None),
            (50_000, None),
        ] {
            replay.set_arg(2, step).and_then(|()| replay.restore()).unwrap();
            assert!(
                replay.read::<usize>(addr, WORDS).unwrap() == words
                    && replay.read::<u64>("calls", 1).unwrap() == [0]
            );
            if let Some(index) = patch {
                replay.write(addr.checked_add(8 * index).unwrap(), &[0_u64]).unwrap();
            }
            run(replay).unwrap();
            assert_eq!(replay.verify().unwrap().is_match(), step == 50_000);
        }
    });
}

#[test]
fn no_page_fault_falls_into_a_kernel_s_time() {
    for step in [512, 5120] {
        with_replay(step, |replay, _, _| {
            for repetition in 0..4 {
                replay.restore().and_then(|()| run(replay)).unwrap();
                // Each of at least 205 pages would fault. The system may move a few for its own reasons.
                let faults = replay.read::<u64>("faults", 1).unwrap()[0];
                assert!(faults < 20, "{faults} in repetition {repetition} with step {step}");
            }
        });
    }
}
