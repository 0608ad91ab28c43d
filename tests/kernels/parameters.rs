//! Each way in which a kernel in Rust takes its parameters and its thread.
#![allow(improper_ctypes_definitions)]

#[repr(C)]
pub struct Thread {
    index: [u32; 3],
    team: [u32; 3],
    threads: [u32; 3],
    teams: [u32; 3],
    shared: *mut std::ffi::c_void,
}

#[repr(C)]
pub struct Dim3(u32, u32, u32);

#[repr(C)]
pub struct Position {
    index: Dim3,
    team: Dim3,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn saxpy(a: f32, x: *const f32, y: *mut f32, n: usize, thread: &Thread) {
    let index = thread.index[0] as usize;
    if index < n {
        unsafe { *y.add(index) += a * *x.add(index) };
    }
}

#[unsafe(export_name = "own_thread")]
pub unsafe extern "C" fn renamed(out: &mut u32, _: bool, thread: *const Position) {
    *out = unsafe { (*thread).team.0 };
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn wrapped(to: std::ptr::NonNull<f32>, from: Option<&f32>) {
    unsafe { to.write(*from.unwrap_or(&0.0)) };
}

#[unsafe(no_mangle)]
pub extern "C" fn slice(all: &mut [f32], value: f32) {
    all.fill(value);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn optional(to: Option<std::ptr::NonNull<f32>>, thread: Option<&Thread>) {
    unsafe { to.unwrap().write(thread.unwrap().threads[0] as f32) };
}

#[unsafe(no_mangle)]
pub extern "C" fn slices(to: &mut [f32], from: &[f32], value: f32) {
    to[0] = from[0] + value;
}
