//! Comparing a replay's memory with the recorded result.

use std::ops::Range;

use super::bindings::{Binding, Bindings};
use crate::error::Result;
use crate::image::SharedObject;
use crate::model::{AddrRange, DeviceAddr, Value};
use crate::os::pages;
use crate::recording::Launch;
use crate::support::{bytes, parallel};
use crate::verify::{Sample, Segment, Tolerance, Verification};

/// What is compared and how. Working that out reads all that the recorded kernel changed, and so
/// checks it for damage. After that, a window that is right is told by its hashes alone.
#[derive(Debug)]
pub(super) struct Comparison {
    segments: Vec<Segment>,
    windows: Vec<Window>,
}

#[derive(Debug)]
struct Window {
    slot: usize,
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
    pub(super) fn plan(
        launch: &Launch,
        slots: &[Binding],
        tolerances: &[Tolerance],
    ) -> Result<Self> {
        let (mut segments, mut windows, args) =
            (Vec::new(), Vec::new(), launch.args_at_their_data());
        for (slot, Binding { part, .. }) in
            slots.iter().enumerate().filter(|(_, slot)| slot.part.snapshot.after().is_some())
        {
            for planned in Segment::plan(part, tolerances, &args)? {
                let segment = segments.len();
                windows.extend(bytes::windows(planned.bytes.clone()).map(|bytes| Window {
                    slot,
                    segment,
                    bytes,
                    changed: 0,
                }));
                segments.push(planned);
            }
        }
        let changed =
            parallel::map(&windows, windows.iter().map(Window::len).sum(), |window, _| {
                slots[window.slot]
                    .part
                    .snapshot
                    .slice(window.bytes.start, window.len())?
                    .changed_bytes()
            })?;
        for (window, changed) in windows.iter_mut().zip(changed) {
            window.changed = changed;
        }
        Ok(Self { segments, windows })
    }

    /// Memory outside the ascending ranges that are `touched`, if those are known, still holds the input.
    pub(super) fn run(
        &self,
        bindings: &Bindings,
        touched: Option<&[AddrRange]>,
    ) -> Result<Verification> {
        let may_differ = |window: &&Window| {
            let range = bindings.recorded[window.slot]
                .memory
                .range()
                .slice(window.bytes.start, window.len());
            window.changed > 0
                || touched
                    .zip(range)
                    .is_none_or(|(touched, range)| range.parts_in(touched).next().is_some())
        };
        let read = |window: &Window, to: &mut [u8]| {
            let Binding { part, memory } = &bindings.recorded[window.slot];
            memory.device().shared()?.read(memory, window.bytes.start, to)?;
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
                (&bindings.recorded[window.slot], window.bytes.start);
            let [expected, actual] =
                scratch.each_mut().map(|scratch| bytes::fit(scratch, &window.bytes));
            read(window, actual)?.read(offset, expected)?;
            if part.value_type.may_hold_pointers() {
                bindings.relocation.excuse(memory.range_at(offset, 0)?.start(), expected, actual);
            }
            verification.compare(part, &self.segments[window.segment], offset, expected, actual);
        }
        verification.bytes_compared = self.windows.iter().map(Window::len).sum();
        verification.bytes_changed = self.windows.iter().map(|window| window.changed).sum();
        if verification.is_match() && verification.bytes_changed == 0 {
            verification.notes.push("The launch changed nothing that is compared, so it verifies trivially. Skip it when recording, to get a later one.".to_owned());
        }
        Ok(verification)
    }
}

/// Explains the places in which a kernel on the host has stored an address that no recording holds.
pub(super) fn note_foreign_addresses(launch: &Launch, verification: &mut Verification) {
    let is_foreign = |sample: &Sample| {
        let [expected, actual] =
            [sample.expected(), sample.actual()].map(|value| DeviceAddr::new(value.to_bits()));
        matches!(sample.actual(), Value::Raw(_) | Value::Ptr(_))
            && [expected, actual]
                .iter()
                .all(|&addr| addr.is_plausible() && !launch.is_recorded(addr))
            && pages::is_mapped(actual)
    };
    let foreign = verification
        .differences()
        .iter()
        .filter(|difference| difference.samples().iter().all(is_foreign));
    let notes: Vec<String> = foreign.map(|difference| {
        format!(
            "In {}, the kernel stored the address of something on its stack or from `malloc`, which differs from process to process.",
            difference.place()
        )
    }).collect();
    verification.notes.extend(notes);
}

/// Points out a function whose results no recording holds, if a host image calls one.
pub(super) fn note_unrecorded_input(image: &[u8], verification: &mut Verification) {
    const FUNCTIONS: [&str; 9] = [
        "omp_get_wtime",
        "clock",
        "clock_gettime",
        "gettimeofday",
        "time",
        "rand",
        "random",
        "drand48",
        "lrand48",
    ];
    let object = SharedObject::parse(image).ok();
    let called =
        object.and_then(|object| object.required_symbols().find(|name| FUNCTIONS.contains(name)));
    verification.notes.extend(called.map(|name| {
        format!("The image calls `{name}`, whose results are not recorded. If this kernel stores them, ignore those places.")
    }));
}
