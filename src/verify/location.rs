//! Naming a place in a replay's memory.

use super::anchor::Anchor;
use super::{Part, Place};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr, DevicePtr, ValueType};
use crate::recording::{Allocation, Content, Global, Launch, Resolved};
use crate::support::bytes;

/// Where a launch or a replay is read or patched. A recorded address, a pointer, an [`Allocation`] and a [`Global`] convert
/// to it, and so does the name of an allocation or a global.
///
/// An access stays inside the allocation or the global that it names, and one by address inside its region or global.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub(super) anchor: Anchor,
    pub(super) offset: u64,
    /// Whether the anchor stands for an allocation or a global, which an access may not leave.
    is_confined: bool,
}

impl Location {
    /// The global or static variable of this name, even if an allocation has it too. If several images
    /// have one, convert the [`Global`] instead.
    pub fn global(name: impl Into<String>) -> Self {
        Self::start_of(Anchor::Global { name: name.into(), image_index: None })
    }

    /// This many bytes further on.
    #[must_use]
    pub fn byte_offset(self, bytes: u64) -> Self {
        match self.anchor {
            Anchor::Addr(addr) if !self.is_confined => {
                DeviceAddr::new(addr.get().saturating_add(bytes)).into()
            }
            _ => Self { offset: self.offset.saturating_add(bytes), ..self },
        }
    }

    /// For an access to `count` elements of the type `T`.
    pub(crate) fn resolve<T: 'static>(self, launch: &Launch, count: usize) -> Result<Resolved> {
        let found = self.find_in(launch)?;
        let (part, start) = match (&found, self.anchor) {
            (Some(found), _) => found,
            (None, Anchor::Name(name) | Anchor::Global { name, .. }) => {
                return Ok(Resolved::Global { name, image_index: None, offset: self.offset });
            }
            (None, Anchor::Addr(addr)) => return Ok(Resolved::Memory(addr)),
            (None, Anchor::Argument(_)) => unreachable!("no location is made from an argument"),
        };
        let (offset, len) = (start.saturating_add(self.offset), bytes::size_of_array::<T>(count)?);
        if let Place::Global { name, image_index } = &part.place {
            return Ok(Resolved::Global {
                name: name.clone(),
                image_index: Some(*image_index),
                offset,
            });
        }
        if self.is_confined && offset.saturating_add(len) > part.len() {
            return Err(Error::OutOfBounds { offset, len, size: part.len() });
        }
        // The types of a captured launch are inferred, and its user may know better.
        if !launch.is_captured() {
            check_type(part, ValueType::of::<T>())?;
        }
        Ok(Resolved::Memory(DeviceAddr::new(part.addr.unwrap_or_default().get() + offset)))
    }

    /// The recorded addresses of `count` elements of the type `T`, and what the launch left there.
    pub(crate) fn recorded_result<T: 'static>(
        self,
        launch: &Launch,
        count: usize,
    ) -> Result<(AddrRange, Content)> {
        let (whole, snapshot, offset) = match self.resolve::<T>(launch, count)? {
            Resolved::Memory(addr) => {
                let region = launch.region_at(addr).ok_or_else(|| {
                    Error::invalid(format!(
                        "{addr} is in none of the launch's regions; use an address that was recorded"
                    ))
                })?;
                let whole = region.range().unwrap_or_default();
                (whole, region.snapshot(), addr.get() - whole.start().get())
            }
            Resolved::Global { name, image_index, offset } => {
                let is_it =
                    |it: &&Global| it.name() == name && Some(it.image_index()) == image_index;
                let Some(global) = launch.globals().iter().find(is_it) else {
                    let allocations = launch.allocations().filter_map(Allocation::name);
                    let names = allocations.chain(launch.globals().iter().map(Global::name));
                    return Err(Error::NoSuchName {
                        name,
                        available: names.map(str::to_owned).collect(),
                    });
                };
                (global.range().unwrap_or_default(), global.snapshot(), offset)
            }
        };
        let len = bytes::size_of_array::<T>(count)?;
        let result = snapshot.after().ok_or_else(|| {
            Error::invalid("the recording has no result for that memory; record the program again")
        })?;
        Ok((whole.try_slice(offset, len)?, result.slice(offset, len)?))
    }

    /// The one part that its anchor lies in, with the offset there, unless the recording has none.
    pub(super) fn find_in(&self, launch: &Launch) -> Result<Option<(Part, u64)>> {
        let mut found = self.anchor.find_in(launch)?;
        // LLVM lists the globals of all images together, as those of one.
        found.dedup_by(|(part, _), (earlier, _)| part.place == earlier.place);
        if let ([(first, _), (second, _), ..], Anchor::Name(name) | Anchor::Global { name, .. }) =
            (&found[..], &self.anchor)
        {
            return Err(Error::invalid(format!(
                "`{name}` names both the {} and the {}; use an address, or the launch's own `Allocation` or `Global`",
                first.place, second.place
            )));
        }
        Ok(found.into_iter().next())
    }

    fn start_of(anchor: Anchor) -> Self {
        Self { anchor, offset: 0, is_confined: true }
    }
}

/// A bare `1.0` is an `f64` and a bare `1` an `i32`, whatever the buffer holds.
pub(super) fn check_type(part: &Part, used: ValueType) -> Result<()> {
    let recorded = part.value_type();
    let is_half_as_bits =
        |half: ValueType, bits| half.is_half() && matches!(bits, ValueType::U16 | ValueType::I16);
    if [used, ValueType::Raw, ValueType::Ptr, ValueType::U8].contains(&recorded)
        || [ValueType::Raw, ValueType::U8].contains(&used)
        || is_half_as_bits(recorded, used)
        || is_half_as_bits(used, recorded)
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the {} holds {recorded}, not {used}; use that type, or u8 for its bytes",
        part.place
    )))
}

impl From<DeviceAddr> for Location {
    fn from(addr: DeviceAddr) -> Self {
        Self { anchor: Anchor::Addr(addr), offset: 0, is_confined: false }
    }
}

impl<T> From<DevicePtr<T>> for Location {
    fn from(ptr: DevicePtr<T>) -> Self {
        ptr.addr().into()
    }
}

impl From<&Allocation> for Location {
    fn from(allocation: &Allocation) -> Self {
        Self::start_of(Anchor::Addr(allocation.addr()))
    }
}

impl From<&Global> for Location {
    fn from(global: &Global) -> Self {
        Self::start_of(Anchor::Global {
            name: global.name().to_owned(),
            image_index: Some(global.image_index()),
        })
    }
}

impl From<&str> for Location {
    fn from(name: &str) -> Self {
        Self::start_of(Anchor::Name(name.to_owned()))
    }
}
