//! Comparing memory from any source with a launch's recorded result.

use std::ops::Range;

use super::anchor::Pointers;
use super::{Part, Segment, Tolerance, Verification};
use crate::error::Result;
use crate::recording::{Launch, MemorySource};
use crate::support::{bytes, parallel};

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
    windows: Vec<Window>,
}

/// As much of one segment as is compared at a time.
#[derive(Debug)]
struct Window {
    binding: usize,
    segment: usize,
    bytes: Range<u64>,
    /// How many of them the recorded kernel changed.
    changed: u64,
}

impl Window {
    fn len(&self) -> u64 {
        self.bytes.end - self.bytes.start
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
                let window = |bytes| Window { binding, segment: segments.len(), bytes, changed: 0 };
                windows.extend(bytes::windows(planned.bytes.clone()).map(window));
                segments.push(planned);
            }
        }
        let changed =
            parallel::map(&windows, windows.iter().map(Window::len).sum(), |window, _| {
                let snapshot = &bindings[window.binding].part.snapshot;
                snapshot.slice(window.bytes.start, window.len())?.changed_bytes()
            })?;
        for (window, changed) in windows.iter_mut().zip(changed) {
            window.changed = changed;
        }
        Ok(Self { segments, windows })
    }

    /// Compares what `source` has for the `bindings` that this was planned with.
    ///
    /// Bytes for which `holds_input` is true are known to be as they were before the launch. `excuse` gets
    /// an offset with the expected and the actual bytes there, and equates the pointers that have only moved.
    pub(crate) fn run<S: MemorySource<Piece: Sync> + Sync>(
        &self,
        source: &S,
        bindings: &[Binding<S::Piece>],
        holds_input: impl Fn(&S::Piece, &Range<u64>) -> bool,
        excuse: impl Fn(&S::Piece, u64, &mut [u8], &[u8]),
    ) -> Result<Verification> {
        let may_differ = |window: &&Window| {
            window.changed > 0 || !holds_input(&bindings[window.binding].memory, &window.bytes)
        };
        // Reads the actual bytes, and returns the expected content.
        let read = |window: &Window, to: &mut [u8]| {
            let Binding { part, memory } = &bindings[window.binding];
            source.read(memory, window.bytes.start, to)?;
            Ok(part.snapshot.after().expect("only what has a recorded result is planned"))
        };
        let windows: Vec<&Window> = self.windows.iter().filter(may_differ).collect();
        let are_exact = parallel::map(
            &windows,
            windows.iter().map(|window| window.len()).sum(),
            |window, scratch| {
                let actual = bytes::fit(scratch, &window.bytes);
                read(window, actual)?.matches(window.bytes.start, actual)
            },
        )?;

        let (mut verification, mut scratch) =
            (Verification::of_nothing(), [Vec::new(), Vec::new()]);
        for (window, _) in windows.into_iter().zip(are_exact).filter(|(_, is_exact)| !is_exact) {
            let (Binding { part, memory }, offset) =
                (&bindings[window.binding], window.bytes.start);
            let [expected, actual] =
                scratch.each_mut().map(|scratch| bytes::fit(scratch, &window.bytes));
            read(window, actual)?.read(offset, expected)?;
            if part.value_type().may_hold_pointers() {
                excuse(memory, offset, expected, actual);
            }
            verification.compare(part, &self.segments[window.segment], offset, expected, actual);
        }
        verification.bytes_compared = self.windows.iter().map(Window::len).sum();
        verification.bytes_changed = self.windows.iter().map(|window| window.changed).sum();
        verification.check_types_are_known()?;
        verification.note_if_idle();
        Ok(verification)
    }
}
