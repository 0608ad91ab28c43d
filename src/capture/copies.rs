//! What a profiled program has copied to and from its devices.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::cuda;
use super::openmp::variable_of;
use crate::openmp::MapName;
use crate::recording::results::EXPLICIT;
use crate::shared::board::{Board, MAX_COPIED_VARIABLES};
use crate::shared::protocol::{Copied, Variable};

/// Which way a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// From the host's memory to a device's.
    ToDevice,
    /// From a device's memory to the host's.
    FromDevice,
}

/// All copies of one variable in one direction, over a program's whole run.
#[derive(Clone, Debug)]
pub struct CopyTotal {
    subject: Subject,
    copies: u64,
    bytes: u64,
    timed: u64,
    time_ns: u64,
}

/// What tells one total from another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Subject {
    variable: Option<String>,
    declared_at: Option<(String, u32)>,
    direction: Direction,
}

impl CopyTotal {
    /// The variable of a `map` clause or of a CUDA module, a CUDA allocation's name as in a recording, or
    /// `omp_target_memcpy` for all copies by that family of functions. `None` stands for all copies without a name: those
    /// of an OpenMP program that was built without `-g`, those that its runtime adds, and those of variables beyond the first thousand.
    pub fn variable(&self) -> Option<&str> {
        self.subject.variable.as_deref()
    }

    /// The file and the line that the compiler gives for a mapped variable.
    pub fn source(&self) -> Option<(&str, u32)> {
        self.subject.declared_at.as_ref().map(|(file, line)| (file.as_str(), *line))
    }

    /// Which way they went.
    pub fn direction(&self) -> Direction {
        self.subject.direction
    }

    /// How many there were.
    pub fn copies(&self) -> u64 {
        self.copies
    }

    /// Their size together.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// How many were timed. Unless that is all, the [time](Self::time) is an estimate.
    pub fn timed(&self) -> u64 {
        self.timed
    }

    /// Their time together, if any was timed.
    pub fn time(&self) -> Option<Duration> {
        (self.timed > 0).then(|| Duration::from_nanos(self.time_ns))
    }
}

impl Subject {
    fn of(Copied { variable, is_to_device }: Copied) -> Self {
        let direction = if is_to_device { Direction::ToDevice } else { Direction::FromDevice };
        let (variable, declared_at) = match variable {
            Variable::Unnamed => (None, None),
            Variable::Explicit => (Some(EXPLICIT.to_owned()), None),
            Variable::Block { kind, number } => (Some(cuda::block_name(kind, number)), None),
            Variable::Global { name } => (Some(name), None),
            Variable::Mapped { name } => MapName::parse(&name)
                .map(|it| (variable_of(it.expression), (it.file.to_owned(), it.position.0)))
                .unzip(),
        };
        Self { variable, declared_at, direction }
    }
}

/// The row of the board for each subject.
#[derive(Default)]
pub(super) struct CopyRows(HashMap<Subject, usize>);

impl CopyRows {
    pub(super) fn row_for(&mut self, copied: Copied) -> usize {
        let mut subject = Subject::of(copied);
        // The last two rows are kept for what has no name.
        if self.0.len() >= MAX_COPIED_VARIABLES - 2 && !self.0.contains_key(&subject) {
            subject = Subject { variable: None, declared_at: None, ..subject };
        }
        let next = self.0.len();
        *self.0.entry(subject).or_insert(next)
    }

    /// The one with the most time comes first.
    pub(super) fn into_totals(self, board: &Board) -> Vec<CopyTotal> {
        let mut rows: Vec<_> = self.0.into_iter().collect();
        rows.sort_by_key(|&(_, row)| row);
        let total = |(subject, row): (Subject, usize)| {
            let counters = &board.copies[row];
            let copies = counters.copies.load(Ordering::Relaxed);
            let (timed, time_ns) = counters.times.over(copies);
            CopyTotal {
                subject,
                copies,
                bytes: counters.bytes.load(Ordering::Relaxed),
                timed,
                time_ns,
            }
        };
        let mut totals: Vec<_> = rows.into_iter().map(total).collect();
        totals.sort_by_key(|it| Reverse((it.time_ns, it.bytes)));
        totals
    }
}
