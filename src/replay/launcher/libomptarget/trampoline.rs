//! Running our own code on the way from an image to one of libomp's functions.

/// Defines a function that calls `$before`, and then jumps to what that returns with the integer
/// arguments and the stack as they were. Rust cannot pass variadic arguments on, and these are all words.
macro_rules! trampoline {
    ($name:ident, $before:path) => {
        #[unsafe(naked)]
        extern "C" fn $name() {
            // Seven pushes after the return address leave the stack aligned.
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax",
                "call {before}",
                "mov r11, rax",
                "pop rax; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
                "jmp r11",
                before = sym $before,
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                "stp x29, x30, [sp, #-80]!",
                "stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]",
                "bl {before}",
                "mov x16, x0",
                "ldp x0, x1, [sp, #16]; ldp x2, x3, [sp, #32]; ldp x4, x5, [sp, #48]; ldp x6, x7, [sp, #64]",
                "ldp x29, x30, [sp], #80",
                "br x16",
                before = sym $before,
            );
        }
    };
}

pub(super) use trampoline;
