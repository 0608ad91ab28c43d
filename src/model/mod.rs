//! The plain values that all other modules speak in. Nothing here can fail or has side effects.

mod addr;
pub(crate) mod encoding;
mod geometry;
mod limits;
mod parameters;
mod placement_step;
mod ptr;
mod structure;
mod value;

pub use addr::DeviceAddr;
pub(crate) use addr::{AddrRange, ExternalPointer};
pub use geometry::{Convention, Dim3, Geometry, Grid};
pub(crate) use limits::Limits;
pub(crate) use parameters::{MAX_ARGS, ParameterType, Parameters};
pub use placement_step::PlacementStep;
pub use ptr::DevicePtr;
pub use structure::Structure;
pub use value::{Value, ValueType};
