//! Refusing launches that are not shown to have followed each other.

use std::mem;

use crate::error::{Error, Result, Setting};
use crate::recording::{Format, History, Launch};

/// Checks that nothing ran between any of the `launches` and the next, and that each has its result.
pub(super) fn check_has_no_gap(launches: impl Iterator<Item = Result<Launch>>) -> Result<()> {
    let mut last = None;
    for launch in launches {
        let launch = launch?;
        history_of(&launch)?;
        launch.check_has_output()?;
        if let Some(last) = &last {
            check_follows(last, &launch)?;
        }
        last = Some(launch);
    }
    Ok(())
}

/// The history of a launch that can be part of a sequence.
pub(super) fn history_of(launch: &Launch) -> Result<&History> {
    let index = launch.index();
    match &launch.history {
        Some(history) if history.is_extract => Err(Error::invalid_for(
            Setting::AllMemory,
            format!(
                "launch {index} is an extract, which lacks memory that a sequence has to carry on; use the recording that it is \
                 from, or convert that with all memory"
            ),
        )),
        Some(history) => Ok(history),
        None if launch.format() == Format::Native => Err(Error::invalid(format!(
            "the recording cannot show that there is no gap before launch {index}: that is from an earlier release, from LLVM's \
             files or from a saved run, which do not count the launches in between; record the program again"
        ))),
        None => Err(Error::invalid(
            "LLVM's files cannot show that there is no gap, as they keep neither the order of launches nor all of them; \
             record the program with offload-rr",
        )),
    }
}

fn check_follows(earlier: &Launch, later: &Launch) -> Result<()> {
    let pair = format!("launches {} and {}", earlier.index(), later.index());
    let of_earlier = history_of(earlier)?;
    let of_later = history_of(later)?;
    if of_earlier.process != of_later.process {
        return Err(Error::invalid_for(
            Setting::Launch,
            format!(
                "there is a gap between {pair}: different processes made them, each on its own memory; choose the launches of one"
            ),
        ));
    }
    let device = |launch: &'_ Launch| (launch.device.name.clone(), launch.device.index);
    let is_other_runtime =
        earlier.is_captured() && mem::discriminant(&earlier.call) != mem::discriminant(&later.call);
    if device(earlier) != device(later) || is_other_runtime {
        return Err(Error::invalid_for(
            Setting::Launch,
            format!(
                "there is a gap between {pair}: they ran on different devices or through different runtimes; choose launches that \
                 follow each other on one"
            ),
        ));
    }
    let Some((first, second)) = of_earlier.launches_before.zip(of_later.launches_before) else {
        return Err(Error::invalid(format!(
            "the recording cannot show that there is no gap between {pair}: the program can launch in a way that is not counted, \
             as `record` has reported; remove that cause, and record again"
        )));
    };
    match second.checked_sub(first) {
        Some(1) => Ok(()),
        Some(distance @ 2..) => {
            let missing = distance - 1;
            let verb = if missing == 1 { "launch that is" } else { "launches that are" };
            Err(Error::invalid_for(
                Setting::Limit,
                format!(
                    "there is a gap between {pair}: the program made {missing} {verb} not in the recording; choose launches on \
                     one side of the gap, or record all kernels on all devices, with the limit `all`"
                ),
            ))
        }
        _ => Err(Error::invalid(format!(
            "{pair} did not run in this order; use the recording as its recorder wrote it"
        ))),
    }
}
