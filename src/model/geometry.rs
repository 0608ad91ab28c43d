//! The shape of a launch, and how a kernel is called.

use std::fmt;
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use super::encoding;

/// Sizes along x, y and z. A number or a pair converts to it, with 1 for what is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[repr(C)]
pub struct Dim3 {
    /// The size along x.
    pub x: u32,
    /// The size along y.
    pub y: u32,
    /// The size along z.
    pub z: u32,
}

impl Dim3 {
    pub(crate) fn from_axes([x, y, z]: [u32; 3]) -> Self {
        Self { x, y, z }
    }

    pub(crate) fn axes(self) -> [u32; 3] {
        [self.x, self.y, self.z]
    }

    /// Every index inside these sizes, with x changing fastest.
    pub(crate) fn indices(self) -> impl Iterator<Item = Self> {
        (0..self.z).flat_map(move |z| {
            (0..self.y).flat_map(move |y| (0..self.x).map(move |x| Self { x, y, z }))
        })
    }
}

impl From<u32> for Dim3 {
    fn from(x: u32) -> Self {
        Self { x, y: 1, z: 1 }
    }
}

impl From<(u32, u32)> for Dim3 {
    fn from((x, y): (u32, u32)) -> Self {
        Self { x, y, z: 1 }
    }
}

impl From<(u32, u32, u32)> for Dim3 {
    fn from((x, y, z): (u32, u32, u32)) -> Self {
        Self { x, y, z }
    }
}

impl fmt::Display for Dim3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { x, y: 1, z: 1 } => x.fmt(f),
            Self { x, y, z } => f.pad(&format!("({x}, {y}, {z})")),
        }
    }
}

/// The final sizes of a launch: how many teams (blocks), and how many threads in each.
///
/// ```
/// use offload_rr::Grid;
///
/// let grid = Grid::new((16, 16), 256).with_shared_memory(1024);
/// assert_eq!((grid.teams().y, grid.threads().y), (16, 1));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Grid {
    teams: Dim3,
    threads: Dim3,
    shared_memory: u32,
}

impl Grid {
    /// A grid without dynamic shared memory. A size of 0 is refused at launch.
    pub fn new(teams: impl Into<Dim3>, threads: impl Into<Dim3>) -> Self {
        Self { teams: teams.into(), threads: threads.into(), shared_memory: 0 }
    }

    /// Gives each team `bytes` of dynamic shared memory.
    #[must_use]
    pub fn with_shared_memory(self, bytes: u32) -> Self {
        Self { shared_memory: bytes, ..self }
    }

    /// The number of teams, which CUDA and HIP call blocks.
    pub fn teams(self) -> Dim3 {
        self.teams
    }

    /// The number of threads in a team.
    pub fn threads(self) -> Dim3 {
        self.threads
    }

    /// The bytes of dynamic shared memory for each team.
    pub fn shared_memory(self) -> u32 {
        self.shared_memory
    }

    /// Enough shared memory for teams of other `threads`, whether it is fixed or goes with the team's size, with or without a halo.
    pub(crate) fn shared_memory_for(self, threads: Dim3) -> u32 {
        let mut bytes = self.shared_memory;
        for (old, new) in self.threads.axes().into_iter().zip(threads.axes()) {
            let grown = (u64::from(bytes) * u64::from(new)).div_ceil(old.max(1).into());
            bytes = bytes.max(grown.try_into().unwrap_or(u32::MAX));
        }
        bytes
    }

    /// The threads of one team, in all.
    pub(crate) fn team_size(self) -> u64 {
        (u64::from(self.threads.x) * u64::from(self.threads.y))
            .saturating_mul(self.threads.z.into())
    }
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} teams x {} threads", self.teams, self.threads)?;
        if self.shared_memory > 0 {
            write!(f, ", {} bytes shared", self.shared_memory)?;
        }
        Ok(())
    }
}

/// What a recording knows of a launch's shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Geometry {
    /// The sizes that were launched.
    Grid(Grid),
    /// The OpenMP clauses, from which the runtime derives the sizes.
    #[non_exhaustive]
    Clauses {
        /// The `num_teams` clause, if there was one.
        #[serde(with = "encoding::nullable")]
        num_teams: Option<NonZeroU32>,
        /// The `thread_limit` clause, if there was one.
        #[serde(with = "encoding::nullable")]
        thread_limit: Option<NonZeroU32>,
    },
}

impl Geometry {
    /// The same with another number of teams along x.
    #[must_use]
    pub fn with_teams(mut self, teams: NonZeroU32) -> Self {
        match &mut self {
            Self::Grid(grid) => grid.teams.x = teams.get(),
            Self::Clauses { num_teams, .. } => *num_teams = Some(teams),
        }
        self
    }

    /// The same with another number of threads along x.
    #[must_use]
    pub fn with_threads(mut self, threads: NonZeroU32) -> Self {
        match &mut self {
            Self::Grid(grid) => grid.threads.x = threads.get(),
            Self::Clauses { thread_limit, .. } => *thread_limit = Some(threads),
        }
        self
    }

    /// The numbers of teams and threads along x, where they are given.
    pub(crate) fn counts(self) -> (Option<u32>, Option<u32>) {
        match self {
            Self::Grid(grid) => (Some(grid.teams.x), Some(grid.threads.x)),
            Self::Clauses { num_teams, thread_limit } => {
                (num_teams.map(u32::from), thread_limit.map(u32::from))
            }
        }
    }
}

impl From<Grid> for Geometry {
    fn from(grid: Grid) -> Self {
        Self::Grid(grid)
    }
}

impl fmt::Display for Geometry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Grid(grid) => grid.fmt(f),
            Self::Clauses { num_teams, thread_limit } => match (num_teams, thread_limit) {
                (None, None) => write!(f, "no clauses"),
                (Some(teams), None) => write!(f, "num_teams({teams})"),
                (None, Some(threads)) => write!(f, "thread_limit({threads})"),
                (Some(teams), Some(threads)) => {
                    write!(f, "num_teams({teams}) thread_limit({threads})")
                }
            },
        }
    }
}

/// How a kernel receives its arguments and its grid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Convention {
    /// The kernel runs once for each thread of the grid, and takes its arguments by their C types.
    ///
    /// On the host, a pointer to the thread's position follows the last argument: see
    /// [`HOST_KERNEL_HEADER`](crate::HOST_KERNEL_HEADER).
    #[serde(rename = "grid")]
    Grid,
    /// An OpenMP target region, which takes each argument in an 8-byte integer slot.
    ///
    /// On the host it is called once and starts its own teams.
    #[serde(rename = "openmp")]
    OpenMp,
}

impl Convention {
    /// The convention that a kernel's symbol name implies.
    pub(crate) fn of_symbol(name: &str) -> Self {
        if name.starts_with("__omp_offloading_") { Self::OpenMp } else { Self::Grid }
    }
}

impl fmt::Display for Convention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Grid => "grid",
            Self::OpenMp => "openmp",
        })
    }
}
