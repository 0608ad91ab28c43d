//! Letting signals end a command only when that leaves nothing half-written.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use signal_hook::{flag, low_level};

use crate::print;

static HANDLERS: LazyLock<Handlers> = LazyLock::new(|| {
    let handlers = Handlers { is_free: Arc::new(true.into()), caught: Arc::default() };
    if let Err(error) = handlers.install() {
        print::diagnostic("warning", format_args!("Ctrl-C may leave a file behind: {error}"));
    }
    handlers
});

struct Handlers {
    /// Whether a signal may end the process at once.
    is_free: Arc<AtomicBool>,
    /// The last signal, or 0.
    caught: Arc<AtomicUsize>,
}

impl Handlers {
    fn install(&self) -> io::Result<()> {
        for signal in held_signals() {
            // In this order, a signal that meets the end of a hold is acted on by one of the two.
            flag::register_usize(signal, self.caught.clone(), signal.unsigned_abs() as usize)?;
            flag::register_conditional_default(signal, self.is_free.clone())?;
        }
        Ok(())
    }
}

fn held_signals() -> impl Iterator<Item = i32> {
    [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal))
}

/// Puts off Ctrl-C, `SIGTERM` and `SIGHUP`. If one has come, dropping this ends the process by it.
#[must_use = "signals are only put off until this is dropped"]
pub(crate) struct Hold {
    handlers: &'static Handlers,
    was_free: bool,
}

impl Hold {
    pub(crate) fn new() -> Self {
        Self { handlers: &HANDLERS, was_free: HANDLERS.is_free.swap(false, SeqCst) }
    }

    /// For work that is slow to give up: from now on, a signal that is repeated ends the process at once.
    pub(crate) fn unless_repeated() -> Self {
        let hold = Self::new();
        let watch = |mut signals: Signals| {
            let mut first = None;
            for signal in &mut signals {
                // `timeout` sends one signal twice: to the process, and to its group.
                if first.get_or_insert_with(Instant::now).elapsed() > Duration::from_millis(500) {
                    die_of(signal);
                }
            }
        };
        // Without it, the first signal still takes effect in the end.
        Signals::new(held_signals())
            .and_then(|signals| thread::Builder::new().spawn(move || watch(signals)))
            .ok();
        hold
    }

    /// Whether long work should be given up.
    pub(crate) fn is_interrupted(&self) -> bool {
        self.handlers.caught.load(SeqCst) != 0
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.was_free {
            self.handlers.is_free.store(true, SeqCst);
            if let Ok(signal @ 1..) = self.handlers.caught.load(SeqCst).try_into() {
                die_of(signal);
            }
        }
    }
}

/// Makes a file that outgrows `ulimit -f` an error like a full disk. A child starts as it would have.
pub(crate) fn survive_file_size_limit() {
    if !is_ignored(SIGXFSZ) {
        // Otherwise the signal still says what has happened.
        flag::register(SIGXFSZ, Arc::default()).ok();
    }
}

/// Whether a signal is ignored, as under `nohup`. A handler would undo that, for children too.
pub(crate) fn is_ignored(signal: i32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| (mask >> (signal - 1)) & 1 == 1)
}

/// Ends this process as the signal does without a handler.
pub(crate) fn die_of(signal: i32) -> ! {
    low_level::emulate_default_handler(signal).ok();
    low_level::exit(128 + signal)
}
