//! What a mock device has been asked to do, and what its kernels are told.

use std::fmt;

use crate::model::{DeviceAddr, Grid, Parameters, QueueId, Structure, Value};

/// A call of a mock's, and the queue that it was for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogEntry {
    /// What was called.
    pub call: MockCall,
    /// It is `None` for a call of the device's own, such as an allocation or [`Buffer::write`](crate::Buffer::write).
    pub queue: Option<QueueId>,
}

impl fmt::Display for LogEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.call)?;
        self.queue.map_or(Ok(()), |queue| write!(f, " on {queue}"))
    }
}

/// One call in a mock's [log](super::MockDevice::log). Lengths are in bytes.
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
    /// A mapping of whole pages, by itself or in a reservation.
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
    /// A reservation of addresses.
    Reserve {
        /// Where it should be.
        hint: Option<DeviceAddr>,
        /// What was asked for.
        len: u64,
        /// Where it is, unless the call failed.
        granted: Option<DeviceAddr>,
    },
    /// The release of one.
    Unreserve {
        /// Its address.
        addr: DeviceAddr,
        /// Its length.
        len: u64,
    },
    /// The taking of physical memory.
    CreatePhysical {
        /// What was asked for.
        len: u64,
    },
    /// The release of some.
    ReleasePhysical {
        /// Its length.
        len: u64,
    },
    /// An event, at the end of a queue's work.
    Event,
    /// A queue's wait for an event.
    WaitFor {
        /// The index of that event in the log.
        event: usize,
    },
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
    /// See [`MockCall::Reserve`].
    Reserve,
    /// See [`MockCall::Unreserve`].
    Unreserve,
    /// See [`MockCall::CreatePhysical`].
    CreatePhysical,
    /// See [`MockCall::ReleasePhysical`].
    ReleasePhysical,
    /// See [`MockCall::Event`].
    Event,
    /// See [`MockCall::WaitFor`].
    WaitFor,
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
            Self::Reserve { .. } => CallKind::Reserve,
            Self::Unreserve { .. } => CallKind::Unreserve,
            Self::CreatePhysical { .. } => CallKind::CreatePhysical,
            Self::ReleasePhysical { .. } => CallKind::ReleasePhysical,
            Self::Event => CallKind::Event,
            Self::WaitFor { .. } => CallKind::WaitFor,
        }
    }

    /// The bytes that it asks for, if it asks for any.
    pub(super) fn requested(&self) -> Option<u64> {
        match *self {
            Self::Allocate { len, .. }
            | Self::VaMap { len, .. }
            | Self::Reserve { len, .. }
            | Self::CreatePhysical { len } => Some(len),
            _ => None,
        }
    }
}

impl fmt::Display for MockCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = |granted: &Option<DeviceAddr>| {
            granted.map_or_else(|| ", which failed".to_owned(), |addr| format!(" at {addr}"))
        };
        match self {
            Self::Allocate { len, granted } => write!(f, "allocate {len} bytes{}", at(granted)),
            Self::Free { addr, len } => write!(f, "free {len} bytes at {addr}"),
            Self::VaMap { len, granted, .. } => write!(f, "map {len} bytes{}", at(granted)),
            Self::VaUnmap { addr, len } => write!(f, "unmap {len} bytes at {addr}"),
            Self::Read { addr, len } => write!(f, "read {len} bytes at {addr}"),
            Self::Write { addr, len } => write!(f, "write {len} bytes at {addr}"),
            Self::Fill { addr, len } => write!(f, "fill {len} bytes at {addr}"),
            Self::Copy { from, to, len } => write!(f, "copy {len} bytes from {from} to {to}"),
            Self::Launch { kernel, .. } => write!(f, "launch `{kernel}`"),
            Self::Load => f.write_str("load an image"),
            Self::Unload => f.write_str("unload an image"),
            Self::Reserve { len, granted, .. } => write!(f, "reserve {len} bytes{}", at(granted)),
            Self::Unreserve { addr, len } => write!(f, "unreserve {len} bytes at {addr}"),
            Self::CreatePhysical { len } => write!(f, "take {len} bytes of physical memory"),
            Self::ReleasePhysical { len } => write!(f, "release {len} bytes of physical memory"),
            Self::Event => f.write_str("record an event"),
            Self::WaitFor { event } => write!(f, "wait for the event #{event}"),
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
