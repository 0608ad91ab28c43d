//! Running a command as a shell runs a job: in a process group of its own.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;

/// Only a test that has failed waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// A command with pipes for its output, and for which Ctrl-C is not ignored even if it is for the tests.
pub(crate) fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("env");
    command.arg("--default-signal").arg(program).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub(crate) fn offload_rr(args: &[&str]) -> Command {
    let mut command = command(env!("CARGO_BIN_EXE_offload-rr"));
    command.args(args);
    command
}

#[track_caller]
pub(crate) fn run(command: &mut Command) -> Ended {
    Job::start(command).wait()
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

pub(crate) struct Job {
    child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
    has_ended: bool,
}

impl Job {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let (stdout, stderr) = (lines(child.stdout.take()), lines(child.stderr.take()));
        Self { child, stdout, stderr, has_ended: false }
    }

    /// Waits for a line of standard error that starts so, and returns its rest.
    #[track_caller]
    pub(crate) fn wait_for_line(&self, start: &str) -> String {
        let mut skipped = String::new();
        while let Ok(line) = self.stderr.recv_timeout(PATIENCE) {
            match line.strip_prefix(start) {
                Some(rest) => return rest.trim().to_owned(),
                None => skipped += &line,
            }
        }
        panic!("no line starts with `{start}`:\n{skipped}");
    }

    pub(crate) fn id(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(self.id(), signal).unwrap();
    }

    pub(crate) fn signal_group(&self, signal: Signal) {
        kill_process_group(self.id(), signal).unwrap();
    }

    /// The state of each process of the group that has not ended, as `ps` shows it.
    pub(crate) fn states(&self) -> Vec<String> {
        let group = self.child.id().to_string();
        let state_of_member = |entry: fs::DirEntry| {
            let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
            let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').take(3).collect();
            (fields[2] == group && fields[0] != "Z").then(|| fields[0].to_owned())
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(state_of_member).collect()
    }

    /// Asserts that no process of the group stays behind, and that none has panicked.
    #[track_caller]
    pub(crate) fn wait(mut self) -> Ended {
        wait_until("the command ends", || self.child.try_wait().unwrap().is_some());
        wait_until("its other processes end", || self.states().is_empty());
        self.has_ended = true;
        let ended = Ended {
            status: self.child.wait().unwrap(),
            stdout: self.stdout.iter().collect(),
            stderr: self.stderr.iter().collect(),
        };
        assert!(!ended.stderr.contains("panicked"), "{ended:#?}");
        ended
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if !self.has_ended {
            kill_process_group(self.id(), Signal::KILL).ok();
        }
    }
}

fn lines(pipe: Option<impl Read + Send + 'static>) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut lines = pipe.into_iter().flat_map(|pipe| BufReader::new(pipe).lines());
        lines.try_for_each(|line| sender.send(line.unwrap() + "\n")).ok();
    });
    receiver
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ended {
    #[track_caller]
    pub(crate) fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.status.code(), Some(status), "{self:#?}");
        self
    }

    #[track_caller]
    pub(crate) fn dies_of(&self, signal: Signal) -> &Self {
        assert_eq!(self.status.signal(), Some(signal.as_raw()), "{self:#?}");
        self
    }

    /// Standard output, each line of which has to be JSON.
    pub(crate) fn json(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
