//! Making calls: under the lock, with errors turned into ours, and with waiting done by polling.

use std::ffi::{CStr, c_void};
use std::sync::MutexGuard;
use std::time::{Duration, Instant};
use std::{fmt, ptr, thread};

use bytemuck::Pod;
use offload_rr_sys::{AnyLibrary, CALL_LOCK, Core, ol_errc_t, ol_result_t, v23};

use crate::error::{Error, Result};
use crate::model::DeviceAddr;
use crate::support::bytes::to_usize;
use crate::support::{guard, sync};

/// Calls a function that is the same in all releases, which is unsafe.
macro_rules! ol {
    ($locked:expr, $function:ident($($arg:expr),*)) => {
        $locked.check(stringify!($function), match $locked.tables() {
            $crate::ol::call::Tables::V22(core) => core.$function($($arg),*),
            $crate::ol::call::Tables::V23(functions) => functions.$function($($arg),*),
        })
    };
}
pub(super) use ol;

/// Asks one of the pairs of `olGet…Info` functions, which is unsafe, for a value of type `T` or for
/// text.
macro_rules! query {
    ($locked:expr, $size:ident, $get:ident($object:expr, $query:expr)) => {
        $crate::ol::call::Answer::ask(
            stringify!($get),
            |size| $crate::ol::call::ol!($locked, $size($object, $query, size)),
            |size, value| $crate::ol::call::ol!($locked, $get($object, $query, size, value)),
        )
    };
}
pub(super) use query;

/// The functions of a library.
#[derive(Clone, Copy)]
pub(super) enum Tables<'a> {
    V22(&'a Core),
    V23(&'a v23::Functions),
}

impl<'a> Tables<'a> {
    pub(super) fn of(library: &'a AnyLibrary) -> Self {
        match library {
            AnyLibrary::V22(library) => Self::V22(library.core()),
            AnyLibrary::V23(library) => Self::V23(library.functions()),
        }
    }

    /// An address that tells one loaded library from another.
    pub(super) fn identity(self) -> usize {
        match self {
            Self::V22(core) => core.olShutDown as usize,
            Self::V23(functions) => functions.olShutDown as usize,
        }
    }
}

/// The right to make calls. Drop no guard of this module while holding it.
pub(super) struct Locked<'a> {
    pub(super) library: &'a AnyLibrary,
    _lock: MutexGuard<'static, ()>,
}

impl<'a> Locked<'a> {
    pub(super) fn new(library: &'a AnyLibrary) -> Result<Self> {
        guard::check_outside_callback()?;
        Ok(Self { library, _lock: sync::lock(&CALL_LOCK) })
    }

    pub(super) fn tables(&self) -> Tables<'a> {
        Tables::of(self.library)
    }

    /// # Safety
    /// `result` is what a call under this lock returned.
    #[expect(clippy::unused_self, reason = "the table of errors may only be read under the lock")]
    pub(super) unsafe fn check(&self, call: &str, result: ol_result_t) -> Result<()> {
        // SAFETY: a result is null, or points into the library's table, which is never freed.
        let Some(error) = (unsafe { result.as_ref() }) else { return Ok(()) };
        // SAFETY: the details are null, or a string in the same table.
        let details = (!error.Details.is_null())
            .then(|| unsafe { CStr::from_ptr(error.Details) }.to_string_lossy());
        Err(Error::driver(call, error.Code.0, details.as_deref()))
    }
}

/// Whether liboffload failed with this code.
pub(super) fn has_code(error: &Error, expected: ol_errc_t) -> bool {
    error.has_code(expected.0)
}

/// One of liboffload's objects.
pub(super) struct Handle<T>(pub(super) *mut T);

// SAFETY: handles belong to no thread, and are only used under the lock.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: a handle is only used under the lock, so threads that share one never race.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// The handle that `create` writes.
    pub(super) fn create(create: impl FnOnce(*mut *mut T) -> Result<()>) -> Result<Self> {
        let mut handle = ptr::null_mut();
        create(&raw mut handle).map(|()| Self(handle))
    }

    /// A handle that a query has answered with.
    pub(super) fn from_answer(addr: usize) -> Self {
        Self(ptr::with_exposed_provenance_mut(addr))
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A device address as liboffload takes it.
pub(super) fn pointer(addr: DeviceAddr) -> *mut c_void {
    ptr::with_exposed_provenance_mut(to_usize(addr.get()))
}

pub(super) fn address(pointer: *mut c_void) -> DeviceAddr {
    DeviceAddr::new(pointer.expose_provenance() as u64)
}

/// The bytes that a query answers with.
pub(super) struct Answer {
    call: &'static str,
    bytes: Vec<u8>,
}

impl Answer {
    pub(super) fn ask(
        call: &'static str,
        size_of: impl FnOnce(*mut usize) -> Result<()>,
        get: impl FnOnce(usize, *mut c_void) -> Result<()>,
    ) -> Result<Self> {
        let mut size = 0;
        size_of(&raw mut size)?;
        // The library writes values as their own types, which need up to this alignment.
        let mut words = vec![0_u64; size.div_ceil(8)];
        get(size, words.as_mut_ptr().cast())?;
        Ok(Self { call, bytes: bytemuck::cast_slice(&words)[..size].to_vec() })
    }

    /// Another size than that of `T` would mean that the query is not the one that we think.
    pub(super) fn value<T: Pod>(self) -> Result<T> {
        bytemuck::try_pod_read_unaligned(&self.bytes).map_err(|_| Error::Driver {
            call: self.call.to_owned(),
            code: None,
            message: format!(
                "it answered with {} bytes instead of {}; check the library's ABI",
                self.bytes.len(),
                size_of::<T>()
            ),
        })
    }

    pub(super) fn flag(self) -> Result<bool> {
        Ok(self.value::<u8>()? != 0)
    }

    pub(super) fn text(self) -> String {
        String::from_utf8_lossy(self.bytes.split(|&byte| byte == 0).next().unwrap_or_default())
            .into_owned()
    }
}

/// Tries `attempt` until it gives something, with pauses that grow with the time waited.
pub(super) fn poll<T>(mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    /// Linux rounds shorter sleeps up to about this.
    const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
    let mut start = None;
    loop {
        if let Some(outcome) = attempt()? {
            return Ok(outcome);
        }
        match (start.get_or_insert_with(Instant::now).elapsed() / 64).min(Duration::from_millis(1))
        {
            pause if pause < SHORTEST_SLEEP => thread::yield_now(),
            pause => thread::sleep(pause),
        }
    }
}
