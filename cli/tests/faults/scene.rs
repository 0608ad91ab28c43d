//! A recording, and the commands that read it and write files of their own.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use offload_rr_test_support::files;
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::session::{Recorded, record};
use tempfile::TempDir;

use crate::fault::scratch;
use crate::job::offload_rr;

/// LLVM's layout takes only the first two, and only the third can be tuned.
static IMAGE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        void __omp_offloading_1_2_first_l1(long environment, int *x) { x[0] += 1; }
        void __omp_offloading_1_2_second_l2(long environment, int *x) { x[1] += 1; }
        void third(int *x) { x[2] = 7; if (getenv("CHATTER")) dprintf(1, "a kernel's line\n"); }"#;
    compile(source, &[])
});

pub(crate) const TO_NATIVE: &str = "convert PATH out --to native";
pub(crate) const TO_LLVM: &str = "convert PATH out --to llvm18 --kernel omp";
pub(crate) const TO_ARCHIVE: &str = "convert PATH out.tar.zst";
pub(crate) const EXTRACT: &str = "convert PATH out.tar --launch 2";
pub(crate) const DUMP: &str = "dump PATH --launch 2 -o data.npz";
pub(crate) const SAVE_OUTPUT: &str = "replay PATH --launch 2 --save-output";
pub(crate) const REPORT: &str = "report PATH -o page.html";
pub(crate) const TUNE: &str = "tune PATH --launch 2 --num-teams 2 --repetitions 1 -o out";
pub(crate) const WRITING: [&str; 5] = [TO_NATIVE, TO_LLVM, SAVE_OUTPUT, REPORT, TUNE];
pub(crate) const READING: [&str; 6] =
    ["inspect PATH", "check PATH", "replay PATH --verify", "devices", "completions bash", "--help"];

pub(crate) struct Scene(Recorded);

impl Scene {
    pub(crate) fn new() -> Self {
        Self(record(&IMAGE, |session| {
            let x = session.recorder.upload(&vec![1_i32; 30_000]).unwrap();
            session.launch("__omp_offloading_1_2_first_l1", (u64::MAX, &x));
            session.launch("__omp_offloading_1_2_second_l2", (u64::MAX, &x));
            session.launch("third", (&x,));
        }))
    }

    /// One of the lines above, with a new directory for its work and for its temporary files.
    pub(crate) fn command(&self, line: &str) -> (Command, Place) {
        let (path, place) = (self.0.path.to_str().unwrap(), Place(scratch()));
        let args: Vec<_> = line.split(' ').map(|it| if it == "PATH" { path } else { it }).collect();
        let mut command = offload_rr(&args);
        command.current_dir(place.path()).env("TMPDIR", place.path()).env("CHATTER", "1");
        (command, place)
    }
}

pub(crate) struct Place(TempDir);

impl Place {
    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    /// Each file's content, by its path from here.
    pub(crate) fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let entry = |path: PathBuf| {
            (path.strip_prefix(self.path()).unwrap().to_owned(), fs::read(&path).unwrap())
        };
        files::walk(self.path()).into_iter().map(entry).collect()
    }

    /// The drafts, and the directories that hold one.
    pub(crate) fn temporary(&self) -> Vec<PathBuf> {
        let directories = ["", "out", "out/launches"].map(|name| self.path().join(name));
        let entries = directories.iter().flat_map(fs::read_dir).flatten();
        let is_temporary = |path: &PathBuf| {
            let name = path.file_name().unwrap().to_str().unwrap();
            name.contains(".tmp") || name.starts_with(".offload-rr-")
        };
        entries.map(|entry| entry.unwrap().path()).filter(is_temporary).collect()
    }
}
