//! Why a kernel on the host may differ from its recording although it is right.

use crate::image::SharedObject;
use crate::model::{DeviceAddr, Value};
use crate::os::pages;
use crate::recording::Launch;
use crate::verify::{Sample, Verification};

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
