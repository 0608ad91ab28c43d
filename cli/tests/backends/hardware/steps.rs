//! Going on after a failed step, so that one run on a GPU tells all that it can.

use std::panic::{self, AssertUnwindSafe};
use std::thread;

use super::report;

/// The steps of one check that do not depend on each other. If any has failed, so does the check when this is dropped.
#[derive(Default)]
pub(super) struct Steps {
    failed: Vec<String>,
}

impl Steps {
    pub(super) fn run(&mut self, name: &str, step: impl FnOnce()) {
        if panic::catch_unwind(AssertUnwindSafe(step)).is_err() {
            report(format_args!("{name} FAILED"));
            self.failed.push(name.to_owned());
        }
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        assert!(
            self.failed.is_empty() || thread::panicking(),
            "these steps have failed: {:?}",
            self.failed
        );
    }
}

#[test]
fn a_failed_step_fails_the_check_after_the_others_have_run() {
    let mut has_gone_on = false;
    let check = panic::catch_unwind(AssertUnwindSafe(|| {
        let mut steps = Steps::default();
        steps.run("first", || panic!("as it should"));
        steps.run("second", || has_gone_on = true);
    }));
    assert!(check.is_err() && has_gone_on);
}
