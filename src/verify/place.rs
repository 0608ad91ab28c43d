//! The parts of a launch's state that are compared, each on its own.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr, Layout, ValueType};
use crate::recording::{Allocation, Global, Image, Launch, Region, Snapshot};
use crate::support::bytes;

/// A part of a launch's state. Addresses are the recorded ones.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Place {
    /// A buffer.
    #[non_exhaustive]
    Allocation {
        /// Its address.
        addr: DeviceAddr,
        /// Its name, if it was given one.
        name: Option<String>,
    },
    /// Device memory whose allocations are not known, as in LLVM's files.
    #[non_exhaustive]
    Memory {
        /// Its address.
        addr: DeviceAddr,
    },
    /// A global or static variable.
    #[non_exhaustive]
    Global {
        /// Its name.
        name: String,
        /// The index of its image.
        image_index: usize,
    },
    /// An image's writable data that has no name.
    #[non_exhaustive]
    StaticData {
        /// Its address.
        addr: DeviceAddr,
    },
    /// A variable of the host's, as a [result](crate::Recording::results) has left it. Offsets count from the lowest byte of it that
    /// either run gets back.
    #[non_exhaustive]
    Variable {
        /// Its name.
        name: String,
    },
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allocation { addr, name: Some(name) } => {
                write!(f, "allocation `{}` at {addr}", name.escape_debug())
            }
            Self::Allocation { addr, name: None } => write!(f, "allocation at {addr}"),
            Self::Memory { addr } => write!(f, "memory at {addr}"),
            Self::Global { name, image_index: 0 } => write!(f, "global `{}`", name.escape_debug()),
            Self::Global { name, image_index } => {
                write!(f, "global `{}` of image {image_index}", name.escape_debug())
            }
            Self::StaticData { addr } => write!(f, "static data at {addr}"),
            Self::Variable { name } => write!(f, "variable `{}`", name.escape_debug()),
        }
    }
}

impl Place {
    pub(crate) fn of(allocation: &Allocation) -> Self {
        Self::Allocation { addr: allocation.addr(), name: allocation.name.clone() }
    }

    pub(crate) fn name(&self) -> Option<&str> {
        match self {
            Self::Allocation { name, .. } => name.as_deref(),
            Self::Global { name, .. } | Self::Variable { name } => Some(name),
            Self::Memory { .. } | Self::StaticData { .. } => None,
        }
    }

    /// Its name, without the number that tells namesakes apart.
    pub(crate) fn variable(&self) -> Option<&str> {
        self.name()?.split('#').next()
    }

    pub(crate) fn addr(&self) -> Option<DeviceAddr> {
        match self {
            Self::Allocation { addr, .. } | Self::Memory { addr } | Self::StaticData { addr } => {
                Some(*addr)
            }
            Self::Global { .. } | Self::Variable { .. } => None,
        }
    }
}

/// A place with its recorded content.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub(crate) place: Place,
    /// `None` if the type is not known.
    pub(crate) layout: Option<Layout>,
    /// Where it was, if that is known.
    pub(crate) addr: Option<DeviceAddr>,
    pub(crate) snapshot: Snapshot,
}

impl Part {
    /// All of a launch's state.
    pub(crate) fn all(launch: &Launch) -> Result<Vec<Self>> {
        let regions = launch.regions().iter().map(Self::in_region).collect::<Result<Vec<_>>>()?;
        let data = launch.images().iter().flat_map(Image::data).map(Self::of_image_data);
        Ok(regions
            .into_iter()
            .flatten()
            .chain(launch.globals().iter().map(Self::of_global))
            .chain(data)
            .collect())
    }

    /// The same without what the source does not know: an image's unnamed data, and the room between allocations.
    pub(super) fn of_program(launch: &Launch) -> Result<Vec<Self>> {
        let (mut parts, has_allocations) =
            (Self::all(launch)?, launch.allocations().next().is_some());
        parts.retain(|part| match part.place {
            Place::StaticData { .. } | Place::Variable { .. } => false,
            Place::Memory { .. } => !has_allocations,
            Place::Allocation { .. } | Place::Global { .. } => part.len() > 0,
        });
        Ok(parts)
    }

    /// Each allocation on its own, in order, and then whatever lies between them.
    pub(crate) fn in_region(region: &Region) -> Result<Vec<Self>> {
        let Some(whole) = region.range() else {
            let place = Place::Memory { addr: DeviceAddr::default() };
            return Ok(vec![Self {
                place,
                layout: None,
                addr: None,
                snapshot: region.snapshot().clone(),
            }]);
        };
        let allocations = region
            .allocations()
            .iter()
            .map(|allocation| (allocation.range, Place::of(allocation), allocation.layout.clone()));
        let gaps = whole.without(region.allocations().iter().map(|allocation| allocation.range));
        let gaps = gaps.into_iter().map(|gap| (gap, Place::Memory { addr: gap.start() }, None));
        let part = |(range, place, layout): (AddrRange, _, _)| {
            let snapshot =
                region.snapshot().slice(range.start().get() - whole.start().get(), range.len())?;
            Ok(Self { place, layout, addr: Some(range.start()), snapshot })
        };
        allocations.chain(gaps).map(part).collect()
    }

    pub(crate) fn of_global(global: &Global) -> Self {
        let place =
            Place::Global { name: global.name().to_owned(), image_index: global.image_index() };
        Self {
            place,
            layout: global.layout.clone(),
            addr: global.addr(),
            snapshot: global.snapshot().clone(),
        }
    }

    pub(crate) fn of_image_data(data: &Region) -> Self {
        let place = Place::StaticData { addr: data.addr().unwrap_or_default() };
        Self { place, layout: None, addr: data.addr(), snapshot: data.snapshot().clone() }
    }

    /// The type of all of its values, or [`ValueType::Raw`] for a structure and for what is not known.
    pub(crate) fn value_type(&self) -> ValueType {
        self.layout.as_ref().map_or(ValueType::Raw, Layout::value_type)
    }

    pub(crate) fn len(&self) -> u64 {
        self.snapshot.len()
    }

    /// Its recorded addresses, if those are known.
    pub(crate) fn range(&self) -> Option<AddrRange> {
        AddrRange::new(self.addr?, self.len())
    }

    /// Each of its windows as offsets and as recorded addresses. There are none if those are not known.
    pub(crate) fn windows(&self) -> impl Iterator<Item = (Range<u64>, AddrRange)> {
        bytes::windows(0..self.len()).filter_map(|window| {
            let range = self.range()?.slice(window.start, window.end - window.start)?;
            Some((window, range))
        })
    }
}
