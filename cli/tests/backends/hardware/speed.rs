//! The workload of `docs/performance.md` on a GPU, beside the machine's own limits. Each time is that of one run.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Instant;

use offload_rr::{Device, Grid};
use offload_rr_test_support::files;
use twox_hash::XxHash3_128;

use super::programs::program;
use super::{bundled, is_simulated, report, setting};
use crate::command::{Finished, command, offload_rr};
use crate::{first_launch, load};

const PIECE: usize = 1 << 20;

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn seconds_of(command: &mut Command) -> f64 {
    seconds(|| drop(Finished::of(command).exits(0)))
}

#[expect(clippy::cast_precision_loss, reason = "three digits are shown")]
fn gigabytes(bytes: u64) -> f64 {
    bytes as f64 / 1e9
}

/// The shortest of a few copies of `len` bytes within the device.
fn copy_on_device(device: &Device, len: u64) -> f64 {
    let ([from, to], queue) = (
        [(); 2].map(|()| device.alloc::<u8>(len.try_into().unwrap()).unwrap()),
        device.queue().unwrap(),
    );
    (0..5)
        .map(|_| seconds(|| queue.copy(&to, &from).and_then(|()| queue.wait()).unwrap()))
        .fold(f64::MAX, f64::min)
}

/// Writes `stored` bytes as a recorder does, and then reads `len` of them on all cores.
fn write_and_read(path: &Path, stored: u64, len: u64) -> [f64; 2] {
    let (mut file, piece) = (File::create_new(path).unwrap(), vec![7; PIECE]);
    let written =
        seconds(|| (0..stored).step_by(PIECE).for_each(|_| file.write_all(&piece).unwrap()));
    let cores = thread::available_parallelism().unwrap().get();
    let read_share = |core| {
        let mut piece = vec![0; PIECE];
        (0..len)
            .step_by(PIECE)
            .skip(core)
            .step_by(cores)
            .for_each(|offset| file.read_exact_at(&mut piece, offset).unwrap());
    };
    [
        written,
        seconds(|| {
            thread::scope(|scope| {
                (0..cores).for_each(|core| _ = scope.spawn(move || read_share(core)));
            });
        }),
    ]
}

/// The times of LLVM's recorder, and of its tool on the first kernel.
fn llvm(walk: &Path, directory: &Path) -> [f64; 2] {
    fs::create_dir(directory).unwrap();
    let recorded = seconds_of(
        Command::new(walk)
            .envs([("LIBOMPTARGET_RECORD", "1"), ("LIBOMPTARGET_RR_SAVE_OUTPUT", "1")])
            .current_dir(directory),
    );
    let is_first = |path: &PathBuf| {
        path.to_string_lossy().contains("kernel_0")
            && path.extension().is_some_and(|it| it == "json")
    };
    let descriptor = files::walk(directory).into_iter().find(is_first).unwrap();
    // The recorder stores no arguments, and the array is its first allocation.
    files::edit_json(&descriptor, |keys| {
        keys["ArgPtrs"] = serde_json::json!([-1, keys["BumpAllocVAStart"]]);
    });
    [
        recorded,
        seconds_of(
            Command::new(bundled("llvm-omp-kernel-replay"))
                .arg(descriptor)
                .arg("--verify")
                .current_dir(directory),
        ),
    ]
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn walk() {
    let (name, scratch) = (setting("OFFLOAD_RR_TEST_WALK"), tempfile::tempdir().unwrap());
    let (walk, recording) =
        (program(&format!("benchmarks/{name}")), scratch.path().join("recording"));
    let plain = seconds_of(&mut Command::new(&walk));
    let added =
        seconds_of(Command::new(offload_rr()).args(["record", "-o"]).args([&recording, &walk]))
            - plain;
    let len = first_launch(&recording).allocations().next().unwrap().len();
    let stored = files::walk(&recording).iter().map(|it| it.metadata().unwrap().len()).sum();

    let replay = |repetitions| {
        seconds_of(&mut command(
            "replay",
            &recording,
            &["--launch", "0", "--verify", "--repetitions", repetitions],
        ))
    };
    let start_up = seconds_of(Command::new(offload_rr()).arg("devices"));
    let (first, once_more) = (replay("1") - start_up, (replay("53") - replay("3")) / 50.0);
    fs::remove_dir_all(recording).unwrap();

    let [written, read] = write_and_read(&scratch.path().join("plain"), stored, len);
    let copied = copy_on_device(&Device::open("cuda:0").unwrap(), len);
    report(format_args!(
        "record adds {added:.2} s, and writing its {:.2} GB takes {written:.2} s",
        gigabytes(stored)
    ));
    report(format_args!(
        "the first replay takes {first:.2} s, and reading the snapshot {read:.2} s"
    ));
    report(format_args!(
        "each further one takes {:.2} ms, and a copy on the device {:.2} ms",
        1e3 * once_more,
        1e3 * copied
    ));
    if name == "walk-1" {
        let [recorded, replayed] = llvm(&walk, &scratch.path().join("llvm"));
        report(format_args!(
            "LLVM's recorder adds {:.2} s, and its tool takes {:.2} s",
            recorded - plain,
            replayed - start_up
        ));
    }
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn hashing() {
    const CHUNK: usize = 64 << 10;
    let (device, chunks) =
        (Device::open("cuda:0").unwrap(), if is_simulated() { 64 } else { 1 << 16 });
    let program = load(&device, include_bytes!("../../../../src/shared/bulk/kernels.ptx")).unwrap();
    let content: Vec<u64> = (1..=(chunks * CHUNK / 8) as u64).collect();
    let (memory, queue, len) =
        (device.upload(&content).unwrap(), device.queue().unwrap(), (chunks * CHUNK) as u64);
    let ranges = device.upload(&[memory.addr().get(), len, 0]).unwrap();
    let (partials, hashes) =
        (device.alloc::<u64>(chunks * 12).unwrap(), device.alloc::<u64>(chunks * 2).unwrap());
    let [accumulate, finish] =
        ["offload_rr_accumulate", "offload_rr_finish"].map(|it| program.kernel(it).unwrap());
    let grid = |threads: usize| Grid::new(u32::try_from(threads.div_ceil(128)).unwrap(), 128);
    // SAFETY: these are the kernels' parameters, with four threads and their partial results for each chunk.
    let hash = || unsafe {
        queue
            .launch(&accumulate, grid(4 * chunks), (&ranges, 1_u64, chunks as u64, &partials))
            .unwrap();
        queue
            .launch(&finish, grid(chunks), (&ranges, 1_u64, chunks as u64, &partials, &hashes))
            .unwrap();
        queue.wait().unwrap();
    };
    let fastest = (0..5).map(|_| seconds(hash)).fold(f64::MAX, f64::min);
    let on_host: Vec<_> =
        bytemuck::cast_slice(&content).chunks(CHUNK).map(XxHash3_128::oneshot).collect();
    assert!(hashes.to_vec().unwrap() == bytemuck::cast_slice::<_, u64>(&on_host));
    let (rate, bandwidth) =
        (gigabytes(len) / fastest, 2.0 * gigabytes(len) / copy_on_device(&device, len));
    report(format_args!(
        "{rate:.0} GB/s, {:.0}% of the {bandwidth:.0} GB/s that a copy reads and writes",
        100.0 * rate / bandwidth
    ));
}
