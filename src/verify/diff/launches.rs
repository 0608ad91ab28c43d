//! Comparing the memory of two launches.

use std::ops::Range;

use super::addresses::Addresses;
use super::late_types::LateTypes;
use super::padding;
use super::pairing::{Pairing, paired_arguments};
use crate::error::{Error, Result};
use crate::model::{Passing, Value, ValueType};
use crate::recording::{Allocation, Content, Launch, MemorySource, Reading, Snapshot};
use crate::verify::{Binding, Comparison, Difference, Part, Place, Tolerance, Window};

/// How the results of two launches differ. [`Sample::expected`](crate::Sample::expected) is the first recording's value, and
/// places have their addresses there.
#[derive(Clone, Debug)]
pub struct Divergence {
    launches: [usize; 2],
    kernel: String,
    output: Vec<Difference>,
    input: Vec<Difference>,
    arguments: Vec<(String, [Value; 2])>,
    sizes: Vec<(Place, [u64; 2])>,
    uncompared: Vec<Place>,
}

/// What comes of comparing two launches.
pub(super) enum Outcome {
    Equal,
    /// All that differs is what the type of this place calls padding, and a kernel has written that.
    PaddingDiffers(Place),
    Diverges(Divergence),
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

    /// How memory differs after the launch.
    pub fn output(&self) -> &[Difference] {
        &self.output
    }

    /// How it differed before. Tolerances apply there too.
    pub fn input(&self) -> &[Difference] {
        &self.input
    }

    /// The arguments that are known to be numbers, and differ, each with its name or its index.
    pub fn arguments(&self) -> &[(String, [Value; 2])] {
        &self.arguments
    }

    /// The places that have other sizes, and so are not compared.
    pub fn sizes(&self) -> &[(Place, [u64; 2])] {
        &self.sizes
    }

    /// The allocations of either launch that have no counterpart. The kernel has not changed them, but may have read them.
    pub fn uncompared(&self) -> &[Place] {
        &self.uncompared
    }

    /// Whether the cause may lie before this launch: in the host's code, or in a launch that was not recorded.
    pub fn has_other_input(&self) -> bool {
        !(self.input.is_empty() && self.arguments.is_empty() && self.sizes.is_empty())
    }

    pub(super) fn between(
        launches: [&Launch; 2],
        late_types: [&LateTypes; 2],
        tolerances: &[Tolerance],
    ) -> Result<Outcome> {
        for launch in launches {
            launch.check_has_output().map_err(|error| match error {
                Error::NoOutput { index, reason } => Error::NoOutput {
                    index,
                    reason: format!("in {}, {reason}", launch.path().display()),
                },
                other => other,
            })?;
        }
        let mut pairing = Pairing::of(launches)?;
        LateTypes::apply(late_types, launches, &mut pairing)?;
        let pairs =
            pairing.pairs.iter().map(|pair| [0, 1].map(|side| &pairing.parts[side][pair[side]]));
        let (pairs, resized): (Vec<_>, Vec<_>) =
            pairs.partition(|[first, second]| first.len() == second.len());
        let sides =
            Sides { launches, pairs, addresses: Addresses::new(launches, &pairing), tolerances };
        let (output, doubtful) = sides.compare(Snapshot::after, false)?;
        if output.is_empty() && resized.is_empty() {
            check_all_results_are_paired(launches, &pairing)?;
            return Ok(doubtful.map_or(Outcome::Equal, Outcome::PaddingDiffers));
        }
        let unpaired = [0, 1].into_iter().flat_map(|side| pairing.unpaired(side));
        Ok(Outcome::Diverges(Self {
            launches: launches.map(Launch::index),
            kernel: launches[0].kernel_name().to_owned(),
            output,
            input: sides.compare(|it| Some(it.before()), true)?.0,
            arguments: differing_arguments(launches)?,
            sizes: resized
                .into_iter()
                .map(|both| (both[0].place.clone(), both.map(Part::len)))
                .collect(),
            uncompared: unpaired
                .filter(|it| it.place.addr().is_some())
                .map(|it| it.place.clone())
                .collect(),
        }))
    }
}

/// A global is exempt, as a compiler removes one that nothing reads.
fn check_all_results_are_paired(launches: [&Launch; 2], pairing: &Pairing) -> Result<()> {
    for (side, which) in ["first", "second"].into_iter().enumerate() {
        for part in pairing.unpaired(side).filter(|it| it.place.addr().is_some()) {
            if part.snapshot.has_changed()? {
                return Err(Error::invalid(format!(
                    "launch {} of the {which} recording changes the {}, and nothing tells which that is in the other; build both programs with -g",
                    launches[side].index(),
                    part.place
                )));
            }
        }
    }
    Ok(())
}

fn differing_arguments(launches: [&Launch; 2]) -> Result<Vec<(String, [Value; 2])>> {
    let parameters = [launches[0].parameters()?, launches[1].parameters()?];
    let differing = |indices: [usize; 2]| {
        let declared =
            [0, 1].into_iter().find_map(|side| parameters[side].as_ref()?.get(indices[side]));
        let [first, second] = [0, 1]
            .map(|side| launches[side].current_parameters().values()[indices[side]])
            .map(|arg| declared.map_or(arg, |it| it.view(arg)));
        let is_number = ![ValueType::Raw, ValueType::Ptr].contains(&first.value_type())
            && declared.is_none_or(|it| it.passing == Passing::Value);
        let name = declared.map(|it| it.name().to_owned()).filter(|it| !it.is_empty());
        (is_number && first.to_bits() != second.to_bits())
            .then(|| (name.unwrap_or_else(|| indices[0].to_string()), [first, second]))
    };
    Ok(paired_arguments(launches)?.into_iter().filter_map(differing).collect())
}

struct Sides<'a> {
    launches: [&'a Launch; 2],
    /// Those of a pair have one size.
    pairs: Vec<[&'a Part; 2]>,
    addresses: Addresses<'a>,
    tolerances: &'a [Tolerance],
}

/// The second run's content of a part, and the offsets that are undefined in either run.
struct Counterpart {
    content: Content,
    undefined: Vec<Range<u64>>,
    /// What the part held before the launch, in each run.
    inputs: [Content; 2],
}

impl Sides<'_> {
    /// Returns the differences, and the first place whose padding differs and may be data.
    fn compare(
        &self,
        content: fn(&Snapshot) -> Option<&Content>,
        is_input: bool,
    ) -> Result<(Vec<Difference>, Option<Place>)> {
        let bind = |&[first, second]: &[&Part; 2]| {
            let (ours, theirs) =
                (content(&first.snapshot)?.clone(), content(&second.snapshot)?.clone());
            let layout = first.layout.clone().or_else(|| second.layout.clone());
            let undefined = self
                .launches
                .into_iter()
                .zip([first, second])
                .filter(|_| is_input)
                .flat_map(|(launch, part)| undefined_in(launch, part));
            Some(Binding {
                part: Part {
                    layout,
                    snapshot: Snapshot { before: ours.clone(), after: Some(ours) },
                    ..first.clone()
                },
                memory: Counterpart {
                    content: theirs,
                    undefined: undefined.collect(),
                    inputs: [first, second].map(|it| it.snapshot.before().clone()),
                },
            })
        };
        let bindings: Vec<_> = self.pairs.iter().filter_map(bind).collect();
        let mut doubtful = None;
        let adjust = |Binding { part, memory }: &Binding<Counterpart>, window: &mut Window<'_>| {
            self.addresses.equate(part, window.offset, window.expected, window.actual);
            let offsets = window.offsets();
            for range in &memory.undefined {
                let [start, end] =
                    [range.start, range.end].map(|it| it.clamp(offsets.start, offsets.end));
                window.accept(start..end);
            }
            let inputs = (!is_input).then_some(memory.inputs.each_ref());
            if padding::take_out(window, self.launches, inputs)? {
                doubtful.get_or_insert_with(|| part.place.clone());
            }
            Ok(())
        };
        let comparison = Comparison::plan(self.launches[0], &bindings, self.tolerances)?;
        let verification = comparison.run(&Stored, &bindings, |_, _| false, adjust, None)?;
        Ok((verification.differences, doubtful))
    }
}

fn undefined_in(launch: &Launch, part: &Part) -> Vec<Range<u64>> {
    let allocation = part
        .addr
        .and_then(|addr| launch.region_at(addr)?.allocations().iter().find(|it| it.addr() == addr));
    allocation.into_iter().flat_map(Allocation::undefined).collect()
}

/// A recording as the source of what is compared.
struct Stored;

impl MemorySource for Stored {
    type Piece = Counterpart;

    fn plan(&mut self, pieces: &[Counterpart]) -> Result<Vec<Reading>> {
        Ok(pieces.iter().map(|it| Reading::Whole(it.content.len())).collect())
    }

    fn read(&self, piece: &Counterpart, offset: u64, to: &mut [u8]) -> Result<()> {
        piece.content.read(offset, to)
    }

    fn hash(&self, pieces: &[&Counterpart]) -> Result<Vec<Option<Vec<u128>>>> {
        pieces.iter().map(|it| it.content.stored_hashes()).collect()
    }
}
