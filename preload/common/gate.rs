//! Keeping other threads off the devices while a launch is recorded.
//!
//! This is a read-write lock that gives way in the end. Two kernels may wait for each other, and a
//! program that would finish without us must finish with us. While a kernel runs, it gives way soon: that
//! kernel may be waiting for the work that is held back, and compute something else if it does not come.

use std::cell::Cell;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::LocalKey;
use std::time::{Duration, Instant};

use crate::lock::lock;

/// How long a thread waits for another.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    pub(crate) in_all: Duration,
    pub(crate) while_kernel_runs: Duration,
}

pub(crate) struct Gate {
    state: Mutex<State>,
    changed: Condvar,
    /// Held while waiting for a claim to end, so that each change wakes one thread and not hundreds.
    queue: Mutex<()>,
    patience: Patience,
    /// A runtime calls itself and its tools, and that must not wait again.
    is_inside: &'static LocalKey<Cell<bool>>,
}

#[derive(Default)]
struct State {
    passes: usize,
    /// The number of the claim that holds or is about to.
    claim: Option<u64>,
    /// When others stop waiting for it. `None` while it does nothing that could wait for them.
    expiry: Option<Instant>,
    claims: u64,
    waiting: usize,
    kernels: usize,
    /// Since when any of them has been running.
    kernels_since: Option<Instant>,
}

impl Gate {
    pub(crate) fn new(patience: Patience, is_inside: &'static LocalKey<Cell<bool>>) -> Self {
        Self {
            state: Mutex::default(),
            changed: Condvar::new(),
            queue: Mutex::default(),
            patience,
            is_inside,
        }
    }

    /// A gate like this one, which no thread is inside.
    pub(crate) fn fresh(&self) -> Self {
        Self::new(self.patience, self.is_inside)
    }

    /// Shares the devices. Returns `None` if this thread is inside already.
    pub(crate) fn pass(&self) -> Option<Pass<'_>> {
        if self.is_inside.replace(true) {
            return None;
        }
        let mut state = lock(&self.state);
        if state.claim.is_some() {
            drop(state);
            state = self.wait_out_claims(Instant::now());
        }
        state.passes += 1;
        Some(Pass(self))
    }

    /// Takes the devices for a thread that is not inside. Returns `None` if others do not leave in time.
    pub(crate) fn claim(&self) -> Option<Claim<'_>> {
        let arrival = Instant::now();
        let mut state = self.wait_out_claims(arrival);
        state.claims += 1;
        let (number, deadline) = (state.claims, self.deadline());
        (state.claim, state.expiry) = (Some(number), None);
        while state.passes > 0 {
            let until = self.sooner_if_kernel_runs(&state, arrival, deadline);
            if has_passed(until) {
                break;
            }
            state = self.wait(state, until);
        }
        let is_granted = state.passes == 0;
        (state.claim, state.expiry) = (is_granted.then_some(number), self.deadline());
        self.announce(&state);
        self.is_inside.set(is_granted);
        is_granted.then(|| Claim { gate: self, number })
    }

    /// Says that a thread inside is waiting for a kernel, until the result is dropped.
    pub(crate) fn kernel_runs(&self) -> KernelRun<'_> {
        let mut state = lock(&self.state);
        state.kernels += 1;
        state.kernels_since.get_or_insert_with(Instant::now);
        self.announce(&state);
        KernelRun(self)
    }

    fn wait_out_claims(&self, arrival: Instant) -> MutexGuard<'_, State> {
        let _first_in_line = lock(&self.queue);
        let mut state = lock(&self.state);
        while state.claim.is_some() {
            let until = state
                .expiry
                .and_then(|expiry| self.sooner_if_kernel_runs(&state, arrival, Some(expiry)));
            if has_passed(until) {
                // Its holder is still using the device.
                (state.claim, state.passes) = (None, state.passes + 1);
            } else {
                state = self.wait(state, until);
            }
        }
        state
    }

    /// When a thread stops waiting that would otherwise wait until `deadline`.
    fn sooner_if_kernel_runs(
        &self,
        state: &State,
        arrival: Instant,
        deadline: Option<Instant>,
    ) -> Option<Instant> {
        let held_since = state.kernels_since.map(|since| since.max(arrival));
        let limit = held_since.and_then(|since| since.checked_add(self.patience.while_kernel_runs));
        limit.into_iter().chain(deadline).min()
    }

    fn wait<'a>(
        &self,
        mut state: MutexGuard<'a, State>,
        until: Option<Instant>,
    ) -> MutexGuard<'a, State> {
        let limit =
            until.map_or(Duration::MAX, |until| until.saturating_duration_since(Instant::now()));
        state.waiting += 1;
        state = self.changed.wait_timeout(state, limit).unwrap_or_else(PoisonError::into_inner).0;
        state.waiting -= 1;
        state
    }

    /// Notifying is a system call, even if nobody waits.
    fn announce(&self, state: &State) {
        if state.waiting > 0 {
            self.changed.notify_all();
        }
    }

    fn deadline(&self) -> Option<Instant> {
        Instant::now().checked_add(self.patience.in_all)
    }

    fn leave(&self, claim: Option<u64>) {
        let mut state = lock(&self.state);
        if claim.is_some() && state.claim == claim {
            state.claim = None;
        } else {
            state.passes -= 1;
        }
        self.announce(&state);
        self.is_inside.set(false);
    }
}

fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| Instant::now() >= deadline)
}

pub(crate) struct Pass<'a>(&'a Gate);

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.0.leave(None);
    }
}

pub(crate) struct KernelRun<'a>(&'a Gate);

impl Drop for KernelRun<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.kernels -= 1;
        if state.kernels == 0 {
            state.kernels_since = None;
        }
    }
}

/// The devices for one thread, until another has waited too long. It is then a mere [`Pass`].
pub(crate) struct Claim<'a> {
    gate: &'a Gate,
    number: u64,
}

impl Claim<'_> {
    /// Does `work` with no other thread inside, however long it takes, unless one has got in already.
    pub(crate) fn undisturbed<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        self.set_expiry(None).then(|| {
            let result = work();
            self.set_expiry(self.gate.deadline());
            result
        })
    }

    fn set_expiry(&self, expiry: Option<Instant>) -> bool {
        let mut state = lock(&self.gate.state);
        let holds = state.claim == Some(self.number);
        if holds {
            state.expiry = expiry;
            self.gate.announce(&state);
        }
        holds
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.gate.leave(Some(self.number));
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });

    fn gate(in_all: Duration) -> Gate {
        Gate::new(Patience { in_all, while_kernel_runs: Duration::ZERO }, &IS_INSIDE)
    }

    fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| scope.spawn(work).join().unwrap())
    }

    #[test]
    fn a_claim_gives_up_on_a_thread_that_stays() {
        let gate = gate(Duration::from_millis(5));
        let pass = gate.pass();
        assert!(pass.is_some() && gate.pass().is_none());
        assert!(on_another_thread(|| gate.claim().is_none()));
        drop(pass);
        assert!(on_another_thread(|| gate.claim().is_some()));
    }

    #[test]
    fn a_claim_that_was_broken_knows_it_and_still_counts() {
        let gate = gate(Duration::from_millis(5));
        let claim = gate.claim().unwrap();
        assert!(on_another_thread(|| gate.pass().is_some()));
        assert_eq!(claim.undisturbed(|| ()), None);
        assert!(on_another_thread(|| gate.claim().is_none()));
        drop(claim);
        assert!(gate.claim().is_some());
    }

    #[test]
    fn nobody_is_held_back_while_a_kernel_runs() {
        let gate = gate(Duration::from_secs(3600));
        let (claim, _kernel) = (gate.claim().unwrap(), gate.kernel_runs());
        assert!(on_another_thread(|| gate.pass().is_some()));
        assert_eq!(claim.undisturbed(|| ()), None);
        assert!(on_another_thread(|| gate.claim().is_none()));
    }

    #[test]
    fn undisturbed_work_outlasts_all_patience() {
        let gate = gate(Duration::ZERO);
        let claim = gate.claim().unwrap();
        thread::scope(|scope| {
            let got_in = claim.undisturbed(|| {
                let other = scope.spawn(|| drop(gate.pass()));
                thread::sleep(Duration::from_millis(20));
                other.is_finished()
            });
            assert_eq!(got_in, Some(false));
        });
    }
}
