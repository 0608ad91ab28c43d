//! Each safe call on a driver that fails once, twice or for ever, from each of its calls on.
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
mod unreported;

use offload_rr::Result;
use offload_rr_test_support::simulated::Simulator;

use quarantine::{DATA_LEN, IMAGE_LEN, POISON};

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
    /// `prepare` runs while the driver works, and `call` gets its result.
    fn run<T>(&self, name: &str, prepare: impl Fn() -> T, call: impl Fn(T) -> Result<()>) {
        self.simulator.ask("queries-wait; expect-leaks");
        // A leaked queue adds calls to each later wait for its device, so the number is taken before any failure.
        let calls = self.count_calls(prepare(), &call);
        assert!(calls > 0, "{name} does not call the driver");
        for repetition in ["1 times", "2 times", "for ever"] {
            for successes in 0..calls {
                let failure = format!("fail * after {successes} with 999 {repetition}");
                let prepared = prepare();
                self.simulator.ask(&failure);
                let outcome = call(prepared);
                if !self.simulator.ask("unspent-failure").is_empty() {
                    // Only the first run has had something to set up.
                    outcome.unwrap();
                    break;
                }
                self.check_aftermath(&format!("{name}, under `{failure}`"));
            }
        }
    }

    fn count_calls<T>(&self, prepared: T, call: impl Fn(T) -> Result<()>) -> usize {
        self.simulator.ask("calls");
        call(prepared).unwrap();
        self.simulator.ask("calls").len()
    }

    fn check_aftermath(&self, trial: &str) {
        // The first wait may report what a drop has seen.
        (self.synchronize)().or_else(|_| (self.synchronize)()).expect(trial);
        assert!(quarantine::freed_data_is_untouched(), "freed memory was written: {trial}");
        assert!(!(self.read_target)().contains(&POISON), "freed memory was read: {trial}");
    }

    /// The same for a `call` that gives up a program which `prepare` has loaded. Its image has to stay while the module does.
    fn run_unloading<T>(&self, prepare: impl Fn() -> T, call: impl Fn(T)) {
        let modules = || {
            let leaks = self.simulator.ask("report-leaks; leaks");
            leaks.iter().filter(|&it| it == "module").count().cast_signed()
        };
        let spare_images = quarantine::live_images() - modules();
        self.run("unloading", prepare, |prepared| {
            call(prepared);
            assert!(quarantine::live_images() - modules() >= spare_images, "an image was freed");
            Ok(())
        });
        self.simulator.ask("expect-leaks");
    }
}
