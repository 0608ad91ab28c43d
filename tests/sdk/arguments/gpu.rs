//! Real cubins and code objects, on the simulated drivers. No kernel runs.

use std::fs;
use std::path::Path;
use std::process::Command;

use offload_rr::{Buffer, DevicePtr, F16, Structure, Value};
use offload_rr_test_support::cuda::Machine;
use offload_rr_test_support::gpu_images::{self, openmp_kernel};
use offload_rr_test_support::simulated::Rig;
use offload_rr_test_support::{assert_mentions, skip};

use super::{Kernels, build};

const HOPPER: &str = "compute-capability 90";

#[test]
fn a_cubins_table_gives_the_sizes_of_a_c_kernels_parameters() {
    Rig::Cuda.run(HOPPER, |simulator| {
        for name in ["nvcc12.fatbin", "nvcc13-zstd.fatbin"] {
            let kernels = Kernels::on(&simulator.device(), &gpu_images::read(name));
            let x = kernels.device.alloc::<f32>(1).unwrap();
            assert_eq!(kernels.get("scale").declaration().unwrap(), "(4 bytes, 8 bytes, 4 bytes)");
            // These have the same size in all as the right ones, so the driver would take them.
            kernels.refuses("scale", (3.0, &x, 1), &["parameter 0 has 4 bytes", "`f64`", "`f32`"]);
            kernels.refuses("scale", (3_f32, 3_f32, &x, 1), &["takes 3 arguments"]);
            kernels.refuses("scale", (3_f32, &x), &["leaves parameter 2 without one"]);
            assert_eq!(simulator.ask("launches"), [""; 0]);

            kernels.accepts("scale", (3_f32, &x, 1));
            kernels.accepts("scale", (Value::Raw(0), x.addr().get(), 1_u32));
            kernels.accepts("scale", (Structure::new([0_u32; 5]),));
            assert_eq!(simulator.ask("launches").len(), 3);
        }
    });
}

#[test]
fn a_cubins_mangled_names_give_types() {
    Rig::Cuda.run(HOPPER, |simulator| {
        let kernels = Kernels::on(&simulator.device(), &gpu_images::read("nvcc13.fatbin"));
        let x = kernels.device.alloc::<f32>(2).unwrap();
        let out = x.cast::<u64>().unwrap();
        kernels.accepts("typed", (1_u8, 2.0, 3_i16, &x, &out, true));
        kernels.refuses("typed", (1_u8, 2_i64, 3_i16, &x, &out, true), &["`double`", "`_f64`"]);
        kernels.refuses("typed", (1_u8, 2.0, 3_i16, &out, &x, true), &["`float const*`"]);
        assert!(
            kernels.get("typed").typed::<(i8, f64, i16, Buffer<f32>, Buffer<u64>, bool)>().is_ok()
        );
        let error = kernels.get("nothing").typed::<(i32,)>().unwrap_err();
        assert_mentions(&error, &["takes 0 arguments"]);

        kernels.accepts("by_value", (1_i8, Structure::new([0_u64; 6])));
        kernels.accepts("by_value", (1_i8, &x, 2, 1.0, Structure::new([0_u8; 24])));
        kernels.refuses("by_value", (1_i8, Structure::new([0_u64; 5])), &["`View`, of 48 bytes"]);
        kernels.refuses("by_value", (1_i8, Structure::new([0_u32; 12])), &["bytes 8..56", "align"]);

        // The driver aligns a tensor map by its address, so only explicit padding can put it in its place.
        let map = Structure::new([0_u64; 16]);
        kernels.accepts("mapped", (1, Structure::new([0_u32; 27]), &map, &out));
        kernels.refuses("mapped", (1, &map, &out), &["bytes 112..240"]);
    });
}

#[test]
fn an_openmp_kernels_table_gives_the_number_of_its_words() {
    Rig::Cuda.run(HOPPER, |simulator| {
        let image = gpu_images::read("clang19-sm_90.cubin");
        let kernels = Kernels::on(&simulator.device(), &image);
        let name = openmp_kernel(&image, "uses_statics");
        let result = kernels.device.alloc::<i32>(1).unwrap();
        kernels.accepts(&name, (0, &result));
        kernels.refuses(&name, (&result,), &["takes 2 arguments, and 1 was given"]);
    });
}

#[test]
fn nvcc_describes_a_c_kernel_in_a_debug_build_and_vectors_in_its_names() {
    const SOURCE: &str = r#"#include <cuda_fp16.h>
        extern "C" __global__ void scale(float factor, float *data) { *data *= factor; }
        __global__ void vectors(float4 *a, __half2 *b, uchar4 *c, __half d) { a->x = c->x + float(b->x) + float(d); }"#;
    let Some(machine) = Machine::new("") else { return };
    Rig::Cuda.run(HOPPER, |simulator| {
        let source = machine.write("kernels.cu", SOURCE);
        for (flag, scale) in
            [("-G", "(factor: float, data: float *)"), ("-lineinfo", "(4 bytes, 8 bytes)")]
        {
            let cubin = machine.nvcc(&[&source], &["-cubin", "-arch=sm_90", flag], "kernels.cubin");
            let kernels = Kernels::on(&simulator.device(), &fs::read(cubin).unwrap());
            assert_eq!(kernels.get("scale").declaration().unwrap(), scale);
            let x = kernels.device.alloc::<f32>(4).unwrap();
            let words = DevicePtr::<u32>::null();
            kernels.accepts("vectors", (&x, words, words, 0_u16));
            kernels.accepts(
                "vectors",
                (DevicePtr::<[f32; 4]>::null(), DevicePtr::<F16>::null(), words, F16::from_bits(0)),
            );
            kernels.refuses(
                "vectors",
                (words, words, words, 0_u16),
                &["float4", "pointer to `u32`"],
            );
            kernels.refuses("vectors", (&x, &x, words, 0_u16), &["__half2", "pointer to `f32`"]);
        }
    });
}

#[test]
fn amds_metadata_tells_pointers_from_numbers() {
    Rig::Hip.run("", |simulator| {
        let kernels = Kernels::on(&simulator.device(), &gpu_images::read("clang19-gfx90a.hsaco"));
        let out = kernels.device.alloc::<f64>(1).unwrap();
        assert_eq!(
            kernels.get("mixed").declaration().unwrap(),
            "(1 byte, 8 bytes, 2 bytes, pointer)"
        );
        kernels.refuses("mixed", (1_i8, 2.0, 3_i16, 4.0), &["parameter 3 is a pointer"]);
        kernels.refuses("mixed", (1, 2.0, 3, &out), &["has 1 byte", "such as `i8`"]);
        kernels.refuses("_ZL13static_kernelPi", (&out,), &["`int*`", "buffer of `i32`"]);
        assert_eq!(simulator.ask("launches"), [""; 0]);
    });
}

#[test]
fn an_opencl_kernels_metadata_has_names_and_types_beside_hidden_arguments() {
    // Only lld links a code object, and rustup's toolchains come with it.
    let libraries = Command::new("rustc").args(["--print", "target-libdir"]).output().unwrap();
    let libraries = String::from_utf8(libraries.stdout).unwrap();
    let linkers = Path::new(libraries.trim()).with_file_name("bin/gcc-ld");
    if !linkers.exists() {
        return skip("this toolchain of Rust has no lld");
    }
    let flags = "-O1 -target amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -cl-kernel-arg-info";
    let command_line = format!("clang-19 {flags} -B{}", linkers.display());
    let Some(image) = build(&command_line, "parameters.cl") else { return };
    Rig::Hip.run("", |simulator| {
        let kernels = Kernels::on(&simulator.device(), &image);
        let x = kernels.device.alloc::<f32>(4).unwrap();
        assert_eq!(
            kernels.get("scale").declaration().unwrap(),
            "(x: float4*, factor: float, n: uint)"
        );
        kernels.accepts("scale", (&x, 3_f32, 1));
        kernels.refuses("scale", (&x, 3, 1), &["`factor` has type `float`"]);
        kernels.refuses("scale", (x.cast::<f64>().unwrap(), 3_f32, 1), &["`x`", "buffer of `f32`"]);
    });
}
