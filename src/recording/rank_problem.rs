//! What went wrong in a rank, kept in its job's directory. A rank cannot tell by its exit status, as that would end the job.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::native::document;
use super::{Job, Recording, file};
use crate::error::Result;

/// The list of a rank that has not recorded all.
const PROBLEMS: &str = ".problems.json";

/// The list of a rank that has found an earlier recording in its place.
const REFUSED: &str = ".refused.json";

/// Why launches of one rank of a job are not in its recording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RankProblem {
    rank: u32,
    message: String,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Idle,
    Unrecorded,
    OtherRun,
}

impl RankProblem {
    /// The rank, counted from 0. Of several missing ones in a row, it is the first.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// Whether anything is missing. If not, the rank just launched no kernel that was wanted.
    pub fn is_failure(&self) -> bool {
        self.kind != Kind::Idle
    }

    /// Whether more than one run has recorded into the directory, or has tried to. Then even the launches that are there may
    /// not be those of the run that is meant. This is also a [failure](Self::is_failure).
    pub fn is_of_other_run(&self) -> bool {
        self.kind == Kind::OtherRun
    }

    fn missing(ranks: RangeInclusive<u32>) -> Self {
        let (first, last) = ranks.into_inner();
        let others = match last - first {
            0 => String::new(),
            1 => format!(", and so is rank {last}"),
            _ => format!(", and so are ranks {} to {last}", first + 1),
        };
        let message = format!(
            "it is missing{others}; copy the files here if a node has its own disk, or record again, and choose the ranks if only some run the recorder"
        );
        Self { rank: first, message, kind: Kind::Unrecorded }
    }

    fn mixed(rank: u32, first: u32) -> Self {
        let message = format!(
            "it is from another run than rank {first}, so the directory mixes several; record again into a new one"
        );
        Self { rank, message, kind: Kind::OtherRun }
    }
}

/// The cause and the remedy. It comes from a file: do not trust it as markup.
impl fmt::Display for RankProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The content of either list.
#[derive(Serialize, Deserialize)]
struct Problems {
    messages: Vec<String>,
    is_failure: bool,
    /// Without the choice of ranks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    job: Option<Job>,
}

impl Recording {
    /// What the ranks of a job, or the one rank that was opened, could not record. A rank ends as its program
    /// does, so this is where that shows. So do ranks that have left nothing, and those of another run.
    ///
    /// # Errors
    /// If a rank's list of them is damaged, or what it says of its [job](Self::job).
    pub fn rank_problems(&self) -> Result<Vec<RankProblem>> {
        let (mut found, mut listed) = (Vec::new(), Vec::new());
        for (rank, path) in find(self.path())? {
            let (Problems { messages, is_failure, job }, _) = document::read(&path)?;
            let kind = if path.as_os_str().as_encoded_bytes().ends_with(REFUSED.as_bytes()) {
                Kind::OtherRun
            } else {
                listed.push((rank, job));
                if is_failure { Kind::Unrecorded } else { Kind::Idle }
            };
            found.extend(messages.into_iter().map(|message| RankProblem { rank, message, kind }));
        }
        found.extend(self.find_odd_ranks(&listed)?);
        Ok(found)
    }

    /// The first rank of another run, or else the missing ones. `listed` are those that have left a list of problems.
    fn find_odd_ranks(&self, listed: &[(u32, Option<Job>)]) -> Result<Vec<RankProblem>> {
        let recorded = self.jobs_of_ranks()?;
        let Some((first, job)) = recorded.first() else { return Ok(Vec::new()) };
        let recorded_other = recorded.iter().find(|(_, it)| !job.is_same_run(it)).map(|it| it.0);
        let is_other = |it: &Job| !job.has_launcher_of(it);
        let listed_other = listed.iter().find(|(_, it)| it.as_ref().is_some_and(is_other));
        if let Some(rank) = recorded_other.or(listed_other.map(|it| it.0)) {
            return Ok(vec![RankProblem::mixed(rank, *first)]);
        }
        let present: BTreeSet<u32> =
            self.recorded_ranks().chain(listed.iter().map(|it| it.0)).collect();
        Ok(job.missing(&present).into_iter().map(RankProblem::missing).collect())
    }
}

#[cfg(feature = "capture")]
impl super::Rank {
    pub(crate) fn leave_problems(
        self,
        job: &Path,
        problems: &[crate::error::Error],
        is_failure: bool,
    ) -> Result<()> {
        let messages = problems.iter().map(ToString::to_string).collect();
        self.leave(job, PROBLEMS, messages, is_failure)
    }

    /// Marks the recording that this rank has found in its place as an earlier run's.
    pub(crate) fn leave_refusal(self, job: &Path) -> Result<()> {
        let message = format!(
            "a later run or a restart tried to record here, and ran unrecorded, so this recording is not of that; \
             record into a new directory, or remove rank-*{REFUSED} to use the earlier one"
        );
        self.leave(job, REFUSED, vec![message], true)
    }

    fn leave(
        self,
        job: &Path,
        suffix: &str,
        messages: Vec<String>,
        is_failure: bool,
    ) -> Result<()> {
        let path = self.list_in(job, suffix);
        let problems = Problems { messages, is_failure, job: Some(Job::of(self, &[])) };
        let (text, _) = document::encode(&path, 1, &problems)?;
        std::fs::create_dir_all(job)
            .and_then(|()| crate::output::NewFile::write(&path, text.as_bytes()))
            .map_err(crate::error::Error::io("write", &path))
    }

    /// Removes those of an earlier try, if there are any.
    pub(crate) fn clear_problems(self, job: &Path) {
        for suffix in [PROBLEMS, REFUSED] {
            std::fs::remove_file(self.list_in(job, suffix)).ok();
        }
    }

    fn list_in(self, job: &Path, suffix: &str) -> PathBuf {
        job.join(format!("rank-{}{suffix}", self.index()))
    }
}

/// The lists in the directory of a job, or those for the directory of a rank, by rank.
pub(super) fn find(path: &Path) -> Result<Vec<(u32, PathBuf)>> {
    let mut files = if path.is_dir() { file::list(path)? } else { Vec::new() };
    // A rank's directory may be named by a link, or as `.`.
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    for suffix in [PROBLEMS, REFUSED] {
        let mut own = path.as_os_str().to_owned();
        own.push(suffix);
        files.extend(Some(PathBuf::from(own)).filter(|own| own.exists()));
    }
    let mut found: Vec<_> = files.into_iter().filter_map(|it| Some((rank_of(&it)?, it))).collect();
    found.sort();
    Ok(found)
}

fn rank_of(list: &Path) -> Option<u32> {
    let name = list.file_name()?.to_str()?.strip_prefix("rank-")?;
    name.strip_suffix(PROBLEMS).or(name.strip_suffix(REFUSED))?.parse().ok()
}
