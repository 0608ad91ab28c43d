//! Handing out hooks in place of the functions that `cuGetProcAddress` finds.

use std::ffi::{CStr, c_char, c_int};

use super::hook::{Call, Hook};
use super::queries;
use super::symbols::{defined_by_driver, is_ours};
use crate::shared::cuda::Status;
use crate::shared::cuda::constants::CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
use crate::shared::protocol::UNKNOWN_LAUNCH_CALLS;

/// The release of CUDA whose header the hooks follow. In a later one, a plain name may mean a function of another type.
const NEWEST_KNOWN: c_int = 13_000;

/// Serves `cuGetProcAddress`.
///
/// # Safety
/// The arguments keep that function's contract.
pub(super) unsafe fn serve(
    call: Call<'_>,
    hooks: &[&Hook],
    name: *const c_char,
    function: *mut usize,
    version: c_int,
    flags: u64,
) -> Status {
    // SAFETY: a call that has succeeded has read the name and written the pointer.
    call.then(|observer| unsafe {
        let (name, found) = (CStr::from_ptr(name), *function);
        let variants =
            || hooks.iter().filter(|it| it.symbol.plain_name().as_bytes() == name.to_bytes());
        if found == 0 || is_ours(found) || variants().next().is_none() {
            return;
        }
        let by_version = || {
            let is_known = version <= NEWEST_KNOWN
                || queries::function_at(name, NEWEST_KNOWN, flags) == Some(found);
            let fitting = variants().filter(|it| {
                is_known
                    && it.symbol.since <= version
                    && (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM != 0
                        || !it.symbol.is_per_thread())
            });
            fitting.max_by_key(|it| (it.symbol.since, it.symbol.is_per_thread()))
        };
        match variants()
            .find(|it| defined_by_driver(it.symbol.name) == Some(found))
            .or_else(by_version)
        {
            Some(hook) => *function = hook.stand_in_for(found),
            // What any other function does shows later, as memory or an image that is not known.
            None if name.to_string_lossy().contains("Launch") => {
                observer.count(UNKNOWN_LAUNCH_CALLS);
            }
            None => {}
        }
    })
}
