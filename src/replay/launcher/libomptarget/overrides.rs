//! Giving a kernel on the host other numbers of teams and threads.
//!
//! The host plugin ignores both: the kernel's own code forks through libomp, with its clauses compiled
//! in. So the image's calls that fork are led through here, and new numbers are pushed just before.

use std::ffi::c_int;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::libomp::{Libomp, NOWHERE};
use super::threads;
use super::trampoline::trampoline;
use crate::error::{Error, Result};
use crate::image::Rewrite;
use crate::model::{Geometry, Grid};
use crate::replay::launcher::Run;
use crate::support::sync;

/// The sizes that differ from the recorded request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Overrides {
    pub(super) teams: Option<c_int>,
    pub(super) threads: Option<c_int>,
}

impl Overrides {
    /// Refuses sizes that the device or the kernel cannot have.
    pub(super) fn of(run: &Run<'_>) -> Result<Self> {
        if matches!(run.geometry, Geometry::Grid(_)) {
            return Err(Error::bad_geometry(
                "the runtime derives the grid of a captured launch; change its own geometry with `with_teams` and `with_threads`",
            ));
        }
        let (recorded, wanted) = (run.launch.geometry().counts(), run.geometry.counts());
        let teams = wanted.0.filter(|_| wanted.0 != recorded.0);
        let threads = wanted.1.filter(|_| wanted.1 != recorded.1);
        run.kernel.check_grid(Grid::new(teams.unwrap_or(1), threads.unwrap_or(1)))?;
        let to_c = |size: u32| size.try_into().unwrap_or(c_int::MAX);
        Ok(Self { teams: teams.map(to_c), threads: threads.map(to_c) })
    }

    /// The teams and threads of a league that would have had these.
    pub(super) fn league(self, [teams, threads]: [c_int; 2]) -> [c_int; 2] {
        [self.teams.unwrap_or(teams), self.threads.unwrap_or(threads)]
    }
}

pub(super) fn no_construct(construct: &str) -> Error {
    let what = if construct == "teams" { "teams" } else { "threads" };
    Error::bad_geometry(format!(
        "the kernel runs no `{construct}` construct, so another number of {what} would have no effect; keep the recorded one"
    ))
}

#[derive(Clone, Copy)]
struct Active {
    libomp: Libomp,
    overrides: Overrides,
    league: [c_int; 2],
}

/// Set before an image with redirected calls is loaded.
static ACTIVE: RwLock<Option<Active>> = RwLock::new(None);
static HAS_FORKED_TEAMS: AtomicBool = AtomicBool::new(false);
static HAS_FORKED_THREADS: AtomicBool = AtomicBool::new(false);

/// Leads the image's forks through this module, and its shared loops through [`threads`].
pub(super) fn redirect_forks(libomp: &Libomp, image: &mut Rewrite<'_>) {
    sync::write(&ACTIVE).get_or_insert(Active {
        libomp: *libomp,
        overrides: Overrides::default(),
        league: [0, 0],
    });
    image.redirect("__kmpc_fork_teams", (fork_teams as *const ()).expose_provenance());
    image.redirect("__kmpc_fork_call", (fork_parallel as *const ()).expose_provenance());
    threads::redirect_loops(libomp, image);
}

/// Runs a kernel, and fails if an override has not taken effect.
pub(super) fn run_with(
    libomp: &Libomp,
    overrides: Overrides,
    league: [c_int; 2],
    launch: impl FnOnce() -> Result<Duration>,
) -> Result<Duration> {
    *sync::write(&ACTIVE) = Some(Active { libomp: *libomp, overrides, league });
    let time = launch();
    *sync::write(&ACTIVE) =
        Some(Active { libomp: *libomp, overrides: Overrides::default(), league });
    let [teams, threads] =
        [&HAS_FORKED_TEAMS, &HAS_FORKED_THREADS].map(|flag| flag.swap(false, Ordering::Relaxed));
    match time? {
        _ if overrides.teams.is_some() && !teams => Err(no_construct("teams")),
        _ if overrides.threads.is_some() && !threads => Err(no_construct("parallel")),
        time => Ok(time),
    }
}

fn active() -> Active {
    sync::read(&ACTIVE).expect("it is set before any call is redirected")
}

/// Returns the function to go on with.
extern "C" fn before_teams() -> *const () {
    threads::note_fork();
    let Active { libomp, overrides, league: [teams, threads] } = active();
    if overrides != Overrides::default() {
        HAS_FORKED_TEAMS.store(true, Ordering::Relaxed);
        // SAFETY: this is what a compiler emits for the clauses, and the last such call counts.
        unsafe { (libomp.push_teams)(&NOWHERE, (libomp.this_thread)(&NOWHERE), teams, threads) };
    }
    libomp.fork_teams as *const ()
}

extern "C" fn before_parallel() -> *const () {
    threads::note_fork();
    let Active { libomp, overrides, .. } = active();
    if let Some(threads) = overrides.threads {
        HAS_FORKED_THREADS.store(true, Ordering::Relaxed);
        // SAFETY: this is what a compiler emits for `num_threads`, and the last such call counts.
        unsafe { (libomp.push_threads)(&NOWHERE, (libomp.this_thread)(&NOWHERE), threads) };
    }
    libomp.fork_parallel as *const ()
}

trampoline!(fork_teams, before_teams);
trampoline!(fork_parallel, before_parallel);
