//! Kernels in Rust that use statics: their own, and those of the standard library. The tests build this with bare rustc.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};

static CALLS: AtomicU32 = AtomicU32::new(0);

const STEP: u32 = if cfg!(other_step) { 2 } else { 1 };

#[unsafe(no_mangle)]
extern "C" fn count(x: &mut u32) {
    *x += CALLS.fetch_add(1, Ordering::Relaxed);
}

/// A build with another step differs in `CALLS` alone.
#[unsafe(no_mangle)]
extern "C" fn chatter(x: &mut u32) {
    let calls = CALLS.fetch_add(STEP, Ordering::Relaxed);
    let squares: HashMap<u32, u32> = (0..4).map(|it| (it, it * it)).collect();
    let name = std::thread::spawn(|| std::thread::current().id()).join();
    println!("call {calls}, with {name:?}");
    eprintln!("and {} arguments", std::env::args_os().count());
    assert!(!std::backtrace::Backtrace::force_capture().to_string().is_empty());
    *x += calls + squares[&3];
}

#[cfg(heap)]
mod heap {
    use std::sync::{LazyLock, Mutex};

    static LOG: Mutex<Vec<u32>> = Mutex::new(Vec::new());
    static TABLE: LazyLock<Vec<u32>> = LazyLock::new(|| (0..100).collect());

    #[unsafe(no_mangle)]
    extern "C" fn append(x: &mut u32) {
        LOG.lock().unwrap().push(*x);
    }

    #[unsafe(no_mangle)]
    extern "C" fn look_up(x: &mut u32) {
        *x = TABLE[*x as usize + 1];
    }
}

/// The two counters make a word that looks like an address on the heap.
#[cfg(lookalike)]
#[unsafe(no_mangle)]
extern "C" fn tally(x: &mut u32) {
    #[repr(align(8))]
    struct Bins([AtomicU32; 2]);
    static BINS: Bins = Bins([AtomicU32::new(1600), AtomicU32::new(30000)]);
    *x = BINS.0[0].fetch_add(16, Ordering::Relaxed);
}

/// The name is that of a static in another block.
#[unsafe(no_mangle)]
extern "C" fn count_twice(x: &mut u32) {
    #[cfg(namesakes)]
    {
        static SEEN: AtomicU32 = AtomicU32::new(0);
        *x += SEEN.fetch_add(1, Ordering::Relaxed);
    }
    {
        static SEEN: AtomicU32 = AtomicU32::new(50);
        *x += SEEN.fetch_add(7, Ordering::Relaxed);
    }
}

#[unsafe(no_mangle)]
extern "C" fn fail(x: &mut u32, how: u32) {
    if how == 1 {
        *x = x.checked_sub(1000).expect("too small"); // panics
    }
    if how == 2 {
        unsafe { std::ptr::without_provenance_mut::<u32>(0x100).write_volatile(*x) }; // faults
    }
    *x += 1;
}
