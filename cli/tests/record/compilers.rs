//! Other compilers than clang 22, and mixing them.

use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::openmp::Clang;

use crate::command::{Finished, command, replay, utf8};
use crate::run::{Output, record_unchanged};

#[test]
fn a_launch_as_rustc_makes_it_and_a_private_descriptor_are_recorded() {
    if !Clang::V22.can_build() {
        return;
    }
    let program = Clang::V22.build("split_launch", &[]);
    for (args, printed) in [(&[][..], "6 0\n"), (&["descriptor"], "6 5\n")] {
        assert_eq!(program.run_plain(args).stdout, printed.as_bytes());
        assert_eq!(record_unchanged(&program, args).verify().len(), 1);
    }
}

#[test]
fn fortran_s_pointers_derived_types_and_module_variables_are_recorded() {
    let Some(program) = Clang::V22.build_fortran("kinds") else { return };
    for launch in record_unchanged(&program, &[]).verify() {
        assert!(launch["bytes_changed"].as_u64().unwrap() > 0, "{launch}");
    }
    let recorded = Output::new().record(&["--json"], &program, &[]).exits(0);
    assert_mentions(&recorded.stderr, &[r#""label":"main:31""#, r#""label":"model::advance:13""#]);
}

#[test]
fn an_image_whose_compiler_passes_arguments_otherwise_is_refused() {
    if !(Clang::V22.can_build() && Clang::V23.can_build()) {
        return;
    }
    let programs = [Clang::V22, Clang::V23].map(|clang| clang.build("operands", &["-g"]));
    for (recorded, other, remedy) in [(0, 1, "with clang 18 to 22"), (1, 0, "with clang 23")] {
        let output = record_unchanged(&programs[recorded], &[]);
        replay(output.path(), &["--image", utf8(programs[other].path())]).fails(2, &[remedy]);
        let tuned = ["--launch", "1", "--repetitions", "1", "-o"];
        Finished::of(command("tune", output.path(), &tuned).arg(output.scratch().join("tuned")))
            .exits(0);
    }
}

#[test]
fn a_launch_of_clang_23_takes_neither_an_unmarked_image_nor_an_older_runtime() {
    if !(Clang::V22.can_build() && Clang::V23.can_build()) {
        return;
    }
    let [recorded, other] =
        [Clang::V23, Clang::V22].map(|it| it.build("operands", &["-g", "-fno-ident"]));
    let output = record_unchanged(&recorded, &[]);
    replay(output.path(), &["--image", utf8(other.path())]).fails(2, &["without -fno-ident"]);
    for (format, remedy) in [("llvm18", "use llvm23"), ("llvm23", "without -fno-ident")] {
        let target = output.scratch().join(format);
        let flags = [utf8(&target), "--to", format, "--launch", "0"];
        Finished::of(&mut command("convert", output.path(), &flags)).fails(2, &[remedy]);
    }
    let mut with_22 = command("replay", output.path(), &["--launch", "0"]);
    Finished::of(with_22.env("OFFLOAD_RR_LIBOMPTARGET", "/usr/lib/llvm-22/lib/libomptarget.so"))
        .fails(3, &["that of LLVM 22", "needs LLVM 23"]);
}
