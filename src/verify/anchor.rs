//! Finding the memory that a name, an address or an argument stands for in a launch.
//!
//! Both public ways to name a place, [`Location`](super::Location) and [`Target`](super::Target), resolve here.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::path::{SEPARATORS, may_be_path};
use super::{Part, Place};
use crate::error::Result;
use crate::model::{DeviceAddr, Passing, Value};
use crate::recording::{Allocation, Global, Launch};

/// What a place in memory is counted from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Anchor {
    /// The start of each allocation and global of this name, or else what the parameter points to.
    Name(String),
    /// The start of each global of this name, in one image or in any.
    Global { name: String, image_index: Option<usize> },
    /// A recorded address.
    Addr(DeviceAddr),
    /// What the argument with this index points to.
    Argument(usize),
}

/// What a launch's arguments point to, and which of its names need care.
#[derive(Default)]
pub(super) struct Pointers {
    values: Vec<Value>,
    /// The index of each parameter whose name no allocation or global has.
    aliases: HashMap<String, usize>,
    /// The names of allocations and globals that look like paths, such as `m.rho`.
    pub(super) path_like_names: HashSet<String>,
}

impl Pointers {
    pub(super) fn of(launch: &Launch) -> Self {
        let parameters = launch.declaration.iter().flat_map(|it| it.parameters.iter().flatten());
        let pointers = parameters.enumerate().filter(|(_, it)| it.passing != Passing::Value);
        let mut aliases: HashMap<_, _> =
            pointers.map(|(index, it)| (it.name.clone(), index)).collect();
        let mut path_like_names = HashSet::new();
        let allocations = launch.allocations().filter_map(Allocation::name);
        for name in allocations.chain(launch.globals().iter().map(Global::name)) {
            aliases.remove(name);
            if may_be_path(name) {
                path_like_names.insert(name.to_owned());
            }
        }
        Self { values: launch.args_at_their_data(), aliases, path_like_names }
    }

    /// For memory that has these names, and belongs to no launch.
    pub(super) fn of_names<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        Self {
            path_like_names: names.filter(|it| may_be_path(it)).map(str::to_owned).collect(),
            ..Self::default()
        }
    }

    /// Whether `text`, which looks like a path, is the name of an allocation, a global or a parameter.
    pub(super) fn is_name(&self, text: &str) -> bool {
        self.path_like_names.contains(text) || self.aliases.contains_key(text)
    }

    /// Splits `path` after the longest name that it starts with, or else before its first step.
    pub(super) fn split_name<'a>(&self, path: &'a str) -> (&'a str, &'a str) {
        let ends = path.match_indices(SEPARATORS).map(|(end, _)| end).chain([path.len()]);
        let longest = ends.clone().filter(|&end| self.is_name(&path[..end])).max();
        path.split_at(longest.or(ends.min()).unwrap_or_default())
    }
}

impl Anchor {
    /// Its offset in `part`, if it lies there.
    pub(super) fn offset_in(&self, part: &Part, args: &Pointers) -> Option<u64> {
        let offset_of =
            |addr: u64| addr.checked_sub(part.addr?.get()).filter(|&offset| offset < part.len());
        match (self, &part.place) {
            (Self::Name(name), place) if place.name() == Some(name) => Some(0),
            (Self::Name(name), _) => offset_of(args.values[*args.aliases.get(name)?].to_bits()),
            (
                Self::Global { name, image_index },
                Place::Global { name: its_name, image_index: its_image },
            ) => (name == its_name && image_index.is_none_or(|index| index == *its_image))
                .then_some(0),
            (Self::Global { .. }, _) => None,
            (Self::Addr(addr), _) => offset_of(addr.get()),
            (Self::Argument(index), _) => offset_of(args.values.get(*index)?.to_bits()),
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
        let args = match self {
            Self::Name(_) | Self::Argument(_) => Pointers::of(launch),
            Self::Addr(_) | Self::Global { .. } => Pointers::default(),
        };
        Ok(parts
            .into_iter()
            .filter_map(|part| self.offset_in(&part, &args).map(|offset| (part, offset)))
            .collect())
    }
}
