//! What a parent and its worker say to each other.
//!
//! The worker opens with [`GREETING`]. The parent sends a [`Job`] and then [`Request`]s, and each
//! gets one `Result` in reply.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::model::{DeviceAddr, Parameters, encoding};
use crate::placement::Steps;
use crate::recording::{Changes, Content, Image, Launch, Origin, Recording, Region, Resolved};
use crate::replay::experiment::{Conditions, GlobalResult};
use crate::support::bytes::to_usize;
use crate::verify::Tolerance;

/// The version goes up with any change to these messages or to a type in them.
pub(super) const GREETING: &str = "offload-rr worker protocol 5";

/// What a worker is started for. The payload is [the images](LaunchRef::payload) that the recording does not have.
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
    /// The length of the compiled image, if the recorded one is bitcode.
    compiled_len: Option<u64>,
}

impl LaunchRef {
    pub(super) fn to(launch: &Launch) -> Self {
        Self {
            origin: launch.origin.clone(),
            index: launch.index(),
            base: launch.regions().first().and_then(Region::addr),
            parameters: launch.recorded_parameters.clone(),
            changes: launch.changes.clone(),
            compiled_len: compiled_image(launch).map(Content::len),
        }
    }

    /// The image that was compiled from recorded bitcode, and then the supplied one, as far as there are any.
    pub(super) fn payload(launch: &Launch) -> Result<Vec<u8>> {
        let mut images = compiled_image(launch).map_or(Ok(Vec::new()), Content::to_vec)?;
        if launch.changes.image.is_some() {
            images.extend(launch.images()[0].content().to_vec()?);
        }
        Ok(images)
    }

    /// `open` keeps the recording open for the next launch.
    pub(super) fn read(mut self, payload: &[u8], open: &mut Option<Recording>) -> Result<Launch> {
        let mut launch = Launch { index: self.index, ..self.origin.read(open)? };
        if let Some(base) = self.base {
            launch.set_base(base)?;
        }
        launch.set_parameters(self.parameters);
        let (compiled, image) = payload.split_at(self.compiled_len.map_or(0, to_usize));
        if let Some(recorded) = launch.recorded_images.first_mut().filter(|_| !compiled.is_empty())
        {
            recorded.set_compiled(compiled);
        }
        let supplied = self.changes.image.take();
        launch.changes = self.changes;
        if let Some(supplied) = supplied {
            launch.supply_image(image, supplied)?;
        }
        Ok(launch)
    }
}

fn compiled_image(launch: &Launch) -> Option<&Content> {
    launch.recorded_images.first().filter(|image| image.bitcode.is_some()).map(Image::content)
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
    EvictInput,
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
