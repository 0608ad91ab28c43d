//! Kernels in C++, Rust and OpenMP on the host.

use std::fs;

use offload_rr::{F16, KernelArg, Value};
use offload_rr_test_support::gpu_images::openmp_kernel;
use offload_rr_test_support::openmp::Clang;
use offload_rr_test_support::simulated::on_host_plugin;

use super::{Kernels, build};

#[test]
fn cpp_has_namespaces_references_and_templates() {
    for compiler in ["g++ -g -O2", "clang++-22 -g -O2", "g++", "clang++-22"] {
        println!("{compiler}");
        let command_line = format!("{compiler} -std=c++17 -shared -fPIC");
        let Some(image) = build(&command_line, "templates.cpp") else { continue };
        let kernels = Kernels::on_host(&image);
        let doubles = kernels.device.alloc::<f64>(1).unwrap();
        let floats = kernels.device.upload(&[2.0_f32]).unwrap();
        kernels.accepts("clear", (&doubles, kernels.device.alloc::<i32>(1).unwrap()));
        kernels.accepts("sum", (&doubles, 1.5_f32, 2));
        kernels.accepts("step", (&doubles, 0_u8, 0));
        assert_eq!(doubles.to_vec().unwrap(), [4.5]);
        kernels.accepts("scale", (&floats, 3_f32));
        kernels.accepts("owned", (&floats, &floats));
        assert_eq!(floats.to_vec().unwrap(), [6.0]);
        kernels.accepts("negate", (kernels.device.alloc::<F16>(1).unwrap(),));
        kernels.accepts("wake", (kernels.device.alloc::<[u32; 3]>(1).unwrap(),));
        if compiler.contains("-g") && cfg!(target_arch = "x86_64") {
            kernels.accepts("tagged", (&floats,));
            assert_eq!(floats.to_vec().unwrap(), [7.0]);
        }

        kernels.refuses("step", (&floats, 0_u8, 0), &["buffer of `f64`"]);
        kernels.refuses("step", (&doubles, 0_u8), &["leaves parameter 2 without one"]);
        kernels.refuses("scale", (&floats, 3.0), &["pass an `f32`"]);
        kernels.refuses("sum", (&doubles, 1.5_f32, 2.0), &["pass an `i32`"]);
    }
}

fn in_rust(flags: &str) -> Option<Kernels> {
    println!("{flags}");
    let command_line = format!("rustc --edition=2024 --crate-type=cdylib {flags}");
    Some(Kernels::on_host(&build(&command_line, "parameters.rs")?))
}

fn assert_rust_takes_right_arguments(kernels: &Kernels) {
    let x = kernels.device.alloc::<f32>(2).unwrap();
    kernels.accepts("slice", (&x, 2_usize, 1_f32));
    kernels.accepts("saxpy", (3_f32, &x, &x, 1_usize));
    kernels.accepts("wrapped", (x.ptr().wrapping_add(1), &x));
    assert_eq!(x.to_vec().unwrap(), [4.0; 2]);
    kernels.accepts("optional", (&x,));
    assert_eq!(x.to_vec().unwrap(), [1.0, 4.0]);
    kernels.accepts("own_thread", (x.cast::<u32>().unwrap(), true));
}

#[test]
fn rust_takes_its_thread_by_reference_or_as_a_copy_of_its_own() {
    for kernels in ["-g", "-g -O"].into_iter().filter_map(in_rust) {
        assert_eq!(
            kernels.get("saxpy").declaration().unwrap(),
            "(a: f32, x: *const f32, y: *mut f32, n: usize)"
        );
        assert_rust_takes_right_arguments(&kernels);
        let x = kernels.device.alloc::<f32>(2).unwrap();
        kernels.refuses("saxpy", (3.0, &x, &x, 1_usize), &["`a` has type `f32`"]);
        kernels.refuses("saxpy", (3_f32, &x, &x), &["leaves parameter `n` without one"]);
        kernels.refuses("own_thread", (&x, true), &["`&mut u32`", "buffer of `u32`"]);
        kernels.refuses("wrapped", (&x, 1), &["`from`", "pass a buffer"]);
        let integers = x.cast::<i32>().unwrap();
        kernels.refuses("wrapped", (&integers, &x), &["`to`", "buffer of `f32`"]);
        kernels.refuses("wrapped", (&x, &integers), &["`from`", "buffer of `f32`"]);
        kernels.refuses("optional", (&integers,), &["`to`", "buffer of `f32`"]);
        kernels.refuses(
            "slice",
            (&integers, 2_usize, 1_f32),
            &["`all`", "(data_ptr: f32*, length: u64)"],
        );
        kernels.refuses("slice", (&x, 2_usize, 1.0), &["`value` has type `f32`"]);
        kernels.refuses("slices", (&x, 2_usize, &x, 2_usize), &["end before parameter `value`"]);
        kernels.refuses("slice", (2_usize, &x, 1_f32), &["&mut [f32]"]);
        kernels.refuses("slice", (&x, 1_f32), &["`all`", "of 16 bytes"]);
    }
}

#[test]
fn rust_without_full_debug_information_is_not_checked() {
    let Some(kernels) = in_rust("-Cdebuginfo=1") else { return };
    assert_eq!(kernels.get("saxpy").declaration(), None);
    assert_rust_takes_right_arguments(&kernels);
}

fn assert_takes_words_and_the_hidden_argument(clang: Clang) {
    let program = fs::read(clang.build("parameters", &["-g"]).path()).unwrap();
    // The image lies uncompressed in the program, and has its second ELF header.
    let start = 1 + program[1..].windows(4).position(|bytes| bytes == b"\x7fELF").unwrap();
    let image = program[start..].to_vec();
    let kernels = Kernels::on_host(&image);
    let name = openmp_kernel(&image, "scale");
    let x = kernels.device.upload(&[1.0_f32]).unwrap();
    let with_hidden = |x, factor, offset| {
        let mut args: Vec<&dyn KernelArg> = vec![x, factor, offset];
        args.insert(if clang == Clang::V23 { 3 } else { 0 }, &u64::MAX);
        args
    };
    let bits = Value::Raw(2_f32.to_bits().into());
    let address = x.addr().get();
    kernels.accepts(&name, with_hidden(&x, &3_f32, &1));
    kernels.accepts(&name, with_hidden(&address, &bits, &-1_i64));
    assert_eq!(x.to_vec().unwrap(), [7.0]);

    kernels.refuses(&name, with_hidden(&x, &3.0, &1), &["`factor` has type `float`"]);
    kernels.refuses(&name, with_hidden(&x, &3_f32, &-1), &["`offset`", "pass an `i64`"]);
    kernels.refuses(&name, (&x, 3_f32, 1), &["takes 4 arguments", "dyn_ptr"]);
}

#[test]
fn an_openmp_kernel_takes_words_and_its_hidden_argument_first() {
    for clang in [Clang::V19, Clang::V22] {
        if clang.can_build() {
            assert_takes_words_and_the_hidden_argument(clang);
        }
    }
}

#[test]
fn clang_23_puts_the_hidden_argument_last() {
    on_host_plugin(|| assert_takes_words_and_the_hidden_argument(Clang::V23));
}
