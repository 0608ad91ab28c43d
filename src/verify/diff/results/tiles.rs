//! Finding the arrays that copies are tiles of, where a clause names a pointer to each tile.

use std::collections::{BTreeSet, HashMap};

use crate::recording::results::Row;

/// Two arrays often lie side by side by chance.
const MIN_TILES: usize = 3;

/// One run's copies of a variable, where those that touch in the host's memory count from the lowest of their starts.
pub(super) struct Joined {
    pub(super) rows: Vec<Row>,
    /// Whether an array has several tiles, of which none overlaps another.
    pub(super) is_tiled: bool,
}

/// The host's addresses of a copy's first byte, its end, and its variable's start.
type Tile = (u64, u64, u64);

impl Joined {
    /// Returns `None` if that changes nothing.
    pub(super) fn of(rows: &[&Row]) -> Option<Self> {
        let tiles = Vec::from_iter(rows.iter().map(|it| tile_of(it)).collect::<BTreeSet<_>>());
        let (mut origins, mut is_tiled, mut rest) = (HashMap::new(), false, &tiles[..]);
        while let Some(&(mut end, ..)) = rest.first() {
            let touches = |tile: &&Tile| {
                let is_touching = tile.0 <= end;
                end = end.max(tile.1);
                is_touching
            };
            let (array, others) = rest.split_at(rest.iter().take_while(touches).count());
            let bases: BTreeSet<_> = array.iter().map(|&(.., base)| base).collect();
            let origin = *bases.first()?;
            origins.extend(array.iter().filter(|it| it.2 != origin).map(|&it| (it, origin)));
            is_tiled |= bases.len() >= MIN_TILES && array.windows(2).all(|it| it[0].1 == it[1].0);
            rest = others;
        }
        let rebased = |row: &&Row| {
            let Some(&base) = origins.get(&tile_of(row)) else { return Some(**row) };
            let start = row.start.checked_add_unsigned(row.base - base)?;
            Some(Row { base, start, ..**row }).filter(Row::has_valid_section)
        };
        if origins.is_empty() {
            return None;
        }
        Some(Self { rows: rows.iter().map(rebased).collect::<Option<_>>()?, is_tiled })
    }
}

fn tile_of(row: &Row) -> Tile {
    let first = row.base.wrapping_add_signed(row.start);
    (first, first.saturating_add(row.len), row.base)
}
