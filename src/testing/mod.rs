//! Testing your own strategies and tools, with no GPU and no LLVM.
//!
//! To compare strategies on a real program's allocations, see [`Trace`](crate::strategy::Trace).

mod conformance;
mod mock;

pub use conformance::{Conformance, Counterexample, assert_conforms};
pub use mock::{MockDevice, MockMemory};
