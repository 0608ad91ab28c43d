//! Edits of Fortran kernels, with the rebuilt program's own output as the oracle.

use offload_rr::{Recording, ValueType};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::openmp::{Clang, Program};

use crate::command::{Finished, replay, utf8};
use crate::run::{Output, record_unchanged};

struct Stencil {
    recording: Output,
    printed: Vec<u8>,
}

impl Stencil {
    fn build(flags: &[&str]) -> Option<Program> {
        Clang::V22.build_fortran_with("stencil", &[&["-O2"], flags].concat())
    }

    fn record() -> Option<Self> {
        let program = Self::build(&[])?;
        Some(Self {
            recording: record_unchanged(&program, &[]),
            printed: program.run_plain(&[]).stdout,
        })
    }

    /// Replays a build with these `flags`, which prints the same as the recorded one if it `is_right`.
    #[track_caller]
    fn judge(&self, flags: &[&str], is_right: bool, options: &[&str]) -> Finished {
        let program = Self::build(flags).unwrap();
        assert_eq!(program.run_plain(&[]).stdout == self.printed, is_right, "{flags:?}");
        replay(
            self.recording.path(),
            &[&["--verify", "--image", utf8(program.path())], options].concat(),
        )
    }
}

#[test]
fn right_edits_match_however_they_change_the_parameters() {
    let Some(stencil) = Stencil::record() else { return };
    stencil.judge(&["-DPRIVATE=0"], true, &["--arg-order", "same"]).fails(0, &["stand-in"]);
    stencil.judge(&["-DRENAMED", "-O0"], true, &[]).exits(0);
}

#[test]
fn wrong_edits_differ_and_are_shown_with_fortrans_subscripts() {
    let Some(stencil) = Stencil::record() else { return };
    let swapped = stencil.judge(&["-DSWAPPED"], false, &["--arg-order", "same"]).exits(1);
    let shown = [
        "flux(0, 1): expected",
        "x(1): expected",
        "cells(2, 1)%corners(-1, 2): expected 1.0",
        "grid%mass(0, 2): expected 1.0",
        "3 different",
    ];
    assert_mentions(&swapped.stdout, &shown);
    for path in ["cells(2, 1)%corners(-1, 2)", "grid%mass(0, 2)"] {
        let ignoring =
            stencil.judge(&["-DSWAPPED"], false, &["--tolerance", &format!("{path}=ignore")]);
        assert!(!ignoring.exits(1).stdout.contains(&format!("{path}: ")), "{path}");
    }
    let last = Recording::open(stencil.recording.path()).unwrap().launch(2).unwrap();
    let coarse = last.allocations().find(|it| it.name() == Some("coarse")).unwrap();
    assert_eq!(coarse.element_type(), ValueType::Bf16);
    stencil.judge(&["-DPRIVATE=1"], false, &["--launch", "0"]).exits(1);
}

#[test]
fn a_value_or_an_order_that_is_not_known_gives_no_verdict() {
    let Some(stencil) = Stencil::record() else { return };
    let options = ["--launch", "0", "--arg-order", "same"];
    stencil.judge(&["-DHOISTED"], true, &options).fails(2, &["takes `extra`", "offload-rr diff"]);
    stencil.judge(&["-DNEW_INPUT"], false, &options).fails(2, &["takes `dz`", "offload-rr diff"]);
    stencil.judge(&["-DSWAPPED", "-g0"], false, &options).fails(2, &["with -g", "offload-rr diff"]);
}
