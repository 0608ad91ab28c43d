//! Telling a signal for the whole process group from one for this process alone.
//!
//! The system does not say which it was. So an idle `cat` stands in the group: if the signal has killed
//! that, it has reached the program too. A copy of this program would not do, as `pkill offload-rr`
//! would find it.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Resource, Rlimit, WaitId, WaitIdOptions};

/// An earlier death has nothing to do with a signal, and a `cat` that takes longer has been stopped.
const MOMENT: Duration = Duration::from_secs(1);

pub(super) struct Witness {
    /// Without one, every signal counts as one for this process alone.
    cat: Option<Cat>,
    /// What has killed earlier ones and when, if it has not been asked about yet.
    seen: Vec<(i32, Instant)>,
}

impl Witness {
    pub(super) fn start() -> Self {
        Self { cat: Cat::start(), seen: Vec::new() }
    }

    /// Whether the group has had a signal that this process has just had. Linux signals the younger first.
    pub(super) fn has_seen(&mut self, signal: i32) -> bool {
        let asked = Instant::now();
        if let Some(mut silent) = self.cat.take_if(|cat| !cat.answers()) {
            self.seen.extend(silent.end());
            self.cat = Cat::start();
        }
        self.seen.retain(|&(_, when)| asked.saturating_duration_since(when) < MOMENT);
        let position = self.seen.iter().position(|&(seen, _)| seen == signal);
        position.map(|position| self.seen.swap_remove(position)).is_some()
    }
}

/// It ends when its input does, and so at the latest with this process.
struct Cat {
    process: Child,
    line: UnixStream,
    time_of_death: Option<JoinHandle<Instant>>,
}

impl Cat {
    fn start() -> Option<Self> {
        let (line, its_end) = UnixStream::pair().ok()?;
        line.set_read_timeout(Some(MOMENT)).ok()?;
        let [input, output] = [its_end.try_clone().ok()?, its_end].map(OwnedFd::from);
        let process =
            Command::new("cat").stdin(input).stdout(output).stderr(Stdio::null()).spawn().ok()?;
        let pid = Pid::from_child(&process);
        let mut cat = Self { process, line, time_of_death: None };
        // `SIGQUIT` would make it dump core.
        process::prlimit(Some(pid), Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })
            .ok()?;
        let watch = move || {
            let until_dead =
                || process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
            rustix::io::retry_on_intr(until_dead).ok();
            Instant::now()
        };
        cat.time_of_death = Some(thread::Builder::new().spawn(watch).ok()?);
        Some(cat)
    }

    /// It cannot with a deadly signal pending.
    fn answers(&mut self) -> bool {
        self.line.write_all(b"?").and_then(|()| self.line.read_exact(&mut [0])).is_ok()
    }

    /// Kills it unless it is dead, and returns the signal that ended it, and when.
    fn end(&mut self) -> Option<(i32, Instant)> {
        self.process.kill().ok();
        let when = self.time_of_death.take().and_then(|watcher| watcher.join().ok());
        self.process.wait().ok()?.signal().zip(when)
    }
}

impl Drop for Cat {
    fn drop(&mut self) {
        self.end();
    }
}

#[cfg(test)]
mod tests {
    use rustix::process::Signal;

    use super::*;

    fn witness_after(signal: Signal) -> Witness {
        let witness = Witness::start();
        process::kill_process(Pid::from_child(&witness.cat.as_ref().unwrap().process), signal)
            .unwrap();
        witness
    }

    #[test]
    fn an_earlier_death_is_not_taken_for_this_signal() {
        let mut witness = witness_after(Signal::TERM);
        while !witness.cat.as_ref().unwrap().time_of_death.as_ref().unwrap().is_finished() {
            thread::yield_now();
        }
        thread::sleep(MOMENT);
        assert!(!witness.has_seen(Signal::TERM.as_raw()));
    }

    #[test]
    fn a_stopped_witness_is_replaced() {
        let mut witness = witness_after(Signal::STOP);
        assert!(!witness.has_seen(Signal::TERM.as_raw()));
        assert!(witness.cat.is_some());
    }
}
