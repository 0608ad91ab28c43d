//! The calls that recording itself makes into libomptarget and libomp.

use std::ffi::{CStr, c_int, c_long};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::common::symbols::{behind_us, defined_by};
use crate::openmp::affinity;
use crate::shared::library::Library;
use crate::shared::loaded;
use crate::shared::openmp_abi::{
    CopyCall, DEFAULT_DEVICE, DataCall, Location, MappedAddrCall, Maps, Query, map,
};
use crate::shared::protocol::{Caller, Span};

const RLIMIT_STACK: c_int = 3;
const SC_NPROCESSORS_CONF: c_int = 83;

unsafe extern "C" {
    safe fn getrlimit(resource: c_int, limits: &mut [u64; 2]) -> c_int;
    safe fn sysconf(name: c_int) -> c_long;
}

type LevelQuery = unsafe extern "C" fn(c_int) -> c_int;

/// All of them are looked up at the start, since that takes the loader's lock.
pub(crate) struct Runtime {
    pub(crate) path: String,
    pub(crate) data_begin: DataCall,
    pub(crate) data_end: DataCall,
    pub(crate) allocate: unsafe extern "C" fn(usize, c_int) -> usize,
    pub(crate) free: unsafe extern "C" fn(usize, c_int),
    pub(crate) mapped_addr: MappedAddrCall,
    copy: CopyCall,
    device_count: Query,
    default_device: Query,
    offload_policy: Query,
    settings: [Query; 8],
    schedule: unsafe extern "C" fn(&mut i32, &mut i32),
    team_size: LevelQuery,
    ancestor: LevelQuery,
    floating_point_mode: unsafe extern "C" fn(&mut u64) -> c_int,
    /// The path of the libomp in use, if that has OMPT.
    pub(crate) libomp: Option<PathBuf>,
}

pub(crate) fn is_runtime(path: &Path) -> bool {
    path.file_name().is_some_and(|it| it.as_bytes().starts_with(b"libomptarget.so"))
}

/// libomptarget, if it is loaded under its usual name. It stays loaded from now on.
pub(crate) fn library() -> Option<Library> {
    Library::keep_loaded(&loaded::objects().into_iter().find(|it| is_runtime(&it.path))?.path)
}

impl Runtime {
    pub(crate) fn find() -> Option<Self> {
        // We do not hide this one, and nor will another preloaded library.
        const LANDMARK: &CStr = c"__tgt_mapper_num_components";
        let path = loaded::path_at(behind_us(LANDMARK, library)?)?;
        let library = Library::keep_loaded(&path)?;
        // SAFETY: the types are those that the runtime, `omp.h` and `fenv.h` declare.
        unsafe {
            Some(Self {
                path: std::path::absolute(&path).unwrap_or(path).to_string_lossy().into_owned(),
                data_begin: library.get(c"__tgt_target_data_begin_mapper")?,
                data_end: library.get(c"__tgt_target_data_end_mapper")?,
                allocate: library.get(c"omp_target_alloc")?,
                free: library.get(c"omp_target_free")?,
                mapped_addr: library.get(c"omp_get_mapped_ptr")?,
                copy: library.get(c"omp_target_memcpy")?,
                device_count: library.get(c"omp_get_num_devices")?,
                default_device: library.get(c"omp_get_default_device")?,
                offload_policy: library.get(c"__kmpc_get_target_offload")?,
                settings: [
                    library.get(c"omp_get_num_procs")?,
                    library.get(c"omp_get_max_threads")?,
                    library.get(c"omp_get_max_teams")?,
                    library.get(c"omp_get_teams_thread_limit")?,
                    library.get(c"omp_get_max_active_levels")?,
                    library.get(c"omp_get_dynamic")?,
                    library.get(c"omp_get_thread_limit")?,
                    library.get(c"omp_get_level")?,
                ],
                schedule: library.get(c"omp_get_schedule")?,
                team_size: library.get(c"omp_get_team_size")?,
                ancestor: library.get(c"omp_get_ancestor_thread_num")?,
                floating_point_mode: library.get(c"fegetmode")?,
                libomp: defined_by(library.handle(), c"ompt_libomp_connect")
                    .and_then(loaded::path_at),
            })
        }
    }

    /// The device that a construct's number stands for.
    pub(crate) fn resolve_device(&self, device: i64) -> i64 {
        // SAFETY: the query has no preconditions.
        if device == DEFAULT_DEVICE { unsafe { (self.default_device)() }.into() } else { device }
    }

    /// Whether this is the number of a device other than the host.
    pub(crate) fn is_device(&self, device: c_int) -> bool {
        // SAFETY: the query has no preconditions.
        (0..unsafe { (self.device_count)() }).contains(&device)
    }

    /// Returns `None` if a construct for this device falls back to the host.
    pub(crate) fn offloads_to(&self, device: i64) -> Option<u32> {
        // SAFETY: the queries have no preconditions. The policy is 0 if offloading is disabled.
        let count = unsafe { if (self.offload_policy)() == 0 { 0 } else { (self.device_count)() } };
        u32::try_from(device).ok().filter(|_| device < count.into())
    }

    /// # Safety
    /// `from` is memory of the device, and as much of the host's is at `to`.
    pub(crate) unsafe fn read(&self, device: c_int, from: Span, to: usize) -> bool {
        // SAFETY: the caller gives device memory and as much of the host's. The host's number follows those of the devices.
        unsafe { (self.copy)(to, from.addr, from.len, 0, 0, (self.device_count)(), device) == 0 }
    }

    /// # Safety
    /// `from` is memory of the host, and as much of the device's is at `to`.
    pub(crate) unsafe fn write(&self, device: c_int, to: usize, from: Span) -> bool {
        // SAFETY: the caller gives host memory and as much of the device's.
        unsafe { (self.copy)(to, from.addr, from.len, 0, 0, device, (self.device_count)()) == 0 }
    }

    /// Maps memory of the host without copying it, and unmaps it again. Returns the address that the runtime gave.
    pub(crate) fn map_briefly(
        &self,
        location: Location,
        device: c_int,
        Span { mut addr, mut len }: Span,
    ) -> usize {
        let (original, mut base, mut bits) = (addr, addr, map::IMPLICIT | map::RETURN_PARAM);
        let maps = Maps {
            bases: &raw mut base,
            begins: &raw mut addr,
            sizes: &raw mut len,
            types: &raw mut bits,
            ..Maps::NONE
        };
        // SAFETY: without `to` or `from`, no memory is touched. The second call undoes the first.
        unsafe {
            maps.apply(self.data_begin, location, device.into(), 1);
            let found = maps.bases.replace(original);
            maps.types.write(map::IMPLICIT);
            maps.apply(self.data_end, location, device.into(), 1);
            found
        }
    }

    /// What a kernel on the host would take from the calling thread.
    pub(crate) fn this_thread(&self) -> Caller {
        let (mut schedule, mut floating_point_mode, mut stack_limits) = ((0, 0), 0, [0; 2]);
        getrlimit(RLIMIT_STACK, &mut stack_limits);
        // SAFETY: these only ask, and a floating-point mode has 8 bytes at most.
        unsafe {
            let [
                processors,
                max_threads,
                max_teams,
                teams_thread_limit,
                max_active_levels,
                dynamic,
                thread_limit,
                level,
            ] = affinity::preserved(|| self.settings.map(|query| query()));
            (self.schedule)(&mut schedule.0, &mut schedule.1);
            (self.floating_point_mode)(&mut floating_point_mode);
            Caller {
                processors,
                configured_processors: sysconf(SC_NPROCESSORS_CONF)
                    .try_into()
                    .unwrap_or(processors),
                max_threads,
                max_teams,
                teams_thread_limit,
                max_active_levels,
                dynamic,
                thread_limit,
                default_device: (self.default_device)(),
                stack_limit: stack_limits[0],
                schedule,
                ancestry: (1..=level)
                    .map(|level| ((self.team_size)(level), (self.ancestor)(level)))
                    .collect(),
                floating_point_mode,
            }
        }
    }
}
