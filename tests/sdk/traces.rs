//! Allocation traces.

use std::fs;

use offload_rr::strategy::{Bump, FreeList, Guarded, Step, Strategy, Trace};
use offload_rr::{Error, Recording};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::BASIC;
use offload_rr_test_support::llvm::Fixture;
use offload_rr_test_support::session::record;
use proptest::prelude::{any, prop, prop_assert, prop_assert_eq, proptest};
use proptest::sample::Index;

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

/// Rounds sizes up to 4 KiB, and counts its offsets from the top if `is_upside_down`. It claims to ignore spare room in any case.
#[derive(Default)]
struct Pages {
    list: FreeList,
    capacity: u64,
    is_upside_down: bool,
}

impl Pages {
    fn turned(&self, offset: u64, size: u64) -> u64 {
        if self.is_upside_down { self.capacity - offset - size } else { offset }
    }
}

impl Strategy for Pages {
    fn reset(&mut self, capacity: u64) {
        self.capacity = capacity / 4096 * 4096;
        self.list.reset(self.capacity);
    }

    fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        let size = size.checked_next_multiple_of(4096)?;
        let offset = self.list.allocate(size, align)?;
        Some(self.turned(offset, size))
    }

    fn free(&mut self, offset: u64, size: u64) {
        let size = size.next_multiple_of(4096);
        self.list.free(self.turned(offset, size), size);
    }

    fn ignores_spare_room(&self) -> bool {
        true
    }
}

#[test]
fn a_safe_capacity_needs_a_claim_that_holds() {
    let trace = Trace::new([allocate(5000), allocate(1)]).unwrap();
    assert_eq!(trace.safe_capacity(Pages::default()).unwrap(), Some(3 * 4096));
    assert_eq!(trace.safe_capacity(Smallest(FreeList::new(), 0)).unwrap(), None);
    let liar = Pages { is_upside_down: true, ..Pages::default() };
    assert_mentions(&trace.safe_capacity(liar).unwrap_err(), &["claims to ignore spare room"]);
    assert_eq!(Trace::new([Step::Launch]).unwrap().safe_capacity(Bump::new()).unwrap(), Some(0));
}

/// A best fit serves this in 4352 bytes. In 4608, it puts the fourth block at the arena's end, and then lacks room for the last.
#[test]
fn a_little_more_room_does_not_change_what_the_free_list_chooses() {
    let steps = [
        allocate(1280),
        allocate(1536),
        allocate(1280),
        Step::Free(0),
        allocate(512),
        Step::Free(2),
        allocate(1536),
    ];
    let trace = Trace::new(steps).unwrap();
    assert_eq!(trace.safe_capacity(FreeList::new()).unwrap(), Some(4352));
    for capacity in 4352..6000 {
        assert_eq!(trace.run(FreeList::new(), capacity).unwrap().peak_use(), 4352);
    }
}

/// Each item allocates a size with an alignment of so many bits, and may then free a live block.
fn trace_of(items: Vec<(u64, u32, Option<Index>)>) -> Trace {
    let (mut steps, mut live) = (Vec::new(), Vec::new());
    for (number, (size, align_bits, victim)) in items.into_iter().enumerate() {
        steps.push(Step::Allocate { size, align: 1 << align_bits });
        live.push(number);
        steps.extend(victim.map(|victim| Step::Free(live.swap_remove(victim.index(live.len())))));
    }
    Trace::new(steps).unwrap()
}

proptest! {
    #[test]
    fn every_capacity_from_the_safe_one_on_serves_a_trace_alike(
        items in prop::collection::vec((1..3000_u64, 0..11_u32, any::<Option<Index>>()), 1..60),
        far in any::<u64>(),
    ) {
        let trace = trace_of(items);
        let strategies: [&mut dyn Strategy; 5] = [
            &mut Bump::new(),
            &mut FreeList::new(),
            &mut Guarded::new(FreeList::new()),
            &mut Guarded::new(Bump::new()).with_red_zone(3),
            &mut Pages::default(),
        ];
        for strategy in strategies {
            let safe = trace.safe_capacity(&mut *strategy).unwrap().unwrap();
            let usage = trace.run(&mut *strategy, safe).unwrap();
            let near = (safe + 1..safe + 6000).step_by(251);
            for capacity in near.chain([far.max(safe), u64::MAX]) {
                prop_assert_eq!(trace.run(&mut *strategy, capacity).ok(), Some(usage), "{}", capacity);
            }
            prop_assert!(trace.run(&mut *strategy, safe - 1).ok() != Some(usage));
        }
    }
}
