//! Describing how one variable's results differ.

use std::fmt;
use std::ops::Range;

use crate::verify::Difference;

/// The first result of one variable that is shown to differ. The first recording is called A, and the second B.
#[derive(Clone, Debug)]
pub struct ResultDifference {
    pub(super) variable: String,
    pub(super) rank: Option<u32>,
    pub(super) section: Range<i64>,
    pub(super) copies: [Option<CopyPosition>; 2],
    pub(super) kind: Kind,
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Values(Box<Difference>),
    /// The other run has no copy for it.
    Alone {
        /// Whether it gets no part of the variable back at all.
        is_whole_variable: bool,
        /// The variable under whose name it gets the same bytes.
        namesake: Option<String>,
    },
}

/// Where a copy is in its run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CopyPosition {
    /// How many copies of its variable came before it.
    pub index: usize,
    /// How many there are.
    pub count: usize,
    /// How many launches of any kernel came before it.
    pub launches_before: u64,
}

impl ResultDifference {
    /// The name of the variable, by which a tolerance can choose it. All that have none are called `unnamed`.
    pub fn variable(&self) -> &str {
        &self.variable
    }

    /// Its rank, in the recording of a job.
    pub fn rank(&self) -> Option<u32> {
        self.rank
    }

    /// The bytes that were compared, counted from the variable's start.
    pub fn section(&self) -> Range<i64> {
        self.section.clone()
    }

    /// The copy of each run. One is `None` if only the other run gets these bytes back.
    pub fn copies(&self) -> [Option<CopyPosition>; 2] {
        self.copies
    }

    /// How the values differ, unless a copy is missing. Those of A are the expected ones.
    pub fn difference(&self) -> Option<&Difference> {
        match &self.kind {
            Kind::Values(difference) => Some(difference),
            Kind::Alone { .. } => None,
        }
    }

    /// In A, if that has the copy.
    pub(super) fn launches_before(&self) -> Option<u64> {
        self.copies.iter().flatten().next().map(|it| it.launches_before)
    }
}

impl fmt::Display for CopyPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.launches_before == 1 { "" } else { "es" };
        write!(
            f,
            "copy {} of {}, after {} launch{plural}",
            self.index + 1,
            self.count,
            self.launches_before
        )
    }
}

impl fmt::Display for ResultDifference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(rank) = self.rank {
            write!(f, "rank {rank}: ")?;
        }
        let name = self.variable.escape_debug();
        let (run, other) = if self.copies[0].is_some() { ("A", "B") } else { ("B", "A") };
        let position = match self.copies {
            [Some(ours), Some(theirs)] if ours != theirs => format!("A's {ours}; B's {theirs}"),
            [Some(copy), _] | [_, Some(copy)] => copy.to_string(),
            [None, None] => String::new(),
        };
        match &self.kind {
            Kind::Values(difference) => {
                let lines = difference.to_string().replace('\n', "\n  ");
                write!(
                    f,
                    "`{name}` comes back with other values ({position}; expected: A, got: B)\n  {lines}"
                )
            }
            Kind::Alone { is_whole_variable, namesake } => {
                if *is_whole_variable {
                    write!(f, "only {run} gets `{name}` back ({position})")?;
                } else {
                    let Range { start, end } = self.section;
                    write!(
                        f,
                        "{other} has no counterpart to bytes {start}..{end} of `{name}` in {run}'s {position}"
                    )?;
                }
                namesake.iter().try_for_each(|it| {
                    write!(f, "; {other} gets the same bytes back as `{}`", it.escape_debug())
                })
            }
        }
    }
}
