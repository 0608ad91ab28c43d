//! Testing your own strategies, tools and kernels, with no GPU and no LLVM.
//!
//! To compare strategies on a real program's allocations, see [`Trace`](crate::strategy::Trace).

mod conformance;
mod mock;
mod replays;
mod shrinking;

pub use conformance::{Conformance, Counterexample, assert_conforms};
pub use mock::{CallKind, Failure, LogEntry, MockCall, MockDevice, MockLaunch, MockMemory};
pub use replays::{ReplayTest, assert_replays};
