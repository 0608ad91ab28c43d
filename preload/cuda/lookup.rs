//! The ways in which a program finds the driver's functions: by linking them, by `dlsym`, and by `cuGetProcAddress`.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{mem, ptr};

use super::hook::{Call, Hook};
use super::hooks::ALL;
use super::queries;
use crate::common::loader::path_of;
use crate::common::own_calls;
use crate::shared::cuda::constants::CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
use crate::shared::cuda::{Driver, Status};
use crate::shared::library::Library;
use crate::shared::loaded;
use crate::shared::protocol::UNKNOWN_LAUNCH_CALLS;

const RTLD_DEFAULT: usize = 0;
const RTLD_NEXT: usize = usize::MAX;

/// The release of CUDA whose header the hooks follow. In a later one, a plain name may mean a function of another type.
const NEWEST_KNOWN: c_int = 13_000;

type Dlsym = unsafe extern "C" fn(usize, *const c_char) -> usize;

/// `RTLD_NEXT` and `RTLD_DEFAULT` go by the return address, so this jumps to where [`route`] says, and leaves no frame.
#[cfg_attr(not(test), unsafe(export_name = "dlsym"))]
#[cfg_attr(test, unsafe(export_name = "dlsym_that_a_test_does_not_call"))]
#[unsafe(naked)]
unsafe extern "C" fn look_up(library: usize, name: *const c_char) -> usize {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rdi", "push rsi", "push rax", "mov rdx, [rsp + 24]", "call {}", "pop rsi", "pop rsi", "pop rdi", "jmp rax", sym route);
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x0, x1, [sp, #-32]!", "str x30, [sp, #16]", "mov x2, x30", "bl {}", "mov x16, x0", "ldr x30, [sp, #16]", "ldp x0, x1, [sp], #32", "br x16",
        sym route,
    );
}

/// Allocators and sanitizers come here before anything has been set up, so for their names this touches neither the heap
/// nor a thread's own variables.
unsafe extern "C" fn route(library: usize, name: *const c_char, caller: *const c_void) -> Dlsym {
    // SAFETY: `dlsym` takes a C string.
    let hook = (!name.is_null()).then(|| hook_for(unsafe { CStr::from_ptr(name) })).flatten();
    match (hook, library) {
        (Some(hook), RTLD_DEFAULT | RTLD_NEXT) if !hook.is_in_scope_of(caller) => find_none,
        (Some(_), RTLD_DEFAULT | RTLD_NEXT) | (None, _) => next_dlsym(),
        (Some(_), _) => find_in_library,
    }
}

fn hook_for(name: &CStr) -> Option<&'static Hook> {
    name.to_bytes()
        .starts_with(b"cu")
        .then(|| ALL.iter().copied().find(|it| it.symbol.name == name))?
}

/// That of the C library, or of a library that stands between that and us.
fn next_dlsym() -> Dlsym {
    const VERSIONS: [&CStr; 3] = [c"GLIBC_2.34", c"GLIBC_2.2.5", c"GLIBC_2.17"];
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" {
        fn dlvsym(library: usize, name: *const c_char, version: *const c_char) -> Option<Dlsym>;
    }
    // SAFETY: the names are C strings, and what has this name has this type.
    unsafe {
        if NEXT.load(Ordering::Relaxed) == 0 {
            let of_libc =
                VERSIONS.iter().find_map(|it| dlvsym(RTLD_NEXT, c"dlsym".as_ptr(), it.as_ptr()));
            NEXT.store(
                of_libc.expect("glibc has `dlsym`")(RTLD_NEXT, c"dlsym".as_ptr()),
                Ordering::Relaxed,
            );
        }
        mem::transmute(ptr::with_exposed_provenance::<()>(NEXT.load(Ordering::Relaxed)))
    }
}

/// A program that asks whether there is a driver must not find our exports instead. This fails as its own call would have.
unsafe extern "C" fn find_none(_library: usize, name: *const c_char) -> usize {
    // SAFETY: the name is the program's.
    let found = unsafe { next_dlsym()(RTLD_NEXT, name) };
    // As a tail call, it would look behind the program, and so find ours.
    std::hint::black_box(found)
}

unsafe extern "C" fn find_in_library(library: usize, name: *const c_char) -> usize {
    // SAFETY: the handle and the name are the program's.
    unsafe {
        let Some(hook) = hook_for(CStr::from_ptr(name)) else { return next_dlsym()(library, name) };
        let (in_driver, exists) = (
            defined_by_driver(hook.symbol.name),
            defined_by(RTLD_NEXT, hook.symbol.name).is_some(),
        );
        // The program's own call comes last, for its `dlerror`.
        match next_dlsym()(library, name) {
            found if is_ours(found) && !exists => find_none(library, name),
            found if Some(found) == in_driver && !own_calls::are_being_made() => {
                hook.stand_in_for(found)
            }
            found => found,
        }
    }
}

fn is_ours(function: usize) -> bool {
    function != 0
        && path_of(ptr::with_exposed_provenance(function)) == path_of(is_ours as *const c_void)
}

fn defined_by(library: usize, name: &CStr) -> Option<usize> {
    // SAFETY: the library is open, and the name is a C string.
    let found = unsafe { next_dlsym()(library, name.as_ptr()) };
    Library::checked(ptr::with_exposed_provenance_mut(found))
        .map(<*mut c_void>::addr)
        .filter(|&it| !is_ours(it))
}

fn defined_by_driver(name: &CStr) -> Option<usize> {
    defined_by(Driver::loaded_library()?.handle(), name)
}

impl Hook {
    /// Whether code at `caller` would find the symbol without us: in the global scope, or in a library that its own needs.
    fn is_in_scope_of(&self, caller: *const c_void) -> bool {
        let in_own_scope = || {
            defined_by(
                Library::already_loaded(path_of(caller)?.as_ref())?.handle(),
                self.symbol.name,
            )
        };
        defined_by(RTLD_NEXT, self.symbol.name).or_else(in_own_scope).is_some()
    }

    /// Where a call of the symbol would have gone without us. A library that came with a `dlopen` is not in the search order.
    pub(super) fn function_behind_export(&self) -> Option<usize> {
        let in_any_library = || {
            let mut libraries =
                loaded::objects().into_iter().filter_map(|it| Library::already_loaded(&it.path));
            libraries.find_map(|it| defined_by(it.handle(), self.symbol.name))
        };
        Some(self.behind_export.load(Ordering::Acquire)).filter(|&it| it != 0).or_else(|| {
            let found = defined_by(RTLD_NEXT, self.symbol.name)
                .or_else(|| defined_by_driver(self.symbol.name))
                .or_else(in_any_library);
            found.inspect(|&it| self.behind_export.store(it, Ordering::Release))
        })
    }
}

/// Serves `cuGetProcAddress`.
///
/// # Safety
/// The arguments keep that function's contract.
pub(super) unsafe fn replace_result(
    call: Call<'_>,
    name: *const c_char,
    function: *mut usize,
    version: c_int,
    flags: u64,
) -> Status {
    // SAFETY: a call that has succeeded has read the name and written the pointer.
    call.then(|observer| unsafe {
        let (name, found) = (CStr::from_ptr(name), *function);
        let variants =
            || ALL.iter().filter(|it| it.symbol.plain_name().as_bytes() == name.to_bytes());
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
