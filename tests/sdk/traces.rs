//! Allocation traces.

use std::fs;

use offload_rr::strategy::{Bump, FreeList, Guarded, Step, Strategy, Trace};
use offload_rr::{Error, Recording};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::BASIC;
use offload_rr_test_support::llvm::Fixture;
use offload_rr_test_support::session::record;

fn allocate(size: u64) -> Step {
    Step::Allocate { size, align: 16 }
}

#[test]
fn a_recording_keeps_every_step_and_an_unfinished_one_those_up_to_its_last_launch() {
    let recorded = record(&BASIC, |session| {
        let [first, second] = [100, 200].map(|len| session.recorder.alloc::<u8>(len).unwrap());
        drop(first);
        session.launch("nothing", ());
        session.launch("nothing", ());
        let _third = session.recorder.alloc::<u32>(75).unwrap();
        drop(second);
    });
    let steps = [
        allocate(100),
        allocate(200),
        Step::Free(0),
        Step::Launch,
        Step::Launch,
        allocate(300),
        Step::Free(1),
        Step::Free(2),
    ];
    assert_eq!(recorded.open().trace().unwrap().steps(), steps);
    fs::remove_file(recorded.path.join("finished.json")).unwrap();
    assert_eq!(recorded.open().trace().unwrap().steps(), &steps[..5]);
}

#[test]
fn each_strategy_is_measured_on_the_same_trace() {
    let trace =
        Trace::new([allocate(1024), allocate(512), Step::Free(0), allocate(256), Step::Launch])
            .unwrap();
    let measure = |strategy: &mut dyn Strategy| {
        let usage = trace.run(strategy, 1 << 20).unwrap();
        [usage.peak_live(), usage.peak_use(), usage.snapshot_size()]
    };
    assert_eq!(measure(&mut Bump::new()), [1536, 1792, 768]);
    assert_eq!(measure(&mut FreeList::new()), [1536, 1536, 1536]);
    assert_eq!(measure(&mut Guarded::new(Bump::new())), [1536, 3328, 1792]);
    assert_mentions(&trace.run(Bump::new(), 1 << 20).unwrap(), &["1 of 4 KiB", "1536 live bytes"]);
    assert!(matches!(
        trace.run(Bump::new(), 1536),
        Err(Error::ArenaFull { requested: 256, step: Some(3), .. })
    ));
}

#[test]
fn steps_that_no_program_could_take_are_refused() {
    for (steps, rule) in [
        (vec![allocate(0)], "at least 1"),
        (vec![Step::Allocate { size: 1, align: 24 }], "power of two"),
        (vec![Step::Free(0)], "step 0"),
        (vec![allocate(1), Step::Free(0), Step::Free(0)], "step 2"),
    ] {
        assert_mentions(&Trace::new(steps).unwrap_err(), &[rule]);
    }
}

#[test]
fn llvms_files_have_no_trace() {
    let recording = Recording::open(Fixture::new(22, "saxpy").directory).unwrap();
    assert_mentions(&recording.trace().unwrap_err(), &["keep no allocations"]);
}

#[test]
fn pages_touched_do_not_depend_on_the_capacity() {
    /// Takes turns between the two ends of its arena.
    #[derive(Default)]
    struct BothEnds {
        free: std::ops::Range<u64>,
        is_at_top: bool,
    }

    impl Strategy for BothEnds {
        fn reset(&mut self, capacity: u64) {
            *self = Self { free: 0..capacity, is_at_top: false };
        }

        fn allocate(&mut self, size: u64, _align: u64) -> Option<u64> {
            self.is_at_top = !self.is_at_top;
            let (start, end) = (self.free.start, self.free.end);
            self.free = if self.is_at_top { start..end - size } else { start + size..end };
            Some(if self.is_at_top { end - size } else { start })
        }

        fn free(&mut self, _offset: u64, _size: u64) {}
    }

    let trace = Trace::new([allocate(5008), allocate(16), allocate(16)]).unwrap();
    for capacity in [4 << 20, 1 << 40] {
        let usage = trace.run(BothEnds::default(), capacity).unwrap();
        assert_eq!([1, 4096, 2 << 20].map(|it| usage.pages_touched(it)), [5040, 3, 2]);
    }
}

/// Keeps the smallest capacity that it has been given.
struct Smallest(FreeList, u64);

impl Strategy for Smallest {
    fn reset(&mut self, capacity: u64) {
        self.1 = self.1.min(capacity);
        self.0.reset(capacity);
    }

    fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        self.0.allocate(size, align)
    }

    fn free(&mut self, offset: u64, size: u64) {
        self.0.free(offset, size);
    }
}

#[test]
fn the_smallest_capacity_serves_the_trace_and_one_byte_less_does_not() {
    let trace = Trace::new([allocate(1000), allocate(512), Step::Free(0), allocate(300)]).unwrap();
    assert_eq!(trace.smallest_capacity(Bump::new()).unwrap(), 1008 + 512 + 300);
    assert_eq!(trace.smallest_capacity(FreeList::new()).unwrap(), 1024 + 512);
    let mut watched = Smallest(FreeList::new(), u64::MAX);
    trace.smallest_capacity(&mut watched).unwrap();
    assert_eq!(watched.1, 1512, "no arena is tried that is smaller than what is live");
    assert_mentions(&trace.run(FreeList::new(), 1535).unwrap_err(), &["step 1"]);
}
