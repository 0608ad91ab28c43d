//! State inside the image: static variables, pointers into it, and rebuilt images.
//!
//! The recorded program stays loaded during these replays, so theirs is at another address.

use offload_rr::{Error, Place, Program};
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
    for (flags, has_names) in [(&[][..], true), (&["-s"], false)] {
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
fn state_beside_a_librarys_address_is_restored_and_the_address_is_not() {
    let (recorded, loaded) = record_and_keep_loaded(&STATE, three_times("call_imported"));
    let launch = recorded.launch(2);
    let [data] = launch.images()[0].data() else { panic!("only `calls` is unnamed data") };
    assert_eq!(
        (data.addr(), data.len()),
        (loaded.global::<u8>("imported").unwrap().addr().checked_add(8), 8)
    );
    recorded.assert_verifies(3);

    let mut replay = replay(&launch).unwrap();
    replay.restore().unwrap();
    replay
        .write(offload_rr::Location::Global { name: "imported".to_owned(), offset: 8 }, &[50_i64])
        .unwrap();
    run(&mut replay).unwrap();
    assert!(
        replay
            .verify()
            .unwrap()
            .differences()
            .iter()
            .any(|difference| matches!(difference.place(), Place::ImageData { .. }))
    );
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
    launch.set_image(STATE.clone()).unwrap();
    let mut replay = replay(&launch).unwrap();
    replay.restore().unwrap();
    run(&mut replay).unwrap();
    assert_eq!(
        replay.moved_pointers(),
        4,
        "the argument, the stored pointer, `cursor` and `operation`"
    );
}

#[test]
fn a_pointer_to_a_global_follows_it_into_a_rebuilt_image() {
    let (recorded, _loaded) = record_and_keep_loaded(&BASIC, |session| {
        session.launch("increment", (session.program.global::<i32>("g").unwrap(),));
    });
    let mut launch = recorded.launch(0);
    launch
        .set_image(compile(&format!("int padding[99] = {{1}};\n{BASIC_SOURCE}"), &["-O0"]))
        .unwrap();
    assert!(verify(&launch).unwrap().is_match());
}

#[test]
fn a_pointer_to_the_recorded_images_code_is_refused_with_a_rebuilt_one() {
    let (recorded, _loaded) = record_and_keep_loaded(&STATE, follow_pointers);
    let mut launch = recorded.launch(0);
    launch.set_image(compile(STATE_SOURCE, &["-O0"])).unwrap();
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
            .set_image(compile(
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
            .set_image(compile(
                "int g; static int runs; void increment(int *x) { *x += ++runs; }",
                flags,
            ))
            .unwrap();
        assert!(verify(&launch).unwrap().is_match());
    }
}
