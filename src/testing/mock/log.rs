//! What a mock device has been asked to do, and what its kernels are told.

use crate::model::{DeviceAddr, Grid, Parameters, Structure, Value};

/// One entry of a mock's [log](super::MockDevice::log). Lengths are in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MockCall {
    /// An ordinary allocation.
    Allocate {
        /// What was asked for.
        len: u64,
        /// Where it is, unless the call failed.
        granted: Option<DeviceAddr>,
    },
    /// The release of one.
    Free {
        /// Its address.
        addr: DeviceAddr,
        /// Its length.
        len: u64,
    },
    /// A mapping, of whole pages.
    VaMap {
        /// Where it should be.
        hint: Option<DeviceAddr>,
        /// What was asked for.
        len: u64,
        /// Where it is, unless the call failed.
        granted: Option<DeviceAddr>,
    },
    /// The release of one.
    VaUnmap {
        /// Its address.
        addr: DeviceAddr,
        /// Its length.
        len: u64,
    },
    /// A copy to the host.
    Read {
        /// The first byte that is read.
        addr: DeviceAddr,
        /// How many are.
        len: u64,
    },
    /// A copy from the host.
    Write {
        /// The first byte that is written.
        addr: DeviceAddr,
        /// How many are.
        len: u64,
    },
    /// A fill with a short pattern. One with a longer pattern shows as a write and copies.
    Fill {
        /// The first byte that is written.
        addr: DeviceAddr,
        /// How many are.
        len: u64,
    },
    /// A copy within the device.
    Copy {
        /// The first byte that is read.
        from: DeviceAddr,
        /// The first that is written.
        to: DeviceAddr,
        /// How many are.
        len: u64,
    },
    /// A kernel's launch.
    Launch {
        /// Its name.
        kernel: String,
        /// Its grid.
        grid: Grid,
    },
    /// The loading of an image.
    Load,
    /// The release of one.
    Unload,
}

/// A [`MockCall`] without its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CallKind {
    /// See [`MockCall::Allocate`].
    Allocate,
    /// See [`MockCall::Free`].
    Free,
    /// See [`MockCall::VaMap`].
    VaMap,
    /// See [`MockCall::VaUnmap`].
    VaUnmap,
    /// See [`MockCall::Read`].
    Read,
    /// See [`MockCall::Write`].
    Write,
    /// See [`MockCall::Fill`].
    Fill,
    /// See [`MockCall::Copy`].
    Copy,
    /// See [`MockCall::Launch`].
    Launch,
    /// See [`MockCall::Load`].
    Load,
    /// See [`MockCall::Unload`].
    Unload,
}

impl MockCall {
    /// What kind of call it is.
    pub fn kind(&self) -> CallKind {
        match self {
            Self::Allocate { .. } => CallKind::Allocate,
            Self::Free { .. } => CallKind::Free,
            Self::VaMap { .. } => CallKind::VaMap,
            Self::VaUnmap { .. } => CallKind::VaUnmap,
            Self::Read { .. } => CallKind::Read,
            Self::Write { .. } => CallKind::Write,
            Self::Fill { .. } => CallKind::Fill,
            Self::Copy { .. } => CallKind::Copy,
            Self::Launch { .. } => CallKind::Launch,
            Self::Load => CallKind::Load,
            Self::Unload => CallKind::Unload,
        }
    }
}

/// What a [kernel of the mock](super::MockDevice::kernel_with) was launched with.
#[derive(Debug)]
pub struct MockLaunch {
    pub(super) grid: Grid,
    pub(super) parameters: Parameters,
}

impl MockLaunch {
    /// Its teams, threads and shared memory.
    pub fn grid(&self) -> Grid {
        self.grid
    }

    /// The arguments.
    pub fn args(&self) -> &[Value] {
        self.parameters.values()
    }

    /// The argument at `index`, if that is a structure.
    pub fn structure_arg(&self, index: usize) -> Option<Structure> {
        self.parameters.structure(index)
    }
}
