//! Telling a signal for the whole process group from one for this process alone.
//!
//! The system does not say which it was. So an idle `cat` stands in the group: if the signal has killed
//! that, it has reached the program too. A copy of this program would not do, as `pkill offload-rr`
//! would find it.

use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{self, Pid, Resource, Rlimit};

pub(super) struct Witness {
    /// Without one, every signal counts as one for this process alone.
    cat: Option<Cat>,
    /// What has killed earlier ones, and has not been asked about yet.
    seen: Vec<i32>,
}

impl Witness {
    pub(super) fn start() -> Self {
        Self { cat: Cat::start(), seen: Vec::new() }
    }

    /// Whether the group has had a signal that this process has just had. Linux signals the younger first.
    pub(super) fn has_seen(&mut self, signal: i32) -> bool {
        if let Some(mut dead) = self.cat.take_if(|cat| !cat.answers()) {
            self.seen.extend(dead.0.wait().ok().and_then(|status| status.signal()));
            self.cat = Cat::start();
        }
        let position = self.seen.iter().position(|&seen| seen == signal);
        position.map(|position| self.seen.swap_remove(position)).is_some()
    }
}

/// It ends when its input does, and so at the latest with this process.
struct Cat(Child);

impl Cat {
    fn start() -> Option<Self> {
        let mut command = Command::new("cat");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let cat = Self(command.spawn().ok()?);
        // `SIGQUIT` would make it dump core.
        let nothing = Rlimit { current: Some(0), maximum: Some(0) };
        process::prlimit(Some(Pid::from_child(&cat.0)), Resource::Core, nothing).ok()?;
        Some(cat)
    }

    /// It cannot with a deadly signal pending.
    fn answers(&mut self) -> bool {
        self.0.stdin.as_mut().is_some_and(|input| input.write_all(b"?").is_ok())
            && self.0.stdout.as_mut().is_some_and(|output| output.read_exact(&mut [0]).is_ok())
    }
}

impl Drop for Cat {
    fn drop(&mut self) {
        // It may have ended already.
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
