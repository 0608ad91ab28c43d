//! `offload-rr check`

use std::fs;
use std::path::Path;

use offload_rr::DevicePtr;
use offload_rr_test_support::kernels::{BASIC, BASIC_SOURCE, compile};
use offload_rr_test_support::llvm::Fixture;
use offload_rr_test_support::session::{Recorded, record};
use offload_rr_test_support::{assert_mentions, files};

use crate::command::{Finished, command, utf8};

fn check(path: impl AsRef<Path>, flags: &[&str]) -> Finished {
    Finished::of(&mut command("check", path, flags))
}

#[track_caller]
fn assert_finds(finished: Finished, status: i32, verdict: &str, reasons: &[&str]) {
    let launch = finished.exits(status).json().pop().unwrap();
    assert_eq!(launch["verdict"], verdict, "{launch}");
    assert_mentions(&launch["findings"], reasons);
}

fn two_increments(image: &[u8]) -> Recorded {
    record(image, |session| {
        let x = session.recorder.upload(&[41_i32; 100]).unwrap();
        session.launch("increment", (&x,));
        session.launch("increment", (&x,));
    })
}

#[test]
fn a_whole_recording_passes_without_its_code_running() {
    let source = format!(
        r#"{BASIC_SOURCE}
        #include <stdlib.h>
        __attribute__((constructor)) static void trip(void) {{ if (getenv("TRIP")) abort(); }}"#
    );
    let recorded = two_increments(&compile(&source, &[]));
    let checked = Finished::of(command("check", &recorded.path, &[]).env("TRIP", "1")).exits(0);
    assert_eq!(
        checked.stdout,
        "launch 0 increment: whole, and will replay here\nlaunch 1 increment: whole, and will replay here\n"
    );
}

#[test]
fn a_damaged_chunk_is_found_even_in_an_output() {
    let recorded = two_increments(&BASIC);
    let last = files::read_json(&recorded.path.join("launches/000001.output.json"))["after"]
        .as_array()
        .unwrap()
        .last()
        .unwrap()["root"]["offset"]
        .as_u64();
    files::edit(&recorded.path.join("packs/000000.pack"), |pack| {
        pack[usize::try_from(last.unwrap()).unwrap()] ^= 1;
    });
    let checked = check(&recorded.path, &["--json"]);
    assert_eq!(checked.each("verdict"), ["ok", "damaged"]);
    assert_finds(checked, 2, "damaged", &["000000.pack", "does not match its hash"]);
}

#[test]
fn a_missing_library_is_named() {
    let libraries = tempfile::tempdir().unwrap();
    let library = libraries.path().join("libextra.so");
    fs::write(&library, compile("int extra;", &[])).unwrap();
    let directory = utf8(libraries.path());
    let recorded = two_increments(&compile(
        BASIC_SOURCE,
        &["-Wl,--no-as-needed", "-L", directory, "-lextra", &format!("-Wl,-rpath,{directory}")],
    ));
    check(&recorded.path, &[]).exits(0);
    fs::remove_file(library).unwrap();
    assert_finds(
        check(&recorded.path, &["--json"]),
        3,
        "unavailable",
        &["libextra.so", "LD_LIBRARY_PATH"],
    );
}

#[test]
fn a_device_has_to_be_there_fit_and_have_room() {
    let fixture = Fixture::new(22, "saxpy");
    let args = fixture.real_args();
    assert_finds(
        check(&fixture.directory, &["--json", "--device", "host"]),
        2,
        "incomplete",
        &["--args"],
    );
    assert_finds(
        check(&fixture.directory, &["--json", "--args", &args, "--device", "host"]),
        3,
        "unavailable",
        &["CUDA code, and host runs"],
    );
    assert_finds(
        check(&fixture.directory, &["--json", "--args", &args, "--device", "cuda:99"]),
        3,
        "unavailable",
        &["no device cuda:99"],
    );

    // Zeros take no space, so a small file can ask for a tebibyte.
    let recorded = record(&BASIC, |session| {
        _ = session.launch("nothing", (&session.recorder.alloc::<u8>(1).unwrap(),));
    });
    let launches = recorded.path.join("launches");
    files::forge(&launches.join("000000.output.json"), |output| {
        output["after"].as_array_mut().unwrap().last_mut().unwrap()["length"] =
            (1_u64 << 44).into();
    });
    files::forge(&launches.join("000000.input.json"), |input| {
        input["regions"][0]["before"]["length"] = (1_u64 << 44).into();
    });
    assert_finds(
        check(&recorded.path, &["--json"]),
        3,
        "unavailable",
        &["cannot take 17592186044416 bytes on host"],
    );
}

#[test]
fn pointers_to_memory_that_was_not_recorded_raise_a_doubt() {
    let recorded = record(&BASIC, |session| {
        let recorder = &session.recorder;
        let (kept, freed) = (recorder.alloc::<u8>(8).unwrap(), recorder.alloc::<u8>(4096).unwrap());
        let (good, stale) = (kept.ptr(), freed.ptr().wrapping_add(2048));
        let words = recorder.upload(&[good.addr().get(), 12345, 1 << 40]).unwrap().named("words");
        let pointers = recorder.upload(&[good, DevicePtr::null()]).unwrap().named("pointers");
        drop(freed);
        session.launch("nothing", (good,));
        words.write(1, &[stale.addr().get(); 2]).unwrap();
        pointers.write(1, &[stale]).unwrap();
        session.launch("nothing", (good, stale));
    });
    let checked = check(&recorded.path, &["--json"]);
    assert_eq!(checked.each("verdict"), ["ok", "doubtful"]);
    assert_finds(
        checked,
        0,
        "doubtful",
        &["argument 1, 0x", "`words`", "at offset 8", "1 more", "`pointers`", "not recorded"],
    );
}
