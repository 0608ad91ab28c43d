//! Fat binaries, PTX and rebuilt programs. Those from nvcc are real, and so their kernels do nothing here.

use std::path::PathBuf;

use offload_rr::{ImageKind, Recording};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::cuda::kernels;
use offload_rr_test_support::files::in_repository;
use offload_rr_test_support::gpu_images::{self, FAT_BINARIES};

use crate::command::{Finished, command, utf8};
use crate::scene::{ALL, Stage, Take};

fn fixture(name: &str) -> PathBuf {
    in_repository("tests/fixtures/gpu").join(name)
}

/// Records the kernels of `parameters.cu`, whose arguments have to be whole.
#[track_caller]
fn record_real(stage: &Stage) -> Take<'_> {
    let take = stage.play("real", &[]).has(
        0,
        &["scale", "typed", "by_value", "large", "mapped", "nothing"]
            .map(|it| format!("{it} 1 of 1"))
            .each_ref()
            .map(String::as_str),
    );
    assert_eq!(take.run("replay", &["--verify", "--json"]).exits(0).each("verdict"), ["match"; 6]);
    assert_eq!(take.launch(3).structure_arg(0).unwrap().as_bytes()[4996..], 7_i32.to_le_bytes());
    let launch = take.launch(0);
    assert_eq!(
        (launch.images()[0].kind().unwrap(), launch.globals()[0].name()),
        (ImageKind::Cuda, "calls")
    );
    take
}

#[test]
fn each_way_of_loading_is_seen_though_the_program_frees_the_bytes() {
    let Some(mut stage) = Stage::new("") else { return };
    stage.play("images", &ALL).has(0, &["add 5 of 5"]).verify();
    stage.image = stage.machine.write(
        "kernels.ptx",
        format!("// simulated image: {}\n.version 8.0\n", utf8(&stage.image)),
    );
    let take = stage.play("images", &ALL);
    assert_eq!(
        (take.verify().len(), take.launch(4).images()[0].kind().unwrap()),
        (5, ImageKind::Cuda)
    );
}

#[test]
fn only_the_cubin_that_ran_is_stored() {
    let Some(mut stage) = Stage::new("compute-capability 90") else { return };
    for name in FAT_BINARIES {
        stage.image = fixture(name);
        let take = record_real(&stage);
        // These are the sizes that the entries for `sm_90` give.
        assert_eq!(
            take.launch(0).images()[0].content().len(),
            if name.starts_with("nvcc12") { 17_592 } else { 18_424 }
        );
        assert_mentions(
            &take.inspect(&["1", "2"]),
            &["i8 -1, f64 2.5, i16 3, f32* 0x", "u64* 0x", "i8 4, View "],
        );
    }
}

#[test]
fn a_driver_that_does_not_tell_parameters_leaves_that_to_the_cubin() {
    let Some(mut stage) = Stage::new("hide-parameters") else { return };
    stage.play("one", &[]).finished.fails(2, &["nothing tells their sizes"]);
    for name in ["nvcc12-lz4.fatbin", "nvcc13.fatbin", "nvcc12.ptx"] {
        stage.image = fixture(name);
        record_real(&stage);
    }
}

#[test]
fn an_edit_is_judged_and_other_parameters_are_refused() {
    let Some(stage) = Stage::new("") else { return };
    let (take, build) =
        (stage.play("one", &[]), |name, flags: &[&str]| stage.machine.write(name, kernels(flags)));
    assert_eq!(take.replay_with(&build("right", &["-O3"])).exits(0).each("verdict"), ["match"]);
    assert_eq!(
        take.replay_with(&build("wrong", &["-DSTEP=2"])).exits(1).each("verdict"),
        ["mismatch"]
    );
    assert_mentions(
        &take.replay_with(&build("wider", &["-DWIDER"])).exits(2).stdout,
        &["[8, 8] bytes", "[8, 4]"],
    );

    let ptx = format!(
        "\u{feff}.version 8.0\r\n.entry add()\r\n// simulated image: {}\r\n",
        utf8(&stage.machine.path("wrong"))
    );
    assert_eq!(
        take.replay_with(&stage.machine.write("wrong.ptx", ptx)).exits(1).each("verdict"),
        ["mismatch"]
    );
    assert_mentions(
        &take
            .replay_with(&stage.machine.write("bad.ptx", ".version 8.0\n.entry add("))
            .exits(2)
            .stdout,
        &["cannot compile its PTX"],
    );
}

#[test]
fn a_rebuilt_nvcc_program_is_an_image() {
    let Some(mut stage) = Stage::new("compute-capability 90") else { return };
    stage.image = fixture("nvcc12.fatbin");
    let (take, machine) = (record_real(&stage), &stage.machine);
    let (source, other) = (
        fixture("parameters.cu"),
        machine.write("main.cu", "__global__ void other(int *x) { ++*x; }\nint main() {}"),
    );
    let link =
        ["-cudart", "none", "-cudadevrt", "none", "-Xlinker", "--unresolved-symbols=ignore-all"];
    let build =
        |flags: &[&str], name| machine.nvcc(&[&other, &source], &[&link, flags].concat(), name);

    // Of the second, only the PTX fits this GPU.
    for program in
        [build(&["-arch=sm_90", "-DADDED=2"], "for_sm_90"), build(&["-arch=sm_70"], "portable")]
    {
        assert_eq!(
            take.run("replay", &["--verify", "--json", "--image", utf8(&program)])
                .exits(2)
                .each("verdict"),
            ["match"; 6]
        );
        take.run("check", &["--image", utf8(&program)]).exits(0);
    }
    let wider = machine.nvcc(
        &[&source],
        &["-c", "-arch=sm_90", "-DLENGTH=long", "-DView=Other"],
        "wider.o",
    );
    assert_mentions(&take.replay_with(&wider).exits(2).stdout, &["[4, 8, 8] bytes"]);
    take.run("replay", &["--launch", "2", "--image", utf8(&wider)])
        .fails(2, &["`_Z8by_valuec5Other` takes other parameters"]);
    assert_mentions(
        &take.replay_with(&machine.nvcc(&[&other], &["-c"], "main.o")).exits(2).stdout,
        &["none of its device code has the kernel `scale`"],
    );
}

#[test]
fn a_rebuilt_image_is_chosen_for_the_gpu_and_not_for_the_code_that_ran() {
    let Some(mut stage) = Stage::new("compute-capability 86") else { return };
    let build = |architectures: &[&str], name| {
        let flags: Vec<_> = architectures
            .iter()
            .map(|it| format!("-gencode=arch=compute_{it},code=sm_{it}"))
            .collect();
        let flags: Vec<_> = flags.iter().map(String::as_str).chain(["-fatbin"]).collect();
        stage.machine.nvcc(&[&fixture("parameters.cu")], &flags, name)
    };
    let (old, new) = (build(&["80"], "old.fatbin"), build(&["86", "90"], "new.fatbin"));
    stage.image = old;
    assert_eq!(record_real(&stage).replay_with(&new).exits(2).each("verdict"), ["match"]);
}

/// The hardware bundle runs that program, which needs a real driver.
#[test]
fn each_kernel_of_the_program_for_cuda_s_runtime_loads() {
    let Some(mut stage) = Stage::new("compute-capability 90") else { return };
    let flags = ["-fatbin", "-arch=sm_90", "--extended-lambda"];
    stage.image = stage.machine.nvcc(
        &[&offload_rr_test_support::cuda::source("runtime.cu")],
        &flags,
        "runtime.fatbin",
    );
    let take = stage.play("each", &[]);
    assert_eq!(take.run("replay", &["--verify", "--json"]).exits(0).each("verdict"), ["match"; 20]);
    let launch = take.launch(0);
    assert_mentions(
        &launch.globals().iter().map(offload_rr::Global::name).collect::<String>(),
        &["stencil", "generation", "current_bin"],
    );
    take.run("check", &["--image", utf8(&stage.image)]).exits(0);
}

/// Every release has to open and verify it.
#[test]
fn the_recording_of_format_2_verifies() {
    let (Some(stage), fixture) = (Stage::new(""), in_repository("tests/fixtures/format-2/cuda.rr"))
    else {
        return;
    };
    let replayed = Finished::of(stage.machine.prepare(&mut command(
        "replay",
        &fixture,
        &["--verify", "--json"],
    )));
    assert_eq!(replayed.exits(0).each("verdict"), ["match"; 7]);
    let launch = Recording::open(fixture).unwrap().launch(5).unwrap();
    assert_eq!(launch.attributes().unwrap().to_string(), "clusters of 16");
}

#[test]
fn separately_compiled_code_without_a_cubin_for_the_gpu_is_linked_from_its_parts() {
    let Some(mut stage) = Stage::new("compute-capability 90") else { return };
    let machine = &stage.machine;
    let caller = "__device__ int callee(int);\nextern \"C\" __global__ void caller(int *x) { *x = callee(*x); }";
    let definition =
        "__device__ int offset = 6;\n__device__ int callee(int x) { return x + offset; }";
    for (name, text) in [("first", caller), ("second", definition)] {
        let source = machine.write(&format!("{name}.cu"), text);
        machine.nvcc(
            &[&source],
            &["-rdc=true", "-fatbin", "-arch=sm_70"],
            &format!("kernels.{name}"),
        );
    }
    // The device linker's output has no PTX.
    let source = machine.write("whole.cu", [definition, caller].join("\n"));
    machine.nvcc(&[&source], &["-fatbin", "-gencode=arch=compute_70,code=sm_70"], "kernels.whole");

    stage.image = machine.write("kernels", gpu_images::read("nvcc12.fatbin"));
    let take = stage.play("linked", &[]).has(0, &["caller 1 of 1"]);
    let launch = take.launch(0);
    let offset = launch.globals().iter().find(|it| it.name() == "offset").unwrap();
    assert_eq!(offset.snapshot().before().to_vec().unwrap(), 6_i32.to_le_bytes());
    assert_eq!(take.run("replay", &["--verify", "--json"]).exits(0).each("verdict"), ["match"]);
}
