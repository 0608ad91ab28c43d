//! Which bytes one launch changed, counted exactly and in a fixed amount of memory.

use std::ops::Range;

use offload_rr::{DeviceAddr, Image, Launch, Region, Result, Snapshot};

use super::axis::{Axis, Cells};
use super::text;

/// The cells of the map's row, and of the strip for one place.
const MAP_CELLS: u16 = 400;
const PLACE_CELLS: u16 = 64;

const MAX_PLACES: usize = 10;

/// How many changed ranges of one snapshot are held at most.
const MAX_RANGES: u64 = 1 << 16;

const WINDOW: usize = 1 << 20;

/// Some memory in cells.
pub(super) struct Strip {
    pub(super) present: Cells,
    pub(super) changed: Cells,
}

impl Strip {
    fn new(len: u64, cells: u16) -> Self {
        let empty = Cells::new(len, cells);
        Self { present: empty.clone(), changed: empty }
    }
}

/// An allocation, a variable or other memory, in which something changed.
pub(super) struct Place {
    pub(super) name: String,
    pub(super) addr: Option<DeviceAddr>,
    pub(super) len: u64,
    pub(super) changed: u64,
    pub(super) strip: Strip,
}

pub(super) struct Changes {
    /// The launch's memory on the map's axis.
    pub(super) row: Strip,
    pub(super) bytes: u64,
    /// The part of those bytes that is in the images' variables, which are not on the axis.
    pub(super) variable_bytes: u64,
    /// Those that changed the most, in that order.
    pub(super) places: Vec<Place>,
    pub(super) place_count: usize,
}

/// The addresses of a region. LLVM 16 and 17 have only one, and do not say where.
pub(super) fn addresses(region: &Region) -> Range<u64> {
    let start = region.addr().map_or(0, DeviceAddr::get);
    start..start.saturating_add(region.len())
}

impl Changes {
    pub(super) fn of(launch: &Launch, axis: &Axis) -> Result<Self> {
        let row = Strip::new(axis.len(), MAP_CELLS);
        let mut changes =
            Self { row, bytes: 0, variable_bytes: 0, places: Vec::new(), place_count: 0 };
        for global in launch.globals() {
            let whole = 0..global.snapshot().before().len();
            let parts = [(whole, global.name())];
            changes.add(global.snapshot(), global.addr(), None, parts)?;
        }
        for data in launch.images().iter().flat_map(Image::data) {
            changes.add(data.snapshot(), data.addr(), None, [(0..data.len(), "static data")])?;
        }
        changes.variable_bytes = changes.bytes;
        for region in launch.regions() {
            let position = axis.position(&addresses(region));
            if let Some(position) = position {
                changes.row.present.fill(position..position + region.len());
            }
            changes.add(region.snapshot(), region.addr(), position, parts_of(region))?;
        }
        Ok(changes)
    }

    /// Adds a snapshot that is made of these named ranges of offsets, and is at `position` in the row.
    fn add<'a>(
        &mut self,
        snapshot: &Snapshot,
        addr: Option<DeviceAddr>,
        position: Option<u64>,
        parts: impl IntoIterator<Item = (Range<u64>, &'a str)>,
    ) -> Result<()> {
        // These ranges are joined across unchanged bytes, so they only say where to compare.
        let ranges = snapshot.changed_ranges((snapshot.before().len() / MAX_RANGES).max(4096))?;
        for (part, name) in parts {
            let len = part.end - part.start;
            let mut strip = Strip::new(len, PLACE_CELLS);
            let first = ranges.partition_point(|range| range.end <= part.start);
            for range in ranges[first..].iter().take_while(|range| range.start < part.end) {
                let overlap = range.start.max(part.start)..range.end.min(part.end);
                for_each_window(snapshot, overlap, |offset, before, after| {
                    count(&mut strip.changed, offset - part.start, before, after);
                    if let Some(position) = position {
                        count(&mut self.row.changed, position + offset, before, after);
                    }
                })?;
            }
            if let changed @ 1.. = strip.changed.counts.iter().sum() {
                strip.present.fill(0..len);
                let addr = addr.and_then(|addr| addr.checked_add(part.start));
                self.add_place(Place { name: text::name(name), addr, len, changed, strip });
            }
        }
        Ok(())
    }

    fn add_place(&mut self, place: Place) {
        self.bytes += place.changed;
        self.place_count += 1;
        let index = self.places.partition_point(|known| known.changed >= place.changed);
        self.places.insert(index, place);
        self.places.truncate(MAX_PLACES);
    }
}

/// The allocations of a region and what lies around them, by their offsets.
fn parts_of(region: &Region) -> Vec<(Range<u64>, &str)> {
    let around = if region.allocations().is_empty() { "memory" } else { "outside any allocation" };
    let (mut parts, mut end) = (Vec::new(), 0);
    for allocation in region.allocations() {
        let start = allocation.addr().get() - addresses(region).start;
        parts.push((end..start, around));
        end = start + allocation.len();
        parts.push((start..end, allocation.name().unwrap_or("unnamed")));
    }
    parts.push((end..region.len(), around));
    parts.retain(|(part, _)| !part.is_empty());
    parts
}

/// Calls `visit` with the offset and both contents of each window of a range.
fn for_each_window(
    snapshot: &Snapshot,
    range: Range<u64>,
    mut visit: impl FnMut(u64, &[u8], &[u8]),
) -> Result<()> {
    let Some(result) = snapshot.after() else { return Ok(()) };
    let (mut before, mut after) = (Vec::new(), Vec::new());
    for offset in range.clone().step_by(WINDOW) {
        let len = at_most(range.end - offset, WINDOW);
        for (content, window) in [(snapshot.before(), &mut before), (result, &mut after)] {
            window.resize(len, 0);
            content.read(offset, window)?;
        }
        visit(offset, &before, &after);
    }
    Ok(())
}

/// Counts the bytes that differ between two windows that start at `position`.
fn count(cells: &mut Cells, position: u64, before: &[u8], after: &[u8]) {
    let mut start = 0;
    while start < before.len() {
        let position = position + start as u64;
        let end = start + at_most(cells.room(position), before.len() - start);
        let pairs = before[start..end].iter().zip(&after[start..end]);
        cells.add(position, pairs.filter(|(old, new)| old != new).count() as u64);
        start = end;
    }
}

fn at_most(bytes: u64, most: usize) -> usize {
    usize::try_from(bytes).map_or(most, |bytes| bytes.min(most))
}
