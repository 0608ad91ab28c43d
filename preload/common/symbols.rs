//! Looking symbols up past our own `dlsym`, and past that of any other preloaded library.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{mem, ptr};

use crate::common::loader::path_of;
use crate::shared::library::Library;
use crate::shared::loaded;

pub(crate) const RTLD_DEFAULT: usize = 0;
pub(crate) const RTLD_NEXT: usize = usize::MAX;

pub(crate) type Dlsym = unsafe extern "C" fn(usize, *const c_char) -> usize;

/// An address that is looked up when it is first needed. It has no lock, which a `fork` could leave taken.
pub(crate) struct Cached(AtomicUsize);

impl Cached {
    pub(crate) const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    pub(crate) fn get_or(&self, find: impl FnOnce() -> Option<usize>) -> Option<usize> {
        match self.0.load(Ordering::Acquire) {
            0 => find().inspect(|&found| self.0.store(found, Ordering::Release)),
            known => Some(known),
        }
    }
}

/// # Safety
/// `F` is a pointer to a function, and one of that type is at `addr`.
pub(crate) unsafe fn function_at<F>(addr: usize) -> F {
    const { assert!(size_of::<F>() == size_of::<*const ()>()) };
    // SAFETY: the caller vouches for the type.
    unsafe { mem::transmute_copy(&ptr::with_exposed_provenance::<()>(addr)) }
}

/// The C library's `dlsym`. Another library's may answer with its own functions, and takes `RTLD_NEXT` to mean what is behind itself.
pub(crate) fn libc_dlsym() -> Dlsym {
    const VERSIONS: [&CStr; 3] = [c"GLIBC_2.34", c"GLIBC_2.2.5", c"GLIBC_2.17"];
    static FUNCTION: Cached = Cached::new();
    unsafe extern "C" {
        fn dlvsym(library: usize, name: *const c_char, version: *const c_char) -> usize;
    }
    // SAFETY: the names are C strings.
    let at_version =
        |version: &CStr| unsafe { dlvsym(RTLD_NEXT, c"dlsym".as_ptr(), version.as_ptr()) };
    let found = FUNCTION.get_or(|| VERSIONS.into_iter().map(at_version).find(|&it| it != 0));
    // SAFETY: what has this name has this type.
    unsafe { function_at(found.expect("glibc has `dlsym`")) }
}

/// The `dlsym` that the program would have called without us: the C library's, or that of a library between the two.
pub(crate) fn next_dlsym() -> Dlsym {
    static FUNCTION: Cached = Cached::new();
    let found = FUNCTION.get_or(|| look_up(RTLD_NEXT, c"dlsym"));
    // SAFETY: what has this name has this type.
    unsafe { function_at(found.expect("glibc has `dlsym`")) }
}

/// What the C library finds, which may be one of ours.
pub(crate) fn look_up(library: usize, name: &CStr) -> Option<usize> {
    // SAFETY: the library is open, and the name is a C string.
    let found = unsafe { libc_dlsym()(library, name.as_ptr()) };
    Library::checked(ptr::with_exposed_provenance_mut(found)).map(<*mut c_void>::expose_provenance)
}

/// The definition that the program's own calls go to. For this library, `RTLD_DEFAULT` would find its own first.
pub(crate) fn first_definition(name: &CStr) -> Option<usize> {
    look_up(Library::keep_loaded("".as_ref())?.handle(), name)
}

pub(crate) fn is_ours(function: usize) -> bool {
    function != 0
        && path_of(ptr::with_exposed_provenance(function)) == path_of(is_ours as *const c_void)
}

/// Like [`look_up`], unless that finds one of ours.
pub(crate) fn defined_by(library: usize, name: &CStr) -> Option<usize> {
    look_up(library, name).filter(|&it| !is_ours(it))
}

/// Where a call of `name` would have gone without us. A library that came with a `dlopen` is not in the search order, so
/// the `usual` one is asked then, and last of all every other. Only the library that defines the function stays loaded for good.
pub(crate) fn behind_us(name: &CStr, usual: impl FnOnce() -> Option<Library>) -> Option<usize> {
    let in_any_library = || {
        loaded::objects().into_iter().find_map(|object| {
            Library::with_loaded(&object.path, |library| {
                let found = defined_by(library.handle(), name)?;
                Library::keep_loaded(&loaded::path_at(found)?).map(|_| found)
            })?
        })
    };
    look_up(RTLD_NEXT, name).or_else(|| defined_by(usual()?.handle(), name)).or_else(in_any_library)
}

/// Whether code at `caller` would find `name` without us: in the global scope, or in a library that its own needs.
pub(crate) fn is_in_scope_of(caller: *const c_void, name: &CStr) -> bool {
    let in_own_scope = || {
        let path = path_of(caller)?;
        Library::with_loaded(path.as_ref(), |library| defined_by(library.handle(), name))?
    };
    look_up(RTLD_NEXT, name).or_else(in_own_scope).is_some()
}

/// The function that one of our exports hides, as a pointer of the given type.
///
/// With `$usual`, which is as for [`behind_us`], it is looked up when it is first needed. Without, it is the C library's, and is looked up
/// as the process starts: a later look-up could wait for the loader's lock, and would clear the program's `dlerror`.
macro_rules! hidden {
    ($name:ident: $type:ty $(, $usual:expr)?) => {{
        use $crate::common::symbols::{self, Cached};
        const NAME: &std::ffi::CStr =
            match std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => panic!("an identifier holds no zero"),
            };
        static FUNCTION: Cached = Cached::new();
        let found = symbols::hidden!(@find $($usual)?);
        // SAFETY: each use gives the type that the function is declared with.
        unsafe { symbols::function_at::<$type>(found.unwrap_or_else(|| symbols::exit_for_lack_of(NAME))) }
    }};
    (@find $usual:expr) => {
        FUNCTION.get_or(|| symbols::behind_us(NAME, $usual))
    };
    (@find) => {{
        fn find() -> Option<usize> {
            FUNCTION.get_or(|| symbols::look_up(symbols::RTLD_NEXT, NAME))
        }
        extern "C" fn at_start() {
            find();
        }
        #[used]
        #[unsafe(link_section = ".init_array")]
        static AT_START: extern "C" fn() = at_start;
        find()
    }};
}
pub(crate) use hidden;

/// The loader would have done the same.
pub(crate) fn exit_for_lack_of(name: &CStr) -> ! {
    use std::io::Write;
    writeln!(std::io::stderr(), "undefined symbol: {}", name.to_string_lossy()).ok();
    std::process::exit(127)
}

/// The body of a naked function of two arguments that stands in for one of the loader's, whose results depend on their caller.
/// It calls `$route` with both and the return address, and jumps to where that says, so that it leaves no frame.
macro_rules! jump_by {
    ($route:path) => {{
        #[cfg(target_arch = "x86_64")]
        std::arch::naked_asm!(
            "push rdi", "push rsi", "push rax", "mov rdx, [rsp + 24]", "call {}", "pop rsi", "pop rsi", "pop rdi", "jmp rax",
            sym $route,
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::naked_asm!(
            "stp x0, x1, [sp, #-32]!", "str x30, [sp, #16]", "mov x2, x30", "bl {}", "mov x16, x0", "ldr x30, [sp, #16]",
            "ldp x0, x1, [sp], #32", "br x16",
            sym $route,
        );
    }};
}
pub(crate) use jump_by;
