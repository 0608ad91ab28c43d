//! LLVM 23, which `tests/run` unpacks together with the newer C library that it needs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use crate::files::in_repository;
use crate::skip;

/// Where its `bin`, `lib` and `include` are.
pub fn root() -> PathBuf {
    in_repository("target/llvm-23/usr/lib/llvm-23")
}

/// Whether it is there. If not, the calling test is skipped, which is no failure even in CI.
pub fn is_there() -> bool {
    obstacle().map(skip).is_none()
}

pub(crate) fn obstacle() -> Option<&'static str> {
    (!root().exists()).then_some("(optional) LLVM 23 could not be had from Debian's unstable suite")
}

/// Its liboffload.
pub fn liboffload() -> PathBuf {
    root().join("lib/libLLVMOffload.so.23.1")
}

/// A command that runs the calling test again, in a process that can load its libraries.
pub fn this_test_again() -> Command {
    let plain = crate::this_test_again();
    let mut adapted = Command::new(adapt(plain.get_program().as_ref()));
    adapted.args(plain.get_args());
    adapted
}

/// The loader of its C library.
pub(crate) fn loader() -> PathBuf {
    root().join("lib/ld-linux-x86-64.so.2")
}

/// A copy of `program`, beside it, that runs on that C library and so can load LLVM 23's libraries.
pub fn adapt(program: &Path) -> PathBuf {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap();
    let copy = program.with_extension("llvm-23");
    let changed = |path: &Path| fs::metadata(path).and_then(|it| it.modified()).ok();
    if changed(&copy) < changed(program) {
        // Other processes may be making or running it.
        let draft =
            tempfile::NamedTempFile::new_in(copy.parent().unwrap()).unwrap().into_temp_path();
        let mut patch = Command::new("patchelf");
        patch
            .arg("--set-interpreter")
            .arg(loader())
            .args(["--force-rpath", "--set-rpath"])
            .arg(root().join("lib"));
        assert!(patch.arg("--output").arg(&draft).arg(program).status().unwrap().success());
        fs::set_permissions(&draft, fs::metadata(program).unwrap().permissions()).unwrap();
        draft.persist(&copy).unwrap();
    }
    copy
}
