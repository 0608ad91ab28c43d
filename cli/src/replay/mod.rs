//! `offload-rr replay`

mod options;
mod outcome;
mod save;

use std::collections::BTreeSet;
use std::fs;
use std::num::NonZeroU32;

use offload_rr::worker::{IsolatedReplay, Isolation};
use offload_rr::{Launch, PlacementStep, Recording, ValueType, Verification};

pub(crate) use options::Options;

use crate::{Failure, Status, kernel_name, parse};
use options::Relocate;
use outcome::Outcome;

pub(crate) fn run(options: &Options) -> Result<Status, Failure> {
    let recording = Recording::open(&options.path)?;
    let image = options.image.as_ref().map(|path| {
        fs::read(path).map_err(|cause| Failure::File { action: "read", path: path.clone(), cause })
    });
    let image = image.transpose()?;
    check_selection(options, &recording)?;

    let mut status = Status::Success;
    for (index, launch) in selected(options, &recording) {
        let mut outcome = Outcome::new(index);
        let replayed = launch
            .map_err(Failure::from)
            .and_then(|launch| replay(options, image.clone(), launch, &mut outcome));
        outcome.failure = replayed.err();
        outcome.print(options.json)?;
        status = status.max(outcome.status());
    }
    Ok(status)
}

/// The chosen launches. One that cannot be read is among them, since it may be a chosen one.
fn selected(
    options: &Options,
    recording: &Recording,
) -> impl Iterator<Item = (usize, offload_rr::Result<Launch>)> {
    let indices =
        (0..recording.len()).filter(|&index| options.launch.is_none_or(|chosen| chosen == index));
    indices.map(|index| (index, recording.launch(index))).filter(|(_, launch)| {
        match (&options.kernel, launch) {
            (Some(pattern), Ok(launch)) => kernel_name::matches(pattern, launch.kernel()),
            _ => true,
        }
    })
}

fn check_selection(options: &Options, recording: &Recording) -> Result<(), Failure> {
    let (path, count) = (options.path.display(), recording.len());
    if selected(options, recording).next().is_none() {
        return Err(Failure::Usage(match (options.launch, &options.kernel) {
            (Some(index), _) if index >= count => {
                format!("there is no launch {index}: {path} has {count}, counted from 0")
            }
            (_, Some(pattern)) if count > 0 => format!(
                "no chosen launch has a kernel that matches `{pattern}`; `offload-rr inspect` lists them"
            ),
            _ => format!("{path} holds no launch; check what its recorder was told to choose"),
        }));
    }
    if options.args.is_some() {
        let kernels: BTreeSet<String> = selected(options, recording)
            .filter_map(|(_, launch)| Some(launch.ok()?.kernel().to_owned()))
            .collect();
        if kernels.len() > 1 {
            let count = kernels.len();
            return Err(Failure::Usage(format!(
                "--args fits one kernel, and {count} are chosen; choose with --launch or --kernel"
            )));
        }
    }
    Ok(())
}

/// Replays one launch. Whatever was learnt before a failure stays in `outcome`.
fn replay(
    options: &Options,
    image: Option<Vec<u8>>,
    mut launch: Launch,
    outcome: &mut Outcome,
) -> Result<(), Failure> {
    outcome.kernel = Some(launch.kernel().to_owned());
    outcome.rank = launch.rank();
    outcome.ran_when_captured =
        launch.is_captured() && launch.has_output() && options.is_as_recorded();
    supplement(options, image, &mut launch)?;
    let destination = options.save_output.then(|| save::destination(&launch)).transpose()?;
    outcome.device = options.device.clone().or_else(|| launch.device_name(options.device_id).ok());
    let mut replay = start(options, &launch)?;
    outcome.notes = replay.notes().to_vec();
    outcome.placements = replay.placements().to_vec();

    for _ in 0..options.repetitions.get() {
        replay.restore()?;
        outcome.times.push(replay.run()?);
        outcome.moved_pointers = replay.moved_pointers();
        // A later repetition that matches must not hide an earlier one that did not.
        if options.verify
            && launch.has_output()
            && outcome.verification.as_ref().is_none_or(Verification::is_match)
        {
            outcome.verification = Some(replay.verify()?);
        }
    }
    if let Some(destination) = destination {
        save::write(&launch, &mut replay, &destination)?;
        outcome.saved_output = Some(destination);
    }
    if options.verify && outcome.verification.is_none() {
        // The launch has run as asked. This fails, and says why there is nothing to compare with.
        outcome.verification = Some(replay.verify()?);
    }
    Ok(())
}

fn supplement(
    options: &Options,
    image: Option<Vec<u8>>,
    launch: &mut Launch,
) -> Result<(), Failure> {
    if let Some(image) = image {
        launch.set_image(image)?;
    }
    if let Some(base) = options.base {
        launch.set_base(base)?;
    }
    if let Some(list) = &options.args {
        let recorded = launch.args().unwrap_or_default();
        let texts = list.split(',').filter(|_| !list.is_empty());
        let args = texts.enumerate().map(|(index, text)| {
            let value_type = recorded.get(index).map_or(ValueType::Raw, |arg| arg.value_type());
            parse::argument(text, value_type)
                .map_err(|reason| Failure::Usage(format!("argument {index} of --args: {reason}")))
        });
        launch.set_args(&args.collect::<Result<Vec<_>, _>>()?)?;
    }
    Ok(())
}

fn start(options: &Options, launch: &Launch) -> Result<IsolatedReplay, Failure> {
    let mut geometry = launch.geometry();
    if let Some(teams) = options.num_teams.and_then(NonZeroU32::new) {
        geometry = geometry.with_teams(teams);
    }
    if let Some(threads) = options.num_threads.and_then(NonZeroU32::new) {
        geometry = geometry.with_threads(threads);
    }
    if !options.ignore_limits {
        launch.check_limits(geometry)?;
    }

    let mut isolation = match options.relocate {
        Relocate::Never => Isolation::new().forbid(PlacementStep::Relocate),
        Relocate::Auto => Isolation::new(),
        Relocate::Always => Isolation::new().require(PlacementStep::Relocate),
    };
    if let Some(name) = &options.device {
        isolation = isolation.device(name);
    } else if let Some(index) = options.device_id {
        isolation = isolation.device_index(index);
    }
    if !options.timeout.is_zero() {
        isolation = isolation.timeout(options.timeout);
    }
    let mut replay = isolation.replay(launch)?;
    replay.set_geometry(geometry)?;
    Ok(replay)
}
