//! `offload-rr replay --sequence`

use std::ops::RangeInclusive;

use offload_rr::judge::Sequence;
use offload_rr::names::KernelInfo;
use offload_rr::replay::ImageFile;
use offload_rr::{Launch, Recording};

use super::Options;
use super::sequence_report::Report;
use crate::progress::Progress;
use crate::ranks::{self, Subject};
use crate::{Failure, Status, print};

pub(super) fn run(
    options: &Options,
    recording: &Recording,
    image: Option<&ImageFile>,
) -> Result<Status, Failure> {
    let launches = chosen_range(options, recording)?;
    let is_replaced = |launch: &Launch| {
        options.replace.as_ref().is_none_or(|it| it.matches(&KernelInfo::from(launch)))
    };
    let mut sequence = Sequence::new(options.isolation(), recording, launches.clone())?;
    if let Some(pattern) = &options.replace
        && !launches.clone().flat_map(|index| recording.launch(index)).any(|it| is_replaced(&it))
    {
        return Err(Failure::Usage(format!(
            "--replace `{pattern}` matches the kernel of no chosen launch; `offload-rr inspect` lists them"
        )));
    }
    if let Some(image) = image {
        sequence = sequence
            .change(|launch| if is_replaced(launch) { image.supply_to(launch) } else { Ok(()) });
    }
    sequence = options.running.tolerance.iter().cloned().fold(sequence, Sequence::tolerance);
    if options.assume_same_host {
        sequence = sequence.assume_same_host();
    }

    let progress = Progress::new("replaying", launches.clone().count());
    let mut report =
        Report::new(launches, recording, options.choice.names(recording), options.json);
    // The verdict has the error, with what the control says about it.
    while let Ok(Some(step)) = sequence.step() {
        progress.suspend(|| report.add(&step))?;
        progress.set(report.steps());
    }
    let judgement = sequence.finish();
    let mut status = progress.suspend(|| report.finish(&judgement))?;
    if let Err(failure) = ranks::check(recording, Subject::of(&options.choice)) {
        progress.suspend(|| print::diagnostic("error", &failure));
        status = status.max(failure.status());
    }
    Ok(status)
}

/// The chosen launches, unless the choice leaves out some in between.
fn chosen_range(
    options: &Options,
    recording: &Recording,
) -> Result<RangeInclusive<usize>, Failure> {
    let indices = options.choice.launches(recording).map(|(index, _)| index).collect::<Vec<_>>();
    if let Some([earlier, later]) = indices.windows(2).find(|pair| pair[1] != pair[0] + 1) {
        return Err(Failure::Usage(format!(
            "there is a gap between launches {earlier} and {later}: --launch or --kernel leaves out those in between; choose one range with \
             --launch, and name the kernel that gets --image with --replace"
        )));
    }
    let ends = indices.first().zip(indices.last());
    let (&first, &last) = ends.ok_or_else(|| Failure::Usage("no launch is chosen".to_owned()))?;
    Ok(first..=last)
}
