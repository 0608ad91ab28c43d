//! Looking through a launch's content for damage and for pointers that lead nowhere.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::{Finding, Severity};
use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr, Value, ValueType};
use crate::recording::Declaration;
use crate::recording::{Launch, Region};
use crate::support::bytes::{for_each_window, to_usize};
use crate::verify::{Gap, KnownUses, Part, Prevents};

/// How the notes start that raise no doubt.
const HARMLESS_NOTES: [&str; 2] = [Declaration::NOTE_ON_TYPES, Launch::NOTE_ON_NEIGHBOUR];

/// LLVM's files do not say what memory the program had, so anything this near to theirs counts.
const NEIGHBOURHOOD: u64 = 1 << 36;

/// More places with such pointers are only counted.
const MAX_PLACES: usize = 8;

pub(super) fn check(launch: &Launch, uses: &mut KnownUses) -> Vec<Finding> {
    let mut findings: Vec<Finding> =
        launch.check_complete().err().map(Finding::from).into_iter().collect();
    findings.extend(
        launch
            .check_has_output()
            .err()
            .map(|error| Finding::new(Severity::Doubt, error.to_string())),
    );
    let gaps = Gap::all_in(launch, uses).map_err(|error| findings.push(error.into()));
    findings.extend(gaps.unwrap_or_default().iter().map(|gap| {
        let can_run = gap.prevents != Prevents::Running;
        Finding::new(if can_run { Severity::Doubt } else { Severity::Incomplete }, gap.sentence())
    }));

    let is_stray = stray_test(launch);
    let unexplained = launch.unexplained_pointer_args();
    for (index, offset, arg) in launch.current_parameters().possible_pointers() {
        let addr = DeviceAddr::new(arg.to_bits());
        let is_stray = match arg {
            // Capturing has noted those that the program did not map.
            Value::Ptr(_)
                if launch.call.request().is_some() && launch.section_of(index).is_none() =>
            {
                false
            }
            Value::Ptr(_) => unexplained.contains(&(index, addr)),
            _ => unexplained.contains(&(index, addr)) || is_stray(addr),
        };
        let field = if offset > 0 { format!(" at offset {offset}") } else { String::new() };
        let severity = severity_of_stray(launch, launch.structure_arg(index).is_none());
        let what = format!("argument {index}{field}, {addr}, looks like a pointer");
        findings.extend(is_stray.then(|| stray(severity, &what)));
    }
    // Capturing has noted the pointers that it could not map.
    findings.extend(
        launch
            .notes()
            .iter()
            .filter(|note| {
                launch.is_captured() && !HARMLESS_NOTES.iter().any(|it| note.starts_with(it))
            })
            .map(|note| Finding::new(Severity::Doubt, note)),
    );

    let mut places = Vec::new();
    for part in Part::all(launch).map_err(|error| findings.push(error.into())).unwrap_or_default() {
        match scan(&part, launch, &is_stray) {
            Ok(None) => {}
            Ok(Some((count, offset, addr))) => {
                let more = if count > 1 {
                    format!(", as do {} more words there", count - 1)
                } else {
                    String::new()
                };
                let what = format!(
                    "{} holds {addr} at offset {offset}, which looks like a pointer{more}",
                    part.place
                );
                let is_pointers = part.value_type() == ValueType::Ptr;
                places.push(stray(severity_of_stray(launch, is_pointers), &what));
            }
            Err(error) => findings.push(error.into()),
        }
    }
    places.sort_by_key(|finding| Reverse(finding.severity));
    if let Some(next) = places.get(MAX_PLACES) {
        let what =
            format!("{} more places hold what looks like a pointer", places.len() - MAX_PLACES);
        let rest = stray(next.severity, &what);
        places.splice(MAX_PLACES.., [rest]);
    }
    [findings, places].concat()
}

/// A captured program copies its objects whole, with all the host's pointers in them, so those say nothing about
/// its kernels. A pointer that it hands over `on_its_own`, as an argument or in an array of pointers, is there to be
/// followed. So is one in another kind of recording, where only pointers to the device's memory are found.
fn severity_of_stray(launch: &Launch, on_its_own: bool) -> Severity {
    if on_its_own || !launch.is_captured() { Severity::Doubt } else { Severity::Remark }
}

fn stray(severity: Severity, what: &str) -> Finding {
    Finding::new(
        severity,
        format!(
            "{what}, to memory that was not recorded; the replay fails if the kernel follows it"
        ),
    )
}

/// Whether a word without a type looks like a pointer to memory that is not in the recording.
fn stray_test(launch: &Launch) -> impl Fn(DeviceAddr) -> bool {
    let near = launch.regions().iter().filter_map(Region::range).filter_map(|range| {
        AddrRange::new(
            DeviceAddr::new(range.start().get().saturating_sub(NEIGHBOURHOOD)),
            range.len().checked_add(2 * NEIGHBOURHOOD)?,
        )
    });
    let near = if launch.address_space.is_empty() { AddrRange::merge(near) } else { Vec::new() };
    // A pointer to an array section leads to where the whole array would start.
    let bases = launch.call.request().into_iter().flat_map(|it| it.bases.iter().flatten());
    let bases: HashSet<DeviceAddr> =
        bases.filter(|&&(_, data)| launch.is_recorded(data)).map(|&(base, _)| base).collect();
    move |addr| {
        addr.is_plausible()
            && !bases.contains(&addr)
            && (launch.is_lost(addr)
                || AddrRange::find(&near, addr).is_some() && !launch.is_recorded(addr))
    }
}

/// Reads all of a part. Returns the number of stray pointers in its input, with the first one's offset and value.
fn scan(
    part: &Part,
    launch: &Launch,
    is_stray: impl Fn(DeviceAddr) -> bool,
) -> Result<Option<(u64, u64, DeviceAddr)>> {
    let is_stray = |addr: DeviceAddr| match part.value_type() {
        ValueType::Ptr => addr.get() != 0 && !launch.is_recorded(addr),
        other => other.may_hold_pointers() && is_stray(addr),
    };
    let (before, mut found) = (part.snapshot.before(), None);
    let misalignment = part.addr.map_or(0, |addr| addr.get() % 8);
    // Zeros hold no pointer and no damage, and a recording can have terabytes of them.
    for stored in before.stored_ranges()? {
        let start =
            ((stored.start + misalignment).next_multiple_of(8) - misalignment).min(stored.end);
        before.read(stored.start, &mut vec![0; to_usize(start - stored.start)])?;
        for_each_window(stored.end - start, |offset, window| {
            before.read(start + offset, window)?;
            let words =
                window.as_chunks().0.iter().map(|&word| DeviceAddr::new(u64::from_le_bytes(word)));
            for (offset, addr) in
                (start + offset..).step_by(8).zip(words).filter(|&(_, addr)| is_stray(addr))
            {
                found.get_or_insert((0, offset, addr)).0 += 1;
            }
            Ok(())
        })?;
    }
    // This reads the rest of the output.
    part.snapshot.changed_bytes().map(|_| found)
}
