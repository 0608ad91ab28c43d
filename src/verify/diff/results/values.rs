//! Whether two results of one variable have the same values.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::rc::Rc;

use super::pieces::{Piece, Runs};
use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr, Layout};
use crate::recording::results::{EXPLICIT, StoredPointer, UNNAMED};
use crate::recording::{Content, Snapshot};
use crate::support::bytes::{self, to_usize};
use crate::verify::anchor::Pointers;
use crate::verify::diff::comparer::{self, Comparer, Comparison, Facts, Unclear, Words};
use crate::verify::diff::constants::{Constants, RunAddresses};
use crate::verify::{Part, Place, Segment, Tolerance};

/// A result to compare, which is the last of these pieces. A byte counts if any of them has changed it.
pub(super) type Value<'v, 'a> = &'v [Piece<'a>];

/// Compares the results of one variable.
pub(super) struct Variable<'a> {
    pub(super) runs: &'a Runs<'a>,
    pub(super) name: &'a str,
    /// From the lowest to the highest byte that either run gets back. A tolerance counts bytes from its start.
    pub(super) extent: Range<i64>,
    pub(super) names: &'a Pointers,
    pub(super) tolerances: &'a [Tolerance],
    pub(super) addresses: [&'a RunAddresses; 2],
    /// By the run and the number of the variable that has the type.
    pub(super) plans: RefCell<HashMap<(usize, u32), Rc<Plan>>>,
}

/// How the variable is compared as one type.
pub(super) struct Plan {
    part: Part,
    segments: Vec<Segment>,
}

pub(super) fn last<'v, 'a>(value: Value<'v, 'a>) -> &'v Piece<'a> {
    value.last().expect("a value has a piece")
}

impl Variable<'_> {
    /// The values are of one section, one of each run, in either order.
    pub(super) fn compare(&self, mut values: [Value<'_, '_>; 2]) -> Result<Comparison> {
        values.sort_by_key(|it| last(it).side);
        let pieces @ [ours, theirs] = values.map(last);
        let have_written_alike = || {
            values.iter().all(|it| it.len() == 1 && it[0].is_whole_copy())
                && ours.row.written == theirs.row.written
        };
        if ours.whole.is_some() && ours.whole == theirs.whole || have_written_alike() {
            return Ok(Comparison::default());
        }
        let plan = self.plan_for(pieces)?;
        let mut windows = self.windows_in(&plan, ours).peekable();
        let unknown = Comparison { unclear: Some(Unclear::NoContent), ..Comparison::default() };
        if windows.peek().is_none() {
            return Ok(Comparison::default());
        } else if !pieces.iter().all(|it| self.runs.has_bytes(it)) {
            return Ok(unknown);
        }
        let origin = self.offset_of(ours);
        let pointers = [self.runs.pointers(ours)?, self.runs.pointers(theirs)?];
        let facts = ResultFacts { variable: self, pieces, pointers, origin };
        let mut comparer = Comparer::new(&plan.part, &plan.segments, &facts);
        let (mut scratch, mut has_unknown_bytes) = ([Vec::new(), Vec::new()], false);
        for (segment, window) in windows {
            let [expected, actual] = scratch.each_mut().map(|it| bytes::fit(it, &window));
            self.runs.read(ours, window.start - origin, expected)?;
            self.runs.read(theirs, window.start - origin, actual)?;
            if expected == actual {
                continue;
            }
            let (mut written, mut is_known) = (vec![false; actual.len()], true);
            for piece in values.into_iter().flatten() {
                is_known &= self.runs.mark_written(piece, window.start - origin, &mut written)?;
            }
            has_unknown_bytes |= !is_known
                && (0..written.len()).any(|it| !written[it] && expected[it] != actual[it]);
            comparer.add(segment, window.start, [expected, actual], Some(&written));
        }
        let mut comparison = comparer.finish()?;
        comparison.unclear = comparison.unclear.or(unknown.unclear.filter(|_| has_unknown_bytes));
        Ok(comparison)
    }

    /// Whether a new piece has changed a byte that no tolerance ignores. That is `None` if only its content could tell.
    pub(super) fn counts(&self, piece: &Piece<'_>) -> Result<Option<bool>> {
        let plan = self.plan_for([piece; 2])?;
        if self.ignores(piece)? {
            return Ok(Some(false));
        } else if !piece.has_mask() {
            let whole = self.parts_of(&plan, piece).filter(|(segment, _)| !segment.has_members());
            let compared: u64 = whole.map(|(_, part)| part.end - part.start).sum();
            return Ok((compared == piece.row.len).then_some(true));
        }
        for (segment, window) in self.windows_in(&plan, piece) {
            let mut written = vec![false; to_usize(window.end - window.start)];
            self.runs.mark_written(piece, window.start - self.offset_of(piece), &mut written)?;
            if window.zip(&written).any(|(at, &it)| it && !segment.at(at).is_ignored()) {
                return Ok(Some(true));
            }
        }
        Ok(Some(false))
    }

    /// Whether its name stands for any memory.
    pub(super) fn is_collective(&self) -> bool {
        [UNNAMED, EXPLICIT].contains(&self.name)
    }

    /// Whether all of a piece is ignored.
    pub(super) fn ignores(&self, piece: &Piece<'_>) -> Result<bool> {
        Ok(self.parts_of(&*self.plan_for([piece; 2])?, piece).next().is_none())
    }

    /// Whether the variable [is the target](Self::is_target_of) of any tolerance.
    pub(super) fn has_tolerance(&self, piece: &Piece<'_>) -> Result<bool> {
        let mut targets = self.tolerances.iter().map(|it| self.is_target_of(it, piece));
        targets.try_fold(false, |any, is_target| Ok(any | is_target?))
    }

    /// Whether the variable, with the type that it has in `piece`, has anything that `tolerance` is for.
    pub(super) fn is_target_of(&self, tolerance: &Tolerance, piece: &Piece<'_>) -> Result<bool> {
        Ok(!tolerance.rules_for(&self.plan_for([piece; 2])?.part, self.names)?.is_empty())
    }

    pub(super) fn layout_of(&self, piece: &Piece<'_>) -> Option<&Layout> {
        self.runs.results[piece.side].variable_of(piece.row).layout.as_ref()
    }

    pub(super) fn declaration_of(&self, piece: &Piece<'_>) -> u32 {
        self.runs.results[piece.side].variable_of(piece.row).declaration
    }

    fn offset_of(&self, piece: &Piece<'_>) -> u64 {
        piece.section.start.abs_diff(self.extent.start)
    }

    /// The bytes of a piece that are not ignored, as offsets in the extent.
    fn parts_of<'p>(
        &self,
        plan: &'p Plan,
        piece: &Piece<'_>,
    ) -> impl Iterator<Item = (&'p Segment, Range<u64>)> + use<'p> {
        let start = self.offset_of(piece);
        let end = start + piece.len();
        let common = move |it: &'p Segment| (it, it.bytes.start.max(start)..it.bytes.end.min(end));
        plan.segments.iter().map(common).filter(|(_, part)| !part.is_empty())
    }

    /// The same, cut to be read one at a time.
    fn windows_in<'p>(
        &self,
        plan: &'p Plan,
        piece: &Piece<'_>,
    ) -> impl Iterator<Item = (&'p Segment, Range<u64>)> + use<'p> {
        self.parts_of(plan, piece)
            .flat_map(|(segment, part)| comparer::windows(part).map(move |it| (segment, it)))
    }

    /// It has the type of the first of the pieces that is new and has one.
    fn plan_for(&self, pieces: [&Piece<'_>; 2]) -> Result<Rc<Plan>> {
        let typed = pieces.into_iter().filter(|it| self.layout_of(it).is_some());
        let piece = typed.min_by_key(|it| !it.is_new).unwrap_or(pieces[0]);
        let mut plans = self.plans.borrow_mut();
        let plan = match plans.entry((piece.side, piece.row.variable)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                let len = self.extent.start.abs_diff(self.extent.end);
                let part = Part {
                    place: Place::Variable { name: self.name.to_owned() },
                    layout: self.layout_of(piece).map(|it| from_offset(it, self.extent.start)),
                    addr: None,
                    snapshot: Snapshot { before: Content::zeros(len), after: None },
                };
                let segments = Segment::plan(&part, self.tolerances, self.names)?;
                vacant.insert(Rc::new(Plan { part, segments }))
            }
        };
        Ok(Rc::clone(plan))
    }
}

/// The layout of a variable's memory from `offset` on. Elements before the variable's start are counted from there.
fn from_offset(layout: &Layout, offset: i64) -> Layout {
    let inside = || {
        offset.wrapping_add_unsigned(layout.start).rem_euclid(layout.element.size().cast_signed())
    };
    let start = layout.start.checked_add_signed(offset).unwrap_or_else(|| inside().cast_unsigned());
    Layout { start, ..layout.clone() }
}

struct ResultFacts<'a> {
    variable: &'a Variable<'a>,
    pieces: [&'a Piece<'a>; 2],
    pointers: [Vec<StoredPointer>; 2],
    /// The offset of both pieces in the variable's extent.
    origin: u64,
}

impl Facts for ResultFacts<'_> {
    fn relate(&self, offset: u64, words: [u64; 2], are_pointers: bool) -> Words {
        let [ours, theirs] = [0, 1].map(|side| {
            let in_copy = offset - self.origin + self.pieces[side].offset();
            let all = &self.pointers[side];
            let pointer = all[all.binary_search_by_key(&in_copy, |it| it.offset).ok()?];
            let variables = &self.variable.runs.results[side].variables;
            Some((variables.get(pointer.variable as usize)?.name.as_deref(), pointer))
        });
        let Some(((name, ours), (other_name, theirs))) = ours.zip(theirs) else {
            let constants = self.variable.addresses.map(|it| &it.constants);
            return match comparer::relate_unknown(self.address_spaces(), words, are_pointers) {
                Words::Unknown => Constants::relate(constants, words.map(DeviceAddr::new))
                    .unwrap_or(Words::Unknown),
                known => known,
            };
        };
        let is_same_allocation = (name, ours.ordinal) == (other_name, theirs.ordinal);
        // Allocations with one name may come in another order, and those without a name are told by nothing else.
        let are_other_variables = name.is_some() && other_name.is_some() && name != other_name;
        match (is_same_allocation, ours.target_offset == theirs.target_offset) {
            (true, true) => Words::Alike,
            (true, false) => Words::Apart,
            (false, _) if are_other_variables => Words::Apart,
            (false, _) => Words::Unknown,
        }
    }

    fn address_spaces(&self) -> [&[AddrRange]; 2] {
        self.variable.addresses.map(|it| &it.space[..])
    }
}
