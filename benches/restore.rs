//! Restoring a gibibyte between two runs on the host, against copying all of it.
#![expect(missing_docs, reason = "criterion's macros make public functions")]

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::session;

const WORDS: usize = 1 << 27;

/// Changes a word in one page of each `step`.
const SOURCE: &str = "void touch(long *words, long count, long step) { for (long i = 0; i < count; i += 512 * step) words[i]++; }";

fn restore(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("restore");
    group.sampling_mode(SamplingMode::Flat).sample_size(20);
    let words: Vec<u64> = (0..WORDS as u64).collect();
    let mut copy = words.clone();
    group.bench_function("full_copy", |bencher| {
        bencher.iter(|| black_box(&mut copy).copy_from_slice(&words));
    });
    drop(copy);

    for (name, step) in [("1%_dirty", 100_u64), ("all_dirty", 1)] {
        let recorded = session::record(&compile(SOURCE, &[]), |session| {
            session.launch(
                "touch",
                (&session.recorder.upload(&words).expect("there is room"), WORDS, step),
            );
        });
        let mut replay = session::replay(&recorded.launch(0)).expect("it has just been recorded");
        let mut restore_and_run = || {
            let start = Instant::now();
            replay.restore().expect("the recording is whole");
            let restoring = start.elapsed();
            session::run(&mut replay).expect("the kernel is ours");
            restoring
        };
        // The first two restores read the recording.
        restore_and_run();
        restore_and_run();
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|runs| (0..runs).map(|_| restore_and_run()).sum::<Duration>());
        });
    }
}

criterion_group!(benches, restore);
criterion_main!(benches);
