//! Running a trace on an allocator.

use offload_rr::strategy::{Step, Trace};
use offload_rr::testing::{CallKind, MockDevice, run_trace};
use offload_rr_test_support::assert_mentions;

use super::designs::{Plain, SizeClasses};
use super::pool::{Bug, GrowablePool};

const fn block(size: u64) -> Step {
    Step::Allocate { size, align: 16 }
}

#[test]
fn the_figures_end_with_the_last_step() {
    let steps = [block(3000), Step::Free(0), block(4000), Step::Launch, block(100)];
    let trace = Trace::new(steps).unwrap();
    let plain = run_trace(&trace, &MockDevice::new(), |_| Ok(Plain)).unwrap();
    assert_eq!(
        plain.to_string(),
        "a peak of 4100 bytes for 4100 live; waits: 1, Allocate: 3, Free: 1"
    );
    let cached = run_trace(&trace, &MockDevice::new(), |_| Ok(SizeClasses::default())).unwrap();
    assert_eq!((cached.peak_memory(), cached.peak_live(), cached.waits()), (4096 + 128, 4100, 0));
    assert_eq!((cached.calls(CallKind::Allocate), cached.calls(CallKind::Free)), (2, 0));
}

#[test]
fn each_block_is_allocated_and_freed_on_its_queue() {
    let table = "event,address,size,queue\nalloc,0x100,8,7\nfree,0x100,,\nalloc,0x100,8,9\n";
    let (trace, mock) = (Trace::read_csv(table.as_bytes()).unwrap(), MockDevice::new());
    run_trace(&trace, &mock, |_| Ok(SizeClasses::default())).unwrap();
    let log: Vec<_> = mock.log_entries().iter().map(ToString::to_string).collect();
    let expected = [
        "record an event on queue 0",
        "wait for the event #1 on queue 1",
        "record an event on queue 1",
    ];
    assert_eq!(log[1..4], expected);
}

#[test]
fn an_error_names_its_step() {
    let trace = Trace::new([block(600), block(600)]).unwrap();
    let full = run_trace(&trace, &MockDevice::new().memory_size(1000), |_| Ok(Plain));
    assert_mentions(&full.unwrap_err().to_string(), &["step 1", "600 bytes live", "1000 in all"]);

    let aligned = Step::Allocate { size: 1, align: 256 };
    let trace = Trace::new([block(1), aligned, aligned]).unwrap();
    let error = |mock: MockDevice, bug| {
        run_trace(&trace, &mock, |device| GrowablePool::new(device, bug)).unwrap_err().to_string()
    };
    let overlap = error(MockDevice::new(), Some(Bug::FitIgnoresThePadding));
    assert_mentions(&overlap, &["step 2", "overlaps the live block 1"]);
    let leak = error(MockDevice::new(), Some(Bug::LeaksItsReservation));
    assert_mentions(&leak, &["after the last step", "is not released"]);
    assert_mentions(&error(MockDevice::new().without_va(), None), &["cannot be made"]);
}

#[test]
fn a_used_mock_is_refused() {
    let (trace, mock) = (Trace::new([block(1)]).unwrap(), MockDevice::new());
    run_trace(&trace, &mock, |_| Ok(Plain)).unwrap();
    let again = run_trace(&trace, &mock, |_| Ok(Plain));
    assert_mentions(&again.unwrap_err().to_string(), &["give each run a new one"]);
}
