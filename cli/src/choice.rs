//! The flags that several commands share: which launches, and what their files lack.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use clap::{Args, ValueEnum};
use offload_rr::archive::{self, Unpacked};
use offload_rr::names::{KernelInfo, KernelNames};
use offload_rr::replay::ImageFile;
use offload_rr::{ArgOrder, DeviceAddr, Launch, Recording, Tolerance, Value, ValueType};

use crate::kernel_name::Pattern;
use crate::{Failure, parse, print, ranks};

pub(crate) const SUPPLEMENTS: &str = "What some of LLVM's files lack";

/// The archives that have been opened. Their files stay until the command ends.
static UNPACKED: Mutex<Vec<Unpacked>> = Mutex::new(Vec::new());

/// Opens a recording, which may be an archive.
pub(crate) fn open(path: &Path) -> Result<Recording, Failure> {
    if !archive::is_archive(path) {
        return Ok(Recording::open(path)?);
    }
    let unpacked = Unpacked::open(path)?;
    let recording = unpacked.recording().clone();
    UNPACKED.lock().unwrap_or_else(PoisonError::into_inner).push(unpacked);
    Ok(recording)
}

pub(crate) fn remove_unpacked() {
    UNPACKED.lock().unwrap_or_else(PoisonError::into_inner).clear();
}

/// What the user knows a recording by.
pub(crate) fn shown_path(recording: &Recording) -> &Path {
    recording.archive().unwrap_or(recording.path())
}

/// Names the kernels of the recorded run, or if the recording does not list those, the kernels of these `launches`.
pub(crate) fn names(
    recording: &Recording,
    launches: impl Iterator<Item = offload_rr::Result<Launch>>,
) -> KernelNames {
    match &recording.totals()[..] {
        [] => KernelNames::new(launches.flatten().map(|launch| KernelInfo::from(&launch))),
        totals => KernelNames::of_totals(totals),
    }
}

/// Which launches of which recording.
#[derive(Debug, Args)]
pub(crate) struct Launches {
    /// A native recording, a tar archive of one, one of LLVM's .json descriptors, or a directory of LLVM's files
    pub(crate) path: PathBuf,
    /// Only these launches, such as 3,7-9. Launches count from 0
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse::range::<usize>)]
    launch: Vec<RangeInclusive<usize>>,
    /// Only the kernel with this name, and those whose name or symbol contains a match
    #[arg(long, value_name = "REGEX", value_parser = Pattern::parse)]
    kernel: Option<Pattern>,
}

impl Launches {
    /// Refuses a choice of launches that the recording does not have.
    pub(crate) fn check(&self, recording: &Recording) -> Result<(), Failure> {
        let (path, count) = (self.path.display(), recording.len());
        if let Some(index) =
            self.launch.iter().map(|range| *range.end()).find(|&index| index >= count)
        {
            return Err(Failure::Usage(format!(
                "there is no launch {index}: {path} has {count}, counted from 0"
            )));
        }
        match &self.kernel {
            Some(pattern) if count > 0 && self.read(recording).next().is_none() => {
                Err(Failure::Usage(format!(
                    "no chosen launch has a kernel that matches `{pattern}`; `offload-rr inspect` lists them"
                )))
            }
            _ => Ok(()),
        }
    }

    /// In order. One that cannot be read is among them, since it may be a chosen one.
    pub(crate) fn read(
        &self,
        recording: &Recording,
    ) -> impl Iterator<Item = (usize, offload_rr::Result<Launch>)> {
        self.indices(recording).map(|index| (index, recording.launch(index))).filter(
            |(_, launch)| match (&self.kernel, launch) {
                (Some(pattern), Ok(launch)) => pattern.matches(&launch.into()),
                _ => true,
            },
        )
    }

    pub(crate) fn names(&self, recording: &Recording) -> KernelNames {
        names(recording, self.indices(recording).map(|index| recording.launch(index)))
    }

    /// Whether a flag narrows them down.
    pub(crate) fn is_narrowed(&self) -> bool {
        !self.launch.is_empty() || self.kernel.is_some()
    }

    fn indices(&self, recording: &Recording) -> impl Iterator<Item = usize> {
        (0..recording.len()).filter(|index| {
            self.launch.is_empty() || self.launch.iter().any(|it| it.contains(index))
        })
    }
}

/// The flag of the commands that take an image.
#[derive(Debug, Args)]
pub(crate) struct Binding {
    /// How a rebuilt OpenMP kernel gets its arguments
    #[arg(long, value_enum, default_value_t, value_name = "HOW")]
    arg_order: Order,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
enum Order {
    /// By their names, which takes -g in both builds
    #[default]
    Names,
    /// You know that the region first uses the same variables in the same order (C and C++)
    Same,
}

impl Binding {
    pub(crate) fn order(&self) -> ArgOrder {
        match self.arg_order {
            Order::Names => ArgOrder::ByName,
            Order::Same => ArgOrder::Same,
        }
    }

    pub(crate) fn read(&self, path: Option<&Path>) -> Result<Option<ImageFile>, Failure> {
        path.map(|path| self.image(path)).transpose()
    }

    /// Reads the file once for all launches.
    pub(crate) fn image(&self, path: &Path) -> Result<ImageFile, Failure> {
        let image = ImageFile::read(path).map_err(|error| Failure::Usage(error.to_string()))?;
        Ok(image.arg_order(self.order()))
    }
}

#[derive(Debug, Args)]
pub(crate) struct Choice {
    #[command(flatten)]
    launches: Launches,
    /// The address that the memory had when it was recorded
    #[arg(long, value_name = "ADDR", allow_hyphen_values = true, help_heading = SUPPLEMENTS)]
    base: Option<DeviceAddr>,
    /// All arguments, the hidden one included, in decimal or hex; they also replace recorded ones
    #[arg(long, value_name = "V,V,...", allow_hyphen_values = true, help_heading = SUPPLEMENTS)]
    pub(crate) args: Option<String>,
}

impl Choice {
    /// Opens the recording, and refuses a choice that makes no sense for it.
    pub(crate) fn open(&self) -> Result<Recording, Failure> {
        let recording = open(&self.launches.path)?;
        if recording.is_unfinished() {
            print::diagnostic(
                "warning",
                "the recording is unfinished: its recorder died or is still running",
            );
        }
        ranks::report(&recording)?;
        self.launches.check(&recording)?;
        if recording.is_empty() {
            return Err(Failure::Usage(format!(
                "{} holds no launch; check what its recorder was told to choose",
                self.launches.path.display()
            )));
        }
        if self.args.is_some() {
            let kernels: HashSet<_> = self
                .launches(&recording)
                .filter_map(|(_, launch)| launch.ok()?.kernel_id().ok())
                .collect();
            if let count @ 2.. = kernels.len() {
                return Err(Failure::Usage(format!(
                    "--args fits one kernel, and {count} are chosen; choose with --launch or --kernel"
                )));
            }
        }
        Ok(recording)
    }

    /// The chosen launches. One that cannot be read is among them, since it may be a chosen one.
    pub(crate) fn launches(
        &self,
        recording: &Recording,
    ) -> impl Iterator<Item = (usize, offload_rr::Result<Launch>)> {
        self.launches.read(recording)
    }

    pub(crate) fn names(&self, recording: &Recording) -> KernelNames {
        self.launches.names(recording)
    }

    /// Whether a flag narrows them down.
    pub(crate) fn is_narrowed(&self) -> bool {
        self.launches.is_narrowed()
    }

    /// Whether the launches are all there are, as they were recorded.
    pub(crate) fn is_everything(&self) -> bool {
        !self.is_narrowed() && self.base.is_none() && self.args.is_none()
    }

    /// An upper bound for their number, which takes no reading.
    pub(crate) fn most_launches(&self, recording: &Recording) -> usize {
        self.launches.indices(recording).count()
    }

    pub(crate) fn supplement(
        &self,
        launch: &mut Launch,
        image: Option<&ImageFile>,
    ) -> Result<(), Failure> {
        if let Some(image) = image {
            image.supply_to(launch)?;
        }
        self.base.map(|base| launch.set_base(base)).transpose()?;
        let Some(list) = &self.args else { return Ok(()) };
        let recorded = launch.args().unwrap_or_default();
        let texts = list.split(',').filter(|_| !list.is_empty());
        let args = texts.enumerate().map(|(index, text)| {
            let value_type = recorded.get(index).map_or(ValueType::Raw, |arg| arg.value_type());
            Value::parse(value_type, text)
                .map_err(|reason| Failure::Usage(format!("argument {index} of --args: {reason}")))
        });
        Ok(launch.set_args(&args.collect::<Result<Vec<_>, _>>()?)?)
    }

    /// A tolerance need not apply to every chosen launch, but one that applies to none is a mistake.
    pub(crate) fn check_tolerances(
        &self,
        recording: &Recording,
        tolerances: &[Tolerance],
    ) -> Result<(), Failure> {
        let may_apply = |tolerance: &Tolerance| {
            self.launches(recording).any(|(_, launch)| {
                let applies = launch.map_err(Failure::from).and_then(|mut launch| {
                    self.supplement(&mut launch, None)?;
                    Ok(tolerance.applies_to(&launch)?)
                });
                // An error is reported with its launch.
                applies.unwrap_or(true)
            })
        };
        tolerances.iter().find(|tolerance| !may_apply(tolerance)).map_or(Ok(()), |tolerance| {
            Err(Failure::Usage(format!(
                "the tolerance `{tolerance}` applies to nothing that is chosen; name a target that `offload-rr inspect --launch N` \
                 lists, and give the type (f64:rel:1e-9) for raw memory"
            )))
        })
    }
}

/// Those of the tolerances that apply to any of the `launches`.
pub(crate) fn applicable(
    tolerances: &[Tolerance],
    launches: &[Launch],
) -> Result<Vec<Tolerance>, Failure> {
    let mut applying = Vec::new();
    for tolerance in tolerances {
        for launch in launches {
            if tolerance.applies_to(launch)? {
                applying.push(tolerance.clone());
                break;
            }
        }
    }
    Ok(applying)
}
