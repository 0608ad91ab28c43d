//! The libraries' public API against its listings in `api/`, and their documentation.
//!
//! `.ci/run` runs this. `cargo test` does not by itself, as rustdoc's JSON changes with the compiler.

use std::path::{Path, PathBuf};
use std::process::Command;

use offload_rr_test_support::api::assert_is_listed;

/// Those that docs.rs shows.
const FEATURES: &str = "archive,capture,cudarc";

/// Any field may take these away, and nobody relies on them.
const UNPROMISED: [&str; 5] = [
    "::Freeze for",
    "::UnsafeUnpin for",
    "::Unpin for",
    "UnwindSafe for",
    "::StructuralPartialEq for",
];

/// Builds the documentation as docs.rs does, where there is no ROCm.
fn document(package: &str, features: &str, rustdoc_flags: &[&str]) -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("api");
    let status = Command::new(env!("CARGO"))
        .args([
            "rustdoc",
            "--quiet",
            "--lib",
            "--package",
            package,
            "--features",
            features,
            "--target-dir",
        ])
        .arg(&target)
        .arg("--")
        .args(rustdoc_flags)
        .envs([("RUSTC_BOOTSTRAP", "1"), ("DOCS_RS", "1")])
        .status();
    assert!(status.unwrap().success());
    target
}

fn list(package: &str, features: &str) -> Vec<String> {
    let target = document(package, features, &["-Zunstable-options", "--output-format=json"]);
    let json = target.join(format!("doc/{}.json", package.replace('-', "_")));
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build();
    let api = api.expect("the version of `public-api` has to fit the compiler's");
    let lines = api.items().map(ToString::to_string);
    lines.filter(|line| !UNPROMISED.iter().any(|part| line.contains(part))).collect()
}

#[test]
fn the_public_api_is_as_listed() {
    assert_is_listed("offload-rr.txt", list("offload-rr", FEATURES));
    assert_is_listed("offload-rr-sys.txt", list("offload-rr-sys", ""));
}

#[test]
fn the_documentation_builds_for_docs_rs_without_a_warning() {
    document("offload-rr-sys", "", &["--deny=warnings"]);
    let target = document("offload-rr", FEATURES, &["--deny=warnings"]);
    assert!(target.join("doc/offload_rr/capture/index.html").exists());
}
