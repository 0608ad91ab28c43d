//! Notes on why a result differs from its recording.

use crate::image::SharedObject;
use crate::model::{DeviceAddr, Value};
use crate::os::pages;
use crate::recording::Launch;
use crate::verify::{Difference, Sample, Verification};

const CLOCKS: [&str; 5] = ["omp_get_wtime", "clock", "clock_gettime", "gettimeofday", "time"];

/// The C library's functions whose results depend on earlier calls.
pub(super) const STATEFUL: [&str; 6] =
    ["rand", "random", "drand48", "lrand48", "mrand48", "strtok"];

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
    let object = SharedObject::parse(image).ok();
    let called = object.and_then(|object| {
        object.required_symbols().find(|name| CLOCKS.contains(name) || STATEFUL.contains(name))
    });
    verification.notes.extend(
        called.map(|name| format!("The image calls `{name}`, whose results are not recorded.")),
    );
}

/// Explains a difference whose first value is still what undefined memory was `filled` with.
pub(super) fn note_unwritten_output(launch: &Launch, filled: u8, verification: &mut Verification) {
    let note = |difference: &Difference| {
        let (start, sample) = (difference.place().addr()?, *difference.samples().first()?);
        let allocation =
            launch.region_at(start)?.allocations().iter().find(|it| it.addr() == start)?;
        let size = sample.actual().value_type().size();
        let is_as_filled =
            sample.actual().to_bits().to_le_bytes()[..size].iter().all(|&byte| byte == filled);
        (is_as_filled && allocation.undefined().any(|it| it.contains(&sample.offset()))).then(|| {
            let value = difference.path_of(sample).map_or_else(|| format!("offset {}", sample.offset()), |it| format!("`{}`", it.escape_debug()));
            format!("The {} is undefined before the launch, and this kernel leaves {value} unwritten, or computes it from undefined bytes.", difference.place())
        })
    };
    let notes: Vec<String> = verification.differences().iter().filter_map(note).take(4).collect();
    verification.notes.extend(notes);
}
