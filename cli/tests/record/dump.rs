//! `offload-rr dump`, as numpy reads it.

use std::process::Command;

use offload_rr::{Bf16, F16};
use offload_rr_test_support::files::in_repository;
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::openmp::Clang;
use offload_rr_test_support::session::{self, Session};
use offload_rr_test_support::{assert_mentions, skip};

use crate::command::{Finished, command, replay, utf8};
use crate::run::{Output, repeats};

fn dump(output: &Output, args: &[&str]) -> Finished {
    Finished::of(command("dump", output.path(), args).current_dir(output.scratch()))
}

/// Asserts what each expression gives, with `file` loaded as `data`.
#[track_caller]
fn assert_loads(output: &Output, file: &str, expected: &[(&str, &str)]) {
    let packages = in_repository("target/python");
    if !packages.join("numpy").exists() {
        return skip("numpy is missing (optional)");
    }
    let script = "import sys, numpy\ndata = numpy.load(sys.argv[1])\nfor it in sys.argv[2:]: print(eval(it))";
    let mut python = Command::new("python3");
    python
        .args(["-c", script, file])
        .args(expected.iter().map(|it| it.0))
        .env("PYTHONPATH", packages)
        .current_dir(output.scratch());
    assert_eq!(
        Finished::of(&mut python).exits(0).stdout.lines().collect::<Vec<_>>(),
        expected.iter().map(|it| it.1).collect::<Vec<_>>()
    );
}

#[test]
fn structures_sections_and_globals_have_their_names_and_types() {
    if !Clang::V22.can_build() {
        return;
    }
    let output = Output::new();
    output.record(&[], &Clang::V22.build("types", &["-g"]), &[]).exits(0);
    dump(&output, &["--launch", "0", "-o", "first.npz"]).exits(0);
    assert_loads(
        &output,
        "first.npz",
        &[
            ("data['m.energy'].dtype, data['m.energy'].shape", "(dtype('float64'), (100,))"),
            ("data['m.energy'][9]", "9.0"),
            ("data['m']['count']", "100"),
        ],
    );

    dump(&output, &["--launch", "1", "-o", "after.npz"]).exits(0);
    let particles = [
        ("data['particles'].shape, data['particles'].itemsize", "((90,), 40)"),
        ("data['particles'].dtype.names[:4]", "('tag', 'mass', 'speed', 'id')"),
        ("data['particles'][7]['mass']", "18.0"),
        ("data['particles']['speed'][7].tolist()", "[1.5, 1.5, 1.5]"),
        ("data['total'].shape, float(data['total'])", "((), 4905.0)"),
    ];
    assert_loads(&output, "after.npz", &particles);

    dump(&output, &["--launch", "1", "--before", "total", "-o", "before.npy"]).exits(0);
    assert_loads(&output, "before.npy", &[("data", "0.0")]);
    dump(
        &output,
        &[
            "--launch",
            "1",
            "particles[40..120]",
            "particles[8..28]",
            "particles[3..50]",
            "-o",
            "parts.npz",
        ],
    )
    .exits(0);
    let parts = [
        ("data['particles']['id'].tolist()", "[11, 12]"),
        ("data['particles#2'].dtype.names", "('mass', 'speed')"),
        ("data['particles#3'].shape", "(47,)"),
    ];
    assert_loads(&output, "parts.npz", &parts);

    dump(&output, &["--launch", "1", "particles[17].speed", "-o", "speed.npy"]).exits(0);
    assert_loads(&output, "speed.npy", &[("data.tolist()", "[1.5, 1.5, 1.5]")]);
    dump(&output, &["--launch", "1", "particles.mass", "-o", "mass.npy"])
        .fails(2, &["take the whole array"]);
}

#[test]
fn each_value_is_right_or_is_bytes_under_another_name() {
    for clang in Clang::installed() {
        let output = Output::new();
        output.record(&[], &clang.build("all_types", &["-g", "-w"]), &[]).exits(0);
        dump(&output, &["--launch", "0", "-o", "all.npz"]).exits(0);
        let of_cell = |names: &str| {
            format!("[data['cells'][1][it].tolist() for it in '{names}'.split(', ')]")
        };
        let expected = [
            (of_cell("count, level, low, high, is_set, colour"), "[1000, -1, -4, 15, 1, 2]"),
            (
                of_cell("inherited, hidden@0, tiny, letter, flag, sign, odd"),
                "[300, 1, -3, -3, 1, -1, -3]",
            ),
            (of_cell("half, brain, z, table"), "[-1.5, -1.5, (0.0, 2.0), [[0, 0, 0], [7, 0, 0]]]"),
            (of_cell("bytes of either"), "[[232, 3, 0, 0]]"),
        ];
        assert_loads(&output, "all.npz", &expected.each_ref().map(|it| (it.0.as_str(), it.1)));
        let expected = [
            ("{'wide', 'wide_bits', 'either', 'hidden'} & {*data['cells'].dtype.names}", "set()"),
            (
                "data['cells']['extended'][1], (data['extended'][1] - 1) * 2**63",
                "(np.longdouble('-1.5'), np.longdouble('1.0'))",
            ),
            ("data['packed'][1].tolist() == (97, 2.5, 5, -2**61 - 1)", "True"),
            ("data['bytes'].tolist()", "[[0, 0, -3], [0, 0, -3]]"),
            ("data['holder.data'].tolist()", "[-3, -3]"),
            ("data['grid'].tolist()", "[[0.0, 0.0, 0.5], [0.0, 0.0, 1.0]]"),
            ("data['step'].tolist(), data['factor'].tolist()", "(-3, 0.5)"),
        ];
        assert_loads(&output, "all.npz", &expected);

        dump(&output, &["--launch", "0", "step", "-o", "step.npy"]).exits(0);
        assert_loads(&output, "step.npy", &[("data.dtype.name, data.tolist()", "('int8', -3)")]);
        dump(&output, &["--launch", "0", "cells[0].count", "-o", "count.npy"])
            .fails(2, &["is a bit-field"]);
    }
}

#[test]
fn a_variable_length_array_has_its_shape_if_its_sizes_tell_that() {
    for clang in Clang::installed() {
        let output = Output::new();
        output.record(&[], &clang.build("variable_length", &["-g"]), &[]).exits(0);
        dump(&output, &["-o", "shapes.npz"]).exits(0);
        let expected = [
            ("[data[it].shape for it in ['whole', 'rows', 'first']]", "[(2, 3), (2, 3), (2, 3)]"),
            ("data['whole'][1, 2]", "12.0"),
            // Only one of its sizes comes with it.
            ("data['second'].shape", "(6,)"),
        ];
        assert_loads(&output, "shapes.npz", &expected);
    }
}

#[test]
fn a_mismatch_shows_the_values_of_bit_fields() {
    if !Clang::V22.can_build() {
        return;
    }
    let [right, wrong] =
        ["-DRIGHT", "-DWRONG"].map(|it| Clang::V22.build("all_types", &["-g", "-w", it]));
    let output = Output::new();
    output.record(&[], &right, &[]).exits(0);
    let printed =
        replay(output.path(), &["--verify", "--image", utf8(wrong.path())]).exits(1).stdout;
    assert_mentions(&printed, &["cells[1].high: expected 15, got 14"]);
    assert_eq!(printed.matches("cells[1].count: expected 1000, got 71000").count(), 1, "{printed}");
    assert!(!printed.contains("low"), "{printed}");
}

#[test]
fn fortran_s_arrays_keep_the_order_of_their_subscripts() {
    let Some(program) = Clang::V22.build_fortran("all_kinds") else { return };
    let output = Output::new();
    output.record(&[], &program, &[]).exits(0);
    dump(&output, &["-o", "all.npz"]).exits(0);
    let expected = [
        ("data['bytes'].tolist()", "[[-11, -12, -13], [-21, -22, -23]]"),
        ("data['field'].shape, data['field'][1, :, 3].tolist()", "((2, 3, 4), [21.0, 22.0, 23.0])"),
        ("data['cells']['table'][1].tolist()", "[[11, 12, 13], [21, 22, 23]]"),
        ("data['cells'][1][['tiny', 'flag']].tolist()", "(-3, 1)"),
        ("data['cells']['extended'][1].astype(float).tolist()", "[1.5, 2.5]"),
        ("data['flags'].tolist(), data['z'][1].tolist()", "([0, 1], (1.0, -2.0))"),
        ("data['pairs'].tolist()", "[(0.5, 1), (0.5, 1), (0.5, 7)]"),
        ("data['cells'][1]['inner'][1]['n']", "8"),
        ("data['halves'].tolist()", "[1.5, 1.5]"),
        // flang describes these as it does `real(2)`.
        ("data['brains'].dtype.name, 'brain' in data['cells'].dtype.names", "('uint8', False)"),
        ("data['last']", "3"),
    ];
    assert_loads(&output, "all.npz", &expected);
    dump(&output, &["cells(2)%table", "-o", "table.npy"]).exits(0);
    assert_loads(&output, "table.npy", &[("data.tolist()", "[[11, 12, 13], [21, 22, 23]]")]);
}

#[test]
fn numpy_gets_the_value_of_every_f16_and_bf16() {
    let output = Output::new();
    let image = compile("void nothing(void) {}", &[]);
    let session = Session::start(session::builder(), &image, &output.path());
    let halves: Vec<_> = (0..=u16::MAX).map(F16::from_bits).collect();
    let widened: Vec<_> = halves.iter().copied().map(f32::from).collect();
    let brains: Vec<_> = (0..=u16::MAX).map(Bf16::from_bits).collect();
    let halves = session.recorder.upload(&halves).unwrap().named("halves");
    let widened = session.recorder.upload(&widened).unwrap().named("widened");
    let brains = session.recorder.upload(&brains).unwrap().named("brains");
    session.launch("nothing", (&halves, &widened, &brains));
    session.recorder.finish().unwrap();

    dump(&output, &["-o", "all.npz"]).exits(0);
    let expected = [
        ("data['halves'].dtype, data['brains'].dtype", "(dtype('float16'), dtype('float32'))"),
        ("numpy.array_equal(data['halves'], data['widened'], equal_nan=True)", "True"),
        ("numpy.array_equal(data['brains'].view('u4'), numpy.arange(65536) << 16)", "True"),
    ];
    assert_loads(&output, "all.npz", &expected);
}

#[test]
fn memory_without_a_name_goes_by_its_argument_and_holds_bytes() {
    if !Clang::V22.can_build() {
        return;
    }
    let output = Output::new();
    output.record(&[], &Clang::V22.build("overrun", &[]), &[]).exits(0);
    let name =
        dump(&output, &["-o", "all.npz", "--json"]).exits(0).each("arrays")[0][0]["name"].take();
    assert!(name.as_str().unwrap().starts_with("arg"), "{name}");
    assert_loads(&output, "all.npz", &[(&format!("data[{name}].view('f4')[5]"), "5.0")]);
}

#[test]
fn a_kernel_has_its_types_though_the_host_s_copy_of_it_has_none() {
    if !Clang::V22.can_build() {
        return;
    }
    let output = Output::new();
    output.record(&[], &Clang::V22.build("alike", &["-g", "-O2"]), &["10", "first"]).exits(0);
    assert_eq!(
        dump(&output, &["pair", "-o", "pair.npy", "--json"]).exits(0).each("arrays")[0][0]["type"],
        "i32"
    );
}

#[test]
fn a_large_buffer_takes_little_memory_and_mistakes_leave_no_file() {
    let (Some(program), output) = (repeats(), Output::new()) else { return };
    output.record(&[], program, &["1", "20000000", "0"]).exits(0);
    for (args, reason) in [
        (&["-o", "a.npz"][..], "choose one with --launch"),
        (&["--launch", "1", "-o", "a.npy"], "holds one array"),
        (&["--launch", "0", "-o", "a.txt"], "end it in .npz"),
        (&["--launch", "0", "value", "-o", "a.npz"], "values"),
        (&["--launch", "0", "-o", "run with space.rr/a.npz"], "into the recording"),
    ] {
        dump(&output, args).fails(2, &[reason]);
    }
    assert_eq!(std::fs::read_dir(output.scratch()).unwrap().count(), 1);

    let mut confined = Command::new("sh");
    confined
        .args([
            "-c",
            r#"ulimit -d 65536 && exec "$0" dump "$1" --launch 0 -o large.npz"#,
            crate::command::OFFLOAD_RR,
        ])
        .arg(output.path());
    Finished::of(confined.current_dir(output.scratch())).exits(0);
    assert_loads(&output, "large.npz", &[("data['values'][-1]", "20000000.5")]);
}
