//! Naming a place in a replay's memory.

use serde::{Deserialize, Serialize};

use crate::{DeviceAddr, DevicePtr};

/// Where a replay is read or patched. An address or a pointer converts to it, and so does the name
/// of a global.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Location {
    /// An address in one of the launch's regions, as it was recorded.
    Memory(DeviceAddr),
    /// A place in a global or static variable.
    Global {
        /// The variable's name.
        name: String,
        /// The distance from its start, in bytes.
        offset: u64,
    },
}

impl From<DeviceAddr> for Location {
    fn from(addr: DeviceAddr) -> Self {
        Self::Memory(addr)
    }
}

impl<T> From<DevicePtr<T>> for Location {
    fn from(ptr: DevicePtr<T>) -> Self {
        Self::Memory(ptr.addr())
    }
}

impl From<&str> for Location {
    fn from(name: &str) -> Self {
        Self::Global { name: name.to_owned(), offset: 0 }
    }
}
