//! Kernels that call their programs' own shared libraries.

use std::fs;
use std::path::Path;

use offload_rr::{ArgOrder, Recording};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::openmp::{Clang, Program};

use crate::command::{Finished, command, replay, utf8};
use crate::run::{Output, record_unchanged};

/// A file finds its libraries next to itself.
const RPATH: &str = "-Wl,--disable-new-dtags,-rpath,$ORIGIN";

fn build(inner: &str) -> Program {
    let program = Clang::V22.unbuilt("layers");
    build_inner(&program, inner);
    program.build_part("layers", "libouter.so", &["-DOUTER", "-fPIC", "-shared", "-linner", RPATH]);
    program.build_part("layers", "layers", &["-g", "-louter", RPATH]);
    program
}

fn build_inner(program: &Program, result: &str) {
    program.build_part(
        "layers",
        "libinner.so",
        &[&format!("-DINNER={result}"), "-fPIC", "-shared"],
    );
}

fn verify(output: &Output, program: &Path) -> Finished {
    replay(output.path(), &["--verify", "--image", utf8(program)])
}

#[test]
fn a_library_that_is_rebuilt_in_place_is_judged_against_the_recorded_one() {
    if !Clang::V22.can_build() {
        return;
    }
    let program = build("2*value");
    let output = record_unchanged(&program, &[]);
    build_inner(&program, "3*value");
    output.verify();
    assert_mentions(&verify(&output, program.path()).exits(1).stdout, &["expected 29, got 43"]);

    let flags = ["--json", "--repetitions", "1", "--image", utf8(program.path())];
    let tuned = Finished::of(command("tune", output.path(), &flags).current_dir(output.scratch()));
    assert_eq!(tuned.json()[0]["candidates"][0]["verdict"], "wrong");

    build_inner(&program, "value+14");
    verify(&output, program.path()).exits(0);
}

#[test]
fn a_rebuilt_program_has_the_libraries_that_the_loader_would_find() {
    if !Clang::V22.can_build() {
        return;
    }
    let output = record_unchanged(&build("2*value"), &[]);
    // The recorded program and its libraries are gone.
    Finished::of(&mut command("check", output.path(), &[])).exits(0);
    let moved = |name| output.scratch().join(name);
    let rebuilt = build("3*value");
    for name in ["layers", "libouter.so", "libinner.so"] {
        fs::rename(rebuilt.path().with_file_name(name), moved(name)).unwrap();
    }
    verify(&output, &moved("layers")).exits(1);

    let mut launch = Recording::open(output.path()).unwrap().launch(0).unwrap();
    let refusal = launch.set_image(&fs::read(moved("layers")).unwrap()).unwrap_err();
    assert_mentions(&refusal, &["libouter.so", "by its path"]);
    launch.set_image_file(moved("layers"), ArgOrder::ByName).unwrap();

    fs::create_dir(moved("elsewhere")).unwrap();
    fs::rename(moved("libinner.so"), moved("elsewhere/libinner.so")).unwrap();
    verify(&output, &moved("layers")).fails(2, &["`inner`", "libinner.so", "LD_LIBRARY_PATH"]);
    let mut told =
        command("replay", output.path(), &["--verify", "--image", utf8(&moved("layers"))]);
    Finished::of(told.env("LD_LIBRARY_PATH", moved("elsewhere"))).exits(1);
}

#[test]
fn inspect_lists_the_libraries_that_a_recording_holds() {
    if !Clang::V22.can_build() {
        return;
    }
    let program = build("2*value");
    let output = record_unchanged(&program, &[]);
    let inspect = |path: &Path, flags| Finished::of(&mut command("inspect", path, flags)).exits(0);
    let listed = inspect(&output.path(), &["--json"]).json().remove(0);
    let libraries = listed["launches"][0]["images"][0]["libraries"].as_array().unwrap();
    assert_eq!(libraries.len(), 2);
    for library in libraries {
        assert_eq!(
            library["bytes"],
            fs::metadata(library["path"].as_str().unwrap()).unwrap().len()
        );
    }
    let names = ["libinner.so", "libouter.so"];
    assert_mentions(&inspect(&output.path(), &["--launch", "0"]).stdout, &names);

    let twice = output.scratch().join("twice.rr");
    let launches = [0, 0].map(|index| Recording::open(output.path())?.launch(index));
    Recording::convert(launches, offload_rr::Format::Native, &twice).unwrap();
    assert_mentions(&inspect(&twice, &[]).stdout, &[names[0], names[1], "these launches hold"]);
}
