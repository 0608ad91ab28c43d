//! What a parent and its worker say to each other.
//!
//! The worker opens with [`GREETING`]. The parent sends a [`Job`] and then [`Request`]s, and each
//! gets one `Result` in reply.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::model::{DeviceAddr, Geometry, Parameters, encoding};
use crate::placement::Steps;
use crate::recording::{Launch, Origin, Recording, Region, Replacement};
use crate::replay::probe::Probe;
use crate::verify::{Resolved, Tolerance};

/// The version goes up with any change to these messages or to a type in them.
pub(super) const GREETING: &str = "offload-rr worker protocol 2";

/// What a worker is started for.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) launch: LaunchRef,
    pub(super) device: String,
    /// If there is one, the payload is its image.
    pub(super) replacement: Option<Replacement>,
    pub(super) steps: Steps,
    /// Whether a worker in which the addresses are taken should say so, for another to be started.
    pub(super) insists_on_addresses: bool,
}

/// Where a worker can read a launch again, with the base address and the arguments that the user has supplied.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct LaunchRef {
    origin: Origin,
    /// In the recording that the parent has opened, which may be that of a whole job.
    index: usize,
    base: Option<DeviceAddr>,
    parameters: Parameters,
}

impl LaunchRef {
    pub(super) fn to(launch: &Launch) -> Self {
        Self {
            origin: launch.origin.clone(),
            index: launch.index(),
            base: launch.regions().first().and_then(Region::addr),
            parameters: launch.parameters.clone(),
        }
    }

    /// `open` keeps the recording open for the next launch.
    pub(super) fn read(self, open: &mut Option<Recording>) -> Result<Launch> {
        let mut launch = Launch { index: self.index, ..self.origin.read(open)? };
        self.base.map(|base| launch.set_base(base)).transpose()?;
        launch.set_parameters(self.parameters);
        Ok(launch)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    /// The reply says whether the worker has moved on to this launch. If not, it ends.
    MoveTo(LaunchRef),
    Step(Step),
}

/// One for each step of a [`Replay`](crate::Replay).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Step {
    Load,
    Restore,
    /// Follows a restore. The byte is the poison.
    Probe(Probe, u8),
    /// The reply is the part of that probe which the last run has shown to be harmless.
    NarrowProbe,
    Run,
    /// Like `Run`.
    RunAndSave(#[serde(with = "encoding::path")] PathBuf),
    Verify,
    /// The bytes are the reply's payload.
    Read {
        at: Resolved,
        len: usize,
    },
    /// The bytes are the payload.
    Write {
        at: Resolved,
    },
    SetParameters(Parameters),
    SetGeometry(Geometry),
    SetTolerances(Vec<Tolerance>),
}
