//! Programs, symbols and launches.

use offload_rr::ol::{Args, Kernel, MemoryKind, Queue};
use offload_rr::{DevicePtr, Error, Grid, Result};
use offload_rr_test_support::kernels::{OPENMP_SOURCE, SUITE, compile};
use offload_rr_test_support::simulated::{Rig, Simulator};
use offload_rr_test_support::{assert_mentions, gpu_images};

use crate::{contents, device, load, with_queue};

fn launch(queue: &Queue, kernel: &Kernel, grid: Grid, args: &Args) -> Result<()> {
    // SAFETY: each test passes what its kernel declares, or too little, which is refused.
    unsafe { queue.launch(kernel, grid, args) }
}

#[test]
fn a_kernel_gets_its_arguments_and_its_grid() {
    with_queue(|simulator, device, queue| {
        let program = load(device, &simulator.suite());
        let out = device.alloc::<f64>(MemoryKind::Device, 5).unwrap();
        let args = Args::new()
            .with(1_u8)
            .with(2.5_f64)
            .with(3_u16)
            .with(out.ptr())
            .with(4_u8)
            .with(-5_i32);
        let kernel = program.kernel("mixed").unwrap();
        launch(queue, &kernel, Grid::new((2, 3), (4, 1, 2)).with_shared_memory(64), &args).unwrap();
        assert_eq!(contents(queue, &out), [1.0, 2.5, 3.0, 4.0, -5.0]);
        assert_eq!(simulator.ask("launches"), ["mixed on 0: [2, 3, 1] x [4, 1, 2], 64 shared"]);
        assert_eq!(kernel.optimal_team_size(0).unwrap(), 768);
    });
}

#[test]
fn kernels_and_globals_keep_their_program() {
    with_queue(|simulator, device, queue| {
        let program = load(device, &simulator.suite());
        let (kernel, counter) =
            (program.kernel("count").unwrap(), program.global::<i32>("counter").unwrap());
        program.unload().unwrap();
        launch(queue, &kernel, Grid::new(1, 1), &Args::new()).unwrap();
        drop(kernel);
        assert_eq!(contents(queue, &counter), [6]);
    });
}

#[test]
fn images_and_symbols_that_do_not_fit_are_errors() {
    with_queue(|simulator, device, _| {
        let suite = simulator.suite();
        assert_eq!(
            [&suite[..], &SUITE, b"BC\xc0\xdejunk", b"", &suite[..30]]
                .map(|image| device.accepts(image).unwrap_or(false)),
            [true, false, false, false, false]
        );
        // SAFETY: the image is well formed, and the driver refuses it.
        assert_mentions(
            &unsafe { device.load(&SUITE) }.unwrap_err(),
            &["olCreateProgram failed", "image is invalid"],
        );

        let program = load(device, &suite);
        assert_mentions(&program.kernel("counter").unwrap_err(), &["no kernel `counter`", "saxpy"]);
        assert!(matches!(program.global::<u8>("count"), Err(Error::NoSuchSymbol { .. })));
        assert!(matches!(program.kernel("a\0b"), Err(Error::NoSuchSymbol { .. })));
        assert_mentions(&program.global::<u64>("counter").unwrap_err(), &["4 bytes"]);
    });
}

#[test]
fn sizes_that_liboffload_would_pass_on_unchecked_are_refused() {
    with_queue(|simulator, device, queue| {
        let program = load(device, &simulator.suite());
        for (grid, reason) in [
            (Grid::new(0, 1), "at least 1"),
            (Grid::new(1, (32, 33)), "at most 1024 threads"),
            (Grid::new(1, (1, 1, 65)), "(1024, 1024, 64)"),
            (Grid::new((1, 65_536), 1), "65535"),
            (Grid::new(1, 1).with_shared_memory(1 << 20), "49152 bytes"),
        ] {
            assert_mentions(
                &launch(queue, &program.kernel("count").unwrap(), grid, &Args::new()).unwrap_err(),
                &[reason],
            );
        }
        let too_short = launch(
            queue,
            &program.kernel("increment").unwrap(),
            Grid::new(1, 1),
            &Args::new().with(0_u32),
        );
        assert_mentions(&too_short.unwrap_err(), &["arguments"]);
        assert!(simulator.ask("launches").is_empty());
    });
}

/// Launches `tests/kernels/openmp.c`, and returns the number of threads that the driver got.
fn launched_threads(simulator: &Simulator, flags: &[&str], grid: Grid) -> Result<String> {
    let (device, queue) = (device(), device().queue().unwrap());
    let clang = if simulator.rig == Rig::Offload23 { "-DCLANG=23" } else { "-DCLANG=22" };
    let kernel =
        load(&device, &simulator.rig.relabel(&compile(OPENMP_SOURCE, &[flags, &[clang]].concat())))
            .kernel("kernel")
            .unwrap();
    let out = device.alloc::<u64>(MemoryKind::Device, 8).unwrap();
    let mut words = [u64::MAX, out.addr().get()];
    if simulator.rig == Rig::Offload23 {
        words.reverse();
    }
    launch(&queue, &kernel, grid, &Args::new().with(words[0]).with(words[1]))?;
    Ok(simulator.ask("launches").remove(0).split(['[', ',']).nth(4).unwrap().to_owned())
}

#[test]
fn an_openmp_kernel_gets_exactly_its_team_size_or_an_error() {
    with_queue(|simulator, _, _| {
        let threads =
            |flags: &[&str], threads| launched_threads(simulator, flags, Grid::new(1, threads));
        for mode in ["-DMODE=1", "-DMODE=2", "-DMODE=3"] {
            assert_eq!(threads(&[mode], 96).unwrap(), "96", "{mode}");
            assert_eq!(threads(&[mode, "-DMAX_THREADS=32"], 32).unwrap(), "32", "{mode}");
            assert_mentions(
                &threads(&[mode, "-DMAX_THREADS=64"], 65).unwrap_err(),
                &["at most 64 threads"],
            );
        }
        assert_mentions(&threads(&["-DMODE=1"], 32).unwrap_err(), &["main warp of 32"]);
    });
}

#[test]
fn limits_from_the_environment_are_errors_and_not_silent_cuts() {
    Rig::Offload.run_with(
        "",
        &[("OMP_NUM_TEAMS", "4"), ("OMP_TEAMS_THREAD_LIMIT", "64")],
        |simulator| {
            assert_eq!(launched_threads(simulator, &[], Grid::new(4, 64)).unwrap(), "64");
            assert_mentions(
                &launched_threads(simulator, &[], Grid::new(5, 64)).unwrap_err(),
                &["OMP_NUM_TEAMS=4; unset"],
            );
            assert_mentions(
                &launched_threads(simulator, &[], Grid::new(4, 65)).unwrap_err(),
                &["OMP_TEAMS_THREAD_LIMIT=64; unset"],
            );
        },
    );
}

#[test]
fn arguments_are_checked_against_a_real_cubin() {
    for rig in crate::RELEASES {
        rig.run("compute-capability 90", |simulator| {
            let device = device();
            let queue = device.queue().unwrap();
            let program = load(&device, &gpu_images::read("nvcc13-sm_90.cubin"));
            let launch = |name, args: Args| {
                launch(&queue, &program.kernel(name).unwrap(), Grid::new(1, 1), &args)
            };
            let out = device.alloc::<f64>(MemoryKind::Device, 1).unwrap();
            let mixed = |start: Args| launch("mixed", start.with(3_i16).with(out.ptr()));
            assert_mentions(
                &mixed(Args::new().with(1).with(2.0)).unwrap_err(),
                &["`mixed`", "parameter 0 has 1 byte", "is an `i32`"],
            );
            let by_name = |args| launch("_Z13static_kernelPi", args);
            assert_mentions(
                &by_name(Args::new().with(out.ptr())).unwrap_err(),
                &["`int*`", "a pointer to `f64`"],
            );
            assert!(simulator.ask("launches").is_empty());

            mixed(Args::new().with([1_u8]).with(2.0)).unwrap();
            by_name(Args::new().with(DevicePtr::<[u32; 2]>::new(out.ptr().addr()))).unwrap();
            by_name(Args::new().with(out.ptr().addr().get())).unwrap();
            queue.wait().unwrap();
            assert_eq!(simulator.ask("launches").len(), 3);
        });
    }
}
