//! Testing your own allocators, strategies, tools and kernels, with no GPU and no LLVM.
//!
//! To compare strategies on a real program's allocations, see [`Trace`](crate::strategy::Trace), and for allocators [`run_trace`].

mod allocators;
mod conformance;
mod mock;
mod replays;
mod shrinking;

pub use allocators::{AllocatorConformance, AllocatorUsage, assert_allocator_conforms, run_trace};
pub use conformance::{Conformance, Counterexample, assert_conforms};
pub use mock::{CallKind, Failure, LogEntry, MockCall, MockDevice, MockLaunch, MockMemory};
pub use replays::{ReplayTest, assert_replays};
