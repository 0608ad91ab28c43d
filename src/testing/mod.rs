//! Testing your own strategies, with no GPU and no LLVM.
//!
//! To compare strategies on a real program's allocations, see [`Trace`](crate::strategy::Trace).

mod conformance;

pub use conformance::{Conformance, Counterexample, assert_conforms};
