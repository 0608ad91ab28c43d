//! Handing out hooks in place of the functions that `cuGetProcAddress` finds.

use std::ffi::{CStr, c_char, c_int};

use super::hook::{Call, Hook, defined_by_driver};
use super::{queries, unknown_launches};
use crate::common::symbols::is_ours;
use crate::shared::cuda::Status;
use crate::shared::cuda::constants::CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;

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
        let is_known = || variants_of(hooks, name).next().is_some();
        if found == 0 || !(is_known() || unknown_launches::may_launch(name)) || is_ours(found) {
            return;
        }
        let by_address =
            variants_of(hooks, name).find(|it| defined_by_driver(it.symbol.name) == Some(found));
        let by_version = || {
            let has_known_type = version <= NEWEST_KNOWN
                || queries::function_at(name, NEWEST_KNOWN, flags) == Some(found);
            hook_at(hooks, name, version, flags).filter(|_| has_known_type)
        };
        *function = match by_address.or_else(by_version) {
            Some(hook) => hook.stand_in_for(found),
            None if unknown_launches::may_launch(name) => observer.watch_unknown_launch(found),
            // What any other function does shows later, as memory or an image that is not known.
            None => found,
        };
    })
}

fn variants_of<'a>(hooks: &[&'a Hook], plain_name: &CStr) -> impl Iterator<Item = &'a Hook> {
    hooks.iter().copied().filter(|it| it.symbol.plain_name().as_bytes() == plain_name.to_bytes())
}

/// The hook for the function that a look-up with these arguments means.
pub(super) fn hook_at<'a>(
    hooks: &[&'a Hook],
    plain_name: &CStr,
    version: c_int,
    flags: u64,
) -> Option<&'a Hook> {
    let is_per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM != 0;
    variants_of(hooks, plain_name)
        .filter(|it| it.symbol.since <= version && (is_per_thread || !it.symbol.is_per_thread()))
        .max_by_key(|it| (it.symbol.since, it.symbol.is_per_thread()))
}
