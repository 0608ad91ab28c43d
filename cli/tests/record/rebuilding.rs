//! Edit, compile, replay.

use std::convert::identity;
use std::fs;

use offload_rr::tune::Ranking;
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::openmp::{Clang, Program};

use crate::command::{Finished, command, replay, utf8};
use crate::run::{Output, record_unchanged};

fn verify_with(output: &Output, program: &Program) -> Finished {
    replay(
        output.path(),
        &["--verify", "--json", "--arg-order", "same", "--image", utf8(program.path())],
    )
}

#[test]
fn a_program_rebuilt_elsewhere_with_other_lines_verifies_and_is_found_faster() {
    for clang in Clang::installed() {
        let output = record_unchanged(&clang.build("rebuilt", &["-O0", "-g"]), &[]);
        // The first kernel lands on the old line of the second.
        let optimised =
            clang.build_edited("rebuilt", |source| format!("\n\n{source}"), &["-O3", "-g"]);
        let replayed = verify_with(&output, &optimised).exits(0);
        assert_eq!(replayed.each("verdict"), ["match"; 2]);
        assert_mentions(&replayed.json()[1]["notes"], &["at line 37"]);

        let mut tune = command(
            "tune",
            output.path(),
            &["--launch", "1", "--json", "--image", utf8(optimised.path())],
        );
        let ranking = Finished::of(tune.current_dir(output.scratch())).exits(0).json().remove(0);
        assert_eq!(ranking["winner"]["image"], utf8(optimised.path()), "{ranking}");
        assert_mentions(&ranking["source"], &["rebuilt.c:35"]);

        let changed =
            clang.build_edited("rebuilt", |source| source.replace("+ 7", "+ 8"), &["-O3", "-g"]);
        let replayed = verify_with(&output, &changed).exits(1);
        assert_eq!(replayed.each("verdict"), ["match", "mismatch"]);
        let difference = &replayed.json()[1]["differences"][0];
        assert_eq!(
            (&difference["name"], &difference["samples"][0]["offset"]),
            (&"values".into(), &0.into())
        );

        fs::copy(changed.path(), optimised.path()).unwrap();
        let ranking = Finished::of(&mut tune).json().remove(0);
        let candidates = ranking["candidates"].as_array().unwrap();
        assert!(ranking["winner"].is_null(), "{ranking}");
        assert_eq!(candidates.iter().map(|it| &it["verdict"]).collect::<Vec<_>>(), ["wrong"]);

        // The files of earlier shards are not rewritten, and must not bring their builds back.
        fs::copy(
            clang
                .build_edited("rebuilt", |source| source.replace("+ 7", "+ 9"), &["-O3", "-g"])
                .path(),
            optimised.path(),
        )
        .unwrap();
        Finished::of(tune.args(["--shard", "0/2"]));
        let rankings = Ranking::read_all(output.path().with_extension("tune")).unwrap();
        assert_eq!((rankings[0].entries().len(), rankings[0].is_complete()), (1, false));
    }
}

#[test]
fn an_edited_initial_value_takes_effect_or_is_refused() {
    for clang in Clang::installed() {
        let output = record_unchanged(&clang.build("initial_values", &["-O0"]), &[]);
        let edited = |from: &'static str, to: &'static str, flag| {
            verify_with(
                &output,
                &clang.build_edited("initial_values", |source| source.replace(from, to), &[flag]),
            )
        };
        edited("{2, 1}", "{2, 1}", "-O0").exits(0);
        let replayed = edited("{2, 1}", "{3, 1}", "-O0").exits(1);
        assert_mentions(&replayed.json()[0]["notes"], &["`factors` has another initial value"]);

        edited("&calls", "&other_calls", "-O0").fails(2, &["`counter` starts with another value"]);
        let overwriting = |source: String| {
            source.replace("{2, 1}", "{2, 0}").replace("factors[1] +", "(factors[1] = 1) +")
        };
        let replayed =
            verify_with(&output, &clang.build_edited("initial_values", overwriting, &["-O0"]));
        assert_eq!(replayed.exits(1).json()[0]["differences"][0]["name"], "factors");
        edited("calls = 5", "calls = 6", "-O0").fails(2, &["`calls` starts with another value"]);
        edited("{2, 1}", "{2, 1}", "-O3").fails(2, &["is_first", "`volatile`"]);
    }
}

#[test]
fn an_argument_as_a_target_means_its_array_section() {
    for clang in Clang::installed() {
        let output = record_unchanged(&clang.build("sections", &[]), &[]);
        let wrong = clang.build_edited("sections", |source| source.replace("00;", "01;"), &[]);
        assert_eq!(verify_with(&output, &wrong).exits(1).each("verdict"), ["mismatch"; 4]);
        let flags =
            ["--arg-order", "same", "--image", utf8(wrong.path()), "--tolerance", "arg:0=ignore"];
        for launch in ["0", "1", "2"] {
            let ignored =
                replay(output.path(), &[&flags[..], &["--json", "--launch", launch]].concat());
            assert_eq!(ignored.each("verdict"), ["match"]);
        }
    }
}

#[test]
fn a_kernel_that_is_ambiguous_or_gone_is_an_error_that_lists_the_candidates() {
    for clang in Clang::installed() {
        let output = record_unchanged(&clang.build("rebuilt", &[]), &[]);
        let three = |source: String| {
            format!(
                "\n{}",
                source.replace(
                    "    printf",
                    "#pragma omp target map(values)\n    mix(values);\n    printf"
                )
            )
        };
        verify_with(&output, &clang.build_edited("rebuilt", three, &[]))
            .fails(2, &["nothing tells", "line 35", "main_l34", "main_l36"]);
        let renamed = |source: String| {
            source.replace("int main(void)", "int other(void)") + "int main(void) { other(); }"
        };
        verify_with(&output, &clang.build_edited("rebuilt", renamed, &[]))
            .fails(2, &["has no kernel", "other_l33"]);
    }
}

#[test]
fn stored_pointers_find_their_functions_and_vtables_in_the_new_image() {
    for clang in Clang::installed() {
        for feature in ["function_pointers", "vtables", "global_link", "statics"] {
            let output = record_unchanged(&clang.build(feature, &["-O1"]), &[]);
            verify_with(&output, &clang.build_edited(feature, identity, &["-O0"])).exits(0);
        }
    }
}

#[test]
fn an_atomic_sum_is_not_deterministic_and_passes_with_the_suggested_tolerance() {
    for clang in Clang::installed() {
        let (program, output) = (clang.build("atomic_sum", &[]), Output::new());
        output.record(&[], &program, &[]).exits(0);
        let noisy = replay(output.path(), &["--verify", "--json", "--repetitions", "10"])
            .exits(1)
            .json()
            .remove(0);
        assert_eq!(noisy["verdict"], "nondeterministic", "{noisy}");
        let tolerance = noisy["suggested_tolerances"][0].as_str().unwrap();
        assert!(tolerance.contains(":rel:") || tolerance.contains(":abs:"), "{tolerance}");
        replay(output.path(), &["--verify", "--repetitions", "3", "--tolerance", tolerance])
            .exits(0);
        let mut tune = command("tune", output.path(), &[]);
        Finished::of(tune.current_dir(output.scratch()))
            .fails(1, &["not deterministic", "--tolerance"]);
    }
}

#[test]
fn a_captured_launch_can_be_checked_and_extracted() {
    for clang in Clang::installed() {
        // Its library is gone with it, and is not needed.
        let output = record_unchanged(&clang.build("linked_library", &[]), &[]);
        Finished::of(&mut command("check", output.path(), &[])).exits(0);
        let mut elsewhere = command("check", output.path(), &[]);
        assert_mentions(
            &Finished::of(elsewhere.env("OFFLOAD_RR_LIBOMPTARGET", "/gone.so")).exits(3).stdout,
            &["/gone.so is missing"],
        );

        let extract = Output::new();
        Finished::of(&mut command(
            "convert",
            output.path(),
            &[utf8(&extract.path()), "--to", "native", "--launch", "2"],
        ))
        .exits(0);
        assert_eq!(extract.verify().len(), 1);
    }
}

#[test]
fn a_lambdas_captures_follow_their_names() {
    if !Clang::V22.can_build() {
        return;
    }
    let output = record_unchanged(&Clang::V22.build("captures", &["-g"]), &[]);
    let edited = |edit| {
        let program = Clang::V22.build("captures", &["-g", edit]);
        replay(output.path(), &["--verify", "--image", utf8(program.path())])
    };
    // This closure has padding, and so is larger than the recorded one.
    edited("-DRESULT=shift+(-b[i]+a[i])*scale").exits(0);
    edited("-DRESULT=(b[i]-a[i])*scale+shift").exits(1);
    edited("-DRESULT=(a[i]-b[i])*shift+scale").exits(1);
    edited("-DRESULT=(a[i]-b[i])*scale+shift*other").fails(2, &["captures `other`"]);
    edited("-DTILE=16").exits(0);
}

#[test]
fn an_image_that_an_edit_leaves_as_it_was_does_not_vouch_for_its_arguments() {
    if !Clang::V22.can_build() {
        return;
    }
    let output = record_unchanged(&Clang::V22.build("operands", &[]), &[]);
    let swapped = Clang::V22.build("operands", &["-DRESULT=b[i]-a[i]"]);
    replay(output.path(), &["--verify", "--image", utf8(swapped.path())]).fails(2, &["with -g"]);
}
