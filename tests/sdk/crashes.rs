//! Where a kernel has died, whatever state it has left its worker in.

use std::fs;
use std::time::Duration;

use offload_rr::worker::Isolation;
use offload_rr::{DeviceAddr, Error};
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::session::record;

const SOURCE: &str = include_str!("../kernels/crashes.c");

const BAD_ADDR: DeviceAddr = DeviceAddr::new(0x100);

/// Asserts that `kernel` dies of `signal`, on a line that is marked with its name.
#[track_caller]
fn assert_is_blamed(kernel: &str, signal: i32) {
    let scratch = tempfile::tempdir().unwrap();
    let library = scratch.path().join("library.so");
    let constructor = "__attribute__((constructor)) void f(void) { *(volatile int *)0x100 = 1; }";
    fs::write(&library, compile(constructor, &[])).unwrap();
    let image = compile(SOURCE, &["-g", &format!("-DLIBRARY=\"{}\"", library.display())]);
    let recorded = record(&image, |session| _ = session.launch(kernel, (DeviceAddr::new(0),)));

    // A handler that waits for a lock shows as a time-out.
    let isolation = Isolation::new().timeout(Duration::from_secs(30));
    let mut replay = isolation.replay(&recorded.launch(0)).unwrap();
    replay.set_arg(0, BAD_ADDR).unwrap();
    let error = replay.repeat(1).unwrap_err();
    let Error::Fault { signal: actual, addr, source_line: Some(line), .. } = &error else {
        panic!("{kernel}: {error}");
    };
    assert_eq!(*actual, signal, "{error}");
    assert_eq!(*addr, (signal == libc::SIGSEGV).then_some(BAD_ADDR), "{error}");
    let number: usize = line.strip_prefix("kernel.c:").unwrap().parse().unwrap();
    let text = SOURCE.lines().nth(number - 1).unwrap();
    assert!(text.ends_with(&format!("// {kernel}")), "{error}: {text}");
}

#[test]
fn a_fault_has_its_line_while_the_loaders_lock_is_held() {
    assert_is_blamed("under_loaders_lock", libc::SIGSEGV);
    assert_is_blamed("in_a_new_library", libc::SIGSEGV);
}

#[test]
fn a_fault_has_its_line_while_malloc_cannot_be_used() {
    assert_is_blamed("under_mallocs_lock", libc::SIGABRT);
    assert_is_blamed("without_a_heap", libc::SIGSEGV);
}

#[test]
fn a_fault_has_its_line_when_no_file_can_be_opened() {
    assert_is_blamed("without_descriptors", libc::SIGSEGV);
}

#[test]
fn a_fault_has_its_line_on_any_thread_and_behind_the_systems_own_frames() {
    assert_is_blamed("on_another_thread", libc::SIGSEGV);
    assert_is_blamed("in_the_vdso", libc::SIGSEGV);
    assert_is_blamed("in_a_signal_handler", libc::SIGABRT);
}

#[test]
fn the_fault_of_a_kernels_child_is_not_the_kernels() {
    assert_is_blamed("after_a_child_has_died", libc::SIGSEGV);
}
