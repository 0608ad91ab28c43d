//! Reading recordings: one model for our own and for LLVM's.
//!
//! [`Recording::open`] gives each [`Launch`], with its [`Image`], its arguments, and the [`Content`] of its memory before and after.
//! A launch also takes the changes to try in a replay, such as [another image](Launch::set_image).
//!
//! Nothing here touches a device or runs code, so any machine can open any recording.

mod arguments;
mod call;
mod changes;
mod content;
mod content_reader;
mod declaration;
mod draft;
mod driver_launch;
mod extract;
pub(crate) mod file;
mod formula;
mod history;
mod job;
mod job_variables;
mod kernel_id;
mod launch;
mod library;
pub(crate) mod llvm;
pub(crate) mod native;
mod openmp;
mod rank;
mod rank_problem;
mod resize;
pub(crate) mod results;
mod run;
mod source;
mod state;
mod totals;

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub(crate) use arguments::{Argument, Piece};
pub(crate) use call::Call;
pub(crate) use changes::{Changes, Resolved, SuppliedImage, SuppliedKernel};
pub use content::Content;
pub use content_reader::ContentReader;
pub(crate) use declaration::Declaration;
pub(crate) use draft::{Draft, GlobalDraft, ImageDraft, RegionDraft};
pub(crate) use driver_launch::DriverRequest;
pub use formula::Formula;
pub(crate) use history::{History, HistoryKeeper, HostAccess};
pub use job::Job;
pub(crate) use job_variables::JobVariables;
pub use kernel_id::KernelId;
pub use launch::Launch;
pub(crate) use launch::{Origin, RecordedDevice};
pub(crate) use library::{Library, SuppliedLibrary};
pub use openmp::OpenMpSettings;
pub use rank::Rank;
pub use rank_problem::RankProblem;
pub use resize::Resize;
pub use results::CopyBack;
pub(crate) use run::Run;
pub(crate) use source::{MemorySource, ReadInOrder, Reading, Stored, differing_chunks};
pub use state::{Allocation, Global, Image, Region, Snapshot};
pub use totals::KernelTotal;

use crate::error::{Error, Result};
pub use crate::openmp::TargetRegion;
use crate::output::NewDirectory;
use crate::strategy::Trace;

/// Which recorder's files a launch came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// This crate's own store.
    Native,
    /// LLVM 16 and 17, which store no image, base address or globals.
    Llvm16,
    /// LLVM 18, and files of 19 to 22 whose arguments have been corrected.
    Llvm18,
    /// LLVM 19 to 22, which store no argument values.
    Llvm19,
    /// LLVM 23 and later.
    Llvm23,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Native => "native",
            Self::Llvm16 => "llvm16",
            Self::Llvm18 => "llvm18",
            Self::Llvm19 => "llvm19",
            Self::Llvm23 => "llvm23",
        })
    }
}

/// A sequence of recorded launches.
///
/// Any number of processes may read a recording at once, even while it is being written. It then
/// holds the launches that had begun when it was opened.
#[derive(Clone, Debug)]
pub struct Recording {
    path: PathBuf,
    source: Files,
    archive: Option<PathBuf>,
}

#[derive(Clone, Debug)]
enum Files {
    Native(native::Reader),
    /// Each store of a job with its rank, and the index of its first launch.
    Ranks(Vec<(u32, usize, native::Reader)>),
    /// One descriptor for each launch.
    Llvm(Vec<PathBuf>),
}

impl Recording {
    /// Opens a native recording, a directory with one for each [rank](Rank) of a job, one of LLVM's
    /// `.json` descriptors, or a directory of LLVM's files. No launch is read yet.
    ///
    /// # Errors
    /// [`Error::NotARecording`] if `path` is none of them, and [`Error::Damaged`] or
    /// [`Error::TooNew`] for a native recording whose header cannot be used.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let not_a_recording = |reason: &str| Error::NotARecording {
            path: path.to_owned(),
            reason: reason.to_owned(),
        };
        let is_directory = match path.metadata() {
            Ok(metadata) => metadata.is_dir(),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(not_a_recording("it does not exist"));
            }
            Err(error) => return Err(Error::io("open", path)(error)),
        };
        // Launches are read later, when the working directory may be another.
        let path = std::path::absolute(path).map_err(Error::io("open", path))?;
        let is_store = native::is_store(&path);
        let ranks = if is_directory && !is_store { rank::find(&path)? } else { Vec::new() };
        let source = if is_store {
            Files::Native(native::Reader::open(&path)?)
        } else if !ranks.is_empty() || !rank_problem::find(&path)?.is_empty() {
            let mut launches = 0;
            let stores = ranks.iter().map(|(rank, path)| {
                let reader = native::Reader::open(path)?;
                launches += reader.len();
                Ok((*rank, launches - reader.len(), reader))
            });
            Files::Ranks(stores.collect::<Result<_>>()?)
        } else if is_directory {
            let descriptors = llvm::find_descriptors(&path)?;
            if descriptors.is_empty() {
                return Err(not_a_recording(
                    "it holds neither a recording.json nor any of LLVM's kernel descriptors",
                ));
            }
            descriptors.iter().try_for_each(|it| llvm::refuse_fastrr_beside(it))?;
            Files::Llvm(descriptors)
        } else if path.ancestors().skip(1).take(2).any(native::is_store) {
            return Err(not_a_recording(
                "it is one file of a native recording; name the recording's directory",
            ));
        } else if llvm::is_descriptor_name(&path) {
            llvm::refuse_fastrr_beside(&path)?;
            Files::Llvm(vec![path.clone()])
        } else {
            llvm::refuse_fastrr(&path)?;
            return Err(not_a_recording(
                "name a recording's directory, or one of LLVM's .json descriptors; unpack an archive first",
            ));
        };
        Ok(Self { path, source, archive: None })
    }

    /// Writes launches from any recordings into `path`, a directory that is new or empty. They are
    /// numbered from 0 again, and take along what has been supplied. Returns sentences on what the format
    /// loses, for [`Format::Llvm18`]; [`Format::Native`] loses nothing of a launch, but keeps no
    /// [trace](Self::trace) and no [results](Self::results), and counts as finished.
    ///
    /// ```no_run
    /// use offload_rr::{Format, Recording};
    ///
    /// // One launch, with only the memory that it can reach.
    /// let mut launch = Recording::open("run.rr")?.launch(41)?;
    /// launch.drop_unreachable_memory()?;
    /// Recording::convert([Ok::<_, offload_rr::Error>(launch)], Format::Native, "bug.rr")?;
    /// # Ok::<(), offload_rr::Error>(())
    /// ```
    ///
    /// # Errors
    /// For any other format, and if a launch is damaged or cannot be expressed. An error among
    /// `launches` is returned as it is, which is also the way to cancel. Nothing is left of the conversion then, nor if the process is killed.
    pub fn convert<E: From<Error>>(
        launches: impl IntoIterator<Item = Result<Launch, E>>,
        format: Format,
        path: impl AsRef<Path>,
    ) -> Result<Vec<String>, E> {
        let directory = NewDirectory::create(path.as_ref())?;
        let path = &directory.draft();
        let mut given = None;
        let launches = launches.into_iter().map(|launch| {
            launch.map_err(|error| {
                given = Some(error);
                Error::invalid("a launch was an error")
            })
        });
        let written = match format {
            Format::Native => native::write_launches(launches, path).map(|()| Vec::new()),
            Format::Llvm18 | Format::Llvm23 => llvm::write_launches(launches, format, path),
            _ => Err(Error::invalid(format!(
                "{format} can only be read; convert to native, llvm18 or llvm23"
            ))),
        };
        let notes = written.map_err(|error| given.unwrap_or_else(|| error.into()))?;
        directory.publish()?;
        Ok(notes)
    }

    /// The path that was opened, made absolute.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The archive that it has been unpacked from, if any. Its [path](Self::path) is then a temporary one.
    pub fn archive(&self) -> Option<&Path> {
        self.archive.as_deref()
    }

    #[cfg(feature = "archive")]
    pub(crate) fn unpacked_from(self, archive: PathBuf) -> Self {
        Self { archive: Some(archive), ..self }
    }

    /// All that belongs to it, and that its readers can see.
    #[cfg(feature = "archive")]
    pub(crate) fn listed_files(&self) -> Result<Vec<native::ListedFile>> {
        let mut files = Vec::new();
        match &self.source {
            Files::Native(reader) => files.extend(reader.listed_files()?),
            Files::Ranks(stores) => {
                for (.., reader) in stores {
                    files.extend(reader.listed_files()?);
                }
            }
            Files::Llvm(_) => {
                return Err(Error::invalid(
                    "LLVM's files share their directory with others; convert their launches",
                ));
            }
        }
        let problems = rank_problem::find(&self.path)?.into_iter().map(|(_, path)| path);
        files.extend(problems.map(native::ListedFile::whole));
        Ok(files)
    }

    /// Whether this is our own store, or one for each rank, and not LLVM's files.
    pub fn is_native(&self) -> bool {
        !matches!(self.source, Files::Llvm(_))
    }

    /// The number of launches.
    pub fn len(&self) -> usize {
        match &self.source {
            Files::Native(reader) => reader.len(),
            Files::Ranks(stores) => {
                stores.last().map_or(0, |(_, first, reader)| first + reader.len())
            }
            Files::Llvm(descriptors) => descriptors.len(),
        }
    }

    /// Whether there are no launches.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the recorder died or is still at work. LLVM's files do not tell, and give `false`.
    pub fn is_unfinished(&self) -> bool {
        match &self.source {
            Files::Native(reader) => !reader.is_finished(),
            Files::Ranks(stores) => stores.iter().any(|(.., reader)| !reader.is_finished()),
            Files::Llvm(_) => false,
        }
    }

    /// Reads the description of one launch, but none of its memory. Launches count from 0; LLVM's
    /// are in the order of their file names, and those of a job go rank by rank.
    ///
    /// # Errors
    /// If there is no such launch, or it is damaged. Other launches are not affected.
    pub fn launch(&self, index: usize) -> Result<Launch> {
        if index >= self.len() {
            return Err(Error::NoSuchLaunch { index, count: self.len() });
        }
        match &self.source {
            Files::Native(reader) => reader.launch(index),
            Files::Ranks(stores) => {
                let (rank, first, reader) =
                    &stores[stores.partition_point(|&(_, first, _)| first <= index) - 1];
                Ok(Launch { index, rank: Some(*rank), ..reader.launch(index - first)? })
            }
            Files::Llvm(descriptors) => llvm::read_launch(&descriptors[index], index),
        }
    }

    /// Reads the sequence of the program's allocations and frees, to try other strategies on. That of
    /// an unfinished recording ends with its last launch, and any ends after 4,194,304 steps without one,
    /// or 250 million allocations and frees in all.
    ///
    /// # Errors
    /// If any launch's input is damaged, the trace does not fit in memory, or these are LLVM's files, which
    /// keep no allocations.
    pub fn trace(&self) -> Result<Trace> {
        match &self.source {
            Files::Native(reader) => reader.trace(),
            Files::Ranks(_) => {
                Err(Error::NoTrace { reason: "each rank has a trace of its own; open one rank's directory".to_owned() })
            }
            Files::Llvm(_) => Err(Error::NoTrace { reason: "LLVM's files keep no allocations, and so no trace; use a recording of a `Recorder`".to_owned() }),
        }
    }

    /// Reads each launch in turn.
    pub fn launches(
        &self,
    ) -> impl ExactSizeIterator<Item = Result<Launch>> + DoubleEndedIterator + use<> {
        let recording = self.clone();
        (0..self.len()).map(move |index| recording.launch(index))
    }

    /// In what belongs to no one launch: at most one error for each store.
    pub(crate) fn find_damage(&self) -> Vec<Error> {
        match &self.source {
            Files::Native(reader) => reader.find_damage().into_iter().collect(),
            Files::Ranks(stores) => {
                stores.iter().filter_map(|(.., reader)| reader.find_damage()).collect()
            }
            Files::Llvm(_) => Vec::new(),
        }
    }
}

impl Origin {
    /// Reads the launch again, as it was before anything was supplied.
    /// `open` keeps its recording open for the next call.
    pub(crate) fn read(&self, open: &mut Option<Recording>) -> Result<Launch> {
        let launch = if self.is_native {
            let is_here = |it: &native::Reader| self.index < it.stored_len();
            let kept = open.take().filter(|it| {
                it.path == self.path
                    && matches!(&it.source, Files::Native(reader) if is_here(reader))
            });
            match &open.insert(kept.map_or_else(|| Recording::open(&self.path), Ok)?).source {
                Files::Native(reader) if is_here(reader) => reader.stored_launch(self.index)?,
                _ => return Err(Error::Changed { path: self.path.clone() }),
            }
        } else {
            llvm::read_launch(&self.path, self.index)?
        };
        if launch.origin.fingerprint != self.fingerprint {
            return Err(Error::Changed { path: self.path.clone() });
        }
        Ok(launch)
    }
}
