//! What went wrong in a rank, kept in its job's directory. A rank cannot tell by its exit status, as that would end the job.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::native::document;
use super::{Recording, file};
use crate::error::Result;

const SUFFIX: &str = ".problems.json";

/// Why launches of one rank of a job are not in its recording.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RankProblem {
    rank: u32,
    message: String,
    is_failure: bool,
}

impl RankProblem {
    /// The rank, counted from 0.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// Whether anything is missing. If not, the rank just launched no kernel that was wanted.
    pub fn is_failure(&self) -> bool {
        self.is_failure
    }
}

/// The cause and the remedy. It comes from a file: do not trust it as markup.
impl fmt::Display for RankProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// `rank-N.problems.json`
#[derive(Serialize, Deserialize)]
struct Problems {
    messages: Vec<String>,
    is_failure: bool,
}

impl Recording {
    /// What the ranks of a job, or the one rank that was opened, could not record. A rank ends as its program
    /// does, so this is where that shows.
    ///
    /// # Errors
    /// If a rank's list of them is damaged.
    pub fn rank_problems(&self) -> Result<Vec<RankProblem>> {
        let mut found = Vec::new();
        for (rank, path) in find(self.path())? {
            let (Problems { messages, is_failure }, _) = document::read(&path)?;
            found.extend(messages.into_iter().map(|message| RankProblem {
                rank,
                message,
                is_failure,
            }));
        }
        Ok(found)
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
        let (path, messages) =
            (self.problems_in(job), problems.iter().map(ToString::to_string).collect());
        let (text, _) = document::encode(&path, 1, &Problems { messages, is_failure })?;
        let draft = path.with_extension("tmp");
        std::fs::create_dir_all(job)
            .and_then(|()| std::fs::write(&draft, text))
            .and_then(|()| std::fs::rename(&draft, &path))
            .map_err(|cause| {
                std::fs::remove_file(&draft).ok();
                crate::error::Error::io("write", &path)(cause)
            })
    }

    /// Removes those of an earlier try, if there are any.
    pub(crate) fn clear_problems(self, job: &Path) {
        std::fs::remove_file(self.problems_in(job)).ok();
    }

    fn problems_in(self, job: &Path) -> PathBuf {
        job.join(format!("rank-{}{SUFFIX}", self.index()))
    }
}

/// The lists in the directory of a job, or the one for the directory of a rank, by rank.
pub(super) fn find(path: &Path) -> Result<Vec<(u32, PathBuf)>> {
    let mut own = path.components().as_path().as_os_str().to_owned();
    own.push(SUFFIX);
    let mut files = if path.is_dir() { file::list(path)? } else { Vec::new() };
    files.extend(Some(PathBuf::from(own)).filter(|own| own.exists()));
    let with_rank = |file: PathBuf| {
        Some((
            file.file_name()?
                .to_str()?
                .strip_prefix("rank-")?
                .strip_suffix(SUFFIX)?
                .parse()
                .ok()?,
            file,
        ))
    };
    let mut found: Vec<_> = files.into_iter().filter_map(with_rank).collect();
    found.sort();
    Ok(found)
}
