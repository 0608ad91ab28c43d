//! What a parent and its worker say to each other.
//!
//! The worker opens with [`GREETING`]. The parent sends a [`Job`] and then [`Request`]s, and each
//! gets one `Result` in reply.

use serde::{Deserialize, Serialize};

use crate::model::{DeviceAddr, Geometry, Value};
use crate::placement::Steps;
use crate::recording::Origin;
use crate::verify::{Spot, Tolerance};

/// The version goes up with any change to these messages or to a type in them.
pub(super) const GREETING: &str = "offload-rr worker protocol 2";

/// The launch to replay. The worker reads it again, and applies what the user had supplied.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) origin: Origin,
    pub(super) device: String,
    pub(super) base: Option<DeviceAddr>,
    pub(super) args: Vec<Value>,
    /// Whether the payload is an image.
    pub(super) replaces_image: bool,
    pub(super) steps: Steps,
    /// Whether a worker in which the addresses are taken should say so, for another to be started.
    pub(super) insists_on_addresses: bool,
}

/// One for each step of a [`Replay`](crate::Replay).
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Load,
    Restore,
    Run,
    Verify,
    /// The bytes are the reply's payload.
    Read {
        at: Spot,
        len: usize,
    },
    /// The bytes are the payload.
    Write {
        at: Spot,
    },
    SetArg {
        index: usize,
        value: Value,
    },
    SetGeometry(Geometry),
    SetTolerances(Vec<Tolerance>),
}
