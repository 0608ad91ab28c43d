//! The commands that write files, when any one of their calls fails or is their last.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use offload_rr::tune::Ranking;
use offload_rr_test_support::{assert_mentions, files};
use rustix::process::Signal;

use crate::fault::{Calls, Fault, hits};
use crate::job::{self, Ended, wait_until};
use crate::scene::{
    DUMP, EXTRACT, Place, REPORT, SAVE_OUTPUT, Scene, TO_ARCHIVE, TO_LLVM, TO_NATIVE, TUNE, WRITING,
};

/// Runs a command with the fault at each of its calls in turn.
fn at_each_call(scene: &Scene, line: &str, fault: Fault, mut check: impl FnMut(&Ended, &Place)) {
    for call in 0.. {
        let (mut command, place) = scene.command(line);
        let ended = job::run(fault.at(call, Calls::Below(place.path()), &mut command));
        if hits(&ended).is_empty() {
            return assert!(call >= 1 && ended.status.success(), "{line}: {ended:#?}");
        }
        check(&ended, &place);
    }
}

fn undisturbed(scene: &Scene, line: &str) -> Place {
    let (mut command, place) = scene.command(line);
    job::run(&mut command).exits(0);
    place
}

/// Times differ from run to run, so the files of `tune` can only be read.
fn assert_is_readable_tuning(place: &Place) {
    for (path, content) in place.files() {
        match path.extension().unwrap().to_str().unwrap() {
            "json" => drop(files::read_json(&place.path().join(path))),
            "csv" => assert!(content.starts_with(b"launch,") && content.ends_with(b"\n")),
            other => assert_eq!(other, "lock"),
        }
    }
}

#[test]
fn whichever_write_fails_there_is_a_clear_error_and_no_file() {
    let scene = Scene::new();
    for line in [TO_NATIVE, TO_LLVM, SAVE_OUTPUT, REPORT] {
        for fault in [Fault::Full, Fault::Error] {
            at_each_call(&scene, line, fault, |ended, place| {
                assert_mentions(&ended.exits(2).stderr, &["error: ", "cannot ", fault.cause()]);
                assert_eq!(ended.stderr.contains("free some space"), fault == Fault::Full);
                assert!(place.files().is_empty() && place.temporary().is_empty(), "{ended:#?}");
                assert_eq!(fs::read_dir(place.path().join("out")).map_or(0, Iterator::count), 0);
            });
        }
    }
}

#[test]
fn a_failed_write_keeps_the_earlier_file() {
    let scene = Scene::new();
    for (line, name) in [(SAVE_OUTPUT, "run.2.replay_output"), (REPORT, "page.html")] {
        let (mut listing, place) = scene.command(line);
        let listed = job::run(Fault::List.at(0, Calls::Below(place.path()), &mut listing));
        let call = hits(&listed).iter().rposition(|call| call.starts_with("write")).unwrap();
        let mut earlier = fs::read(place.path().join(name)).unwrap();
        earlier.push(b'\n');
        fs::write(place.path().join(name), &earlier).unwrap();
        job::run(Fault::Full.at(call, Calls::Below(place.path()), &mut listing)).exits(2);
        assert_eq!(place.files(), [(name.into(), earlier)].into());
    }
}

#[test]
fn wherever_the_disk_fills_a_sweep_says_so_and_resumes() {
    let scene = Scene::new();
    at_each_call(&scene, TUNE, Fault::Full, |ended, place| {
        assert_mentions(&ended.exits(2).stderr, &[Fault::Full.cause(), "free some space"]);
        assert!(place.temporary().is_empty(), "{ended:#?}");
        assert_is_readable_tuning(place);
        job::run(scene.command(TUNE).0.current_dir(place.path())).exits(0);
        assert!(Ranking::read_all(place.path().join("out")).unwrap()[0].is_complete());
    });
}

#[test]
fn short_writes_lose_nothing() {
    let scene = Scene::new();
    for line in [TO_NATIVE, TO_LLVM, SAVE_OUTPUT, REPORT] {
        let (mut command, place) = scene.command(line);
        let ended = job::run(Fault::Short.at(0, Calls::Below(place.path()), &mut command));
        assert_eq!(hits(ended.exits(0)).len(), 1);
        assert!(place.files() == undisturbed(&scene, line).files(), "{line}");
    }
}

#[test]
fn a_limit_on_file_sizes_is_an_error_and_no_signal() {
    let scene = Scene::new();
    // The memory has more than 64 KiB, and the image, which a worker puts into a file, has less.
    let limits = [(TO_NATIVE, 64), (TO_LLVM, 64), (SAVE_OUTPUT, 64), (REPORT, 1), (TUNE, 0)];
    for (line, kibibytes) in limits {
        let (inner, place) = scene.command(line);
        let mut shell = job::command("bash");
        shell.args(["-c", &format!(r#"ulimit -f {kibibytes}; exec env "$@""#), "bash"]);
        let ended = job::run(shell.args(inner.get_args()).current_dir(place.path()));
        assert!(matches!(ended.status.code(), Some(2 | 3)), "{line}: {ended:#?}");
        assert_mentions(&ended.stderr, &["File too large"]);
        assert!(place.files().values().all(Vec::is_empty) && place.temporary().is_empty());
    }
}

#[test]
fn ctrl_c_at_any_call_leaves_all_or_nothing() {
    let scene = Scene::new();
    for line in WRITING {
        let whole = undisturbed(&scene, line).files();
        let mut has_left_nothing = false;
        at_each_call(&scene, line, Fault::Interrupt, |ended, place| {
            assert!(!ended.dies_of(Signal::INT).stderr.contains("error"), "{ended:#?}");
            assert!(place.temporary().is_empty(), "{line}: {ended:#?}");
            let files = place.files();
            has_left_nothing |= files.is_empty();
            if line == TUNE {
                assert_is_readable_tuning(place);
            } else {
                assert!(files.is_empty() || files == whole, "{line}: {ended:#?}");
            }
        });
        assert!(has_left_nothing, "{line}");
    }
}

#[test]
fn a_kill_at_any_call_leaves_nothing() {
    let scene = Scene::new();
    for line in [TO_NATIVE, TO_LLVM, TO_ARCHIVE, EXTRACT, SAVE_OUTPUT, REPORT, DUMP] {
        at_each_call(&scene, line, Fault::KILL, |_, place| {
            wait_until(line, || fs::read_dir(place.path()).unwrap().count() == 0);
        });
    }
    at_each_call(&scene, TUNE, Fault::KILL, |_, place| {
        wait_until(TUNE, || place.temporary().is_empty());
        assert_is_readable_tuning(place);
    });
}

#[test]
fn new_files_follow_the_umask_and_replaced_ones_keep_their_mode() {
    let (scene, mode) =
        (Scene::new(), |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777);
    for line in [TO_NATIVE, TO_ARCHIVE, SAVE_OUTPUT, REPORT, DUMP, TUNE] {
        let (place, ordinary) = (undisturbed(&scene, line), Path::new("ordinary"));
        fs::write(place.path().join(ordinary), "").unwrap();
        let ordinary = mode(&place.path().join(ordinary));
        assert!(files::walk(place.path()).iter().all(|path| mode(path) == ordinary), "{line}");
    }
    for (line, name) in [(REPORT, "page.html"), (DUMP, "data.npz")] {
        let place = undisturbed(&scene, line);
        let path = place.path().join(name);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        let earlier = path.metadata().unwrap().ino();
        job::run(scene.command(line).0.current_dir(place.path())).exits(0);
        assert_ne!(path.metadata().unwrap().ino(), earlier);
        assert_eq!((mode(&path), place.files().len()), (0o600, 1));
    }
}

#[test]
fn only_an_empty_file_or_one_of_the_same_kind_is_replaced() {
    let scene = Scene::new();
    let made = |line| undisturbed(&scene, line).files().into_values().next().unwrap();
    let (report, arrays, archive) = (made(REPORT), made(DUMP), made(TO_ARCHIVE));
    let mut other_zip = arrays.clone();
    let suffix = other_zip.windows(4).position(|it| it == b".npy").unwrap();
    other_zip[suffix..][..4].copy_from_slice(b".txt");
    let foreign = [&archive[..], &other_zip, b"<!DOCTYPE html><p>Notes</p>", b"int main() {}"];
    for (line, name, other) in [(REPORT, "page.html", &arrays), (DUMP, "data.npz", &report)] {
        let (mut command, place) = scene.command(line);
        let path = place.path().join(name);
        for content in foreign.into_iter().chain([&other[..]]) {
            fs::write(&path, content).unwrap();
            assert_mentions(&job::run(&mut command).exits(2).stderr, &["exists, and is not"]);
            assert!(fs::read(&path).unwrap() == content);
        }
        fs::write(&path, "").unwrap();
        job::run(&mut command).exits(0);
    }
}
