//! `offload-rr replay`

pub(crate) mod llvm_flags;
mod options;
mod outcome;
mod save;
mod totals;
pub(crate) mod under;

use offload_rr::worker::IsolatedReplay;
use offload_rr::{Diagnosis, ImageKind, Launch, RankProblem, Recording, Severity, Verification};

pub(crate) use options::Options;

use crate::progress::Progress;
use crate::{Failure, Status, choice, print};
use outcome::Outcome;
use totals::Totals;

pub(crate) fn run(options: &Options) -> Result<Status, Failure> {
    if options.load_bitcode {
        return Err(Failure::Usage(
            "--load-bitcode is not supported, as nothing here compiles at run time; compile the .bc file for the GPU \
             (clang --target=... -march=...), and pass the result with --image".to_owned(),
        ));
    }
    let recording = options.choice.open()?;
    let image = options.binding.read(options.image.as_deref())?;
    options.choice.check_tolerances(&recording, &options.running.tolerance)?;

    let (mut status, mut worker, mut totals) = (Status::Success, None, Totals::default());
    let progress = Progress::new("replaying", options.choice.most_launches(&recording));
    for (index, launch) in options.choice.launches(&recording) {
        let mut outcome = Outcome::new(index);
        let replayed = launch.map_err(Failure::from).and_then(|launch| {
            replay(
                options,
                &recording,
                image.as_ref(),
                launch,
                &mut worker,
                &progress,
                &mut outcome,
            )
        });
        outcome.failure = replayed.err();
        progress.suspend(|| outcome.print(options.json))?;
        progress.set(index + 1);
        status = status.max(outcome.status());
        totals.add(&outcome);
    }
    if !options.json {
        progress.suspend(|| print::result(&totals))?;
    }
    if totals.are_all_idle_under_an_image() {
        progress.suspend(|| print::diagnostic("error", "every chosen launch is idle, and changes nothing that is compared, so any image would match; choose or record another"));
        return Ok(Status::BadInput);
    }
    // No rank could say this by its own status.
    let lacks_launches = !options.choice.is_narrowed()
        && recording.rank_problems()?.iter().any(RankProblem::is_failure);
    if lacks_launches {
        progress.suspend(|| print::diagnostic("error", "the job has launches that a rank could not record; choose those that are there with --launch or --kernel"));
        status = status.max(Status::BadInput);
    }
    Ok(status)
}

/// Replays one launch, in the `worker` of the one before if that can be. Whatever
/// was learnt before a failure stays in `outcome`.
fn replay(
    options: &Options,
    recording: &Recording,
    image: Option<&choice::Image>,
    mut launch: Launch,
    worker: &mut Option<IsolatedReplay>,
    progress: &Progress,
    outcome: &mut Outcome,
) -> Result<(), Failure> {
    (outcome.kernel, outcome.rank) = (Some(launch.kernel_name().to_owned()), launch.rank());
    let kind = |launch: &Launch| launch.images().first()?.kind().ok();
    let recorded_kind = kind(&launch);
    options.choice.supplement(&mut launch, image)?;
    // One that the files lack, or one for another device, only makes the launch run here.
    outcome.judges_image =
        image.is_some() && [recorded_kind, Some(ImageKind::Ptx)].contains(&kind(&launch));
    outcome.device = options.running.device_name(&launch);
    let geometry = options.geometry(&launch);
    if !options.running.ignore_limits {
        launch.validate_geometry(geometry)?;
    }
    let destination =
        options.save_output.then(|| save::destination(recording, &launch, geometry)).transpose()?;
    let tolerances = choice::applicable(&options.running.tolerance, &launch)?;

    let replay = match worker.take().filter(|_| options.shares_workers()) {
        Some(mut earlier) => earlier.move_to(&launch).map(|()| earlier),
        None => options.isolation().replay(&launch),
    };
    let replay = worker.insert(replay?);
    outcome.notes = replay.notes().to_vec();
    progress.suspend(|| outcome.print_new_notes());
    let ran = replay
        .set_geometry(geometry)
        .and_then(|()| replay.set_tolerances(&tolerances))
        .map_err(Failure::from)
        .and_then(|()| {
            repeat(options, &launch, replay, outcome)?;
            if let Some(destination) = destination {
                save::write(&launch, replay, &destination)?;
                outcome.saved_output = Some(destination);
            }
            conclude(options, replay, outcome)
        });
    (outcome.placements, outcome.notes) = (replay.placements().to_vec(), replay.notes().to_vec());
    outcome.is_as_recorded = replay.is_as_recorded();
    let has_failed = match &ran {
        Ok(()) => outcome.status() == Status::Mismatch,
        Err(failure) => failure.is_of_kernel(),
    };
    if has_failed && outcome.is_as_recorded && launch.is_captured() && launch.has_output() {
        explain(&launch, &mut outcome.notes);
    }
    ran
}

fn repeat(
    options: &Options,
    launch: &Launch,
    replay: &mut IsolatedReplay,
    outcome: &mut Outcome,
) -> Result<(), Failure> {
    for _ in 0..options.repetitions.get() {
        replay.restore()?;
        outcome.times.push(replay.run()?);
        outcome.moved_pointers = replay.moved_pointers();
        // A later repetition that does better must not hide an earlier one.
        if options.verify
            && launch.has_output()
            && outcome.verification.as_ref().is_none_or(Verification::is_match)
        {
            let verification = replay.verify()?;
            if outcome.verification.is_none()
                || !verification.is_match()
                || verification.values_tolerated() > 0
            {
                outcome.verification = Some(verification);
            }
        }
    }
    Ok(())
}

fn conclude(
    options: &Options,
    replay: &mut IsolatedReplay,
    outcome: &mut Outcome,
) -> Result<(), Failure> {
    match &outcome.verification {
        // The launch has run as asked. This fails, and says why there is nothing to compare with.
        None if options.verify => outcome.verification = Some(replay.verify()?),
        Some(first) if !first.differences().is_empty() => {
            outcome.diagnosis = Some(Diagnosis::by_replaying(first, || {
                replay.repeat(1).and_then(|_| replay.verify())
            })?);
        }
        _ => {}
    }
    Ok(())
}

/// For a launch that came to its end in its program, and has failed here.
fn explain(launch: &Launch, notes: &mut Vec<String>) {
    let doubts =
        launch.check_content().into_iter().filter(|finding| finding.severity() == Severity::Doubt);
    let doubts: Vec<String> =
        doubts.map(|finding| finding.to_string()).filter(|doubt| !notes.contains(doubt)).collect();
    notes.extend(doubts);
    // A cubin shows beforehand whether it matters.
    if launch.images()[0].kind().is_ok_and(|kind| kind == ImageKind::AmdGpu) {
        notes.push(
            "A GPU's image cannot be loaded at its old address, so stored pointers to its functions and vtables may be stale."
                .to_owned(),
        );
    }
}
