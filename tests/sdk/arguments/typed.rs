//! Kernels with their signatures in their types.

use std::fs;
use std::path::Path;
use std::process::Command;

use offload_rr::device::{KernelSignature, KernelStructure};
use offload_rr::{Buffer, Device, DeviceAddr, DevicePtr, Error, Grid, Value, ValueType};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::session::record;

use super::{IMAGE, Kernels, Particle, SOURCE};
use crate::example::built;

type Saxpy = (f32, Buffer<f32>, Buffer<f32>, u64);

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Span(DevicePtr<f32>, u64);

impl KernelStructure for Span {
    const FIELDS: &[ValueType] = &[ValueType::Ptr, ValueType::U64];
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Pair(f32, f32);

impl KernelStructure for Pair {
    const FIELDS: &[ValueType] = &[ValueType::F32; 2];
}

impl KernelStructure for Particle {
    const FIELDS: &[ValueType] = &[];
}

#[test]
fn literals_take_the_types_of_the_signature_even_without_debug_information() {
    let kernels = Kernels::on_host(&compile(SOURCE, &[]));
    let queue = kernels.device.queue().unwrap();
    let x = kernels.device.upload(&[1.0_f32, 2.0]).unwrap();
    let saxpy = kernels.get("saxpy").typed::<Saxpy>().unwrap();
    // SAFETY: the buffer has two elements.
    unsafe { queue.launch_typed(&saxpy.clone(), Grid::new(1, 2), (3.0, &x, &x, 2)) }.unwrap();
    assert_eq!(x.to_vec().unwrap(), [4.0, 8.0]);
}

#[test]
fn typed_launches_are_recorded_like_any_others() {
    let recorded = record(&IMAGE, |session| {
        let recorder = &session.recorder;
        let kernel = |name| session.program.kernel(name).unwrap();
        let saxpy = kernel("saxpy").typed::<Saxpy>().unwrap();
        let by_value = kernel("by_value").typed::<(Span, Pair)>().unwrap();
        let nothing = kernel("nothing").typed::<()>().unwrap();
        let queue = Device::host().queue().unwrap();
        let x = recorder.upload(&[1.0_f32, 2.0]).unwrap();
        let unrecorded = Device::host().alloc(1).unwrap();
        let grid = Grid::new(1, 1);
        // SAFETY: each kernel stays within its buffers.
        unsafe {
            assert_eq!(recorder.launch_typed(&saxpy, grid, (3.0, &x, &x, 1)).unwrap(), Some(0));
            let structures = (Span(x.ptr(), 2), Pair(7.0, 2.0));
            recorder.launch_typed_on(&queue, &by_value, grid, structures).unwrap();
            recorder.launch_typed(&nothing, grid, ()).unwrap();
            let outside = recorder.launch_typed(&saxpy, grid, (3.0, &unrecorded, &x, 1));
            assert_mentions(&outside.unwrap_err(), &["argument 1", "does not record"]);
        }
        assert_eq!(x.to_vec().unwrap(), [4.0, 5.0]);
    });
    recorded.assert_verifies(3);
    assert_eq!(recorded.launch(0).args().unwrap()[0], Value::F32(3.0));
}

#[test]
fn a_wrong_signature_is_refused_when_the_handle_is_made() {
    fn refusal<S: KernelSignature>(name: &str) -> Error {
        Kernels::on_host(&IMAGE).get(name).typed::<S>().unwrap_err()
    }
    assert_mentions(
        &refusal::<(f64, Buffer<f32>, Buffer<f32>, u64)>("saxpy"),
        &["`saxpy` with this signature", "`a` has type `float`"],
    );
    assert_mentions(&refusal::<(f32, DeviceAddr, Buffer<f64>, u64)>("saxpy"), &["`y`", "`f64`"]);
    assert_mentions(&refusal::<(f32, Buffer<f32>, Buffer<f32>)>("saxpy"), &["parameter `n`"]);
    assert_mentions(&refusal::<(Buffer<i32>, i8)>("narrow"), &["pass a `u8`"]);
    assert_mentions(&refusal::<(Pair, Span)>("by_value"), &["`span`", "of 16 bytes"]);
    assert_mentions(&refusal::<(Particle, Pair)>("by_value"), &["in registers"]);
}

/// What rustc prints for a function with these statements.
fn diagnostic(statements: &str) -> String {
    let source = format!(
        "use offload_rr::{{Buffer, Grid, Kernel, Queue, device::TypedKernel}};
         pub unsafe fn run(queue: Queue, kernel: Kernel, typed: TypedKernel<(f32, Buffer<f32>)>,
                           grid: Grid, floats: Buffer<f32>, doubles: Buffer<f64>) {{
             {statements};
         }}"
    );
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("user.rs"), source).unwrap();
    let library = built("offload_rr");
    let dependencies = std::env::current_exe().unwrap().with_file_name("");
    let output = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"))
        .args(["--edition=2021", "--crate-type=lib", "--emit=metadata", "-Awarnings", "user.rs"])
        .arg(format!("--extern=offload_rr={}", library.display()))
        .arg("-L")
        .arg(dependencies)
        .current_dir(&directory)
        .output()
        .unwrap();
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_wrong_launch_does_not_compile_and_the_compiler_says_why() {
    assert_eq!(diagnostic("queue.launch_typed(&typed, grid, (3.0, &floats))"), "");
    for (statements, expected) in [
        ("queue.launch_typed(&typed, grid, (3.0_f64, &floats))", "expected `f32`, found `f64`"),
        (
            "queue.launch_typed(&typed, grid, (3.0, &doubles))",
            "expected `&Buffer<f32>`, found `&Buffer<f64>`",
        ),
        (
            "queue.launch_typed(&typed, grid, (3.0,))",
            "expected a tuple with 2 elements, found one with 1 element",
        ),
        ("kernel.typed::<f32>()", "`f32` is not a kernel's signature"),
        (
            "kernel.typed::<(f32, Vec<f32>)>()",
            "`Vec<f32>` cannot be the type of a kernel's parameter",
        ),
        ("kernel.typed::<(&Buffer<f32>,)>()", "`Buffer<T>` (without `&`)"),
    ] {
        let printed = diagnostic(statements);
        println!("{printed}");
        assert_mentions(&printed, &[expected, "1 previous error"]);
    }
}
