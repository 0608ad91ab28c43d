//! `build-gpu-programs DIR CAPABILITY [23]` builds what the hardware bundle runs: see `tests/gpu/README.md`.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs, thread};

use offload_rr_test_support::kernels::SUITE;
use offload_rr_test_support::openmp::{Clang, Processor, can_build_for_gpu, features_for_gpu};
use offload_rr_test_support::simulated::Rig;

const TRAPS: [&str; 5] = ["crash", "one_array", "rebuilt", "repeats", "scattered"];

/// Builds of `rebuilt.c`, each with a name, and what is replaced by what.
const EDITS: [(&str, &str, &str); 3] = [
    ("rebuilt-right", "value * factor + 7;", "7 + factor * value;\n\n"),
    ("rebuilt-wrong", "+ 7", "+ 8"),
    (
        "rebuilt-endless",
        "int round = 0; round < 32; round++",
        "volatile int round = 0; round < 32;",
    ),
];

fn main() {
    let args: Vec<_> = env::args().collect();
    let (directory, capability, clang) = match &args[1..] {
        [directory, capability] => (directory, capability, Clang::V19),
        [directory, capability, release] if release == "23" => (directory, capability, Clang::V23),
        _ => panic!("usage: build-gpu-programs DIR CAPABILITY [23]"),
    };
    assert!(can_build_for_gpu(), "run tests/run first");
    let directory = PathBuf::from(directory);
    let mut jobs = Vec::new();
    let gpu = Processor::Gpu(capability.parse().expect("the capability is a number, such as 90"));
    for (processor, folder) in [(gpu, "cubins"), (Processor::SimulatedGpu, "simulated")] {
        let folder = directory.join(folder);
        let features =
            features_for_gpu().into_iter().map(|name| (folder.join("features").join(&name), name));
        let traps = TRAPS.map(|name| (folder.join("traps").join(name), name.to_owned()));
        jobs.extend(features.chain(traps).map(|(to, name)| (processor, name, None, to)));
        jobs.extend(EDITS.map(|(name, old, new)| {
            (processor, "rebuilt".to_owned(), Some((old, new)), folder.join("traps").join(name))
        }));
    }

    if clang == Clang::V19 {
        // The simulator only shows that the checks of speed work.
        for (processor, folder, unit) in
            [(gpu, "cubins", 1_u64 << 30), (Processor::SimulatedGpu, "simulated", 4 << 20)]
        {
            for size in [1, 10] {
                let walk = clang.build_for(
                    processor,
                    "random_walk",
                    &[&format!("-DLENGTH={}L", size * unit / 8)],
                );
                let to = directory.join(format!("../speed/{folder}/benchmarks/walk-{size}"));
                fs::create_dir_all(&to)
                    .and_then(|()| fs::copy(walk.path(), to.join("program")))
                    .unwrap();
            }
        }
    }

    let jobs = Mutex::new(jobs);
    let next = || jobs.lock().unwrap().pop();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some((processor, name, edit, to)) = next() {
                    build(clang, processor, &name, edit, &to);
                }
            });
        }
    });
    fs::write(directory.join("simulated/suite.image"), Rig::Cuda.relabel(&SUITE)).unwrap();
    fs::write(directory.join("simulated/cuda.image"), offload_rr_test_support::cuda::kernels(&[]))
        .unwrap();
}

/// Leaves `program` in the folder `to`, with its library if it has one.
fn build(clang: Clang, processor: Processor, name: &str, edit: Option<(&str, &str)>, to: &Path) {
    // A rebuilt kernel gets its arguments by their names.
    let flags: &[&str] = if name == "rebuilt" { &["-g"] } else { &[] };
    let program = match edit {
        None => clang.build_for(processor, name, flags),
        Some((old, new)) => {
            let edit = |source: String| {
                assert!(source.contains(old), "`{old}` is not in {name}");
                source.replace(old, new)
            };
            clang.build_edited_for(processor, name, edit, flags)
        }
    };
    fs::create_dir_all(to).unwrap();
    fs::copy(program.path(), to.join("program")).unwrap();
    let library = program.path().with_file_name("libkernels.so");
    if library.exists() {
        fs::copy(library, to.join("libkernels.so")).unwrap();
    }
}
