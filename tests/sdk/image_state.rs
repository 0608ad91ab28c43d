//! State inside the image: static variables, pointers into it, and rebuilt images.
//!
//! The recorded program stays loaded during these replays, so theirs is at another address.

use std::process::Command;

use offload_rr::{Difference, Error, Program};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::{BASIC, BASIC_SOURCE, STATE, STATE_SOURCE, compile};
use offload_rr_test_support::session::{Recorded, Session, record, replay, run, verify};

fn record_and_keep_loaded(image: &[u8], body: impl FnOnce(&Session)) -> (Recorded, Program) {
    let mut program = None;
    let recorded = record(image, |session| {
        body(session);
        program = Some(session.program.clone());
    });
    (recorded, program.unwrap())
}

fn three_times(kernel: &str) -> impl FnOnce(&Session) {
    move |session| {
        let out = session.recorder.alloc::<i32>(1).unwrap();
        for _ in 0..3 {
            session.launch(kernel, (&out,));
        }
    }
}

#[test]
fn static_variables_are_restored_with_or_without_symbols() {
    for (flags, has_names) in [(&[][..], true), (&["-s"], false), (&["-Wl,-x"], false)] {
        let (recorded, _loaded) =
            record_and_keep_loaded(&compile(STATE_SOURCE, flags), three_times("count_calls"));
        assert_eq!(
            recorded.launch(0).globals().iter().any(|global| global.name().contains("calls")),
            has_names
        );
        recorded.assert_verifies(3);
    }
}

#[test]
fn static_variables_with_one_name_are_kept_apart() {
    let scratch = tempfile::tempdir().unwrap();
    let second = scratch.path().join("second.c");
    std::fs::write(&second, "static int n = 100; int next(void) { return n++; }").unwrap();
    let image = compile(
        "static int n; int next(void); void both(int *out) { *out = next() - 2 * n++; }",
        &[second.to_str().unwrap()],
    );
    let (recorded, _loaded) = record_and_keep_loaded(&image, three_times("both"));
    assert_eq!(
        recorded.launch(0).globals().iter().map(offload_rr::Global::name).collect::<Vec<_>>(),
        ["n", "n#2"]
    );
    recorded.assert_verifies(3);
}

#[test]
fn a_wrong_value_in_a_static_without_a_symbol_is_a_mismatch() {
    let source = r#"static volatile int n; __attribute__((visibility("hidden"))) int h; void set(int v) { n = v; h = v; }"#;
    for flag in ["-s", "-Wl,-x", "-fuse-ld=gold"] {
        if flag.ends_with("gold") && Command::new("ld.gold").arg("--version").output().is_err() {
            continue;
        }
        let recorded = record(&compile(source, &[flag]), |session| {
            assert!(session.launch("set", (1_i32,)).is_some());
        });
        let mut launch = recorded.launch(0);
        launch.set_args(&[2_i32.into()]).unwrap();
        assert_eq!(
            verify(&launch)
                .unwrap()
                .differences()
                .iter()
                .map(Difference::bytes_differing)
                .sum::<u64>(),
            2,
            "{flag}"
        );
    }
}

#[test]
fn a_stripped_image_without_pointers_moves_none() {
    let (recorded, _loaded) =
        record_and_keep_loaded(&compile(BASIC_SOURCE, &["-s"]), three_times("increment"));
    let mut replay = replay(&recorded.launch(0)).unwrap();
    replay.restore().unwrap();
    assert_eq!(replay.moved_pointers().total(), 0);
}

#[test]
fn a_rebuilt_image_cannot_stand_in_for_a_changed_static_without_a_symbol() {
    let source = "static volatile int n = 7; void read_it(int *out) { *out = n; } void change(int *out) { n++; }";
    let recorded = record(&compile(source, &["-s"]), |session| {
        three_times("read_it")(session);
        three_times("change")(session);
    });
    let rebuilt = |index| {
        let mut launch = recorded.launch(index);
        launch.set_image(&compile(source, &[])).unwrap();
        replay(&launch)
    };
    assert_mentions(&rebuilt(0).unwrap().notes().join(" "), &["static data without symbols"]);
    assert_mentions(&rebuilt(3).unwrap_err(), &["symbol was stripped", "record again"]);
}

#[test]
fn thread_local_variables_get_a_note() {
    let recorded = record(
        &compile("__thread int n; void count(int *out) { n++; }", &[]),
        three_times("count"),
    );
    assert_mentions(&replay(&recorded.launch(0)).unwrap().notes().join(" "), &["thread-local"]);
}

fn follow_pointers(session: &Session) {
    let values = session.program.global::<i32>("values").unwrap();
    let stored = session.recorder.upload(&[values.ptr().wrapping_add(1)]).unwrap();
    let out = session.recorder.alloc::<i32>(1).unwrap();
    for expected in [80, -40] {
        session.launch("follow", (&values, &stored, &out));
        assert_eq!(out.to_vec().unwrap(), [expected]);
    }
}

#[test]
fn pointers_into_the_image_follow_it() {
    let (recorded, _loaded) = record_and_keep_loaded(&STATE, follow_pointers);
    recorded.assert_verifies(2);

    let mut launch = recorded.launch(0);
    launch.set_image(&STATE).unwrap();
    let mut replay = replay(&launch).unwrap();
    replay.restore().unwrap();
    run(&mut replay).unwrap();
    assert_eq!(
        replay.moved_pointers().total(),
        5,
        "the argument, the stored pointer, `cursor`, `operation` and `table`"
    );
}

#[test]
fn a_pointer_to_a_global_follows_it_into_a_rebuilt_image() {
    let (recorded, _loaded) = record_and_keep_loaded(&BASIC, |session| {
        session.launch("increment", (session.program.global::<i32>("g").unwrap(),));
    });
    let mut launch = recorded.launch(0);
    launch
        .set_image(&compile(&format!("int padding[99] = {{1}};\n{BASIC_SOURCE}"), &["-O0"]))
        .unwrap();
    assert!(verify(&launch).unwrap().is_match());
}

#[test]
fn a_pointer_to_the_recorded_images_code_follows_its_name_or_is_refused() {
    let (recorded, _loaded) = record_and_keep_loaded(&STATE, follow_pointers);
    let mut launch = recorded.launch(0);
    launch.set_image(&compile(STATE_SOURCE, &["-O0"])).unwrap();
    assert!(verify(&launch).unwrap().is_match());
    launch.set_image(&compile(&STATE_SOURCE.replace("twice", "doubled"), &[])).unwrap();
    assert_mentions(&verify(&launch).unwrap_err(), &["`operation` starts with another value"]);
    launch.set_image(&compile(STATE_SOURCE, &["-s"])).unwrap();
    assert_mentions(
        &verify(&launch).unwrap_err(),
        &["function or constant of the recorded image", "record again"],
    );
}

#[test]
fn a_rebuilt_image_has_to_have_the_globals_that_matter() {
    let recorded = record(&BASIC, |session| {
        session.launch("nothing", ());
        session.launch("increment_global", ());
    });
    let with_image = |index, source: &str| {
        let mut launch = recorded.launch(index);
        launch
            .set_image(&compile(
                &format!("{source} void nothing(void) {{}} void increment_global(void) {{}}"),
                &[],
            ))
            .unwrap();
        replay(&launch)
    };
    assert_mentions(&with_image(0, "").unwrap().notes().join(" "), &["not restored", "`g`"]);
    assert_mentions(&with_image(1, "").unwrap_err(), &["changed the global `g`"]);
    assert!(
        matches!(with_image(0, "long g;"), Err(Error::BadImage { reason, .. }) if reason.contains("8 bytes"))
    );
}

#[test]
fn state_that_only_a_rebuilt_image_has_is_reset_between_repetitions() {
    let recorded = record(&BASIC, |session| {
        assert!(
            session.launch("increment", (session.recorder.alloc::<i32>(1).unwrap(),)).is_some()
        );
    });
    for flags in [&[][..], &["-s"]] {
        let mut launch = recorded.launch(0);
        launch
            .set_image(&compile(
                "int g; static int runs; void increment(int *x) { *x += ++runs; }",
                flags,
            ))
            .unwrap();
        assert!(verify(&launch).unwrap().is_match());
    }
}
