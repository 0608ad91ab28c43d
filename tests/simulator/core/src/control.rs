//! What tests can set and ask.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::fmt::Display;
use std::fs::File;
use std::io::Write;

use crate::{CHANGED, Outcome, State, Status, state};

/// Holds commands that are applied at start-up.
pub(crate) const VARIABLE: &str = "OFFLOAD_RR_SIMULATOR";

/// When queued work runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Gate {
    /// Once somebody waits for it or asks about it, so that a missing wait shows every time.
    #[default]
    Lazy,
    /// Like `Lazy`, but no kernel runs.
    KernelsClosed,
    Closed,
    /// Before the call that queues it returns, on memory without guards.
    Immediate,
}

/// Which addresses a reservation can get by asking for them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hints {
    /// Only those below this.
    pub(crate) limit: usize,
    /// Only multiples of this, and each reservation takes up a whole number of them.
    pub(crate) unit: usize,
    /// Only those that have this much free room on both sides.
    pub(crate) margin: usize,
}

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a command of its own")]
pub(crate) struct Settings {
    pub(crate) devices: usize,
    /// That of each device.
    pub(crate) total_memory: usize,
    pub(crate) gate: Gate,
    pub(crate) hints: Hints,
    /// As in `sm_80`.
    pub(crate) capability: usize,
    pub(crate) amd_model: String,
    /// What any two events are apart, in place of the truth.
    pub(crate) event_milliseconds: Option<f32>,
    pub(crate) hides_local_variables: bool,
    pub(crate) allows_any_context: bool,
    pub(crate) queries_wait: bool,
    pub(crate) hides_variables: bool,
    pub(crate) has_virtual_memory: bool,
    pub(crate) maps_host_memory: bool,
    pub(crate) copies_across_mappings: bool,
    pub(crate) maps_fail: bool,
    pub(crate) hip_version: i32,
    pub(crate) tells_parameters: bool,
    pub(crate) assembles_all: bool,
    log: Option<File>,
    pub(crate) gives_exported_addresses: bool,
    pub(crate) next_allocation: Option<usize>,
    expects_leaks: bool,
    failure: Option<Failure>,
}

/// Calls that a test has asked to fail.
#[derive(Debug)]
struct Failure {
    /// Their calls are counted together. `*` stands for all.
    functions: Vec<String>,
    /// How many more calls succeed first.
    successes: usize,
    /// How many more fail after those.
    failures: usize,
    has_happened: bool,
    status: Status,
}

impl Failure {
    fn new(functions: &str, successes: &str, status: &str, failures: usize) -> Self {
        Self {
            functions: functions.split(',').map(str::to_owned).collect(),
            successes: successes.parse().unwrap(),
            failures,
            has_happened: false,
            status: status.parse().unwrap(),
        }
    }

    fn count_call(&mut self, name: &str) -> Outcome {
        let applies = self.functions.iter().any(|it| it == name || it == "*");
        if !applies || self.failures == 0 {
            return Ok(());
        }
        if self.successes > 0 {
            self.successes -= 1;
            return Ok(());
        }
        self.failures -= 1;
        self.has_happened = true;
        Err(self.status)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            devices: 1,
            total_memory: 4 << 30,
            gate: Gate::Lazy,
            hints: Hints { limit: usize::MAX, unit: 1, margin: 0 },
            capability: 80,
            amd_model: "gfx90a".to_owned(),
            event_milliseconds: None,
            hides_local_variables: false,
            allows_any_context: false,
            queries_wait: false,
            hides_variables: false,
            has_virtual_memory: true,
            maps_host_memory: true,
            copies_across_mappings: true,
            maps_fail: false,
            hip_version: 60_300_000,
            tells_parameters: true,
            assembles_all: false,
            log: None,
            gives_exported_addresses: false,
            next_allocation: None,
            expects_leaks: false,
            failure: None,
        }
    }
}

impl State {
    pub(crate) fn log(&self, what: &str, value: impl Display) {
        if let Some(mut log) = self.settings.log.as_ref() {
            log.write_all(format!("{what} {value}\n").as_bytes()).unwrap();
        }
    }
}

pub(crate) fn note_call(state: &mut State, name: &'static str) -> Outcome {
    state.log("call", name);
    if state.settings.gate != Gate::Immediate {
        state.calls.push(name);
    }
    state.settings.failure.as_mut().map_or(Ok(()), |failure| failure.count_call(name))
}

/// Applies commands that are separated by `;`, and returns the last one's answer.
pub(crate) fn apply(state: &mut State, commands: &str) -> String {
    let mut answer = Vec::new();
    for command in commands.split(';') {
        let settings = &mut state.settings;
        match command.split_whitespace().collect::<Vec<_>>()[..] {
            [] => {}
            ["devices", count] => settings.devices = count.parse().unwrap(),
            ["total-memory", bytes] => settings.total_memory = hex(bytes),
            ["gate", "lazy"] => settings.gate = Gate::Lazy,
            ["gate", "kernels-closed"] => settings.gate = Gate::KernelsClosed,
            ["gate", "closed"] => settings.gate = Gate::Closed,
            ["immediate"] => settings.gate = Gate::Immediate,
            ["ignore-hints"] => settings.hints.limit = 0,
            ["hints-below", addr] => settings.hints.limit = hex(addr),
            ["hint-unit", bytes] => settings.hints.unit = hex(bytes),
            ["hint-margin", bytes] => settings.hints.margin = hex(bytes),
            ["compute-capability", number] => settings.capability = number.parse().unwrap(),
            ["amd-model", name] => name.clone_into(&mut settings.amd_model),
            ["event-time", time] => settings.event_milliseconds = Some(time.parse().unwrap()),
            ["hide-local-variables"] => settings.hides_local_variables = true,
            ["assemble-all"] => settings.assembles_all = true,
            ["log", path] => {
                settings.log = Some(File::options().create(true).append(true).open(path).unwrap());
            }
            ["hide-parameters"] => settings.tells_parameters = false,
            ["exported-addresses"] => settings.gives_exported_addresses = true,
            ["any-context"] => settings.allows_any_context = true,
            ["queries-wait"] => settings.queries_wait = true,
            ["hide-variables"] => settings.hides_variables = true,
            ["no-host-mappings"] => settings.maps_host_memory = false,
            ["separate-mappings"] => settings.copies_across_mappings = false,
            ["failing-maps"] => settings.maps_fail = true,
            ["no-virtual-memory"] => settings.has_virtual_memory = false,
            ["hip-version", version] => settings.hip_version = version.parse().unwrap(),
            ["allocate-at", addr] => settings.next_allocation = Some(hex(addr)),
            ["fail", functions, "after", successes, "with", status, ref repetition @ ..] => {
                let failures = match repetition {
                    [] => 1,
                    [count, "times"] => count.parse().unwrap(),
                    ["for", "ever"] => usize::MAX,
                    _ => panic!("the simulator has no command `{command}`"),
                };
                settings.failure = Some(Failure::new(functions, successes, status, failures));
            }
            ["unspent-failure"] => {
                let unspent = settings.failure.take().filter(|it| !it.has_happened);
                answer = unspent.map(|it| it.functions.join(",")).into_iter().collect();
            }
            ["calls"] => answer = state.calls.drain(..).map(str::to_owned).collect(),
            ["launches"] => answer = state.launches.drain(..).collect(),
            ["pending"] => {
                answer = vec![
                    state
                        .streams
                        .values()
                        .map(crate::stream::Stream::pending)
                        .sum::<u64>()
                        .to_string(),
                ];
            }
            ["stack-size"] => {
                answer = state.limits.get(&0).iter().map(ToString::to_string).collect();
            }
            ["expect-leaks"] => settings.expects_leaks = true,
            ["report-leaks"] => settings.expects_leaks = false,
            ["leaks"] if settings.expects_leaks => {}
            ["leaks"] => answer = leaks(state),
            _ => panic!("the simulator has no command `{command}`"),
        }
    }
    answer.join("\n")
}

fn hex(number: &str) -> usize {
    usize::from_str_radix(number.trim_start_matches("0x"), 16).unwrap()
}

fn leaks(state: &State) -> Vec<String> {
    let (reservations, physical) = state.virtual_memory.counts();
    let counts = [
        ("context", state.retained.values().map(|&count| count as usize).sum()),
        ("memory", state.blocks.values().filter(|block| !block.is_global()).count()),
        ("reservation", reservations),
        ("physical", physical),
        ("stream", state.streams.values().filter(|stream| stream.is_users()).count()),
        ("event", state.events.len()),
        ("module", state.modules.len()),
    ];
    counts.into_iter().flat_map(|(what, count)| vec![what.to_owned(); count]).collect()
}

/// The body of `simulator_control`. The answer lasts until this thread's next call.
pub unsafe fn from_c(commands: *const c_char) -> *const c_char {
    thread_local!(static ANSWER: RefCell<CString> = RefCell::default());
    // SAFETY: the caller passes a C string.
    let answer = apply(&mut state(), &unsafe { CStr::from_ptr(commands) }.to_string_lossy());
    CHANGED.notify_all();
    ANSWER.with_borrow_mut(|kept| {
        *kept = CString::new(answer).unwrap();
        kept.as_ptr()
    })
}
