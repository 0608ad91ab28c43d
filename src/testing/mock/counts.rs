//! What the checks of allocators ask of the mock. They ask after each step, so nothing here copies the log.

use super::MockDevice;

impl MockDevice {
    /// The length of [`calls`](Self::calls).
    pub(in crate::testing) fn call_count(&self) -> usize {
        self.state().calls.len()
    }

    /// The length of the [log](Self::log).
    pub(in crate::testing) fn log_len(&self) -> usize {
        self.state().log.len()
    }

    /// The name of the call with this number, if it has been made.
    pub(in crate::testing) fn call_name(&self, number: usize) -> Option<&'static str> {
        self.state().calls.get(number).copied()
    }

    /// Whether this crate has leaked anything because a release or a wait has failed.
    pub(in crate::testing) fn has_abandoned_any(&self) -> bool {
        self.state().ledger.has_abandoned_any()
    }

    /// How often the host has waited for the device, a queue or an event.
    pub(in crate::testing) fn wait_count(&self) -> usize {
        let is_wait = |name: &&&str| matches!(**name, "synchronize" | "wait" | "wait_event");
        self.state().calls.iter().filter(is_wait).count()
    }
}
