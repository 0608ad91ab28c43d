//! Putting a thread in the state in which the program's thread launched a kernel on the host.

use std::ffi::{c_int, c_void};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use super::libomp::{Libomp, NOWHERE};
use super::overrides::{self, Overrides};
use crate::error::{Error, Result};
use crate::openmp::{HostThread, TargetRequest};
use crate::support::sync;

type Launch<'a> = &'a mut dyn FnMut() -> Result<Duration>;

/// # Safety
/// `launch` is sound to call on any thread. Nothing else runs a kernel on the host meanwhile.
pub(super) unsafe fn run_as_recorded(
    libomp: &Libomp,
    request: &TargetRequest,
    overrides: Overrides,
    launch: Launch<'_>,
) -> Result<Duration> {
    let Some(thread) = &request.host_thread else {
        // It was recorded on a GPU, and has been given an image for the host.
        return overrides::run_with(libomp, overrides, overrides.league([0, 0]), launch);
    };
    let recorded_teams =
        [request.teams[0], thread.max_teams, 1].into_iter().find(|&teams| teams > 0);
    let recorded_teams = recorded_teams.unwrap_or(1).min(thread.league_limit).max(1);
    let league @ [teams, threads] = overrides.league([recorded_teams, request.threads[0].max(0)]);
    // SAFETY: these only read and change libomp's settings.
    unsafe {
        static PROCESS_LIMIT: OnceLock<c_int> = OnceLock::new();
        let limit = *PROCESS_LIMIT.get_or_init(|| (libomp.thread_limit)());
        if let Some(threads) = overrides.threads.filter(|&threads| threads > limit) {
            return Err(Error::bad_geometry(format!(
                "the program ran with an OMP_THREAD_LIMIT below {threads}; ask for fewer threads"
            )));
        }
        set_limits(
            libomp,
            thread.team_limit.max(overrides.threads.unwrap_or(0)),
            thread
                .league_limit
                .max(overrides.threads.map_or(teams, |_| teams.saturating_mul(threads))),
        );
        // Without a limit, libomp shares this machine's processors out among the teams.
        let shares_others =
            thread.teams_thread_limit == 0 && thread.processors != (libomp.processors)();
        (libomp.set_teams_thread_limit)(if shares_others {
            (thread.processors / teams).max(1)
        } else {
            thread.teams_thread_limit
        });
        (libomp.set_teams)(thread.max_teams);
        (libomp.set_dynamic)(0);
        (libomp.set_max_active_levels)(c_int::MAX);
    }
    let mut launch = || overrides::run_with(libomp, overrides, league, &mut *launch);
    let descent = Descent { libomp, thread, overrides, progress: Mutex::new((&mut launch, None)) };
    // SAFETY: the caller says that `launch` may run on any thread, and that no other kernel runs.
    unsafe { descent.enter(0) };
    sync::into_inner(descent.progress).1.unwrap_or_else(|| {
        Err(Error::invalid("libomp cannot start the parallel region that the launch was made in; raise the limit on threads (ulimit -u)"))
    })
}

/// libomp reads these two from the environment only, but can be given that again.
unsafe fn set_limits(libomp: &Libomp, team: i32, league: i32) {
    static CURRENT: Mutex<Option<(i32, i32)>> = Mutex::new(None);
    let current = sync::lock(&CURRENT).replace((team, league));
    // SAFETY: the query has no preconditions.
    let (current_team, current_league) =
        current.unwrap_or_else(|| (unsafe { (libomp.max_threads)() }, 0));
    for (name, value, current) in [
        ("OMP_NUM_THREADS", team, current_team),
        ("KMP_TEAMS_THREAD_LIMIT", league, current_league),
    ] {
        if value != current {
            // SAFETY: the text is a C string.
            unsafe { (libomp.set_defaults)(format!("{name}={value}\0").as_ptr().cast()) };
        }
    }
}

/// The way down through the parallel regions that enclosed the launch.
struct Descent<'a> {
    libomp: &'a Libomp,
    thread: &'a HostThread,
    overrides: Overrides,
    progress: Mutex<(Launch<'a>, Option<Result<Duration>>)>,
}

impl Descent<'_> {
    unsafe fn enter(&self, level: usize) {
        unsafe extern "C" fn region(
            _global: *const c_int,
            _local: *const c_int,
            shared: *mut c_void,
        ) {
            // SAFETY: this is the pair below, which outlives the region. Only one thread goes on.
            unsafe {
                let &(descent, level) = &*shared.cast::<(&Descent<'_>, usize)>();
                let libomp = descent.libomp;
                if ((libomp.team_size)(), (libomp.thread_number)())
                    == descent.thread.ancestry[level]
                {
                    descent.enter(level + 1);
                }
            }
        }
        let Some(&(size, _)) = self.thread.ancestry.get(level) else {
            // SAFETY: `run_as_recorded` may launch on any thread, and only this one has come so far.
            return unsafe { self.launch() };
        };
        // SAFETY: this is what a compiler emits for `parallel num_threads(size)`.
        unsafe {
            (self.libomp.push_threads)(&NOWHERE, (self.libomp.this_thread)(&NOWHERE), size);
            (self.libomp.fork_parallel)(&NOWHERE, 1, region, &(self, level));
        }
    }

    unsafe fn launch(&self) {
        let (libomp, thread, mut progress) = (self.libomp, self.thread, sync::lock(&self.progress));
        let is_overridden = self.overrides != Overrides::default();
        let mut our_mode = 0;
        // SAFETY: these only change settings of this thread. No Rust code does floating-point
        // arithmetic until its mode is back.
        unsafe {
            (libomp.set_threads)(thread.max_threads);
            (libomp.set_default_device)(thread.default_device);
            // The host's code sets this for a `thread_limit` clause without `teams`.
            let thread_limit = thread.thread_limit.max(self.overrides.threads.unwrap_or(0));
            if thread_limit != (libomp.thread_limit)() {
                (libomp.set_thread_limit)(&NOWHERE, (libomp.this_thread)(&NOWHERE), thread_limit);
            }
            (libomp.set_schedule)(thread.schedule.0, thread.schedule.1);
            // Either could keep the kernel from getting what was asked for.
            (libomp.set_dynamic)(if is_overridden { 0 } else { thread.dynamic });
            let one_more =
                c_int::try_from(thread.ancestry.iter().filter(|(size, _)| *size > 1).count() + 1)
                    .unwrap_or(c_int::MAX);
            (libomp.set_max_active_levels)(thread.max_active_levels.max(if is_overridden {
                one_more
            } else {
                0
            }));
            (libomp.get_floating_point_mode)(&mut our_mode);
            (libomp.set_floating_point_mode)(&thread.floating_point_mode);
            progress.1 = Some((progress.0)());
            (libomp.set_floating_point_mode)(&our_mode);
        }
    }
}
