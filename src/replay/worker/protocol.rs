//! What a parent and its worker say to each other.
//!
//! The worker opens with [`GREETING`]. The parent sends a [`Job`] and then [`Request`]s, and each
//! gets one `Result` in reply.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::model::{DeviceAddr, Parameters, encoding};
use crate::placement::Steps;
use crate::recording::{Changes, Launch, Origin, Recording, Region, Resolved};
use crate::replay::experiment::{Conditions, GlobalResult};
use crate::verify::Tolerance;

/// The version goes up with any change to these messages or to a type in them.
pub(super) const GREETING: &str = "offload-rr worker protocol 4";

/// What a worker is started for. The payload is the supplied image, if there is one.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) launch: LaunchRef,
    pub(super) device: String,
    pub(super) steps: Steps,
    /// Whether a worker in which the addresses are taken should say so, for another to be started.
    pub(super) insists_on_addresses: bool,
}

/// Where a worker can read a launch again, with what the user has supplied or changed.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct LaunchRef {
    origin: Origin,
    /// In the recording that the parent has opened, which may be that of a whole job.
    index: usize,
    base: Option<DeviceAddr>,
    parameters: Parameters,
    changes: Changes,
}

impl LaunchRef {
    pub(super) fn to(launch: &Launch) -> Self {
        Self {
            origin: launch.origin.clone(),
            index: launch.index(),
            base: launch.regions().first().and_then(Region::addr),
            parameters: launch.recorded_parameters.clone(),
            changes: launch.changes.clone(),
        }
    }

    /// The supplied image, which is empty if there is none.
    pub(super) fn payload(launch: &Launch) -> Result<Vec<u8>> {
        match launch.changes.image {
            Some(_) => launch.images()[0].content().to_vec(),
            None => Ok(Vec::new()),
        }
    }

    /// `open` keeps the recording open for the next launch.
    pub(super) fn read(mut self, image: &[u8], open: &mut Option<Recording>) -> Result<Launch> {
        let mut launch = Launch { index: self.index, ..self.origin.read(open)? };
        if let Some(base) = self.base {
            launch.set_base(base)?;
        }
        launch.set_parameters(self.parameters);
        let supplied = self.changes.image.take();
        launch.changes = self.changes;
        if let Some(supplied) = supplied {
            launch.supply_image(image, supplied)?;
        }
        Ok(launch)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    /// The reply says whether the worker has moved on to this launch. If not, it ends. The payload is as for a [`Job`].
    MoveTo(LaunchRef),
    Step(Step),
}

/// One for each step of a [`Replay`](crate::Replay).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Step {
    /// With what is expected of the globals whose results the recording lacks.
    Load(Vec<GlobalResult>),
    Restore,
    SetConditions(Conditions),
    /// The payload is what earlier launches have left, in two parts that meet at this `boundary`.
    CarryIn {
        boundary: usize,
    },
    /// The reply has such a boundary and payload, and the recorded addresses that they are for.
    CarryOut {
        exact_bytes: u64,
    },
    Run,
    /// Like `Run`.
    RunAndSave(#[serde(with = "encoding::path")] PathBuf),
    Observe,
    GlobalResults,
    /// The bytes are the reply's payload.
    Read {
        at: Resolved,
        len: usize,
    },
    /// The bytes are the payload.
    Write {
        at: Resolved,
    },
    /// Other arguments or another geometry. The image stays.
    Change(Changes),
    SetTolerances(Vec<Tolerance>),
}
