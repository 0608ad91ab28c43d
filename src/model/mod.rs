//! The plain values that all other modules speak in: addresses and typed pointers, grids, and arguments.

mod addr;
mod bit_field;
mod data_type;
pub(crate) mod encoding;
mod fortran;
mod geometry;
mod half;
mod launch_attributes;
mod limits;
mod parameter;
mod parameters;
mod placement_step;
mod ptr;
mod queue_id;
mod signature;
mod structure;
mod value;

pub use addr::DeviceAddr;
pub(crate) use addr::{AddrRange, ExternalPointer};
pub(crate) use bit_field::BitField;
pub(crate) use data_type::{DataType, Layout, Leaf, Member};
pub(crate) use fortran::{Dimension, FortranParameter, FortranShape, Role};
pub use geometry::{Convention, Dim3, Geometry, Grid};
pub use half::{Bf16, F16};
pub use launch_attributes::LaunchAttributes;
pub(crate) use limits::Limits;
pub use parameter::Parameter;
pub(crate) use parameter::Passing;
pub(crate) use parameters::{MAX_ARGS, ParameterType, Parameters};
pub use placement_step::PlacementStep;
pub use ptr::DevicePtr;
pub use queue_id::QueueId;
pub(crate) use signature::{
    Abi, DeclaredParameter, DeclaredType, ElementType, GivenArguments, Signature,
};
pub use structure::Structure;
pub use value::{Value, ValueType};
