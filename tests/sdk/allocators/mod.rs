//! The conformance check and the traces of allocators that call a device.

mod caching;
mod designs;
mod planted;
mod pool;
mod recovery;
mod remapping;
mod settings;
mod traces;

use offload_rr::testing::Counterexample;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The first line of a check's failure, which says what is wrong.
#[track_caller]
fn fault_of(checked: std::result::Result<(), Counterexample>) -> String {
    checked.expect_err("the check finds a fault").to_string().lines().next().unwrap().to_owned()
}
