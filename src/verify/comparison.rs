//! Comparing memory from any source with a launch's recorded result.

use std::iter;
use std::ops::Range;
use std::sync::OnceLock;

use super::anchor::Pointers;
use super::float::Float;
use super::{ByteSet, Difference, Part, Place, Segment, Tolerance, Verification, Window};
use crate::error::Result;
use crate::model::{Leaf, ValueType};
use crate::recording::native::CHUNK_LEN;
use crate::recording::{Content, Launch, MemorySource, differing_chunks};
use crate::support::bytes::{self, to_usize};
use crate::support::parallel;

/// Recorded state, and the memory that stands for it now.
#[derive(Debug)]
pub(crate) struct Binding<M> {
    pub(crate) part: Part,
    pub(crate) memory: M,
}

/// What is compared and how. Working that out reads all that the recorded kernel changed, and so
/// checks it for damage. After that, a window that is right is told by its hashes alone.
#[derive(Debug)]
pub(crate) struct Comparison {
    segments: Vec<Segment>,
    windows: Vec<Stretch>,
    /// Those of each binding's result, once a source has hashed that binding.
    expected_hashes: Vec<OnceLock<Vec<u128>>>,
}

/// As much of one segment as is compared at a time.
#[derive(Clone, Debug)]
struct Stretch {
    binding: usize,
    segment: usize,
    bytes: Range<u64>,
    /// How many of them the recorded kernel changed.
    changed: u64,
}

impl Stretch {
    fn len(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    /// It is cut at multiples of a chunk's length from its own start, where no number is cut.
    fn parts_in_other_chunks(
        &self,
        actual: &[u128],
        expected: &[u128],
    ) -> impl Iterator<Item = Self> {
        let [start, end] = [self.bytes.start, self.bytes.end].map(to_usize);
        let differs = |part: usize| {
            let first = start + part * CHUNK_LEN;
            [first, end.min(first + CHUNK_LEN) - 1]
                .iter()
                .any(|at| actual[at / CHUNK_LEN] != expected[at / CHUNK_LEN])
        };
        let part = |run: Range<u64>| Self {
            bytes: self.bytes.start + run.start..self.bytes.start + run.end,
            ..*self
        };
        differing_chunks(self.len(), differs).into_iter().map(part)
    }
}

impl<M> Binding<M> {
    fn result(&self) -> &Content {
        self.part.snapshot.after().expect("only what has a recorded result is planned")
    }
}

impl Comparison {
    pub(crate) fn plan<M: Sync>(
        launch: &Launch,
        bindings: &[Binding<M>],
        tolerances: &[Tolerance],
    ) -> Result<Self> {
        let (mut segments, mut windows) = (Vec::new(), Vec::new());
        let args = Pointers::of(launch);
        let parts = bindings.iter().map(|binding| &binding.part).enumerate();
        for (binding, part) in parts.filter(|(_, part)| part.snapshot.after().is_some()) {
            for planned in Segment::plan(part, tolerances, &args)? {
                let window =
                    |bytes| Stretch { binding, segment: segments.len(), bytes, changed: 0 };
                windows.extend(bytes::windows(planned.bytes.clone()).map(window));
                segments.push(planned);
            }
        }
        let changed =
            parallel::map(&windows, windows.iter().map(Stretch::len).sum(), |window, _| {
                let snapshot = &bindings[window.binding].part.snapshot;
                let snapshot = snapshot.slice(window.bytes.start, window.len())?;
                segments[window.segment].changed_bytes(window.bytes.start, &snapshot)
            })?;
        for (window, changed) in windows.iter_mut().zip(changed) {
            window.changed = changed;
        }
        Ok(Self { segments, windows, expected_hashes: vec![OnceLock::new(); bindings.len()] })
    }

    /// All bytes that are compared.
    pub(crate) fn bytes<M>(&self, bindings: &[Binding<M>]) -> ByteSet {
        let mut compared = ByteSet::default();
        for window in &self.windows {
            let place = &bindings[window.binding].part.place;
            compared.append(place, iter::once(window.bytes.clone()).collect());
        }
        compared
    }

    /// The compared bytes of each allocation that the recorded kernel has left as it was, with the index of its binding.
    pub(crate) fn unchanged_allocations<M>(
        &self,
        bindings: &[Binding<M>],
    ) -> Vec<(usize, Range<u64>)> {
        let mut unchanged = Vec::new();
        for of_binding in self.windows.chunk_by(|a, b| a.binding == b.binding) {
            let index = of_binding[0].binding;
            let is_allocation = matches!(bindings[index].part.place, Place::Allocation { .. });
            if is_allocation && of_binding.iter().all(|window| window.changed == 0) {
                let segments = of_binding.chunk_by(|a, b| a.segment == b.segment);
                unchanged
                    .extend(segments.map(|it| (index, self.segments[it[0].segment].bytes.clone())));
            }
        }
        unchanged
    }

    /// Compares what `source` has for the `bindings` that this was planned with.
    ///
    /// Bytes for which `holds_input` is true are known to be as they were before the launch. `adjust` may change what is
    /// expected in each window that differs. The values that differ nonetheless are added to `wrong`, if that is given.
    pub(crate) fn run<S: MemorySource<Piece: Sync> + Sync>(
        &self,
        source: &S,
        bindings: &[Binding<S::Piece>],
        holds_input: impl Fn(&S::Piece, &Range<u64>) -> bool,
        mut adjust: impl FnMut(&Binding<S::Piece>, &mut Window<'_>) -> Result<()>,
        mut wrong: Option<&mut ByteSet>,
    ) -> Result<Verification> {
        let suspects = self.find_suspects(source, bindings, holds_input)?;
        let parts: Vec<_> =
            suspects.iter().map(|it| (&bindings[it.binding].memory, it.bytes.clone())).collect();
        let mut read = source.in_order(&parts)?;
        let mut verification = Verification::of_nothing();
        let mut scratch = [Vec::new(), Vec::new()];
        for suspect in &suspects {
            let binding @ Binding { part, memory } = &bindings[suspect.binding];
            let offset = suspect.bytes.start;
            let [expected, actual] =
                scratch.each_mut().map(|scratch| bytes::fit(scratch, &suspect.bytes));
            read(memory, offset, actual)?;
            binding.result().read(offset, expected)?;
            let segment = &self.segments[suspect.segment];
            segment.accept_ignored_members(offset, expected, actual);
            adjust(binding, &mut Window { part, offset, expected, actual })?;
            if expected == actual {
                continue;
            }
            verification.compare(part, segment, offset, expected, actual);
            if let Some(wrong) = &mut wrong {
                wrong.append(
                    &part.place,
                    Window { part, offset, expected, actual }.differing_values(),
                );
            }
        }
        verification.bytes_compared = self.windows.iter().map(Stretch::len).sum();
        verification.bytes_changed = self.windows.iter().map(|window| window.changed).sum();
        verification.check_types_are_known()?;
        verification.note_if_idle();
        Ok(verification)
    }

    /// The parts of the windows whose hashes are not those of the result, in order.
    fn find_suspects<S: MemorySource<Piece: Sync> + Sync>(
        &self,
        source: &S,
        bindings: &[Binding<S::Piece>],
        holds_input: impl Fn(&S::Piece, &Range<u64>) -> bool,
    ) -> Result<Vec<Stretch>> {
        let hashes = source.hash(&bindings.iter().map(|it| &it.memory).collect::<Vec<_>>())?;
        let (mut suspects, mut unhashed) = (Vec::new(), Vec::new());
        for window in &self.windows {
            let binding = &bindings[window.binding];
            match (&hashes[window.binding], &self.expected_hashes[window.binding]) {
                (Some(actual), known) => {
                    let expected = if let Some(it) = known.get() {
                        it
                    } else {
                        binding.result().chunk_hashes().map(|it| known.get_or_init(|| it))?
                    };
                    suspects.extend(window.parts_in_other_chunks(actual, expected));
                }
                _ if window.changed > 0 || !holds_input(&binding.memory, &window.bytes) => {
                    unhashed.push(window);
                }
                _ => {}
            }
        }
        let are_exact = parallel::map(
            &unhashed,
            unhashed.iter().map(|it| it.len()).sum(),
            |window, scratch| {
                let (binding, actual) =
                    (&bindings[window.binding], bytes::fit(scratch, &window.bytes));
                source.read(&binding.memory, window.bytes.start, actual)?;
                binding.result().matches(window.bytes.start, actual)
            },
        )?;
        suspects.extend(
            unhashed
                .into_iter()
                .zip(are_exact)
                .filter(|(_, is_exact)| !is_exact)
                .map(|(it, _)| it.clone()),
        );
        suspects.sort_by_key(|it| (it.segment, it.bytes.start));
        Ok(suspects)
    }
}

impl Verification {
    /// Compares the bytes at `offset` of a part, which lie in `segment` and have to come in order. Each value that is
    /// within its tolerance is set to the expected one.
    pub(super) fn compare(
        &mut self,
        part: &Part,
        segment: &Segment,
        offset: u64,
        expected: &[u8],
        actual: &mut [u8],
    ) {
        if part.layout.is_none() {
            let forgiven = segment.forgive(offset, expected, actual);
            self.tolerated += forgiven;
            if forgiven > 0 && segment.has_no_target() && self.untyped.last() != Some(&part.place) {
                self.untyped.push(part.place.clone());
            }
        }
        let mut difference = self.differences.pop_if(|last| *last.place() == part.place);
        let (within, mut next) = (offset..offset + expected.len() as u64, 0);
        while let Some(skipped) =
            expected[next..].iter().zip(&actual[next..]).position(|(a, b)| a != b)
        {
            let at = (next + skipped) as u64;
            let word = || {
                (
                    Leaf::Value(ValueType::Raw),
                    offset + at - at % 8..within.end.min(offset + at - at % 8 + 8),
                )
            };
            let segment = segment.at(offset + at);
            let declared = || {
                part.layout
                    .as_ref()
                    .map_or_else(word, |layout| layout.leaf_at(offset + at, &within))
            };
            let (leaf, bytes) =
                segment.stated_leaf_at(part, offset + at, &within).unwrap_or_else(declared);
            next = to_usize(bytes.end - offset);
            let indices = to_usize(bytes.start - offset)..next;
            let ours = &expected[indices.clone()];
            let theirs = &actual[indices.clone()];
            let value_type = match leaf {
                Leaf::Byte(_) => ValueType::U8,
                Leaf::Value(value_type) => value_type,
            };
            if Float::of(value_type).is_some_and(|float| segment.accepts(float, ours, theirs)) {
                self.tolerated += 1;
                actual[indices].copy_from_slice(ours);
            } else {
                difference.get_or_insert_with(|| Difference::new(part)).add(
                    part,
                    bytes.start,
                    value_type,
                    [ours, theirs],
                    &mut self.outliers_kept,
                );
            }
        }
        if let Some(mut difference) = difference {
            difference.add_neighbours(part, offset, expected);
            difference.add_bit_fields(part, offset, [expected, actual]);
            self.differences.push(difference);
        }
    }
}
