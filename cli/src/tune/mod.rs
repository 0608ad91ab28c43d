//! `offload-rr tune`

mod export;
mod json;
mod options;
mod status;
mod text;
pub(crate) mod words;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use offload_rr::judge::Coverage;
use offload_rr::names::KernelNames;
use offload_rr::replay::ImageFile;
use offload_rr::tune::{Build, Ranking, Shard};
use offload_rr::{Error, Launch, Rank, Recording};

pub(crate) use options::Options;

use crate::progress::Progress;
use crate::ranks::{self, Subject};
use crate::{Failure, Status, output, print};

/// How often the tables of all shards are written again while a sweep runs, unless that would take over a twentieth of its time.
const EXPORT_INTERVAL: Duration = Duration::from_secs(1);

/// Where the results for a recording go, unless the user says.
pub(crate) fn default_directory(recording: &Recording) -> PathBuf {
    Path::new(recording.path().file_name().unwrap_or("recording".as_ref())).with_extension("tune")
}

pub(crate) fn run(options: &Options) -> Result<Status, Failure> {
    let recording = options.choice.open()?;
    ranks::check(&recording, Subject::Launches)?;
    let images = options.image.iter().map(|path| options.binding.image(path));
    let images = images.collect::<Result<Vec<_>, _>>()?;
    options.choice.check_tolerances(&recording, &options.running.tolerance)?;
    let directory = options.output.clone().unwrap_or_else(|| default_directory(&recording));
    output::check_outside(&directory, &recording)?;
    export::check_tables_are_ours(&directory)?;
    let tuner = Tuner {
        options,
        recording: &recording,
        names: options.choice.names(&recording),
        images,
        build: options.build()?,
        shard: options.shard.map_or_else(Shard::from_env, Ok)?,
        directory,
    };

    let (kernels, mut status) = tuner.launches_by_kernel();
    let mut are_all_skipped = status == Status::Success;
    for launches in kernels {
        let indices: Vec<_> = launches.iter().map(Launch::index).collect();
        let subject = words::launches(&indices);
        let name = tuner.names.of(&(&launches[0]).into());
        match tuner.tune(launches) {
            Ok(ranking) => status = status.max(tuner.conclude(&ranking, &name)?),
            // A gate passes no kernel that it cannot judge.
            Err(Failure::Library(error @ Error::ProvesNothing { .. }))
                if options.fail_if_slower.is_none() =>
            {
                let verb =
                    if indices.len() == 1 { "is skipped, as" } else { "are skipped, as for each," };
                print::diagnostic("note", format_args!("{subject} {verb} {error}"));
                continue;
            }
            Err(failure) => {
                print::diagnostic("error", format_args!("{subject}: {failure}"));
                status = status.max(failure.status());
            }
        }
        are_all_skipped = false;
    }
    if are_all_skipped {
        return Err(Failure::Usage("no chosen launch can tell right code from wrong, so nothing was tuned; choose or record another".to_owned()));
    }
    Ok(status)
}

struct Tuner<'a> {
    options: &'a Options,
    recording: &'a Recording,
    names: KernelNames,
    images: Vec<ImageFile>,
    build: Option<Build>,
    shard: Shard,
    directory: PathBuf,
}

impl Tuner<'_> {
    /// In the order of each kernel's first launch. A launch that cannot be read is reported, and gives the status.
    fn launches_by_kernel(&self) -> (Vec<Vec<Launch>>, Status) {
        let mut kernels: Vec<Vec<Launch>> = Vec::new();
        let mut places = HashMap::new();
        let mut status = Status::Success;
        for (index, launch) in self.options.choice.launches(self.recording) {
            match launch.and_then(|launch| Ok((launch.kernel_id()?, launch))) {
                Ok((kernel, launch)) => {
                    // One without a result is refused by itself, and does not take its kernel's others with it.
                    let key = (kernel, (!launch.has_output()).then_some(index));
                    let place = *places.entry(key).or_insert(kernels.len());
                    kernels.resize_with(places.len(), Vec::new);
                    kernels[place].push(launch);
                }
                Err(error) => {
                    let failure = Failure::from(error);
                    print::diagnostic("error", format_args!("launch {index}: {failure}"));
                    status = status.max(failure.status());
                }
            }
        }
        (kernels, status)
    }

    fn tune(&self, mut launches: Vec<Launch>) -> Result<Ranking, Failure> {
        // For files that lack an image, the first one stands in as the recorded one.
        let has_stand_in = launches[0].images().is_empty();
        for launch in &mut launches {
            let missing_image = self.images.first().filter(|_| launch.images().is_empty());
            self.options.choice.supplement(launch, missing_image)?;
        }
        let mut tuning = self.options.tuning(&launches)?.shard(self.shard);
        tuning = tuning.images(self.images.iter().skip(has_stand_in.into()).cloned());
        if let Some(build) = &self.build {
            tuning = tuning.build(build.clone());
        }

        // The sweep puts off Ctrl-C while it saves, which any other thread would take.
        let progress = Progress::without_threads("tuning", 0);
        let mut next_export = Instant::now();
        let ranking = tuning.run_with(&self.directory, |sweep| {
            progress
                .set_task(if sweep.is_building() { "building" } else { "tuning" }, sweep.total());
            progress.set(sweep.done());
            let start = Instant::now();
            if !sweep.is_building() && start >= next_export {
                // The last export reports a failure.
                export::write(&self.directory).ok();
                next_export = start + EXPORT_INTERVAL.max(20 * start.elapsed());
            }
        })?;
        export::write(&self.directory).map(|()| ranking)
    }

    /// Prints the ranking, unless another shard will.
    fn conclude(&self, ranking: &Ranking, name: &str) -> Result<Status, Failure> {
        let indices = ranking.launch_indices();
        // The ranks of a job share one terminal, and the last of them prints the ranking.
        if !ranking.is_complete() && self.options.shard.is_none() {
            let launches = words::launches(&indices);
            let shard = self.shard;
            print::diagnostic(
                "note",
                format_args!("{launches}: shard {shard} is done, and others are not"),
            );
            // A rank that fails would end the others, so the last of them judges the whole sweep.
            if Rank::from_env()?.is_some() {
                return Ok(Status::Success);
            }
        } else if self.options.json {
            print::json(&json::to_json(ranking))?;
        } else {
            let kernels = vec![ranking.kernel_name().to_owned(); indices.len()];
            text::print(
                ranking,
                name,
                Coverage::of_some(self.recording, &kernels),
                &self.directory,
            )?;
        }
        let shard = (!ranking.is_complete()).then_some(self.shard);
        Ok(match self.options.fail_if_slower {
            Some(limit) => status::of_gate(ranking, shard, limit),
            None => status::of_sweep(ranking, shard),
        })
    }
}
