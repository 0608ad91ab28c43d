//! `offload-rr replay`

pub(crate) mod llvm_flags;
mod options;
mod outcome;
mod save;
mod sequence;
mod sequence_report;
pub(crate) mod under;

use offload_rr::judge::{Coverage, Judge, Summary};
use offload_rr::names::{KernelInfo, KernelNames};
use offload_rr::replay::ImageFile;
use offload_rr::{Launch, Recording};

pub(crate) use options::Options;

use crate::progress::Progress;
use crate::ranks::{self, Subject};
use crate::{Failure, Status, print};
use outcome::Outcome;

const ONLY_THE_KERNEL: &str = "Only the rebuilt kernels were judged, on the recorded inputs. To judge an edit of the host's code, \
    compare whole runs, with `offload-rr diff RECORDING -- PROGRAM`.";

pub(crate) fn run(options: &Options) -> Result<Status, Failure> {
    let recording = options.choice.open()?;
    let image = options.binding.read(options.image.as_deref())?;
    options.choice.check_tolerances(&recording, &options.running.tolerance)?;
    if options.sequence {
        return sequence::run(options, &recording, image.as_ref());
    }

    let progress = Progress::new("replaying", options.choice.most_launches(&recording));
    let mut replayer = Replayer {
        options,
        recording: &recording,
        names: options.choice.names(&recording),
        image,
        judge: options.judge(),
        progress: &progress,
    };
    let coverage = coverage(options, &recording);
    let mut judges_image = false;
    let mut has_doubt = false;
    let mut status = Status::Success;
    let mut summary = Summary::default();
    for (index, launch) in options.choice.launches(&recording) {
        let mut outcome = Outcome::new(index, coverage);
        let result = launch.map_err(Failure::from).and_then(|it| replayer.replay(it, &mut outcome));
        if let Err(failure) = result {
            outcome.fail(failure);
        }
        progress.suspend(|| outcome.print(options.json))?;
        progress.set(index + 1);
        if !outcome.is_in_doubt() {
            status = status.max(outcome.status());
        }
        has_doubt |= outcome.is_in_doubt();
        outcome.add_to(&mut summary);
        judges_image |= outcome.judgement.judges_image();
    }
    if judges_image && options.verify {
        progress.suspend(|| print::diagnostic("note", ONLY_THE_KERNEL));
    }
    if !options.json {
        let runs = print::count(summary.runs(), "run", "runs");
        progress.suspend(|| print::result(format_args!("{summary}; {coverage}, {runs}")))?;
    }
    summary.check_proves_something()?;
    // A launch that is shown to differ settles it.
    if has_doubt && status == Status::Success {
        status = Status::BadInput;
    }
    if let Err(failure) = ranks::check(&recording, Subject::of(&options.choice)) {
        progress.suspend(|| print::diagnostic("error", &failure));
        status = status.max(failure.status());
    }
    Ok(status)
}

fn coverage(options: &Options, recording: &Recording) -> Coverage {
    if !options.choice.is_narrowed() {
        return Coverage::of_all(recording);
    }
    let kernel = |launch: Launch| launch.kernel_name().to_owned();
    let launches = options.choice.launches(recording);
    let kernels: Vec<_> =
        launches.map(|(_, launch)| launch.map(kernel).unwrap_or_default()).collect();
    Coverage::of_some(recording, &kernels)
}

struct Replayer<'a> {
    options: &'a Options,
    recording: &'a Recording,
    names: KernelNames,
    image: Option<ImageFile>,
    judge: Judge,
    progress: &'a Progress,
}

impl Replayer<'_> {
    /// Whatever was learnt before a failure stays in `outcome`.
    fn replay(&mut self, mut launch: Launch, outcome: &mut Outcome) -> Result<(), Failure> {
        let options = self.options;
        outcome.kernel = Some(launch.kernel_name().to_owned());
        outcome.name = Some(self.names.of(&KernelInfo::from(&launch)));
        outcome.rank = launch.rank();
        options.prepare(&mut launch, self.image.as_ref())?;
        outcome.device = options.running.device_name(&launch);
        let geometry = options.geometry(&launch)?;
        let destination = options
            .save_output
            .then(|| save::destination(self.recording, &launch, geometry))
            .transpose()?;

        let judgement = self.judge.judge_with(&launch, |replay| {
            self.progress.suspend(|| outcome.print_early_notes(replay.notes()));
            replay.set_geometry(geometry)
        });
        let has_run = judgement.times().len() == options.repetitions.get() as usize;
        outcome.judgement = judgement;
        if let Some((destination, replay)) = destination.zip(self.judge.last_replay())
            && has_run
        {
            save::write(&launch, replay, &destination)?;
            outcome.saved_output = Some(destination);
        }
        Ok(())
    }
}
