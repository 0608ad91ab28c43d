//! The ways to obtain memory at an address.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A way of getting memory for a range of addresses. A replay tries them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PlacementStep {
    /// Map the addresses themselves.
    VaMap,
    /// Make an ordinary allocation, and use it if it covers the addresses.
    Heuristic,
    /// Make an ordinary allocation elsewhere, and move the pointers there.
    Relocate,
}

impl fmt::Display for PlacementStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::VaMap => "VA map",
            Self::Heuristic => "heuristic",
            Self::Relocate => "relocation",
        })
    }
}
