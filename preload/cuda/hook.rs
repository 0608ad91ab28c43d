//! A function of the driver's that calls come to us for, and how one is defined.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::observer::Observer;
use crate::common::own_calls;
use crate::shared::cuda_plugin::{Driver, Handle, Status};

/// What stream 0 means to a function whose symbol ends in `_ptsz` or `_ptds`.
const PER_THREAD_STREAM: Handle = 2;

/// It has two entries, each with a function behind it, since another library may stand between us and the driver on one way only.
pub(super) struct Hook {
    pub(super) symbol: &'static CStr,
    /// The first version of CUDA in which its plain name means this symbol.
    pub(super) since: i32,
    /// What the exported entry calls, once that has been needed.
    pub(super) behind_export: AtomicUsize,
    /// What a look-up has found, and the entry that was handed out in its place.
    pub(super) found: AtomicUsize,
    pub(super) stand_in: fn() -> usize,
}

impl Hook {
    fn text(&self) -> &'static str {
        self.symbol.to_str().unwrap_or_default()
    }

    /// What `cuGetProcAddress` knows it by: `cuMemcpyHtoD` for `cuMemcpyHtoD_v2_ptds`.
    pub(super) fn plain_name(&self) -> &'static str {
        self.text().split('_').next().unwrap_or_default()
    }

    pub(super) fn is_per_thread(&self) -> bool {
        self.symbol.to_bytes().ends_with(b"_ptsz") || self.symbol.to_bytes().ends_with(b"_ptds")
    }

    /// The entry to hand out in place of `function`, which is this one of the driver's.
    pub(super) fn stand_in_for(&self, function: usize) -> usize {
        let stand_in = (self.stand_in)();
        if function != stand_in {
            self.found.store(function, Ordering::Release);
        }
        stand_in
    }

    /// Makes the program's call by way of `handler`, if it is one to take note of.
    pub(super) fn serve(
        &self,
        real: &dyn Fn() -> Status,
        handler: impl FnOnce(Call<'_>) -> Status,
    ) -> Status {
        // The driver is looked for first, so that OpenMP's side gets the same entries as its plugin.
        if own_calls::are_being_made() || Driver::get().is_none() {
            return real();
        }
        // Any further calls are our own, or those of a library behind us.
        own_calls::during(|| {
            Observer::get()
                .map_or_else(real, |observer| handler(Call { observer, hook: self, real }))
        })
    }
}

/// One call of the program's.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub(super) observer: &'static Observer,
    hook: &'a Hook,
    real: &'a dyn Fn() -> Status,
}

impl Call<'_> {
    /// The same call, served by `other` in place of the driver.
    pub(super) fn instead<'a>(&'a self, other: &'a dyn Fn() -> Status) -> Call<'a> {
        Call { real: other, ..*self }
    }

    /// Passes it on to the driver.
    pub(super) fn forward(self) -> Status {
        (self.real)()
    }

    /// The same, once no launch is being recorded.
    pub(super) fn forward_in_turn(self) -> Status {
        let _pass = self.observer.gate.pass();
        self.forward()
    }

    /// Passes it on, and calls `note` if it has succeeded.
    pub(super) fn then(self, note: impl FnOnce(&Observer)) -> Status {
        let status = self.forward();
        if status == 0 {
            note(self.observer);
        }
        status
    }

    /// The handle by which any other function knows this call's `stream`.
    pub(super) fn stream(self, stream: Handle) -> Handle {
        if stream == 0 && self.hook.is_per_thread() { PER_THREAD_STREAM } else { stream }
    }
}

/// Defines `ALL`, and exports each symbol. An entry lists the symbols of one signature, each with its [`since`](Hook::since).
macro_rules! hooks {
    ($($($symbol:ident $since:literal),+: $parameters:tt => |$call:ident| $handler:expr;)*) => {
        $($($crate::cuda::hook::hooks!(@one $symbol, $since, $parameters, $call, $handler);)+)*
        pub(super) static ALL: &[&$crate::cuda::hook::Hook] = &[$($(&$symbol::HOOK,)+)*];
    };
    (@one $symbol:ident, $since:literal, ($($parameter:ident: $type:ty),*), $call:ident, $handler:expr) => {
        #[allow(non_snake_case, unused_unsafe, clippy::wildcard_imports, clippy::too_many_arguments, reason = "each is a function of the driver's")]
        mod $symbol {
            use std::sync::atomic::{AtomicUsize, Ordering};

            use super::*;
            use $crate::cuda::hook::Hook;

            pub(super) static HOOK: Hook = Hook {
                symbol: match std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($symbol), "\0").as_bytes()) {
                    Ok(symbol) => symbol,
                    Err(_) => unreachable!(),
                },
                since: $since,
                behind_export: AtomicUsize::new(0),
                found: AtomicUsize::new(0),
                stand_in: || (stand_in as *const ()).expose_provenance(),
            };

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $symbol($($parameter: $type),*) -> Status {
                const NOT_FOUND: Status = 500;
                // SAFETY: the call is the program's own, and this is where it would have gone.
                HOOK.function_behind_export().map_or(NOT_FOUND, |real| unsafe { serve(real, $($parameter),*) })
            }

            unsafe extern "C" fn stand_in($($parameter: $type),*) -> Status {
                // SAFETY: the call is the program's own, and this entry is only handed out for a function that was found.
                unsafe { serve(HOOK.found.load(Ordering::Acquire), $($parameter),*) }
            }

            /// # Safety
            /// `real` is this function of the driver's, and the arguments keep its contract.
            unsafe fn serve(real: usize, $($parameter: $type),*) -> Status {
                // SAFETY: the caller vouches for both. A handler reads what the driver reads, or has written.
                unsafe {
                    let real: unsafe extern "C" fn($($type),*) -> Status = std::mem::transmute(std::ptr::with_exposed_provenance::<()>(real));
                    HOOK.serve(&|| real($($parameter),*), |$call| $handler)
                }
            }
        }
    };
}
pub(super) use hooks;
