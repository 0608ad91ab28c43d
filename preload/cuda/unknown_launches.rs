//! Noticing the calls of functions for launching that have no hook, and whose types are not known.
//!
//! Bindings look up every function that there is, so only a call means that launches may be missing.

use std::arch::naked_asm;
use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering};

use super::hook::slot_for;
use super::observer::Observer;

const TRAMPOLINES: [unsafe extern "C" fn(); 8] = [
    trampoline::<0>,
    trampoline::<1>,
    trampoline::<2>,
    trampoline::<3>,
    trampoline::<4>,
    trampoline::<5>,
    trampoline::<6>,
    trampoline::<7>,
];

/// Where each trampoline leads, or 0 if it has not been handed out.
static TARGETS: [AtomicUsize; TRAMPOLINES.len()] =
    [const { AtomicUsize::new(0) }; TRAMPOLINES.len()];

/// The recorder's counter, which stays mapped.
static COUNTER: AtomicPtr<AtomicU64> = AtomicPtr::new(ptr::null_mut());

/// Whether a function of the driver's with this name may launch a kernel.
pub(super) fn may_launch(name: &CStr) -> bool {
    name.to_str().is_ok_and(|name| {
        name.starts_with("cu") && name.contains("Launch") && !name.starts_with("cuLaunchHostFunc")
    })
}

impl Observer {
    /// The entry to hand out in place of `function`. Once there is none left, the look-up itself counts as a call.
    pub(super) fn watch_unknown_launch(&self, function: usize) -> usize {
        let counter = &self.link.recorder.board().missed.unknown_launch_calls;
        COUNTER.store(ptr::from_ref(counter).cast_mut(), Ordering::Release);
        if let Some(slot) = slot_for(&TARGETS, function) {
            return (TRAMPOLINES[slot] as *const ()).expose_provenance();
        }
        self.count(|missed| &missed.unknown_launch_calls);
        function
    }
}

/// Sets the counter to 1 and jumps to its target, with the stack and each register that holds an argument as they were.
#[unsafe(naked)]
unsafe extern "C" fn trampoline<const SLOT: usize>() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "mov r11, [rip + {counter}]", "mov qword ptr [r11], 1", "jmp qword ptr [rip + {targets} + {offset}]",
        counter = sym COUNTER, targets = sym TARGETS, offset = const SLOT * size_of::<usize>(),
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "adrp x16, {counter}", "ldr x16, [x16, :lo12:{counter}]", "mov x17, #1", "str x17, [x16]",
        "adrp x16, {targets}", "add x16, x16, :lo12:{targets}", "ldr x16, [x16, #{offset}]", "br x16",
        counter = sym COUNTER, targets = sym TARGETS, offset = const SLOT * size_of::<usize>(),
    );
}
