//! A function of the driver's that calls come to us for, and how one is defined.

use std::ffi::CStr;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::observer::Observer;
use crate::common::own_calls;
use crate::common::symbols::{Cached, behind_us, defined_by};
use crate::shared::cuda::constants::CU_STREAM_PER_THREAD;
use crate::shared::cuda::{Driver, Handle, Status, Symbol};

/// Look-ups may find the driver's export, its private entry, and the functions of libraries that stand in front of it.
pub(super) const STAND_INS: usize = 4;

/// Each of its entries has a function of its own behind it, since another library may stand between us and the driver on some ways only.
pub(super) struct Hook {
    pub(super) symbol: Symbol,
    /// What the exported entry calls.
    pub(super) behind_export: Cached,
    /// What look-ups have found, or 0, and the entries that are handed out in their place.
    pub(super) found: [AtomicUsize; STAND_INS],
    pub(super) stand_ins: fn() -> [usize; STAND_INS],
}

pub(super) fn defined_by_driver(name: &CStr) -> Option<usize> {
    defined_by(Driver::loaded_library()?.handle(), name)
}

/// The index of the slot that holds `function`, which takes a free one if it has none.
pub(super) fn slot_for(slots: &[AtomicUsize], function: usize) -> Option<usize> {
    slots.iter().position(|slot| {
        let claimed = slot.compare_exchange(0, function, Ordering::AcqRel, Ordering::Acquire);
        claimed.is_ok() || claimed == Err(function)
    })
}

impl Hook {
    /// Where a call of the symbol would have gone without us.
    pub(super) fn function_behind_export(&self) -> Option<usize> {
        self.behind_export.get_or(|| behind_us(self.symbol.name, Driver::loaded_library))
    }

    /// The entry to hand out in place of `function`, which has this one's type. Once none is left, that is the function itself.
    pub(super) fn stand_in_for(&self, function: usize) -> usize {
        if let Some(index) = slot_for(&self.found, function) {
            return (self.stand_ins)()[index];
        }
        own_calls::during(Observer::get).inspect(|it| it.count(|missed| &missed.rival_look_ups));
        function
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
            use $crate::common::symbols::{Cached, function_at};
            use $crate::cuda::hook::Hook;
            use $crate::shared::cuda::Status;
            use $crate::shared::cuda::functions::$symbol as declared;

            pub(super) static HOOK: Hook = Hook {
                symbol: declared::SYMBOL,
                behind_export: Cached::new(),
                found: [const { AtomicUsize::new(0) }; _],
                stand_ins: || {
                    let entries: [declared::Pointer; _] = [stand_in::<0>, stand_in::<1>, stand_in::<2>, stand_in::<3>];
                    entries.map(|entry| (entry as *const ()).expose_provenance())
                },
            };

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $symbol($($parameter: declared::$parameter),*) -> Status {
                // SAFETY: the call is the program's own, and this is where it would have gone.
                HOOK.function_behind_export().map_or(Status::NOT_FOUND, |real| unsafe { serve(real, $($parameter),*) })
            }

            unsafe extern "C" fn stand_in<const INDEX: usize>($($parameter: declared::$parameter),*) -> Status {
                // SAFETY: the call is the program's own, and this entry is only handed out for a function that was found.
                unsafe { serve(HOOK.found[INDEX].load(Ordering::Acquire), $($parameter),*) }
            }

            /// # Safety
            /// `real` is this function of the driver's, and the arguments keep its contract.
            #[inline(never)]
            unsafe fn serve(real: usize, $($parameter: declared::$parameter),*) -> Status {
                // SAFETY: the caller vouches for both. A handler reads what the driver reads, or has written.
                unsafe {
                    let real: declared::Pointer = function_at(real);
                    HOOK.serve(&|| real($($parameter),*), |$call| $handler)
                }
            }
        }
    };
}
pub(super) use hooks;
