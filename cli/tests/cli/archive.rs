//! Recordings as tar files, ours and `tar`'s.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use offload_rr::Recording;
use offload_rr::archive::Unpacked;
use offload_rr_test_support::kernels::BASIC;
use offload_rr_test_support::llvm::Fixture;
use offload_rr_test_support::session::{Recorded, record};
use offload_rr_test_support::{assert_mentions, files};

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
    for name in ["sent.tar", "sent.tar.gz", "sent.tar.zst"] {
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
    desk.run("convert", "app.rr", &["app.tar.xz"]).fails(2, &[".tar.zst"]);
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
        "tar -czf made.tar app.rr",
        "tar --format=v7 -czf made.tar app.rr",
        "tar -czf - app.rr | dd of=made.tar bs=10240 conv=sync iflag=fullblock status=none",
        "tar -cf - app.rr | split -b 3000 --filter gzip >made.tar",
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
        ("gzip <whole.tar | head -c -4 >bad.tar", "no whole tar archive"),
        ("{ gzip <whole.tar | head -c -8; echo 1234567; } >bad.tar", "checksum"),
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

#[test]
fn what_is_whole_but_not_read_is_named_and_not_called_damaged() {
    let desk = Desk::new();
    // These are the first bytes that each tool writes.
    for (script, name) in [
        (r"printf '\3757zXZ\0\0\4'", "xz"),
        ("printf 'BZh91AY&SY'", "bzip2"),
        (r"printf 'PK\3\4\n\0'", "zip"),
        ("gzip <app.rr/recording.json", "no tar archive"),
        ("tar -czf - app.rr | gzip", "no tar archive"),
    ] {
        desk.shell(&format!("{script} >sent.tar; cp sent.tar download"));
        for path in ["sent.tar", "download"] {
            let refused = desk.run("inspect", path, &[]).exits(2);
            assert!(
                refused.stderr.contains(name) && !refused.stderr.contains("damaged"),
                "{refused:#?}"
            );
        }
    }

    files::copy(&files::in_repository("tests/fixtures/llvm/llvm23/pointers"), &desk.path("fork"));
    let descriptor = desk.path("fork/16273268302991500378_17287102739473824491.json");
    let output = descriptor.with_extension("record_output");
    let len = output.metadata().unwrap().len().to_le_bytes();
    for magic in [b"OMPRRDF1", b"OMPRRDZ1"] {
        fs::write(&output, [*magic, len, len].as_flattened()).unwrap();
        for (subcommand, path) in
            [("check", "fork"), ("replay", utf8(&descriptor)), ("inspect", utf8(&output))]
        {
            let refused = desk.run(subcommand, path, &[]).exits(2);
            assert!(
                refused.stderr.contains("FastRR") && !refused.stderr.contains("damaged"),
                "{refused:#?}"
            );
        }
    }
}

#[test]
fn an_archive_holds_nothing_of_a_launch_that_is_not_listed() {
    const SECRET: &str = "only one launch has this";
    // The first is how earlier releases withdrew a launch. In the second, the recorder has died before it could publish one.
    for is_withdrawn in [true, false] {
        let desk = Desk(record(&BASIC, |session| {
            let used = session.recorder.upload(&vec![1_i32; 50_000]).unwrap();
            session.launch("increment", (&used,));
            let secret = session.recorder.upload(SECRET.as_bytes()).unwrap().named("patients");
            session.launch("increment", (&used,));
            drop(secret);
            if is_withdrawn {
                session.launch("increment", (&used,));
            }
        }));
        fs::create_dir(desk.path("tmp")).unwrap();
        let path = utf8(&desk.0.path);
        if is_withdrawn {
            let finished = desk.0.path.join("finished.json");
            files::forge(&finished, |it| it["withdrawn"] = serde_json::json!([1]));
        } else {
            desk.shell(&format!("cd {path} && rm finished.json launches/000001.*"));
        }
        desk.shell(&format!("grep -rq '{SECRET}' {path}"));
        desk.run("convert", path, &["sent.tar"]).exits(0);
        assert_eq!(
            desk.shell(&format!("grep -ac -e '{SECRET}' -e patients sent.tar || true")),
            "0\n"
        );

        desk.run("check", "sent.tar", &[]).exits(0);
        let verdicts = desk.run("replay", "sent.tar", &["--verify", "--json"]).each("verdict");
        assert_eq!(verdicts, vec!["match"; 1 + usize::from(is_withdrawn)]);
        let sent = Unpacked::open(desk.path("sent.tar")).unwrap();
        let trace = Recording::open(path).unwrap().trace().unwrap();
        assert_eq!(sent.recording().trace().unwrap().steps(), trace.steps());
    }
}
