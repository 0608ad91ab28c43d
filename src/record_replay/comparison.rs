//! Comparing a replay's memory with the recorded result.

use super::relocation::Relocation;
use super::targets::Slot;
use crate::backend::host::pages;
use crate::bytes::for_each_window;
use crate::verify::Segment;
use crate::{DeviceAddr, Launch, Result, Sample, Tolerance, Value, Verification};

pub(super) fn compare(
    launch: &Launch,
    slots: &[Slot],
    relocation: &Relocation,
    tolerances: &[Tolerance],
) -> Result<Verification> {
    let (mut verification, mut actual) = (Verification::default(), Vec::new());
    for Slot { part, memory } in slots {
        let Some(after) = part.snapshot.after() else { continue };
        for segment in Segment::plan(part, tolerances, &launch.args)? {
            let (start, len) = (segment.bytes.start, segment.bytes.end - segment.bytes.start);
            verification.bytes_compared += len;
            verification.bytes_changed += part.snapshot.slice(start, len)?.changed_bytes()?;
            for_each_window(len, |offset, expected| {
                let offset = start + offset;
                actual.resize(expected.len(), 0);
                after.read(offset, expected)?;
                memory.device().shared()?.read(memory, offset, &mut actual)?;
                if part.value_type.may_hold_pointers() && *expected != *actual {
                    relocation.excuse(memory.range_at(offset, 0)?.start(), expected, &mut actual);
                }
                verification.compare(part, &segment, offset, expected, &mut actual);
                Ok(())
            })?;
        }
    }
    if verification.is_match() && verification.bytes_changed == 0 {
        verification.notes.push("The launch changed nothing that is compared, so it verifies trivially. Record a later one (--skip).".to_owned());
    }
    Ok(verification)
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
