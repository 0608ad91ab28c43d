//! Finding the memory that a name, an address or an argument stands for in a launch.
//!
//! Both public ways to name a place, [`Location`](super::Location) and [`Target`](super::Target), resolve here.

use serde::{Deserialize, Serialize};

use super::{Part, Place};
use crate::error::Result;
use crate::model::{DeviceAddr, Value};
use crate::recording::Launch;

/// What a place in memory is counted from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Anchor {
    /// The start of each allocation and global of this name.
    Name(String),
    /// The start of each global of this name, in one image or in any.
    Global { name: String, image_index: Option<usize> },
    /// A recorded address.
    Addr(DeviceAddr),
    /// What the argument with this index points to.
    Argument(usize),
}

impl Anchor {
    /// Its offset in `part`, if it lies there.
    pub(super) fn offset_in(&self, part: &Part, args: &[Value]) -> Option<u64> {
        let offset_of =
            |addr: u64| addr.checked_sub(part.addr?.get()).filter(|&offset| offset < part.len());
        match (self, &part.place) {
            (Self::Name(name), place) => (place.name() == Some(name)).then_some(0),
            (
                Self::Global { name, image_index },
                Place::Global { name: its_name, image_index: its_image },
            ) => (name == its_name && image_index.is_none_or(|index| index == *its_image))
                .then_some(0),
            (Self::Global { .. }, _) => None,
            (Self::Addr(addr), _) => offset_of(addr.get()),
            (Self::Argument(index), _) => offset_of(args.get(*index)?.to_bits()),
        }
    }

    /// Each part of `launch` that it lies in, with its offset there.
    pub(super) fn find_in(&self, launch: &Launch) -> Result<Vec<(Part, u64)>> {
        // A launch may have a million buffers, which a caller reads one by one.
        let parts = match self {
            Self::Addr(addr) => {
                let mut parts = launch.region_at(*addr).map_or(Ok(Vec::new()), Part::in_region)?;
                let globals = launch.globals().iter().filter(|global| global.addr() <= Some(*addr));
                parts.extend(globals.map(Part::of_global));
                parts
            }
            Self::Global { name, .. } => launch
                .globals()
                .iter()
                .filter(|global| global.name() == name)
                .map(Part::of_global)
                .collect(),
            Self::Name(_) | Self::Argument(_) => Part::all(launch)?,
        };
        let args = launch.args_at_their_data();
        Ok(parts
            .into_iter()
            .filter_map(|part| self.offset_in(&part, &args).map(|offset| (part, offset)))
            .collect())
    }
}
