//! Kernels for the host that are written in Rust.

use std::mem::offset_of;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs, ptr};

use offload_rr::host_kernel::Thread;
use offload_rr::testing::{ReplayTest, assert_replays};
use offload_rr::worker::Isolation;
use offload_rr::{Dim3, Error, Grid, Launch, Result, Verification};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::session::{Recorded, record};

const STATICS: &str = include_str!("../kernels/statics.rs");

static DEBUG: LazyLock<Vec<u8>> = LazyLock::new(|| build(STATICS, &["-g"]));
static RELEASE: LazyLock<Vec<u8>> =
    LazyLock::new(|| build(STATICS, &["-g", "-O", "-Cmetadata=release"]));
static STRIPPED: LazyLock<Vec<u8>> = LazyLock::new(|| build(STATICS, &["-Cstrip=symbols"]));

fn build(source: &str, flags: &[&str]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("kernel.rs"), source).unwrap();
    let output = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()))
        .args(["--edition=2024", "--crate-type=cdylib", "kernel.rs"])
        .args(flags)
        .current_dir(&directory)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    fs::read(directory.path().join("libkernel.so")).unwrap()
}

fn record_launches(image: &[u8], kernels: &[&str]) -> Recorded {
    record(image, |session| {
        let x = session.recorder.upload(&[1_u32]).unwrap().named("x");
        for kernel in kernels {
            session.launch(kernel, (&x,));
        }
    })
}

/// Replays twice in a worker, and verifies the second run.
fn verify(launch: &Launch) -> Result<Verification> {
    let mut replay = Isolation::new().replay(launch)?;
    replay.repeat(2)?;
    replay.verify()
}

fn with_image(recorded: &Recorded, image: &[u8]) -> ReplayTest {
    let path = recorded.scratch.path().join("rebuilt.so");
    fs::write(&path, image).unwrap();
    ReplayTest::new(&recorded.path).image(path)
}

#[track_caller]
fn assert_is_refused(launch: &Launch, causes: &[&str]) {
    let error = verify(launch).unwrap_err();
    assert!(matches!(error, Error::Unrecorded { .. }), "{error}");
    assert_mentions(&error, causes);
}

#[test]
fn a_thread_is_laid_out_as_the_c_header_says() {
    let facts = [
        ("sizeof(orr_thread)", size_of::<Thread>()),
        ("_Alignof(orr_thread)", align_of::<Thread>()),
        ("offsetof(orr_thread, thread)", offset_of!(Thread, thread)),
        ("offsetof(orr_thread, team)", offset_of!(Thread, team)),
        ("offsetof(orr_thread, threads)", offset_of!(Thread, threads)),
        ("offsetof(orr_thread, teams)", offset_of!(Thread, teams)),
        ("offsetof(orr_thread, shared)", offset_of!(Thread, shared)),
        ("sizeof(orr_dim3)", size_of::<Dim3>()),
        ("offsetof(orr_dim3, x)", offset_of!(Dim3, x)),
        ("offsetof(orr_dim3, y)", offset_of!(Dim3, y)),
        ("offsetof(orr_dim3, z)", offset_of!(Dim3, z)),
    ];
    let assertions =
        facts.map(|(in_c, in_rust)| format!("_Static_assert({in_c} == {in_rust}, \"\");"));
    // This panics with the compiler's message if one of them fails.
    compile(
        &format!("#include <stddef.h>\n#include \"offload_rr.h\"\n{}", assertions.join("\n")),
        &[],
    );
}

#[test]
fn the_threads_of_a_grid_share_a_loop_between_them() {
    let thread = |team, thread| Thread {
        thread: Dim3 { x: thread, y: 0, z: 0 },
        team: Dim3 { x: team, y: 0, z: 0 },
        threads: 3.into(),
        teams: 2.into(),
        shared: ptr::null_mut(),
    };
    assert_eq!([thread(1, 1).index(), thread(1, 1).count()], [4, 6]);
    assert_eq!(thread(1, 1).share_of(17).collect::<Vec<_>>(), [4, 10, 16]);
    assert_eq!(thread(1, 1).share_of(4).count(), 0);
    let widest = Thread { threads: u32::MAX.into(), teams: u32::MAX.into(), ..thread(2, 0) };
    assert_eq!(widest.index(), 2 * u64::from(u32::MAX));
}

#[test]
fn a_kernel_that_prints_and_starts_threads_verifies_in_any_build() {
    let v0 = build(STATICS, &["-Csymbol-mangling-version=v0", "-Cpanic=abort"]);
    for image in [&*DEBUG, &*RELEASE, &v0] {
        let recorded = record_launches(image, &["chatter"; 3]);
        assert_replays(&recorded.path);
        recorded.assert_verifies(3);

        let launch = recorded.launch(2);
        let names: Vec<_> = launch.globals().iter().map(offload_rr::Global::name).collect();
        assert!(names.iter().any(|it| it.contains("CALLS")), "{names:?}");
        assert!(names.iter().all(|it| it.contains("6kernel")), "another crate's: {names:?}");
        assert_eq!(Isolation::new().replay(&launch).unwrap().notes(), [""; 0]);
    }
}

#[test]
fn a_rebuilt_image_gets_the_kernels_own_statics_and_is_judged_by_them() {
    let recorded = record_launches(&DEBUG, &["chatter"; 2]);
    with_image(&recorded, &RELEASE).assert();

    let mut launch = recorded.launch(1);
    launch.set_image(&build(STATICS, &["--cfg=other_step"])).unwrap();
    let verification = verify(&launch).unwrap();
    let [difference] = verification.differences() else { panic!("{verification}") };
    assert_mentions(difference.place(), &["CALLS"]);
}

#[test]
fn statics_with_one_path_are_told_apart_by_their_hashes() {
    let recorded = record_launches(&build(STATICS, &["--cfg=namesakes"]), &["count_twice"; 2]);
    with_image(&recorded, &build(STATICS, &["--cfg=namesakes", "--cfg=other_step"])).assert();
}

#[test]
fn a_stripped_image_verifies_unless_the_standard_library_has_state_in_use() {
    assert_replays(&record_launches(&STRIPPED, &["count"; 2]).path);

    let recorded = record_launches(&STRIPPED, &["chatter"; 2]);
    for index in 0..2 {
        assert_is_refused(
            &recorded.launch(index),
            &["stripped", "standard library", "keep its symbols"],
        );
    }
}

#[test]
fn a_static_that_owns_heap_memory_is_named_as_the_cause() {
    let image = build(STATICS, &["--cfg=heap"]);
    let recorded = record_launches(&image, &["append", "count"]);
    assert_is_refused(&recorded.launch(0), &["LOG", "the heap is not recorded"]);
    assert!(verify(&recorded.launch(1)).unwrap().is_match(), "`count` has no use for `LOG`");

    // A launch that would follow the stale pointer is warned of before it runs.
    let recorded = record_launches(&image, &["look_up"; 2]);
    let replay = Isolation::new().replay(&recorded.launch(1)).unwrap();
    assert_mentions(&replay.notes().concat(), &["TABLE", "the heap is not recorded"]);
}

#[test]
fn numbers_that_look_like_a_pointer_to_the_heap_still_verify() {
    assert_replays(&record_launches(&build(STATICS, &["--cfg=lookalike"]), &["tally"; 2]).path);
}

#[test]
fn a_panic_or_a_fault_names_the_kernels_line_and_not_the_standard_librarys() {
    // A panic that unwinds would not abort until it had reached the kernel's first line.
    for level in ["-Copt-level=0", "-Copt-level=3"] {
        let image = build(STATICS, &["-g", "-Cpanic=abort", level]);
        let recorded = record(&image, |session| {
            session.launch("fail", (session.recorder.upload(&[1_u32]).unwrap(), 0_u32));
        });
        for (how, mark, signal) in [(1_u32, "// panics", "SIGABRT"), (2, "// faults", "SIGSEGV")] {
            let mut replay = Isolation::new().replay(&recorded.launch(0)).unwrap();
            replay.set_arg(1, how).unwrap();
            let line = STATICS.lines().position(|it| it.ends_with(mark)).unwrap() + 1;
            assert_mentions(
                &replay.repeat(1).unwrap_err(),
                &[signal, &format!("in kernel.rs:{line}")],
            );
        }
    }
}

#[test]
fn a_kernel_without_the_standard_library_verifies_even_when_stripped() {
    for strip in ["-Cstrip=none", "-Cstrip=symbols"] {
        let image = build(include_str!("../kernels/no_std.rs"), &["-O", "-Cpanic=abort", strip]);
        let recorded = record(&image, |session| {
            let x = session.recorder.upload(&[0_u32]).unwrap().named("x");
            for _ in 0..2 {
                session.try_launch(&session.program, "count", Grid::new(1, 2), (&x,)).unwrap();
            }
        });
        assert_eq!(recorded.launch(1).values_after::<u32>("x").unwrap(), [2 + 4 + 6]);
        assert_replays(&recorded.path);
    }
}

#[test]
fn a_kernels_own_thread_local_is_pointed_out() {
    let source =
        "thread_local!(static N: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
        #[unsafe(no_mangle)] extern \"C\" fn count(x: &mut u32) { *x = N.replace(*x) }";
    let recorded = record_launches(&build(source, &[]), &["count"]);
    let replay = Isolation::new().replay(&recorded.launch(0)).unwrap();
    assert_mentions(&replay.notes().concat(), &["thread-local"]);
}
