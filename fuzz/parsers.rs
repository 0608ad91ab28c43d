//! The target for `cargo fuzz`. `fuzz/run` names the parsers in `SUBJECT`, and a directory in `WORK`.
#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use offload_rr::fuzz::{self, Subject};

static SUBJECT: LazyLock<Subject> = LazyLock::new(|| match env::var("SUBJECT").as_deref() {
    Ok("image") => fuzz::IMAGE,
    Ok("llvm") => fuzz::LLVM,
    Ok("native") => fuzz::NATIVE,
    Ok("text") => fuzz::TEXT,
    Ok("trace") => fuzz::TRACE,
    Ok("tuning") => fuzz::TUNING,
    Ok("wire") => fuzz::WIRE,
    Ok("worker") => fuzz::WORKER,
    other => panic!("SUBJECT is {other:?}; use fuzz/run"),
});

static WORK: LazyLock<PathBuf> =
    LazyLock::new(|| env::var_os("WORK").expect("use fuzz/run").into());

libfuzzer_sys::fuzz_target!(
    init: for (index, seed) in (SUBJECT.seeds)().iter().enumerate() {
        fs::write(WORK.join(format!("seeds/{index}")), seed).unwrap();
    },
    |input: &[u8]| (SUBJECT.run)(input, &WORK.join("scratch"))
);
