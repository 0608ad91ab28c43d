//! Putting what the mock has found into words.

use std::mem;

use super::races::{Race, Use};
use super::{MockDevice, State};

impl MockDevice {
    /// A line for each of these:
    ///
    /// - a race: two accesses to one byte from different queues, at least one a write, that neither an event nor a wait of the host's
    ///   orders. Both have to have run, in whichever order;
    /// - a fault: a kernel's access outside live memory, even if the kernel went on or a wait has reported it;
    /// - a kernel's failure that only a `Drop` has seen;
    /// - a call that broke a driver's rules, such as a release that does not match its acquisition;
    /// - a leak: an allocation, mapping, reservation, image or piece of physical memory that has not been released. What this crate
    ///   itself leaks because a release or a wait has failed does not count.
    ///
    /// Calls are named with their index in the [log](Self::log).
    pub fn problems(&self) -> Vec<String> {
        let mut problems = self.problems_besides_leaks();
        problems.extend(self.state().ledger.leaks());
        problems
    }

    /// The same less the leaks, for a test whose memory is still in use.
    pub fn problems_besides_leaks(&self) -> Vec<String> {
        let put_off = mem::take(&mut self.state().put_off);
        drop(put_off);
        let state = self.state();
        let faults = state.faults.iter();
        let unreported = state.unreported.kernel_failure();
        let mut problems = state.breaches.clone();
        problems.extend(state.races.races().map(|race| state.describe_race(race)));
        problems
            .extend(faults.map(|(entry, fault)| format!("fault: {} {fault}", state.name(*entry))));
        problems.extend(unreported.map(|failure| format!("no wait has reported this: {failure}")));
        problems
    }

    /// Checks that all has been released, and used rightly.
    ///
    /// # Panics
    /// If there are any [`problems`](Self::problems).
    #[track_caller]
    pub fn assert_clean(&self) {
        let problems = self.problems();
        assert!(problems.is_empty(), "the mock device is not clean:\n{}", problems.join("\n"));
    }
}

impl State {
    fn describe_race(&self, race: &Race) -> String {
        let [first, second] = race.uses.map(|Use { entry, is_write }| {
            format!("{} {}", self.name(entry), if is_write { "writes" } else { "reads" })
        });
        format!(
            "race on {}: {first} and {second}, and nothing orders the two; have one queue wait for an event of the other's",
            race.bytes
        )
    }

    fn name(&self, entry: usize) -> String {
        format!("#{entry} ({})", self.log[entry])
    }
}
