//! Giving a launch other sizes than the recorded ones.

use std::num::NonZeroU32;

use super::Launch;
use super::formula::{Formula, Operand};
use crate::error::{Error, Result};
use crate::model::{Dim3, Geometry, Grid};

/// Other teams, threads or dynamic shared memory for a launch. What is not given stays as recorded, except for shared memory.
///
/// Nothing tells whether a kernel's shared memory goes with its team's size. So unless it is given, it grows by the factor
/// by which each axis of the team does, and never shrinks.
///
/// ```no_run
/// use offload_rr::Recording;
/// use offload_rr::recording::Resize;
///
/// let launch = Recording::open("run.rr")?.launch(0)?;
/// let geometry = Resize::new().threads("32x8".parse()?).teams("cover".parse()?).apply_to(&launch)?;
/// # Ok::<(), offload_rr::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "it changes no launch, and only computes a geometry"]
pub struct Resize {
    teams: Option<Formula>,
    threads: Option<Formula>,
    shared_memory: Option<Formula>,
}

impl Resize {
    /// Starts with the recorded sizes.
    pub fn new() -> Self {
        Self::default()
    }

    /// The teams, which may be given by `cover`.
    pub fn teams(self, teams: Formula) -> Self {
        Self { teams: Some(teams).filter(|it| !it.is_zero()), ..self }
    }

    /// The threads of a team.
    pub fn threads(self, threads: Formula) -> Self {
        Self { threads: Some(threads).filter(|it| !it.is_zero()), ..self }
    }

    /// The bytes of dynamic shared memory for each team, which may be given by `threads`.
    pub fn shared_memory(self, bytes: Formula) -> Self {
        Self { shared_memory: Some(bytes), ..self }
    }

    /// The geometry that `launch` gets.
    ///
    /// # Errors
    /// If a formula has a word that is not for it, or comes to no possible size. If the launch has
    /// [clauses](Geometry::Clauses), and gets anything but numbers along x.
    pub fn apply_to(&self, launch: &Launch) -> Result<Geometry> {
        check_lacks(self.teams.as_ref(), Operand::Threads, "teams")?;
        check_lacks(self.threads.as_ref(), Operand::Threads, "threads")?;
        check_lacks(self.threads.as_ref(), Operand::Cover, "threads")?;
        check_lacks(self.shared_memory.as_ref(), Operand::Cover, "shared memory")?;
        match launch.geometry() {
            Geometry::Grid(grid) => self.apply_to_grid(grid).map(Geometry::Grid),
            clauses @ Geometry::Clauses { .. } => self.apply_to_clauses(clauses),
        }
    }

    fn apply_to_grid(&self, recorded: Grid) -> Result<Grid> {
        let mut threads = recorded.threads().axes();
        if let Some(formula) = &self.threads {
            for (axis, size) in threads.iter_mut().enumerate().take(formula.axis_count()) {
                *size = count(formula, axis, 0)?.get();
            }
        }
        let mut teams = recorded.teams().axes();
        if let Some(formula) = &self.teams {
            for (axis, size) in teams.iter_mut().enumerate() {
                let all_threads = u64::from(*size) * u64::from(recorded.threads().axes()[axis]);
                let cover = all_threads.div_ceil(threads[axis].max(1).into());
                if axis < formula.axis_count() {
                    *size = count(formula, axis, cover)?.get();
                } else if formula.has(Operand::Cover) {
                    *size = cover.try_into().unwrap_or(u32::MAX);
                }
            }
        }
        let grid = Grid::new(Dim3::from_axes(teams), Dim3::from_axes(threads));
        let shared_memory = match &self.shared_memory {
            Some(formula) if formula.axis_count() > 1 => {
                return Err(Error::invalid(format!(
                    "shared memory is one number of bytes, and `{formula}` has several; multiply with *"
                )));
            }
            Some(formula) => formula.evaluate(0, grid.team_size())?,
            None => recorded.shared_memory_for(grid.threads()),
        };
        Ok(grid.with_shared_memory(shared_memory))
    }

    fn apply_to_clauses(&self, mut geometry: Geometry) -> Result<Geometry> {
        let is_one_number = |it: &Formula| it.axis_count() == 1 && !it.has(Operand::Cover);
        if self.shared_memory.is_some()
            || !self.teams.iter().chain(&self.threads).all(is_one_number)
        {
            return Err(Error::bad_geometry(
                "OpenMP's runtime derives this launch's grid and shared memory from its clauses; give only numbers of teams and threads along x",
            ));
        }
        if let Some(formula) = &self.teams {
            geometry = geometry.with_teams(count(formula, 0, 0)?);
        }
        if let Some(formula) = &self.threads {
            geometry = geometry.with_threads(count(formula, 0, 0)?);
        }
        Ok(geometry)
    }
}

fn count(formula: &Formula, axis: usize, cover: u64) -> Result<NonZeroU32> {
    NonZeroU32::new(formula.evaluate(axis, cover)?).ok_or_else(|| {
        Error::invalid(format!("`{formula}` has a size of 0; give at least 1 for each axis"))
    })
}

fn check_lacks(formula: Option<&Formula>, word: Operand, what: &str) -> Result<()> {
    match formula {
        Some(formula) if formula.has(word) => Err(Error::invalid(format!(
            "`{formula}` cannot give the {what}; use `cover` for teams only, and `threads` for shared memory only"
        ))),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use offload_rr_test_support::assert_mentions;

    use super::*;

    /// An empty text is not given. The launch was recorded with 4 x 6 teams of 16 x 16 threads, and 2 KiB for each.
    fn resized(teams: &str, threads: &str, shared_memory: &str) -> Result<Grid> {
        let parse = |text: &str| (!text.is_empty()).then(|| text.parse()).transpose();
        let resize = Resize {
            teams: parse(teams)?,
            threads: parse(threads)?,
            shared_memory: parse(shared_memory)?,
        };
        resize.apply_to_grid(Grid::new((4, 6), (16, 16)).with_shared_memory(2048))
    }

    #[test]
    fn formulas_give_each_axis_and_the_shared_memory() {
        for (teams, threads, shared_memory, expected) in [
            ("0x10", "", "", "(16, 6, 1) teams x (16, 16, 1) threads, 2048 bytes shared"),
            (
                "cover",
                "32x8",
                "threads*8",
                "(2, 12, 1) teams x (32, 8, 1) threads, 2048 bytes shared",
            ),
            ("cover/3", "8x5", "0", "(3, 20, 1) teams x (8, 5, 1) threads"),
            (
                "1x2x3",
                "2*4",
                "17*16*4+8",
                "(1, 2, 3) teams x (8, 16, 1) threads, 1096 bytes shared",
            ),
        ] {
            assert_eq!(resized(teams, threads, shared_memory).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn shared_memory_grows_with_each_axis_and_never_shrinks() {
        let shared_memory = |threads| resized("", threads, "").unwrap().shared_memory();
        assert_eq!(["8x8", "32x8", "32x32", "24"].map(shared_memory), [2048, 4096, 8192, 3072]);
    }

    #[test]
    fn what_is_no_size_is_refused() {
        for (threads, cause) in [
            ("8x0", "a size of 0"),
            ("8/0", "divides by 0"),
            ("65536*65536", "more than 4294967295"),
            ("1x2x3x4", "write it like"),
            ("8x", "write it like"),
            ("-1", "write it like"),
        ] {
            assert_mentions(&resized("", threads, "").unwrap_err(), &[cause]);
        }
    }
}
