//! Sweeps over the code of an OpenMP kernel on the host, and its bitcode.

use std::fs;
use std::path::PathBuf;

use offload_rr::Recording;
use offload_rr_test_support::openmp::Clang;
use offload_rr_test_support::{assert_mentions, files};
use serde_json::{Value, json};

use crate::command::{Finished, command, replay, utf8};
use crate::run::Output;

const CLANG: Clang = Clang::V22;

const WITH_BITCODE: [&str; 4] = [
    "-g",
    "-foffload-lto",
    "-Xoffload-linker",
    "--plugin-opt=-lto-embed-bitcode=post-merge-pre-opt",
];

fn recorded(flags: &[&str]) -> Option<Output> {
    let program = CLANG.can_build().then(|| CLANG.build("tunable", flags))?;
    let output = Output::new();
    output.record(&["--limit", "2"], &program, &[]).exits(0);
    Some(output)
}

fn tune(output: &Output, build: &str, parameters: &[&str]) -> Finished {
    let mut tune =
        command("tune", output.path(), &["--json", "--repetitions", "1", "--build", build]);
    for parameter in parameters {
        tune.args(["--param", parameter]);
    }
    Finished::of(tune.current_dir(output.scratch()))
}

/// Each candidate's name with its verdict.
fn verdicts(tuned: Finished) -> Value {
    let ranking = tuned.exits(0).json().remove(0);
    let candidates = ranking["candidates"].as_array().unwrap().iter();
    candidates.map(|it| (it["image"].as_str().unwrap(), it["verdict"].clone())).collect()
}

fn clang_command(flags: &str) -> String {
    let clang = CLANG.tool("clang");
    let source = files::in_repository("tests/programs/verdicts/tunable.c");
    format!(
        "{} -g -O1 -fopenmp -fopenmp-targets=x86_64-pc-linux-gnu {flags} '{}' -o {{out}}",
        utf8(&clang),
        utf8(&source)
    )
}

#[test]
fn a_macro_and_a_compiler_flag_are_swept() {
    let Some(output) = recorded(&["-g"]) else { return };
    // A product with a third rounds otherwise than a quotient.
    let build = clang_command("-DUNROLL={UNROLL} {MATH}");
    assert_eq!(
        verdicts(tune(&output, &build, &["UNROLL=2,3", "MATH=,-freciprocal-math"])),
        json!({
            "UNROLL=2 MATH=": "measured",
            "UNROLL=3 MATH=": "wrong",
            "UNROLL=2 MATH=-freciprocal-math": "wrong",
            "UNROLL=3 MATH=-freciprocal-math": "wrong",
        })
    );
    tune(&output, &clang_command("-DSCALE={arg:scale}"), &[])
        .fails(2, &["{arg:scale} differs among the chosen launches", "the same value"]);
    tune(&output, "opt {bitcode} -o {out}", &[]).fails(2, &["has no bitcode", "-foffload-lto"]);
}

#[test]
fn pipelines_of_opt_and_specialising_need_neither_the_program_nor_its_source() {
    let Some(output) = recorded(&WITH_BITCODE) else { return };
    let opt = CLANG.tool("opt");
    let pipelines = format!("{} -passes={{PASSES}} {{bitcode}} -o {{out}}", utf8(&opt));
    assert_eq!(
        verdicts(tune(
            &output,
            &pipelines,
            &["PASSES=default<O3>,function(sroa,no-such-pass),extract-nothing"]
        )),
        json!({ "PASSES=default<O3>": "measured", "PASSES=function(sroa,no-such-pass)": "refused", "PASSES=extract-nothing": "refused" })
    );

    let script = files::in_repository("examples/specialize.py");
    let specialize = format!("'{}' {} {{bitcode}} {{scalars}} {{out}}", utf8(&script), utf8(&opt));
    let ranking = tune(&output, &specialize, &[]).exits(0).json().remove(0);
    let built =
        ranking["candidates"].as_array().unwrap().iter().find(|it| it["image"] == "built").unwrap();
    assert_eq!(
        (&built["verdict"], &built["assumes"]),
        (&json!("measured"), &json!({ "width": "4" }))
    );

    // The first launch alone has its scale compiled in too, which is wrong for the second.
    let flags = ["--launch", "0", "--json", "--repetitions", "1", "--build", &specialize];
    let alone = Finished::of(command("tune", output.path(), &flags).current_dir(output.scratch()));
    let built = alone.exits(0).json()[0]["candidates"][0].take();
    assert_eq!(built["assumes"], json!({ "width": "4", "scale": "1.0" }));
    let image = shlex::split(built["command"].as_str().unwrap()).unwrap().pop().unwrap();
    let replayed =
        replay(output.path(), &["--verify", "--json", "--arg-order", "same", "--image", &image]);
    assert_eq!(replayed.exits(1).each("verdict"), ["match", "mismatch"]);
}

#[test]
fn bitcode_is_taken_from_the_image_from_beside_it_and_as_the_image() {
    let Some(output) = recorded(&WITH_BITCODE) else { return };
    let verify = |path: &PathBuf, flags: &[&str]| {
        replay(path, &[&["--verify", "--launch", "0"], flags].concat())
    };
    verify(&output.path(), &["--load-bitcode"]).exits(0);

    let launch = Recording::open(output.path()).unwrap().launch(0).unwrap();
    let bitcode = launch.bitcode().unwrap().unwrap();
    let llvm = output.scratch().join("llvm");
    Finished::of(&mut command(
        "convert",
        output.path(),
        &[utf8(&llvm), "--launch", "0", "--to", "llvm18"],
    ))
    .exits(0);
    let image = files::walk(&llvm)
        .into_iter()
        .find(|it| it.extension().is_some_and(|it| it == "image"))
        .unwrap();
    fs::write(image.with_extension("bc"), &bitcode[..100]).unwrap();
    verify(&llvm, &["--load-bitcode"]).fails(2, &["LLVM bitcode that is damaged"]);
    fs::write(image.with_extension("bc"), &bitcode).unwrap();
    verify(&llvm, &["--load-bitcode"]).exits(0);

    fs::write(&image, &bitcode).unwrap();
    verify(&llvm, &[]).exits(0);
    let checked = Finished::of(&mut command("check", &llvm, &[]));
    assert_mentions(&checked.stdout, &["a replay has clang compile"]);
    Finished::of(command("replay", &llvm, &[]).env("OFFLOAD_RR_CLANG", "/no/clang"))
        .fails(2, &["there is no /no/clang", "OFFLOAD_RR_CLANG"]);
}
