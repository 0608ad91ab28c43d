//! Kernels in C on the host.

use offload_rr::ValueType::{F32, I32, Ptr, U64};
use offload_rr::{Device, DevicePtr, ErrorKind, F16, Grid, Structure, Value};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::session::{record, replay, run};

use super::{IMAGE, Kernels, Particle, SOURCE, build};

/// Builds that describe their kernels in DWARF.
const WITH_DWARF: [&str; 7] = [
    "gcc -g -O0",
    "gcc -g -O2 -flto",
    "gcc -gdwarf-3 -O2 -gz",
    "clang-22 -g -O0",
    "clang-22 -g -O2",
    "g++ -g -O2",
    "clang++-22 -x c++ -gdwarf-4 -O2",
];

/// Builds that have only their mangled names.
const MANGLED: [&str; 2] = ["g++ -O1", "clang++-22 -x c++ -O1 -gline-tables-only"];

fn builds(command_lines: &[&str]) -> impl Iterator<Item = Kernels> {
    command_lines.iter().filter_map(|command_line| {
        println!("{command_line}");
        let flags = "-shared -fPIC -fno-semantic-interposition";
        Some(Kernels::on_host(&build(&format!("{command_line} {flags}"), "parameters.c")?))
    })
}

fn assert_takes_right_arguments(kernels: &Kernels) {
    let device = &kernels.device;
    let floats = device.upload(&[1.0_f32; 4]).unwrap();
    let integers = device.alloc::<i32>(1).unwrap();
    let bytes = device.alloc::<u8>(16).unwrap();
    kernels.accepts("saxpy", (3.0_f32, &floats, floats.ptr(), 1_usize));
    assert_eq!(floats.to_vec().unwrap(), [4.0, 1.0, 1.0, 1.0]);
    kernels.accepts("saxpy", (Value::F32(0.0), floats.addr(), floats.addr().get(), Value::Raw(1)));
    kernels.accepts("saxpy", (0.0_f32, &bytes, Value::Raw(floats.addr().get()), 1_i64));
    kernels.accepts("twice", (floats.cast::<[f32; 2]>().unwrap(),));
    kernels.accepts("nothing", ());
    kernels.accepts("unused", (1, 2.0, integers.cast::<u32>().unwrap()));
    kernels.accepts("aliases", (&floats, 0.5_f32, 1, true, 7));
    assert_eq!(floats.to_vec().unwrap()[0].to_bits(), 9.5_f32.to_bits());
    kernels.accepts("narrow", (&integers, 5_i8));
    kernels.accepts("untyped", (&floats, &integers, &floats));
    kernels.accepts("vectors", (&floats,));
    kernels.accepts("vectors", (floats.cast::<[f32; 4]>().unwrap(),));
    kernels.accepts("halves", (bytes.cast::<F16>().unwrap(), F16::from_bits(1)));
    kernels.accepts("halves", (bytes.cast::<u16>().unwrap(), F16::from_bits(1)));
    kernels.accepts("particles", (bytes.cast::<Particle>().unwrap(),));
    kernels.accepts("particles", (bytes.cast::<u64>().unwrap(),));
    let table = device.upload(&[floats.ptr()]).unwrap();
    kernels.accepts("rows", (&table,));
    kernels.accepts("rows", (table.cast::<u64>().unwrap(),));
    let span = Structure::new([floats.addr().get(), 4]).with_fields([Ptr, U64]);
    kernels.accepts("by_value", (span, Structure::new([5.0_f32, 2.0]).with_fields([F32; 2])));
    kernels.accepts("by_integer", (&floats,));
    assert_eq!(floats.to_vec().unwrap(), [5.0, 4.0, 4.0, 3.0]);
    kernels.accepts("own_thread", (&integers,));
    kernels.accepts("own_thread", (&integers, device.upload(&[9_u32; 6]).unwrap()));
    assert_eq!(integers.to_vec().unwrap(), [9]);
    kernels.accepts("variadic", (&integers, 1, 2));
}

/// These need no more than a mangled name.
fn assert_refuses_wrong_numbers_and_buffers(kernels: &Kernels) {
    let x = kernels.device.upload(&[1.0_f32; 4]).unwrap();
    let doubles = x.cast::<f64>().unwrap();
    let integers = x.cast::<i32>().unwrap();
    kernels.refuses("saxpy", (3.0, &x, &x, 1_u64), &["`float`", "is an `f64`", "`_f32`"]);
    kernels.refuses("saxpy", (3, &x, &x, 1_u64), &["argument 0 is an `i32`"]);
    kernels.refuses("saxpy", (Value::Raw(0), &x, &x, 1_u64), &["raw word"]);
    kernels.refuses("saxpy", (3_f32, &x, &x, 1), &["argument 3 is an `i32`", "`_u64`"]);
    kernels.refuses("saxpy", (3_f32, &x, &x), &["takes 4 arguments, and 3 were given"]);
    kernels.refuses("saxpy", (3_f32, &x, &x, 1_u64, 1_u64), &["and 5 were given"]);
    kernels.refuses(
        "saxpy",
        (3_f32, &doubles, &x, 1_u64),
        &["pointer to `f64`", "buffer of `f32`"],
    );
    kernels.refuses(
        "saxpy",
        (3_f32, &x, integers.ptr(), 1_u64),
        &["argument 2 is a pointer to `i32`"],
    );
    kernels.refuses("saxpy", (3_f32, &x, 0, 1_u64), &["pass a buffer, a `DevicePtr`"]);
    kernels.refuses("saxpy", (3_f32, 1_u64, &x, &x), &["in the order"]);
    kernels.refuses("twice", (), &["takes 1 argument, and 0 were given"]);
    kernels.refuses("nothing", (1,), &["pass none"]);
    kernels.refuses("unused", (1, 2.0), &["takes 3 arguments"]);
    kernels.refuses("aliases", (&x, 0.5_f32, 1, 1, 7), &["pass a `bool`"]);
    kernels.refuses("narrow", (&integers, -1_i8), &["pass a `u8`"]);
    kernels.refuses("vectors", (&doubles,), &["buffer of `f32`"]);
    kernels.refuses("vectors", (DevicePtr::<[f32; 3]>::null(),), &["`[f32; 3]`"]);
    kernels.refuses("halves", (&x, F16::from_bits(1)), &["buffer of `F16`"]);
    kernels.refuses("halves", (DevicePtr::<F16>::null(), 1_u16), &["pass an `F16`"]);
    kernels.refuses("rows", (&x,), &["buffer of `DevicePtr`"]);
    assert_eq!(x.to_vec().unwrap(), [1.0; 4]);
}

#[test]
fn dwarf_tells_right_arguments_from_wrong_ones() {
    for kernels in builds(&WITH_DWARF) {
        assert_eq!(
            kernels.get("saxpy").declaration().unwrap(),
            "(a: float, x: const float *, y: float *, n: uint64_t)"
        );
        assert_takes_right_arguments(&kernels);
        assert_refuses_wrong_numbers_and_buffers(&kernels);

        let x = kernels.device.alloc::<f32>(4).unwrap();
        kernels.refuses("aliases", (&x, 0.5_f32, 1_u8, true, 7), &["`colour` has type `colour`"]);
        kernels.refuses("particles", (&x,), &["laid out like `particle`, of 16 bytes"]);
        kernels.refuses("particles", (DevicePtr::<[f64; 3]>::null(),), &["`all`"]);
        let span = || Structure::new([x.addr().get(), 4]).with_fields([Ptr, U64]);
        let of_integers = Structure::new([5, 2]).with_fields([I32; 2]);
        kernels.refuses("by_value", (span(), of_integers), &["`pair`", "with the fields"]);
        kernels.refuses("by_value", (span(), span()), &["of 8 bytes", "a structure of 16 bytes"]);
    }
}

#[test]
fn a_last_parameter_needs_no_argument_only_if_its_type_or_its_name_is_the_threads() {
    for kernels in builds(&WITH_DWARF) {
        let out = kernels.device.alloc::<u32>(1).unwrap();
        kernels.accepts("opaque_thread", (&out,));
        assert_eq!(out.to_vec().unwrap(), [1]);
        let declaration = kernels.get("opaque_thread").declaration().unwrap();
        assert_eq!(declaration, "(out: uint32_t *, [t: void *])");
        kernels.refuses("cells", (&out,), &["`all` without one", "`const orr_thread *`"]);
        kernels.refuses("raw", (&out,), &["`from` without one"]);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn fields_are_accepted_only_where_the_kernel_finds_them() {
    use offload_rr::ValueType::{F64, U32};
    for kernels in builds(&WITH_DWARF) {
        let x = kernels.device.alloc::<f32>(5).unwrap();
        let span = Structure::new([x.addr().get(), 1]).with_fields([Ptr, U64]);
        kernels.refuses(
            "late_span",
            (1, 2, 3, 4, 5, &x, 1_u64),
            &["(data: f32*, len: u64)", "pass one `Structure`"],
        );
        kernels.accepts("late_span", (1, 2, 3, 4, 5, span));
        kernels.accepts("stacked_span", (1, 2, 3, 4, 5, 6, 7, 8, &x, 2_u64));

        let weighted = Structure::new([x.addr().get() + 8, 2_f32.to_bits().into()]);
        let with_padding = weighted.clone().with_fields([Ptr, F32, U32]);
        kernels.refuses("padded", (with_padding,), &["and no others"]);
        kernels.accepts("padded", (weighted.with_fields([Ptr, F32]),));

        let pair = Structure::new([0.0_f32, 3.0]).with_fields([F32; 2]);
        kernels.accepts("after_pair", (pair, 1, 2, 3, 4, &x, 4_u64));
        let spaced = Structure::new([1_f32.to_bits().into(), 5_f64.to_bits()]);
        let last = x.ptr().wrapping_add(4);
        kernels.refuses("spaced", (spaced.clone().with_fields([F32, F64]), last), &["`it`"]);
        kernels.accepts("spaced", (spaced.with_fields([F32, U32, F64]), last));
        let vector = Structure::new([0_f32; 4]).with_fields([F32; 4]);
        kernels.refuses("by_vector", (vector, last), &["take a pointer to it"]);
        assert_eq!(x.to_vec().unwrap(), [15.0, 9.0, 2.0, 7.0, 6.0]);
    }
}

#[test]
fn a_mangled_name_tells_them_without_debug_information() {
    for kernels in builds(&MANGLED) {
        let declaration = kernels.get("saxpy").declaration().unwrap();
        assert_eq!(declaration, "(float, float const*, float*, unsigned long)");
        assert_takes_right_arguments(&kernels);
        assert_refuses_wrong_numbers_and_buffers(&kernels);
    }
}

#[test]
fn a_build_that_describes_no_parameters_is_not_checked() {
    let without = ["gcc", "gcc -g1", "gcc -g -gsplit-dwarf", "clang-22 -O2 -gline-tables-only"];
    for kernels in builds(&without) {
        assert_eq!(kernels.get("saxpy").declaration(), None);
        assert_takes_right_arguments(&kernels);
    }
}

#[test]
fn a_definition_without_a_prototype_takes_promoted_arguments() {
    let source = "void old(out, value) float *out, value; { *out = value; }";
    let kernels = Kernels::on_host(&compile(source, &["-g", "-std=c99"]));
    let out = kernels.device.alloc::<f32>(1).unwrap();
    kernels.accepts("old", (&out, 3.0));
    assert_eq!(out.to_vec().unwrap(), [3.0]);
}

#[test]
fn a_refused_launch_names_the_parameter_and_is_not_recorded() {
    let recorded = record(&IMAGE, |session| {
        let x = session.recorder.upload(&[1.0_f32]).unwrap();
        let wrong =
            session.try_launch(&session.program, "saxpy", Grid::new(1, 1), (3.0, &x, &x, 1_u64));
        let error = wrong.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage);
        assert_eq!(
            error.to_string(),
            "cannot launch `saxpy`: parameter `a` has type `float`, and argument 0 is an `f64`; \
             pass an `f32`: end a literal with `_f32`, or convert a variable with `as f32`"
        );
        let too_few =
            session.try_launch(&session.program, "saxpy", Grid::new(1, 1), (3_f32, &x, &x));
        assert_mentions(&too_few.unwrap_err(), &["leaves parameter `n` without one"]);
        session.launch("saxpy", (3.0_f32, &x, &x, 1_u64));
    });
    recorded.assert_verifies(1);
}

#[test]
fn recorded_arguments_replay_whatever_the_image_declares() {
    let recorded = record(&compile(SOURCE, &[]), |session| {
        let x = session.recorder.upload(&[1.0_f32]).unwrap();
        session.launch("saxpy", (3.0, &x, &x, 1_u64));
    });
    let mut launch = recorded.launch(0);
    launch.set_image(&IMAGE).unwrap();
    let mut replay = replay(&launch).unwrap();
    replay.restore().unwrap();
    run(&mut replay).unwrap();
    assert!(replay.verify().unwrap().is_match());
    assert_mentions(&replay.set_arg(0, 3_f32).unwrap_err(), &["f64"]);
}

#[test]
fn damaged_debug_information_gives_an_error_or_no_check() {
    use object::{Object, ObjectSection};
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&**IMAGE).unwrap();
    let x = Device::host().alloc::<f32>(1).unwrap();
    let mut outcomes = std::collections::BTreeSet::new();
    for section in [".debug_info", ".debug_abbrev"] {
        let (start, len) = file.section_by_name(section).unwrap().file_range().unwrap();
        for (offset, flipped) in (start..start + len).step_by(3).zip([0x01, 0x10, 0xff].repeat(999))
        {
            let mut damaged = IMAGE.clone();
            damaged[usize::try_from(offset).unwrap()] ^= flipped;
            let kernels = Kernels::on_host(&damaged);
            let is_declared = kernels.get("saxpy").declaration().is_some();
            outcomes.insert((is_declared, kernels.launch("saxpy", (3_f32, &x, &x, 1_u64)).is_ok()));
        }
    }
    assert_eq!(outcomes, [(false, true), (true, false), (true, true)].into());
}
