//! The C library's functions that start a program.
//!
//! The safety contract of each is that of the function that it stands in for.

use std::arch::naked_asm;
use std::ffi::{c_char, c_int, c_void};

use super::{Environment, Strings, before_null, environ, in_shell_with_ours, with_ours};
use crate::common::symbols::hidden;

/// Defines functions that take an environment, after the parameters in the first parentheses and before those in the second.
macro_rules! with_environment {
    ($($name:ident($($before:ident: $early:ty),*), ($($after:ident: $late:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($before: $early,)* entries: Strings $(, $after: $late)*) -> c_int {
            let start = hidden!($name: unsafe extern "C" fn($($early,)* Strings $(, $late)*) -> c_int);
            // SAFETY: the call is the program's own, with its environment or a copy.
            unsafe { with_ours(entries, |entries| start($($before,)* entries $(, $after)*)) }
        }
    )*};
}

with_environment! {
    execve(path: *const c_char, args: Strings), ();
    execvpe(file: *const c_char, args: Strings), ();
    fexecve(descriptor: c_int, args: Strings), ();
    execveat(directory: c_int, path: *const c_char, args: Strings), (flags: c_int);
    posix_spawn(child: *mut c_int, path: *const c_char, actions: *const c_void, attributes: *const c_void, args: Strings), ();
    posix_spawnp(child: *mut c_int, file: *const c_char, actions: *const c_void, attributes: *const c_void, args: Strings), ();
}

/// Defines functions that pass on the process's own environment, each by way of its twin if that has to change.
macro_rules! with_own_environment {
    ($($name:ident, $twin:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(path: *const c_char, args: Strings) -> c_int {
            let start = hidden!($name: unsafe extern "C" fn(*const c_char, Strings) -> c_int);
            // SAFETY: the call is the program's own, and the C library is about to read the same list.
            unsafe {
                let is_whole = Environment::new(environ).changes().is_empty();
                if is_whole { start(path, args) } else { $twin(path, args, environ) }
            }
        }
    )*};
}

with_own_environment! {
    execv, execve;
    execvp, execvpe;
}

/// Defines functions with a variable number of arguments. Each stores those in registers next to those on the stack, and
/// calls its twin with the path and that list.
macro_rules! with_listed_arguments {
    ($($name:ident, $twin:ident;)*) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            naked_asm!(
                "pop r11", "push r9", "push r8", "push rcx", "push rdx", "push rsi", "mov rsi, rsp", "push r11", "call {}",
                "pop r11", "add rsp, 40", "push r11", "ret",
                sym $twin,
            );
            #[cfg(target_arch = "aarch64")]
            naked_asm!(
                "stp x6, x7, [sp, #-16]!", "stp x4, x5, [sp, #-16]!", "stp x2, x3, [sp, #-16]!", "stp x30, x1, [sp, #-16]!",
                "add x1, sp, #8", "bl {}", "ldr x30, [sp], #64", "ret",
                sym $twin,
            );
        }
    )*};
}

with_listed_arguments! {
    execl, execv;
    execlp, execvp;
    execle, exec_with_environment_after;
}

unsafe extern "C" fn exec_with_environment_after(path: *const c_char, args: Strings) -> c_int {
    // SAFETY: a null ends the arguments of `execle`, and the environment follows it.
    unsafe { execve(path, args, (*args.add(before_null(args).len() + 1)).cast()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn system(command: *const c_char) -> c_int {
    let run = hidden!(system: unsafe extern "C" fn(*const c_char) -> c_int);
    // SAFETY: the call is the program's own, with its command or one that runs that.
    unsafe { in_shell_with_ours(command, |command| run(command)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn popen(command: *const c_char, mode: *const c_char) -> *mut c_void {
    let open = hidden!(popen: unsafe extern "C" fn(*const c_char, *const c_char) -> *mut c_void);
    // SAFETY: the call is the program's own, with its command or one that runs that.
    unsafe { in_shell_with_ours(command, |command| open(command, mode)) }
}
