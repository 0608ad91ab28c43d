//! The parts of messages that depend on an error's values.

use std::io;

use crate::model::PlacementStep;

pub(super) fn list_alternatives(names: &[String]) -> String {
    const SHOWN: usize = 8;
    match names.len() {
        0 => "it has none at all".to_owned(),
        1..=SHOWN => format!("it has {}", names.join(", ")),
        count => format!("it has {} and {} more", names[..SHOWN].join(", "), count - SHOWN),
    }
}

pub(super) fn placement_remedy(failures: &[(PlacementStep, String)]) -> String {
    let reasons = failures.iter().map(|(step, reason)| format!("{step} failed: {reason}"));
    let remedy = match failures.last() {
        None => "every step is forbidden; allow one",
        Some((PlacementStep::Relocate, _)) => "allow another step",
        Some(_) => "release what is there, or allow the later steps",
    };
    reasons.chain([remedy.to_owned()]).collect::<Vec<_>>().join("; ")
}

pub(super) fn memory_remedy(requested: u64, total: u64) -> &'static str {
    if requested > total {
        "; ask for less, or use a larger device"
    } else {
        " but not that much left for this process; free some, or ask for less"
    }
}

pub(super) fn io_remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            "; free some space, use another disk, or choose fewer launches"
        }
        io::ErrorKind::FileTooLarge => "; raise the limit on a file's size (ulimit -f)",
        _ => "",
    }
}

pub(super) fn address_remedy(workers_tried: u32) -> String {
    match workers_tried {
        0 => "; release what is there, or choose another address".to_owned(),
        _ => format!(
            " in each of {workers_tried} fresh processes; check the base address, or allow relocation"
        ),
    }
}

pub(crate) fn describe_signal(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal)
        .map_or_else(|| format!("signal {signal}"), |name| format!("{name} (signal {signal})"))
}

pub(super) fn in_step(step: Option<usize>) -> String {
    step.map(|step| format!("step {step} of the trace: ")).unwrap_or_default()
}
