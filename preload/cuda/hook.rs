//! A function of the driver's that calls come to us for, and how one is defined.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::observer::Observer;
use super::symbols::{RTLD_NEXT, defined_by, defined_by_driver};
use crate::common::own_calls;
use crate::shared::cuda::constants::CU_STREAM_PER_THREAD;
use crate::shared::cuda::{Driver, Handle, Status, Symbol};
use crate::shared::library::Library;
use crate::shared::loaded;

/// It has two entries, each with a function behind it, since another library may stand between us and the driver on one way only.
pub(super) struct Hook {
    pub(super) symbol: Symbol,
    /// What the exported entry calls, once that has been needed.
    pub(super) behind_export: AtomicUsize,
    /// What a look-up has found, and the entry that was handed out in its place.
    pub(super) found: AtomicUsize,
    pub(super) stand_in: fn() -> usize,
}

impl Hook {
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
        if status.is_success() {
            note(self.observer);
        }
        status
    }

    /// The handle by which any other function knows this call's `stream`.
    pub(super) fn stream(self, stream: Handle) -> Handle {
        if stream == 0 && self.hook.symbol.is_per_thread() { CU_STREAM_PER_THREAD } else { stream }
    }
}

/// Defines `ALL`, and exports each symbol. An entry lists symbols whose declarations have parameters of the same names.
macro_rules! hooks {
    ($($($symbol:ident),+: $parameters:tt => |$call:ident| $handler:expr;)*) => {
        $($($crate::cuda::hook::hooks!(@one $symbol, $parameters, $call, $handler);)+)*
        pub(super) static ALL: &[&$crate::cuda::hook::Hook] = &[$($(&$symbol::HOOK,)+)*];
    };
    (@one $symbol:ident, ($($parameter:ident),*), $call:ident, $handler:expr) => {
        #[allow(non_snake_case, unused_imports, unused_unsafe, clippy::wildcard_imports, clippy::too_many_arguments, reason = "each is a function of the driver's")]
        mod $symbol {
            use std::sync::atomic::{AtomicUsize, Ordering};

            use super::*;
            use $crate::cuda::hook::Hook;
            use $crate::shared::cuda::Status;
            use $crate::shared::cuda::functions::$symbol as declared;

            pub(super) static HOOK: Hook = Hook {
                symbol: declared::SYMBOL,
                behind_export: AtomicUsize::new(0),
                found: AtomicUsize::new(0),
                stand_in: || (stand_in as *const ()).expose_provenance(),
            };

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $symbol($($parameter: declared::$parameter),*) -> Status {
                // SAFETY: the call is the program's own, and this is where it would have gone.
                HOOK.function_behind_export().map_or(Status::NOT_FOUND, |real| unsafe { serve(real, $($parameter),*) })
            }

            unsafe extern "C" fn stand_in($($parameter: declared::$parameter),*) -> Status {
                // SAFETY: the call is the program's own, and this entry is only handed out for a function that was found.
                unsafe { serve(HOOK.found.load(Ordering::Acquire), $($parameter),*) }
            }

            /// # Safety
            /// `real` is this function of the driver's, and the arguments keep its contract.
            unsafe fn serve(real: usize, $($parameter: declared::$parameter),*) -> Status {
                // SAFETY: the caller vouches for both. A handler reads what the driver reads, or has written.
                unsafe {
                    let real: declared::Pointer = std::mem::transmute(std::ptr::with_exposed_provenance::<()>(real));
                    HOOK.serve(&|| real($($parameter),*), |$call| $handler)
                }
            }
        }
    };
}
pub(super) use hooks;
