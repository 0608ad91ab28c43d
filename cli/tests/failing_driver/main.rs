//! The safe calls that queue work or release something, on a driver that fails once, twice or for ever, from each of its calls on.
//!
//! Work that could not be waited for runs afterwards. It must then find all of its memory: the simulator watches the
//! device's, and the [`quarantine`] watches the host's.
#![expect(
    unsafe_code,
    reason = "the tests have an allocator, and load and launch their own kernels"
)]

mod device;
mod ol;
mod quarantine;
mod replays;
mod unreported;

use offload_rr::Result;
use offload_rr_test_support::simulated::Simulator;

use quarantine::{IMAGE_LEN, POISON};

const DATA_LEN: usize = 4100;

/// The calls by which a driver reports a failure of queued work.
const WAITS: &str =
    "cuCtxSynchronize,cuStreamSynchronize,cuStreamQuery,hipDeviceSynchronize,hipStreamSynchronize";

fn data() -> Vec<u8> {
    vec![7; DATA_LEN]
}

/// The suite's kernels, in a file whose copies the quarantine counts.
fn image(simulator: &Simulator) -> Vec<u8> {
    let mut image = simulator.suite();
    assert!(image.len() < IMAGE_LEN);
    image.resize(IMAGE_LEN, 0);
    image
}

/// Runs calls under failures, and checks what they leave behind.
struct Trials<'a> {
    simulator: &'a Simulator,
    /// Waits for all devices, and for the queue that the calls share.
    synchronize: &'a dyn Fn() -> Result<()>,
    /// Reads a buffer that the calls write to, and that outlives them.
    read_target: &'a dyn Fn() -> Vec<u8>,
}

impl Trials<'_> {
    /// `prepare` runs while the driver works, and `call` gets its result. Also checks that no failure of a wait is lost.
    fn run<T>(&self, name: &str, prepare: impl Fn() -> T, call: impl Fn(T) -> Result<()>) {
        let calls = self.run_for_memory(name, &prepare, &call);
        for successes in 0..calls {
            let failure = format!("fail {WAITS} after {successes} with 999");
            let Some(was_reported) = self.try_once(name, &failure, prepare(), &call) else { break };
            assert!(was_reported, "{name} swallows `{failure}`");
        }
    }

    /// The same without that check, where one of LLVM's libraries makes a wait whose failure we never see, or one after
    /// all work has ended. Returns the number of calls of the driver.
    fn run_for_memory<T>(
        &self,
        name: &str,
        prepare: impl Fn() -> T,
        call: impl Fn(T) -> Result<()>,
    ) -> usize {
        self.simulator.ask("queries-wait; expect-leaks");
        // A leaked queue adds calls to each later wait for its device, so the number is taken before any failure.
        let calls = self.count_calls(prepare(), &call);
        assert!(calls > 0, "{name} does not call the driver");
        for repetition in ["1 times", "2 times", "for ever"] {
            for successes in 0..calls {
                let failure = format!("fail * after {successes} with 999 {repetition}");
                if self.try_once(name, &failure, prepare(), &call).is_none() {
                    break;
                }
            }
        }
        calls
    }

    /// Tells whether the call or the next wait has reported the failure, or `None` if the call makes too few of the driver's.
    fn try_once<T>(
        &self,
        name: &str,
        failure: &str,
        prepared: T,
        call: impl Fn(T) -> Result<()>,
    ) -> Option<bool> {
        let trial = format!("{name}, under `{failure}`");
        let mut was_reported = None;
        let is_sound = quarantine::leaves_freed_memory_alone(|| {
            self.simulator.ask(failure);
            let outcome = call(prepared);
            let has_failed = self.simulator.ask("unspent-failure").is_empty();
            let next_wait = (self.synchronize)();
            (self.synchronize)().expect(&trial);
            let reported = outcome.and(next_wait);
            if has_failed {
                was_reported = Some(reported.is_err());
            } else {
                reported.expect(&trial);
            }
        });
        assert!(is_sound, "freed memory was written: {trial}");
        assert!(!(self.read_target)().contains(&POISON), "freed memory was read: {trial}");
        was_reported
    }

    fn count_calls<T>(&self, prepared: T, call: impl Fn(T) -> Result<()>) -> usize {
        self.simulator.ask("calls");
        call(prepared).unwrap();
        self.simulator.ask("calls").len()
    }

    /// The same for a `call` that loads or unloads a program. Its image has to stay while the module does.
    fn run_with_images<T>(
        &self,
        name: &str,
        prepare: impl Fn() -> T,
        call: impl Fn(T) -> Result<()>,
    ) {
        let modules = || {
            let leaks = self.simulator.ask("report-leaks; leaks");
            leaks.iter().filter(|&it| it == "module").count().cast_signed()
        };
        let spare_images = quarantine::live_images() - modules();
        self.run_for_memory(name, prepare, |prepared| {
            let outcome = call(prepared);
            assert!(quarantine::live_images() - modules() >= spare_images, "an image was freed");
            outcome
        });
        self.simulator.ask("expect-leaks");
    }
}
