//! What placement may do, and what it did.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::device::Residence;
use crate::model::{AddrRange, DeviceAddr, PlacementStep};

/// The steps that may be taken, in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Steps(Vec<PlacementStep>);

impl Steps {
    pub(super) fn only(steps: &[PlacementStep]) -> Self {
        Self(steps.to_vec())
    }

    pub(crate) fn require(&mut self, step: PlacementStep) {
        self.0 = vec![step];
    }

    pub(crate) fn forbid(&mut self, step: PlacementStep) {
        self.0.retain(|&other| other != step);
    }

    pub(crate) fn allowed(&self) -> &[PlacementStep] {
        &self.0
    }
}

impl Default for Steps {
    fn default() -> Self {
        Self(vec![PlacementStep::VaMap, PlacementStep::Heuristic, PlacementStep::Relocate])
    }
}

/// How one range of memory was obtained. It is released in the matching way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub(super) step: PlacementStep,
    pub(crate) residence: Residence,
    pub(super) asked: (DeviceAddr, u64),
    pub(super) granted: (DeviceAddr, u64),
    pub(super) padding: u64,
    pub(super) offset: i128,
    pub(super) failures: Vec<(PlacementStep, String)>,
}

impl Placement {
    /// The step that succeeded.
    pub fn step(&self) -> PlacementStep {
        self.step
    }

    /// The address and the number of bytes that were needed.
    pub fn asked(&self) -> (DeviceAddr, u64) {
        self.asked
    }

    pub(super) fn asked_range(&self) -> AddrRange {
        AddrRange::new(self.asked.0, self.asked.1).unwrap_or_default()
    }

    /// The address and the number of bytes that the device gave.
    pub fn granted(&self) -> (DeviceAddr, u64) {
        self.granted
    }

    /// The granted bytes that lie before the content. They are no part of a snapshot.
    pub fn padding(&self) -> u64 {
        self.padding
    }

    /// What is added to a recorded pointer into the range. It is 0 unless that was relocated.
    pub fn pointer_offset(&self) -> i128 {
        self.offset
    }

    /// Each step that was tried before, and why it failed.
    pub fn failures(&self) -> &[(PlacementStep, String)] {
        &self.failures
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (addr, len) = self.asked;
        write!(f, "{len} bytes at {addr} by {}", self.step)?;
        if self.offset != 0 {
            write!(f, ", with pointers moved by {:+}", self.offset)?;
        } else if self.padding > 0 {
            write!(f, ", after {} bytes of padding", self.padding)?;
        }
        self.failures.iter().try_for_each(|(step, reason)| write!(f, "; {step} failed: {reason}"))
    }
}
