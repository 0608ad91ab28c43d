//! Comparing what two launches have written.

use std::ops::Range;

use super::addresses::Addresses;
use super::arguments::Arguments;
use super::pairing::Pairing;
use crate::error::Result;
use crate::model::Value;
use crate::recording::{Allocation, Content, Launch};
use crate::support::bytes::{self, to_usize};
use crate::verify::anchor::Pointers;
use crate::verify::diff::comparer::{self, Comparer, Comparison, Unclear};
use crate::verify::diff::constants::Constants;
use crate::verify::{Difference, Part, Place, Segment, Tolerance};

/// How two launches differ in what they have written. [`Sample::expected`](crate::Sample::expected) is the first recording's value, and
/// places have their addresses there.
#[derive(Clone, Debug)]
pub struct Divergence {
    launches: [usize; 2],
    kernel: String,
    output: Vec<Difference>,
    input: Vec<Difference>,
    tolerated_input: Vec<Difference>,
    arguments: Arguments,
    sizes: Vec<(Place, [u64; 2])>,
    uncompared: Vec<Place>,
}

/// What comes of comparing two launches.
#[derive(Default)]
pub(super) struct Outcome {
    /// One for each place that differs in any way.
    pub(super) comparisons: Vec<Comparison>,
    pub(super) divergence: Option<Divergence>,
    /// Why they are not shown to be equal, though nothing is shown to differ.
    pub(super) doubt: Option<String>,
}

impl Divergence {
    /// The launch's index in each recording.
    pub fn launches(&self) -> [usize; 2] {
        self.launches
    }

    /// The kernel's symbol in the first.
    pub fn kernel_name(&self) -> &str {
        &self.kernel
    }

    /// How memory differs after the launch, in the values that either launch has changed.
    pub fn output(&self) -> &[Difference] {
        &self.output
    }

    /// How it differed before. Tolerances apply there too.
    pub fn input(&self) -> &[Difference] {
        &self.input
    }

    /// How the rest of it differed, which a tolerance accepts or ignores.
    pub fn tolerated_input(&self) -> &[Difference] {
        &self.tolerated_input
    }

    /// The arguments that are other numbers, or lead to other places, each with its name or its index.
    pub fn arguments(&self) -> &[(String, [Value; 2])] {
        &self.arguments.differing
    }

    /// Those that cannot be compared, since they look like addresses of places that the recordings do not know.
    pub fn uncompared_arguments(&self) -> &[String] {
        &self.arguments.uncompared
    }

    /// The places that have other sizes, and so are not compared.
    pub fn sizes(&self) -> &[(Place, [u64; 2])] {
        &self.sizes
    }

    /// The places of the input that cannot be compared: allocations without a counterpart, and those with addresses that lead to
    /// nothing which the recordings know. The kernel may have read them.
    pub fn uncompared(&self) -> &[Place] {
        &self.uncompared
    }

    /// Whether the cause may lie before this launch: in the host's code, or in a launch that was not recorded. It may
    /// also lie in the [tolerated input](Self::tolerated_input).
    pub fn has_other_input(&self) -> bool {
        !(self.input.is_empty() && self.arguments().is_empty() && self.sizes.is_empty())
    }
}

impl Outcome {
    /// Both launches have their output. `is_threaded` says whether several threads launch their kernel.
    pub(super) fn of(
        launches: [&Launch; 2],
        constants: [&Constants; 2],
        is_threaded: bool,
        tolerances: &[Tolerance],
    ) -> Result<Self> {
        let pairing = Pairing::of(launches, is_threaded)?;
        let pairs =
            pairing.pairs.iter().map(|pair| [0, 1].map(|side| &pairing.parts[side][pair[side]]));
        let (pairs, resized): (Vec<_>, Vec<_>) =
            pairs.partition(|[first, second]| first.len() == second.len());
        let sides = Sides {
            launches,
            addresses: Addresses::new(launches, constants, &pairing),
            names: Pointers::of(launches[0]),
        };
        let mut outcome = Self::default();
        for &pair in &pairs {
            let comparison = sides.compare_output(pair, tolerances)?;
            if let Some(unclear) = comparison.unclear {
                outcome.doubt.get_or_insert_with(|| {
                    format!("the {} {}", pair[0].place, unclear.explanation())
                });
            }
            outcome.comparisons.extend(Some(comparison).filter(|it| it.exact.is_some()));
        }
        let output: Vec<_> =
            outcome.comparisons.iter().filter_map(|it| it.difference.clone()).collect();
        let mut has_written_resized = false;
        for part in resized.iter().flatten() {
            has_written_resized = has_written_resized || sides.has_changed(part, tolerances)?;
        }
        if output.is_empty() && !has_written_resized {
            outcome.doubt = sides.find_unpaired_result(&pairing, tolerances)?.or(outcome.doubt);
            return Ok(outcome);
        }
        let unpaired = [0, 1].into_iter().flat_map(|side| pairing.unpaired(side));
        let mut divergence = Divergence {
            launches: launches.map(Launch::index),
            kernel: launches[0].kernel_name().to_owned(),
            output,
            input: Vec::new(),
            tolerated_input: Vec::new(),
            arguments: Arguments::compare(launches, &sides.addresses)?,
            sizes: resized
                .into_iter()
                .map(|both| (both[0].place.clone(), both.map(Part::len)))
                .collect(),
            uncompared: unpaired
                .filter(|it| it.place.addr().is_some())
                .map(|it| it.place.clone())
                .collect(),
        };
        for &pair in &pairs {
            let exact = sides.compare_input(pair, &[])?;
            divergence
                .uncompared
                .extend((exact.unclear == Some(Unclear::Addresses)).then(|| pair[0].place.clone()));
            let Some(exact) = exact.difference else { continue };
            match sides.compare_input(pair, tolerances)?.difference {
                Some(difference) => divergence.input.push(difference),
                None => divergence.tolerated_input.push(exact),
            }
        }
        Ok(Self { divergence: Some(divergence), doubt: None, ..outcome })
    }
}

struct Sides<'a> {
    launches: [&'a Launch; 2],
    addresses: Addresses<'a>,
    names: Pointers,
}

impl Sides<'_> {
    /// Only the values that either launch has changed count.
    fn compare_output(&self, pair: [&Part; 2], tolerances: &[Tolerance]) -> Result<Comparison> {
        let [ours, theirs] = pair.map(|it| &it.snapshot);
        let (Some(first), Some(second)) = (ours.after(), theirs.after()) else {
            return Ok(Comparison::default());
        };
        if !ours.may_have_changed()? && !theirs.may_have_changed()? {
            return Ok(Comparison::default());
        }
        let mut input = Vec::new();
        self.compare(pair, [first, second], tolerances, |window, results| {
            let mut written = vec![false; results[0].len()];
            for (snapshot, result) in [ours, theirs].into_iter().zip(results) {
                let input = bytes::fit(&mut input, window);
                snapshot.before().read(window.start, input)?;
                for (flag, (before, after)) in written.iter_mut().zip(input.iter().zip(&**result)) {
                    *flag |= before != after;
                }
            }
            Ok(Some(written))
        })
    }

    /// What nothing can have written in either run does not count.
    fn compare_input(&self, pair: [&Part; 2], tolerances: &[Tolerance]) -> Result<Comparison> {
        let undefined = self
            .launches
            .into_iter()
            .zip(pair)
            .flat_map(|(launch, part)| undefined_in(launch, part));
        let undefined: Vec<_> = undefined.collect();
        self.compare(
            pair,
            pair.map(|it| it.snapshot.before()),
            tolerances,
            |window, [ours, theirs]| {
                for range in &undefined {
                    let [start, end] = [range.start, range.end]
                        .map(|it| to_usize(it.clamp(window.start, window.end) - window.start));
                    ours[start..end].copy_from_slice(&theirs[start..end]);
                }
                Ok(None)
            },
        )
    }

    /// `prepare` gets each window that may differ, and returns which of its bytes are written, if only those count.
    fn compare(
        &self,
        [first, second]: [&Part; 2],
        contents: [&Content; 2],
        tolerances: &[Tolerance],
        mut prepare: impl FnMut(&Range<u64>, &mut [&mut [u8]; 2]) -> Result<Option<Vec<bool>>>,
    ) -> Result<Comparison> {
        let suspects = Content::ranges_with_other_hashes(contents)?;
        if suspects.is_empty() {
            return Ok(Comparison::default());
        }
        let part = Part {
            layout: first.layout.clone().or_else(|| second.layout.clone()),
            ..first.clone()
        };
        let segments = Segment::plan(&part, tolerances, &self.names)?;
        let mut comparer = Comparer::new(&part, &segments, &self.addresses);
        let mut scratch = [Vec::new(), Vec::new()];
        let is_suspect = |window: &Range<u64>| {
            let next = suspects.get(suspects.partition_point(|it| it.end <= window.start));
            next.is_some_and(|it| it.start < window.end)
        };
        for segment in &segments {
            for window in comparer::windows(segment.bytes.clone()).filter(is_suspect) {
                let mut bytes = scratch.each_mut().map(|it| bytes::fit(it, &window));
                contents[0].read(window.start, bytes[0])?;
                contents[1].read(window.start, bytes[1])?;
                let written = prepare(&window, &mut bytes)?;
                comparer.add(segment, window.start, bytes, written.as_deref());
            }
        }
        comparer.finish()
    }

    /// Whether a launch has changed a part that is not ignored.
    fn has_changed(&self, part: &Part, tolerances: &[Tolerance]) -> Result<bool> {
        Ok(part.snapshot.has_changed()?
            && !Segment::plan(part, tolerances, &self.names)?.is_empty())
    }

    fn find_unpaired_result(
        &self,
        pairing: &Pairing,
        tolerances: &[Tolerance],
    ) -> Result<Option<String>> {
        for (side, which) in ["first", "second"].into_iter().enumerate() {
            for part in pairing.unpaired(side) {
                if self.has_changed(part, tolerances)? {
                    return Ok(Some(format!(
                        "the {} changes in the {which} recording, and nothing tells which that is in the other; build both programs with -g, \
                         or give a tolerance that ignores it",
                        part.place
                    )));
                }
            }
        }
        Ok(None)
    }
}

fn undefined_in(launch: &Launch, part: &Part) -> Vec<Range<u64>> {
    let allocation = part
        .addr
        .and_then(|addr| launch.region_at(addr)?.allocations().iter().find(|it| it.addr() == addr));
    allocation.into_iter().flat_map(Allocation::undefined).collect()
}
