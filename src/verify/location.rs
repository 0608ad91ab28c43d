//! Naming a place in a replay's memory.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::model::{DeviceAddr, DevicePtr, ValueType};
use crate::recording::{Allocation, Launch, Region};

/// Where a replay is read or patched. A recorded address, a pointer and an [`Allocation`] convert to it,
/// and so does the name of an allocation or a global.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    start: Start,
    offset: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Start {
    Addr(DeviceAddr),
    Name(String),
    Global(String),
}

/// What a [`Location`] means in one launch.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Spot {
    Memory(DeviceAddr),
    Global { name: String, offset: u64 },
}

impl Location {
    /// The global or static variable of this name, even if an allocation has it too.
    pub fn global(name: impl Into<String>) -> Self {
        Self { start: Start::Global(name.into()), offset: 0 }
    }

    /// This many bytes further on.
    #[must_use]
    pub fn byte_offset(self, bytes: u64) -> Self {
        Self { offset: self.offset.saturating_add(bytes), ..self }
    }

    /// For an access to elements of the type `T`.
    pub(crate) fn resolve<T: 'static>(self, launch: &Launch) -> Result<Spot> {
        let Self { start, offset } = self;
        let addr = match start {
            Start::Global(name) => return Ok(Spot::Global { name, offset }),
            Start::Name(name) => match allocation_named(launch, &name)? {
                Some(allocation) => allocation.range.try_slice(offset, 0)?.start(),
                None => return Ok(Spot::Global { name, offset }),
            },
            Start::Addr(addr) => DeviceAddr::new(addr.get().saturating_add(offset)),
        };
        let Some(region) = launch.region_at(addr) else {
            return Ok(in_global(launch, addr).unwrap_or(Spot::Memory(addr)));
        };
        check_type(region, addr, ValueType::of::<T>()).map(|()| Spot::Memory(addr))
    }
}

fn allocation_named<'a>(launch: &'a Launch, name: &str) -> Result<Option<&'a Allocation>> {
    let mut named = launch.allocations().filter(|allocation| allocation.name() == Some(name));
    let first = named.next();
    if first.is_some()
        && (named.next().is_some() || launch.globals().iter().any(|global| global.name() == name))
    {
        return Err(Error::invalid(format!(
            "several allocations or globals are named `{name}`; use an address, or `Location::global`"
        )));
    }
    Ok(first)
}

fn in_global(launch: &Launch, addr: DeviceAddr) -> Option<Spot> {
    launch.globals().iter().find_map(|global| {
        let offset = global.range().filter(|range| addr < range.end())?.offset_of(addr)?;
        Some(Spot::Global { name: global.name().to_owned(), offset })
    })
}

/// A bare `1.0` is an `f64` and a bare `1` an `i32`, whatever the buffer holds.
fn check_type(region: &Region, addr: DeviceAddr, used: ValueType) -> Result<()> {
    let allocations = region.allocations();
    let next =
        allocations.get(allocations.partition_point(|allocation| allocation.range.end() <= addr));
    match next.filter(|allocation| allocation.addr() <= addr).map(Allocation::element_type) {
        Some(recorded)
            if ![used, ValueType::Raw, ValueType::Ptr, ValueType::U8].contains(&recorded)
                && ![ValueType::Raw, ValueType::U8].contains(&used) =>
        {
            Err(Error::invalid(format!(
                "the buffer at {addr} holds {recorded}, not {used}; use that type, or u8 for its bytes"
            )))
        }
        _ => Ok(()),
    }
}

impl From<DeviceAddr> for Location {
    fn from(addr: DeviceAddr) -> Self {
        Self { start: Start::Addr(addr), offset: 0 }
    }
}

impl<T> From<DevicePtr<T>> for Location {
    fn from(ptr: DevicePtr<T>) -> Self {
        ptr.addr().into()
    }
}

impl From<&Allocation> for Location {
    fn from(allocation: &Allocation) -> Self {
        allocation.addr().into()
    }
}

impl From<&str> for Location {
    fn from(name: &str) -> Self {
        Self { start: Start::Name(name.to_owned()), offset: 0 }
    }
}
