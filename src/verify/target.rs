//! Naming the memory that a tolerance is for.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Part;
use super::anchor::{Anchor, Pointers};
use super::path::{Cursor, Miss, Prefix, SEPARATORS, may_be_path, split_subscript};
use super::selection::Selection;
use crate::error::{Error, Result};
use crate::model::{DataType, DeviceAddr};
use crate::support::number::parse_size;

/// An allocation or a global, a member or an element of it, or some of its bytes. A name, a path or an address converts to it.
///
/// As text, for [`str::parse`], it is `NAME`, `0xADDRESS` or `arg:INDEX`, then perhaps the steps of a path, and then
/// perhaps `[START..END]`. A name that looks like one of those goes in double quotes.
///
/// A path is written as a [`Difference`](super::Difference) prints it, such as `p[17].mass`. Without the index, as in
/// `p[].mass` or `p.mass`, it means that member of all elements. If an allocation has a name like `m.rho`, that is meant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    anchor: Anchor,
    /// The steps after an address, an argument or a quoted name. Without them, a name may be a whole path, as only
    /// the launch can tell where the name in it ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    steps: Option<String>,
    /// Counted from the start of what is named. An end of `u64::MAX` is the target's own.
    bytes: Option<Range<u64>>,
}

/// What a target stands for in one place.
pub(super) struct Located<'a> {
    pub(super) selection: Selection,
    /// The type of the values that a path leads to. It is `None` if the target is no path.
    pub(super) element: Option<&'a DataType>,
}

/// A path, split at the end of the name.
struct Route<'a> {
    prefix: Prefix,
    /// The offset in the place that the name, the address or the argument stands for.
    start: u64,
    steps: &'a str,
}

impl Target {
    /// What the argument with this index points to, up to the end of its allocation. For an array
    /// section of a captured launch, that starts at the section's first element.
    pub fn argument(index: usize) -> Self {
        Self::at(Anchor::Argument(index), "")
    }

    /// Only these bytes, counted from the target's start.
    #[must_use]
    pub fn bytes(self, range: impl RangeBounds<u64>) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        Self { bytes: Some(start..end), ..self }
    }

    /// Its name, address or argument.
    pub(super) fn anchor_text(&self) -> String {
        Self { bytes: None, ..self.clone() }.to_string()
    }

    pub(super) fn has_range(&self) -> bool {
        self.bytes.is_some()
    }

    /// The bytes of `part` that are meant, if any.
    pub(super) fn locate<'a>(
        &self,
        part: &'a Part,
        args: &Pointers,
    ) -> Result<Option<Located<'a>>> {
        let Some(route) = self.route_in(part, args) else { return Ok(None) };
        if route.steps.is_empty() && route.prefix == Prefix::None {
            let selection = Selection::of_range(self.narrow(route.start..part.len())?);
            return Ok(Some(Located { selection, element: None }));
        }
        self.follow(&route, part)
    }

    fn at(anchor: Anchor, steps: &str) -> Self {
        Self { anchor, steps: (!steps.is_empty()).then(|| steps.to_owned()), bytes: None }
    }

    /// The very name `name`, which is not taken for a path.
    fn quoted(name: &str, steps: &str) -> Self {
        let mut target = Self::at(Anchor::Name(name.to_owned()), steps);
        if may_be_path(name) {
            target.steps.get_or_insert_default();
        }
        target
    }

    fn route_in(&self, part: &Part, args: &Pointers) -> Option<Route<'_>> {
        if let (Anchor::Name(path), None) = (&self.anchor, &self.steps)
            && may_be_path(path)
            && !args.is_name(path)
        {
            let (prefix, path) = Prefix::split(path);
            let (name, steps) = args.split_name(path);
            let start = Anchor::Name(name.to_owned()).offset_in(part, args)?;
            return Some(Route { prefix, start, steps });
        }
        let start = self.anchor.offset_in(part, args)?;
        Some(Route {
            prefix: Prefix::None,
            start,
            steps: self.steps.as_deref().unwrap_or_default(),
        })
    }

    fn follow<'a>(&self, route: &Route<'_>, part: &'a Part) -> Result<Option<Located<'a>>> {
        let place = &part.place;
        let invalid = |fault: String| Err(Error::invalid(format!("`{self}` {fault}")));
        let Some(layout) = &part.layout else {
            if split_subscript(route.steps).is_none() {
                return Ok(None);
            }
            return invalid(format!(
                "has an index, but the type of the {place} is not known; give a range of bytes, like [16..64]"
            ));
        };
        let name = place.name().unwrap_or_default();
        let found = Cursor::follow(layout, part.len(), name, route.steps);
        let outside = || invalid(format!("is outside what was recorded of the {place}"));
        let cursor = match found.and_then(|it| it.apply(route.prefix)) {
            Ok(cursor) => cursor,
            Err(Miss::NoSuchPart) => return Ok(None),
            Err(Miss::NoSuchIndex) => return outside(),
        };
        if route.start > 0 {
            return invalid(format!(
                "starts in the middle of the {place}; start the path at its name or its address"
            ));
        }
        let section = layout.start..layout.start + part.len();
        let selection = Selection::new(self.narrow(cursor.bytes)?, cursor.strides, section);
        if selection.extent().is_empty() {
            return outside();
        }
        Ok(Some(Located { selection, element: Some(cursor.element) }))
    }

    /// Applies the range of bytes, if there is one, to the `whole` of what is named.
    fn narrow(&self, whole: Range<u64>) -> Result<Range<u64>> {
        let len = whole.end - whole.start;
        let bytes = self.bytes.clone().unwrap_or(0..len);
        let end = if bytes.end == u64::MAX { len } else { bytes.end };
        if bytes.start >= end || end > len {
            return Err(Error::invalid(format!(
                "`{self}` is empty, or reaches beyond the target's {len} bytes; use a range inside them"
            )));
        }
        Ok(whole.start + bytes.start..whole.start + end)
    }

    /// Reads all but the range of bytes.
    fn parse_start(text: &str) -> Option<Self> {
        if let Some((name, steps)) = text.strip_prefix('"').and_then(|it| it.rsplit_once('"'))
            && (steps.is_empty() || steps.starts_with(SEPARATORS))
        {
            return Some(Self::quoted(name, steps));
        }
        let (anchor, steps) = text.split_at(text.find(SEPARATORS).unwrap_or(text.len()));
        match anchor.strip_prefix("arg:") {
            Some(index) => Some(Self::at(Anchor::Argument(index.parse().ok()?), steps)),
            None if is_address(anchor) => Some(Self::at(Anchor::Addr(anchor.parse().ok()?), steps)),
            None => (!text.is_empty()).then(|| Self::from(text)),
        }
    }
}

fn is_address(text: &str) -> bool {
    text.starts_with("0x") || text.starts_with("0X")
}

/// Splits off the last pair of square brackets, unless that is an index. Returns what is in them.
fn split_range(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_suffix(']')?;
    let Some(start) = inside.rfind('[') else { return Some(("", inside)) };
    split_subscript(&text[start..]).is_none().then(|| (&text[..start], &inside[start + 1..]))
}

fn parse_range(text: &str) -> Option<Range<u64>> {
    let (start, end) = text.split_once("..")?;
    let bound = |text: &str, default| {
        if text.trim().is_empty() { Some(default) } else { parse_size(text).ok() }
    };
    Some(bound(start, 0)?..bound(end, u64::MAX)?)
}

/// Whether `name` would be read as something else without quotes.
fn needs_quotes(name: &str) -> bool {
    name.is_empty()
        || name.trim() != name
        || name.starts_with('"')
        || name.starts_with("arg:")
        || is_address(name)
        || split_range(name).is_some()
}

impl From<&str> for Target {
    /// Each allocation and global with this very name, or else what has this path. The text is not read
    /// as an address, an argument or a range of bytes.
    fn from(name: &str) -> Self {
        if needs_quotes(name) {
            Self::quoted(name, "")
        } else {
            Self::at(Anchor::Name(name.to_owned()), "")
        }
    }
}

impl From<DeviceAddr> for Target {
    /// From this recorded address to the end of its allocation.
    fn from(addr: DeviceAddr) -> Self {
        Self::at(Anchor::Addr(addr), "")
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let target = match split_range(text.trim()) {
            Some((start, range)) => Self::parse_start(start.trim_end())
                .zip(parse_range(range))
                .map(|(start, bytes)| Self { bytes: Some(bytes), ..start }),
            None => Self::parse_start(text.trim()),
        };
        target.ok_or_else(|| {
            Error::invalid(format!(
                "`{text}` is no target; write a name, a path like p[17].mass, an address like 0x1000, or arg:2, and for some bytes add [16..64]"
            ))
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.anchor {
            Anchor::Name(name) if self.steps.is_none() && !needs_quotes(name) => f.write_str(name),
            Anchor::Name(name) | Anchor::Global { name, .. } => write!(f, "\"{name}\""),
            Anchor::Addr(addr) => addr.fmt(f),
            Anchor::Argument(index) => write!(f, "arg:{index}"),
        }?;
        f.write_str(self.steps.as_deref().unwrap_or_default())?;
        match &self.bytes {
            None => Ok(()),
            Some(Range { start, end: u64::MAX }) => write!(f, "[{start}..]"),
            Some(Range { start, end }) => write!(f, "[{start}..{end}]"),
        }
    }
}
