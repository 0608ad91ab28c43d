//! offload-rr against the real LLVM tools and against this machine's limits, side by side.
//!
//! Arguments choose among `limits`, `large`, `small`, `sizes`, `counts`, `sequence`, `readers`, `threads`, `judging` and `cuda`; without any, all run. It needs
//! what `tests/run` installs, 25 GB in the temporary directory, and 16 GiB of memory.
#![expect(clippy::cast_precision_loss, reason = "a few digits are printed")]

mod cuda;
mod growth;
mod judging;
mod measure;
mod results;
mod workload;

use std::hint::black_box;
use std::path::Path;
use std::{env, fs};

use offload_rr::Recording;
use offload_rr_test_support::kernels::BASIC;
use offload_rr_test_support::openmp::{Clang, Program};
use offload_rr_test_support::{files, session};
use twox_hash::XxHash3_128;

use measure::{MIB, interleaved, peak_memory, time, time_of, warm_memory};
use workload::{Walk, emptied, plain, record, replay, replay_all};

const GIB: usize = 1 << 30;

/// LLVM's recorder takes a minute each time.
const SLOW_ROUNDS: usize = 3;

fn main() {
    assert!(
        [Clang::V19, Clang::V22].into_iter().all(Clang::can_build),
        "run tests/run first, which installs LLVM"
    );
    let chosen: Vec<String> = env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    for (name, run) in [
        ("limits", limits as fn(&Path)),
        ("large", large),
        ("small", small),
        ("sizes", sizes),
        ("counts", counts),
        ("sequence", sequence),
        ("readers", growth::readers),
        ("threads", growth::threads),
        ("judging", judging::changes),
        ("results", results::cost),
        ("cuda", cuda::overhead),
    ] {
        if chosen.is_empty() || chosen.iter().any(|chosen| chosen == name) {
            println!("\n{name}");
            run(tempfile::tempdir().expect("there is a temporary directory").path());
        }
    }
}

fn limits(scratch: &Path) {
    let (from, mut to, file) = (vec![1_u8; GIB], vec![2_u8; GIB], scratch.join("file"));
    let [copy, hash, write, read] = interleaved(
        5,
        [
            &mut || time_of(|| black_box(&mut to).copy_from_slice(&from)),
            &mut || time_of(|| _ = black_box(XxHash3_128::oneshot(&from))),
            &mut || {
                fs::remove_file(&file).ok();
                time_of(|| fs::write(&file, &from).expect("there is room"))
            },
            &mut || time_of(|| _ = black_box(fs::read(&file))),
        ],
    );
    println!(
        "  1 GiB: copy {copy:.3} s, hash {hash:.3} s, write to the page cache {write:.3} s, read into fresh pages {read:.3} s"
    );
}

fn large(scratch: &Path) {
    let (walk, [theirs, on_gpu, on_host]) =
        (Walk::build(GIB), ["llvm", "gpu", "host"].map(|name| scratch.join(name)));
    let warm = |mut command| {
        warm_memory(5 * GIB);
        time(&mut command)
    };
    let [plain_gpu, plain_host, ours_gpu, ours_host, replay_gpu, replay_host, llvm, llvm_replay] =
        interleaved(
            SLOW_ROUNDS,
            [
                &mut || {
                    emptied(&theirs);
                    warm(plain(&walk.gpu))
                },
                &mut || warm(plain(&walk.host)),
                &mut || warm(record(&walk.gpu, &on_gpu, &[])),
                &mut || warm(record(&walk.host, &on_host, &[])),
                &mut || warm(replay(&walk.gpu, &on_gpu)),
                &mut || warm(replay(&walk.host, &on_host)),
                &mut || warm(walk.llvm_record(&theirs)),
                // Like ours, its files are then in the page cache.
                &mut || warm(walk.llvm_replay(&theirs)).min(warm(walk.llvm_replay(&theirs))),
            ],
        );
    let (llvm_adds, gigabytes) = (llvm - plain_gpu, |path| files::size(path) as f64 / 1e9);
    println!(
        "  plain run: {plain_gpu:.2} s on the simulated driver, {plain_host:.2} s on the host"
    );
    println!("  LLVM: recording adds {llvm_adds:.1} s and {:.2} GB", gigabytes(&theirs));
    println!(
        "  LLVM: replay takes {llvm_replay:.2} s and {:.0} MiB",
        peak_memory(&mut walk.llvm_replay(&theirs))
    );
    emptied(&theirs);
    for (device, program, recording, adds, replaying) in [
        ("simulated driver", &walk.gpu, &on_gpu, ours_gpu - plain_gpu, replay_gpu),
        ("host", &walk.host, &on_host, ours_host - plain_host, replay_host),
    ] {
        let memory =
            peak_memory(&mut record(program, recording, &[])) - peak_memory(&mut plain(program));
        println!(
            "  {device}: recording adds {adds:.2} s (1/{:.0} of LLVM), {:.3} GB and {memory:.0} MiB",
            llvm_adds / adds,
            gigabytes(recording)
        );
        let share = peak_memory(&mut replay(program, recording)) * MIB / GIB as f64;
        println!(
            "  {device}: replay takes {replaying:.2} s ({:.1} times faster) and {share:.2} times the snapshot",
            llvm_replay / replaying
        );
    }
}

fn small(scratch: &Path) {
    let (walk, [theirs, captured, many]) =
        (Walk::build(1600), ["llvm", "captured", "many"].map(|name| scratch.join(name)));
    time(&mut walk.llvm_record(&theirs));
    time(&mut record(&walk.host, &captured, &[]));
    let direct = session::record(&BASIC, |session| {
        session.launch("increment", (&session.recorder.alloc::<i32>(1).expect("there is room"),));
    });
    let milliseconds = interleaved(
        21,
        [
            &mut || time(&mut walk.llvm_replay(&theirs)),
            &mut || time(&mut replay(&walk.host, &direct.path)),
            &mut || time(&mut replay(&walk.host, &captured)),
        ],
    );
    let [llvm, direct, captured] = milliseconds.map(|seconds| seconds * 1e3);
    println!(
        "  tiny replay: LLVM {llvm:.1} ms; ours {direct:.1} ms directly on the host, {captured:.1} ms through libomptarget"
    );

    let (program, args) = (many_launches(), ["100000", "0"]);
    let [alone, recorded] = interleaved(
        21,
        [&mut || time(plain(&program).args(args)), &mut || {
            time(record(&program, &many, &["--limit", "1"]).args(args))
        }],
    );
    println!(
        "  100,000 launches, one recorded: {recorded:.3} s against {alone:.3} s, {:.2} times",
        recorded / alone
    );
}

fn many_launches() -> Program {
    Clang::V22.build("many_launches", &["-O2"])
}

fn sizes(scratch: &Path) {
    let recording = scratch.join("recording");
    for bytes in [GIB / 2, 5 * GIB] {
        let program = Walk::build(bytes).host;
        let warm = |mut command| {
            warm_memory(bytes * 3);
            time(&mut command)
        };
        let [alone, recorded, replayed] = interleaved(
            SLOW_ROUNDS,
            [
                &mut || warm(plain(&program)),
                &mut || warm(record(&program, &recording, &[])),
                &mut || warm(replay(&program, &recording)),
            ],
        );
        println!(
            "  {} GiB: recording adds {:.2} s, replay takes {replayed:.2} s",
            bytes as f64 / GIB as f64,
            recorded - alone
        );
    }
}

fn counts(scratch: &Path) {
    let (program, recording) = (many_launches(), scratch.join("recording"));
    for (launches, allocations) in [(1_000, 0), (10_000, 0), (1, 1_000), (1, 10_000)] {
        let args = [launches, allocations].map(|count: usize| count.to_string());
        let [recorded, opened, replayed] = interleaved(
            5,
            [
                &mut || time(record(&program, &recording, &["--limit", "all"]).args(&args)),
                &mut || {
                    time_of(|| {
                        _ = Recording::open(&recording)
                            .and_then(|it| it.launch(launches / 2))
                            .expect("it is whole");
                    }) * 1e3
                },
                &mut || time(&mut replay(&program, &recording)) * 1e3,
            ],
        );
        println!(
            "  {launches} launches, {allocations} allocations: record all in {recorded:.2} s; open one in {opened:.2} ms, replay one in {replayed:.0} ms"
        );
    }
}

fn sequence(scratch: &Path) {
    const LAUNCHES: usize = 2000;
    let (program, recording) = (many_launches(), scratch.join("recording"));
    time(record(&program, &recording, &["--limit", "all"]).args([&LAUNCHES.to_string(), "0"]));
    let [shared, fresh] = interleaved(
        SLOW_ROUNDS,
        [&mut || time(&mut replay_all(&program, &recording)), &mut || {
            time(replay_all(&program, &recording).arg("--fresh-workers"))
        }],
    );
    println!(
        "  verifying {LAUNCHES} launches: {shared:.2} s in one worker, {fresh:.1} s in one for each, {:.0} times as long",
        fresh / shared
    );
}
