//! Recordings as tar files, ours and `tar`'s.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::llvm::Fixture;
use offload_rr_test_support::session::Recorded;

use crate::command::{Finished, command, utf8};
use crate::replay::three_launches;

/// A working directory with the recording `app.rr`, and a `TMPDIR` of its own.
struct Desk(Recorded);

impl Desk {
    fn new() -> Self {
        let desk = Self(three_launches());
        fs::rename(&desk.0.path, desk.path("app.rr")).unwrap();
        fs::create_dir(desk.path("tmp")).unwrap();
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.scratch.path().join(name)
    }

    fn command(&self, subcommand: &str, path: &str, flags: &[&str]) -> Command {
        let mut command = command(subcommand, path, flags);
        command.current_dir(&self.0.scratch).env("TMPDIR", self.path("tmp"));
        command
    }

    #[track_caller]
    fn run(&self, subcommand: &str, path: &str, flags: &[&str]) -> Finished {
        let finished = Finished::of(&mut self.command(subcommand, path, flags));
        assert!(self.is_tidy(), "{finished:#?}");
        finished
    }

    fn is_tidy(&self) -> bool {
        fs::read_dir(self.path("tmp")).unwrap().count() == 0
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        Finished::of(Command::new("sh").args(["-ec", script]).current_dir(&self.0.scratch))
            .exits(0)
            .stdout
    }
}

#[test]
fn every_command_opens_an_archive_and_tar_unpacks_it_to_the_same_files() {
    let desk = Desk::new();
    fs::write(desk.path("app.rr/private notes"), "not for others").unwrap();
    for name in ["sent.tar", "sent.tar.zst"] {
        desk.run("convert", "app.rr", &[name]).exits(0);
        desk.run("convert", "app.rr", &[name]).fails(2, &["exists already"]);
        assert_eq!(
            desk.shell(&format!("rm -rf sent.rr; tar -xf {name}; diff -r app.rr sent.rr || true")),
            "Only in app.rr: private notes\n"
        );
    }
    let name = "sent.tar.zst";
    assert_mentions(&desk.run("inspect", name, &[]).exits(0).stdout, &["sent.tar.zst: 3 launches"]);
    assert_eq!(
        desk.run("replay", name, &["--verify", "--json", "--save-output"]).exits(0).each("verdict"),
        ["match"; 3]
    );
    desk.run("check", name, &[]).exits(0);
    desk.run("diff", name, &["app.rr"]).exits(0);
    desk.run("dump", name, &["--launch", "0", "y", "-o", "y.npy"]).exits(0);
    desk.run("tune", name, &["--launch", "0", "--num-threads", "4,8", "--repetitions", "1"])
        .exits(0);
    assert_eq!(
        desk.run("report", name, &["-o", "page.html", "--json"]).exits(0).json()[0]["tuned"][0],
        0
    );
    desk.run("report", name, &["-o", name]).fails(2, &["into the recording"]);
    desk.run("convert", name, &["one.tar", "--launch", "1"]).exits(0);
    assert_eq!(
        desk.run("replay", "one.tar", &["--verify", "--json"]).exits(0).each("kernel"),
        ["increment"]
    );
    assert!(["sent.tune", "sent.0.replay_output"].iter().all(|it| desk.path(it).exists()));
    desk.shell("ln -s '../private notes' app.rr/packs/000007.pack");
    desk.run("convert", "app.rr", &["linked.tar"]).fails(2, &["symbolic link"]);
    desk.run("convert", "app.rr", &["app.tar.gz"]).fails(2, &[".tar.zst"]);
}

#[test]
fn an_archive_opens_however_tar_has_made_it() {
    let desk = Desk::new();
    let long = "long".repeat(40);
    for script in [
        "tar -cf made.tar app.rr",
        "tar -C app.rr -cf made.tar .",
        "tar -Pcf made.tar $PWD/app.rr",
        "tar --zstd -cf made.tar app.rr",
        "tar -cf - app.rr | pzstd -q >made.tar",
        "tar --format=pax --pax-option=comment=made --sparse -cf made.tar app.rr",
        "tar -cf made.tar app.rr app.rr/recording.json && tar -rf made.tar app.rr/finished.json",
        "touch ._app.rr app.rr/launches/._000000.input.json && tar -cf made.tar ._app.rr app.rr",
        &format!("mkdir {long} && cp -r app.rr {long} && tar -cf made.tar {long}"),
    ] {
        desk.shell(&format!("{script} && cp made.tar download"));
        for name in ["made.tar", "download"] {
            assert_mentions(&desk.run("inspect", name, &[]).exits(0).stdout, &[": 3 launches\n"]);
        }
        desk.run("diff", "made.tar", &["app.rr"]).exits(0);
    }
}

#[test]
fn llvm_s_files_go_into_an_archive_without_their_neighbours() {
    let desk = Desk::new();
    fs::create_dir(desk.path("llvm")).unwrap();
    let _files = Fixture::new(22, "saxpy").as_llvm18(&desk.path("llvm"));
    fs::write(desk.path("llvm/notes"), "not for others").unwrap();
    for format in ["native", "llvm18"] {
        let name = format!("{format}.tar");
        desk.run("convert", "llvm", &[&name, "--to", format]).exits(0);
        assert_eq!(
            desk.run("inspect", &name, &["--json"]).exits(0).json()[0]["launches"][0]["format"],
            format
        );
        assert!(!desk.shell(&format!("tar -tf {name}")).contains("notes"));
    }
}

#[test]
fn a_bad_archive_is_refused_and_nothing_lands_outside() {
    let desk = Desk::new();
    desk.shell("tar -cf whole.tar app.rr && zstd -q whole.tar && echo text >note");
    for (script, reason) in [
        ("tar -P --transform 's,^,../../,' -cf bad.tar note", "leads out of it"),
        (
            "ln -s .. up && tar -cf bad.tar up && tar --transform 's,^,up/,' -rf bad.tar note",
            "symbolic link",
        ),
        ("mkfifo pipe && tar -cf bad.tar pipe", "special file"),
        ("head -c 3000 whole.tar >bad.tar", "bad.tar is damaged"),
        ("head -c 512 whole.tar >bad.tar", "ends too early"),
        ("head -c -4 whole.tar.zst >bad.tar", "no whole tar archive"),
        ("gzip <whole.tar >bad.tar", "plain or compressed with Zstandard"),
        (": >bad.tar", "ends too early"),
        ("tar -cf bad.tar note", "bad.tar is not a recording"),
        ("truncate -s 1G huge.json && tar --sparse -cf bad.tar huge.json", "the limit is"),
        ("truncate -s 8T huge.pack && tar --sparse -cf bad.tar huge.pack", "does not fit"),
    ] {
        desk.shell(script);
        desk.run("inspect", "bad.tar", &[]).fails(2, &[reason]);
    }
    assert_eq!(desk.shell("find . -name note"), "./note\n");
}

#[test]
fn what_is_unpacked_is_private_and_goes_even_if_the_command_is_killed() {
    use std::os::unix::fs::PermissionsExt;

    let desk = Desk::new();
    desk.run("convert", "app.rr", &["app.tar"]).exits(0);
    let mut replay = desk
        .command("replay", "app.tar", &["--repetitions", "4000000000"])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let wait_until = |condition: &dyn Fn() -> bool| {
        let start = Instant::now();
        while !condition() && start.elapsed() < Duration::from_secs(60) {
            std::thread::sleep(Duration::from_millis(2));
        }
    };
    let unpacked = || {
        fs::read_dir(desk.path("tmp"))
            .unwrap()
            .map(|it| it.unwrap().path())
            .find(|it| it.join("app.rr").exists())
    };
    wait_until(&|| unpacked().is_some());
    let mode = unpacked()
        .as_deref()
        .map(Path::metadata)
        .map(|it| it.unwrap().permissions().mode() & 0o777);
    replay.kill().and_then(|()| replay.wait()).unwrap();
    wait_until(&|| desk.is_tidy());
    assert!(mode == Some(0o700) && desk.is_tidy(), "{mode:?} in {}", utf8(&desk.path("tmp")));
}
