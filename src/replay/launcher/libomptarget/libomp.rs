//! The functions of libomp that give a kernel on the host its teams and threads.

use std::ffi::{c_char, c_int, c_void};

use libloading::os::unix::Library;

use crate::backend::host::library::describe;
use crate::error::{Error, Result};

/// libomp's `ident_t`, a place in the source.
#[repr(C)]
pub(super) struct Place([i32; 4], Option<&'static u8>);

impl Place {
    /// Whether the call is for a `distribute` loop, by the flag that clang sets.
    pub(super) fn is_distribute(&self) -> bool {
        const WORK_DISTRIBUTE: i32 = 0x800;
        self.0[1] & WORK_DISTRIBUTE != 0
    }
}

/// What compilers pass if they know no place. The flag says that the call comes from C.
pub(super) static NOWHERE: Place = Place([0, 2, 0, 0], Some(&b";unknown;unknown;0;0;;\0"[0]));

/// The body of a parallel region with one shared variable.
pub(super) type Region = unsafe extern "C" fn(*const c_int, *const c_int, *mut c_void);

/// What each thread calls at the start of a loop that it shares with others, and at the end of a static one.
pub(super) const LOOP_FUNCTIONS: [&str; 9] = [
    "__kmpc_for_static_init_4",
    "__kmpc_for_static_init_4u",
    "__kmpc_for_static_init_8",
    "__kmpc_for_static_init_8u",
    "__kmpc_for_static_fini",
    "__kmpc_dispatch_init_4",
    "__kmpc_dispatch_init_4u",
    "__kmpc_dispatch_init_8",
    "__kmpc_dispatch_init_8u",
];

type Jump = unsafe extern "C" fn();
type Get = unsafe extern "C" fn() -> c_int;
type Set = unsafe extern "C" fn(c_int);

#[derive(Clone, Copy)]
pub(super) struct Libomp {
    pub(super) this_thread: unsafe extern "C" fn(&Place) -> c_int,
    pub(super) push_teams: unsafe extern "C" fn(&Place, c_int, c_int, c_int),
    pub(super) push_threads: unsafe extern "C" fn(&Place, c_int, c_int),
    pub(super) fork_teams: unsafe extern "C" fn(&Place, c_int, Region, ...),
    pub(super) fork_parallel: unsafe extern "C" fn(&Place, c_int, Region, ...),
    pub(super) set_defaults: unsafe extern "C" fn(*const c_char),
    pub(super) processors: Get,
    pub(super) max_threads: Get,
    pub(super) thread_number: Get,
    pub(super) team_size: Get,
    pub(super) league_size: Get,
    pub(super) thread_limit: Get,
    pub(super) set_thread_limit: unsafe extern "C" fn(&Place, c_int, c_int),
    pub(super) set_default_device: Set,
    pub(super) set_threads: Set,
    pub(super) set_teams: Set,
    pub(super) set_teams_thread_limit: Set,
    pub(super) set_max_active_levels: Set,
    pub(super) set_dynamic: Set,
    pub(super) set_schedule: unsafe extern "C" fn(c_int, c_int),
    /// Those of [`LOOP_FUNCTIONS`], which are only jumped to.
    pub(super) loop_functions: [Jump; LOOP_FUNCTIONS.len()],
    /// libm's. A mode has 8 bytes at most.
    pub(super) get_floating_point_mode: unsafe extern "C" fn(&mut u64) -> c_int,
    pub(super) set_floating_point_mode: unsafe extern "C" fn(&u64) -> c_int,
}

impl Libomp {
    /// # Safety
    /// `runtime` is libomptarget, which needs libomp and libm.
    pub(super) unsafe fn behind(runtime: &'static Library) -> Result<Self> {
        // SAFETY: these are the types that those libraries declare.
        unsafe {
            let mut loop_functions = [function(runtime, LOOP_FUNCTIONS[0])?; LOOP_FUNCTIONS.len()];
            for (slot, name) in loop_functions.iter_mut().zip(LOOP_FUNCTIONS) {
                *slot = function(runtime, name)?;
            }
            Ok(Self {
                loop_functions,
                this_thread: function(runtime, "__kmpc_global_thread_num")?,
                push_teams: function(runtime, "__kmpc_push_num_teams")?,
                push_threads: function(runtime, "__kmpc_push_num_threads")?,
                fork_teams: function(runtime, "__kmpc_fork_teams")?,
                fork_parallel: function(runtime, "__kmpc_fork_call")?,
                set_defaults: function(runtime, "kmp_set_defaults")?,
                processors: function(runtime, "omp_get_num_procs")?,
                max_threads: function(runtime, "omp_get_max_threads")?,
                thread_number: function(runtime, "omp_get_thread_num")?,
                team_size: function(runtime, "omp_get_num_threads")?,
                league_size: function(runtime, "omp_get_num_teams")?,
                thread_limit: function(runtime, "omp_get_thread_limit")?,
                set_thread_limit: function(runtime, "__kmpc_set_thread_limit")?,
                set_default_device: function(runtime, "omp_set_default_device")?,
                set_threads: function(runtime, "omp_set_num_threads")?,
                set_teams: function(runtime, "omp_set_num_teams")?,
                set_teams_thread_limit: function(runtime, "omp_set_teams_thread_limit")?,
                set_max_active_levels: function(runtime, "omp_set_max_active_levels")?,
                set_dynamic: function(runtime, "omp_set_dynamic")?,
                set_schedule: function(runtime, "omp_set_schedule")?,
                get_floating_point_mode: function(runtime, "fegetmode")?,
                set_floating_point_mode: function(runtime, "fesetmode")?,
            })
        }
    }
}

/// # Safety
/// `F` is the type of the function.
pub(super) unsafe fn function<F: Copy>(library: &'static Library, name: &str) -> Result<F> {
    // SAFETY: the caller vouches for the type, and the library is never closed.
    unsafe { library.get(name) }.map(|symbol| *symbol).map_err(|error| Error::Driver {
        call: "loading libomptarget".to_owned(),
        code: None,
        message: format!("{}; use that of LLVM 19 to 22", describe(&error)),
    })
}
