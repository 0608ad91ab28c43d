//! Naming the memory that a tolerance is for.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Part;
use super::anchor::Anchor;
use super::anchor::Pointers;
use crate::error::{Error, Result};
use crate::model::DeviceAddr;
use crate::support::number::parse_size;

/// An allocation or a global, or some of its bytes. A name or an address converts to it.
///
/// As text, for [`str::parse`], it is `NAME`, `0xADDRESS` or `arg:INDEX`, and then perhaps `[START..END]`. A
/// name that looks like one of those goes in double quotes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    anchor: Anchor,
    /// Counted from the anchor. An end of `u64::MAX` is the target's own.
    bytes: Option<Range<u64>>,
}

impl Target {
    /// What the argument with this index points to, up to the end of its allocation. For an array
    /// section of a captured launch, that starts at the section's first element.
    pub fn argument(index: usize) -> Self {
        Self { anchor: Anchor::Argument(index), bytes: None }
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
    pub(super) fn locate(&self, part: &Part, args: &Pointers) -> Result<Option<Range<u64>>> {
        let Some(start) = self.anchor.offset_in(part, args) else { return Ok(None) };
        let len = part.len() - start;
        let bytes = self.bytes.clone().unwrap_or(0..len);
        let end = if bytes.end == u64::MAX { len } else { bytes.end };
        if bytes.start >= end || end > len {
            return Err(Error::invalid(format!(
                "`{self}` is empty, or reaches beyond the target's {len} bytes; use a range inside them"
            )));
        }
        Ok(Some(start + bytes.start..start + end))
    }
}

impl From<&str> for Target {
    /// Each allocation and global with this very name. The text is not parsed.
    fn from(name: &str) -> Self {
        Self { anchor: Anchor::Name(name.to_owned()), bytes: None }
    }
}

impl From<DeviceAddr> for Target {
    /// From this recorded address to the end of its allocation.
    fn from(addr: DeviceAddr) -> Self {
        Self { anchor: Anchor::Addr(addr), bytes: None }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || {
            Error::invalid(format!(
                "`{text}` is no target; write a name, an address like 0x1000, or arg:2, and for some bytes add [16..64]"
            ))
        };
        let (start, range) = match text.trim().strip_suffix(']') {
            Some(rest) => rest
                .rsplit_once('[')
                .map(|(start, range)| (start, Some(range)))
                .ok_or_else(malformed)?,
            None => (text.trim(), None),
        };
        let start = start.trim_end();
        let quoted = start.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let start = match start.strip_prefix("arg:") {
            Some(index) => index.parse().ok().map(Anchor::Argument),
            None if start.starts_with("0x") || start.starts_with("0X") => {
                start.parse().ok().map(Anchor::Addr)
            }
            None => (!start.is_empty()).then(|| Anchor::Name(quoted.unwrap_or(start).to_owned())),
        };
        let bytes = range.map(|range| {
            let (start, end) = range.split_once("..")?;
            let bound = |text: &str, default| {
                if text.trim().is_empty() { Some(default) } else { parse_size(text).ok() }
            };
            Some(bound(start, 0)?..bound(end, u64::MAX)?)
        });
        Ok(Self {
            anchor: start.ok_or_else(malformed)?,
            bytes: bytes.map(|bytes| bytes.ok_or_else(malformed)).transpose()?,
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.anchor {
            Anchor::Name(name) if name.parse().ok() == Some(Self::from(name.as_str())) => {
                f.write_str(name)
            }
            Anchor::Name(name) | Anchor::Global { name, .. } => write!(f, "\"{name}\""),
            Anchor::Addr(addr) => addr.fmt(f),
            Anchor::Argument(index) => write!(f, "arg:{index}"),
        }?;
        match &self.bytes {
            None => Ok(()),
            Some(Range { start, end: u64::MAX }) => write!(f, "[{start}..]"),
            Some(Range { start, end }) => write!(f, "[{start}..{end}]"),
        }
    }
}
