//! The shipped strategies, and the conformance check.

use offload_rr::strategy::{Bump, FreeList, Guarded, Strategy};
use offload_rr::testing::{Conformance, assert_conforms};
use offload_rr::{Buffer, DevicePtr, Error, ErrorKind, Grid};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::BASIC;
use offload_rr_test_support::session::{Session, builder, record_with};

#[test]
fn the_shipped_strategies_conform() {
    assert_conforms(Bump::new());
    assert_conforms(FreeList::new());
    assert_conforms(Guarded::new(FreeList::new()));
    assert_conforms(Box::new(Guarded::new(Bump::new()).with_red_zone(3)) as Box<dyn Strategy>);
}

/// Gives a block's offset, and where the next may start.
type Place = fn(next: u64, size: u64, align: u64, capacity: u64) -> Option<(u64, u64)>;

/// A bump allocator with one mistake in how it places a block.
struct Flawed {
    place: Place,
    claims_reuse: bool,
    next: u64,
    capacity: u64,
}

impl Strategy for Flawed {
    fn reset(&mut self, capacity: u64) {
        (self.next, self.capacity) = (0, capacity);
    }

    fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        let offset;
        (offset, self.next) = (self.place)(self.next, size, align, self.capacity)?;
        Some(offset)
    }

    fn free(&mut self, _offset: u64, _size: u64) {}

    fn reuses_memory(&self) -> bool {
        self.claims_reuse
    }

    fn recovers_memory(&self) -> bool {
        self.claims_reuse
    }
}

fn rightly(next: u64, size: u64, align: u64, capacity: u64) -> Option<(u64, u64)> {
    let offset = next.next_multiple_of(align);
    Some((offset, offset.checked_add(size).filter(|&end| end <= capacity)?))
}

#[track_caller]
fn assert_caught(place: Place, claims_reuse: bool, fault: &str, most_calls: usize) {
    for seed in 0..20 {
        let mut strategy = Flawed { place, claims_reuse, next: 0, capacity: 0 };
        let report = Conformance::new().seed(seed).check(&mut strategy).unwrap_err().to_string();
        assert_mentions(&report, &[fault, "\n    reset(", "\n    allocate("]);
        assert!(report.lines().count() <= 1 + most_calls, "{report}");
    }
}

#[test]
fn an_overlap_is_caught() {
    assert_caught(
        |next, size, align, capacity| {
            rightly(next, size, align, capacity).map(|(offset, end)| (offset, end - 1))
        },
        false,
        "overlaps",
        3,
    );
}

#[test]
fn a_misaligned_block_is_caught() {
    assert_caught(
        |next, size, _, capacity| rightly(next, size, 16, capacity),
        false,
        "alignment",
        4,
    );
}

#[test]
fn running_past_the_end_is_caught() {
    // One byte too many shows only if the sizes add up exactly, and such a sequence shrinks less.
    assert_caught(
        |next, size, align, capacity| rightly(next, size, align, capacity + 1),
        false,
        "runs past",
        40,
    );
    assert_caught(
        |next, size, align, capacity| {
            rightly(next, size, align, u64::MAX / 2).filter(|&(offset, _)| offset < capacity)
        },
        false,
        "runs past",
        4,
    );
}

#[test]
fn overflowing_on_a_huge_size_is_caught() {
    assert_caught(
        |next, size, align, capacity| rightly(next, size.wrapping_add(15) & !15, align, capacity),
        false,
        "allocate(18446744073709551",
        2,
    );
    assert_caught(
        |next, size, align, capacity| {
            rightly(next, size.checked_add(15).expect("overflow"), align, capacity)
        },
        false,
        "panicked (overflow)",
        2,
    );
}

#[test]
fn losing_freed_memory_is_caught_unless_the_strategy_says_that_it_does() {
    assert_caught(rightly, true, "has lost the", 8);
    assert_conforms(Flawed { place: rightly, claims_reuse: false, next: 0, capacity: 0 });
}

/// A free list that makes no claims, and passes only every `nth` free on.
struct Leaky {
    list: FreeList,
    frees: usize,
    nth: usize,
}

impl Strategy for Leaky {
    fn reset(&mut self, capacity: u64) {
        self.list.reset(capacity);
        self.frees = 0;
    }

    fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        self.list.allocate(size, align)
    }

    fn free(&mut self, offset: u64, size: u64) {
        self.frees += 1;
        if self.frees.is_multiple_of(self.nth) {
            self.list.free(offset, size);
        }
    }
}

#[test]
fn a_strategy_that_claims_nothing_is_checked_for_leaks() {
    let freeing = |nth| Leaky { list: FreeList::new(), frees: 0, nth };
    assert_conforms(freeing(1));
    for nth in [2, usize::MAX] {
        let remedies = ["leaks", "make `free` give", "`Strategy::recovers_memory` return false"];
        assert_mentions(&Conformance::new().check(freeing(nth)).unwrap_err(), &remedies);
        assert_mentions(
            &Conformance::new().check(Guarded::new(freeing(nth))).unwrap_err(),
            &remedies,
        );
    }
}

#[test]
#[should_panic(
    expected = "which overlaps the 1 live bytes at offset 0; fix the strategy:\n    reset("
)]
fn the_one_line_check_prints_the_sequence() {
    assert_conforms(Flawed {
        place: |_, size, align, capacity| rightly(0, size, align, capacity),
        claims_reuse: false,
        next: 0,
        capacity: 0,
    });
}

/// LLVM 22 put the two 1 KiB arrays of the `saxpy` fixture at offsets 0 and 0x400.
#[test]
fn bump_gives_llvms_addresses() {
    record_with(builder().strategy(Bump::new()), &BASIC, |session| {
        let buffers = [1024, 1, 17, 16, 1].map(|len| session.recorder.alloc::<u8>(len).unwrap());
        let base = buffers[0].addr().get();
        assert_eq!(
            buffers.map(|buffer| buffer.addr().get() - base),
            [0, 0x400, 0x410, 0x430, 0x440]
        );
    });
}

#[test]
fn bump_stops_at_the_end_of_the_arena() {
    record_with(builder().memory_size(100).strategy(Bump::new()), &BASIC, |session| {
        let _first = session.recorder.alloc::<u8>(90).unwrap();
        assert!(matches!(
            session.recorder.alloc::<u8>(5),
            Err(Error::ArenaFull { requested: 5, in_use: 90, .. })
        ));
        let _last = session.recorder.alloc::<u8>(4).unwrap();
    });
}

#[test]
fn a_huge_size_does_not_wrap_and_an_empty_buffer_takes_no_room() {
    let mut bump = Bump::new();
    bump.reset(u64::MAX);
    assert_eq!([1, u64::MAX - 7, 1].map(|size| bump.allocate(size, 16)), [Some(0), None, Some(16)]);
    record_with(builder().memory_size(16).strategy(Bump::new()), &BASIC, |session| {
        let empty = session.recorder.alloc::<u8>(0).unwrap();
        let whole = session.recorder.upload(&[1_u8; 16]).unwrap();
        empty.free().unwrap();
        assert_eq!(whole.to_vec().unwrap(), [1; 16]);
    });
}

#[test]
fn the_free_list_reuses_every_hole_among_100_000_live_buffers() {
    record_with(builder().memory_size(200_000 * 256), &BASIC, |session| {
        let alloc = |_| session.recorder.alloc::<u8>(200).unwrap();
        let kept: Vec<Buffer<u8>> =
            (0..200_000).map(alloc).collect::<Vec<_>>().into_iter().step_by(2).collect();
        let refilled: Vec<_> = (0..100_000).map(alloc).collect();
        assert!(matches!(session.recorder.alloc::<u8>(1), Err(Error::ArenaFull { .. })));
        let mut addresses: Vec<u64> = refilled.iter().map(|buffer| buffer.addr().get()).collect();
        addresses.sort_unstable();
        assert!(addresses.into_iter().eq(kept.iter().map(|buffer| buffer.addr().get() + 256)));
    });
}

fn increment(session: &Session, pointer: DevicePtr<i32>) -> offload_rr::Result<Option<usize>> {
    session.try_launch(&session.program, "increment", Grid::new(1, 1), (pointer,))
}

#[test]
fn a_red_zone_names_the_buffer_that_a_kernel_overran() {
    let recorded =
        record_with(builder().strategy(Guarded::new(FreeList::new())), &BASIC, |session| {
            let [x, y] =
                ["x", "y"].map(|name| session.recorder.alloc::<i32>(64).unwrap().named(name));
            let before_y = DevicePtr::new(offload_rr::DeviceAddr::new(y.addr().get() - 4));
            for (launch, (stray, name)) in
                [(x.ptr().wrapping_add(64), "x"), (before_y, "y")].into_iter().enumerate()
            {
                let error = increment(session, stray).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Kernel);
                assert_mentions(
                    &error,
                    &[
                        &format!("launch {launch} of `increment` wrote to {}", stray.addr()),
                        &format!("buffer `{name}` of 256 bytes"),
                    ],
                );
            }
            assert_eq!(increment(session, x.ptr().wrapping_add(63)).unwrap(), Some(2));
        });
    assert!(recorded.launch(0).has_output());
}

#[test]
fn an_overrun_by_a_skipped_launch_shows_at_the_next_chance() {
    let directory = tempfile::tempdir().unwrap();
    let session = Session::start(
        builder().skip(9).strategy(Guarded::new(Bump::new())),
        &BASIC,
        directory.path(),
    );
    let [freed, kept] =
        ["freed", "kept"].map(|name| session.recorder.alloc::<i32>(1).unwrap().named(name));
    for buffer in [&freed, &kept] {
        assert_eq!(increment(&session, buffer.ptr().wrapping_add(1)).unwrap(), None);
    }
    assert_mentions(&freed.free().unwrap_err(), &["not recorded", "`freed`"]);
    assert_mentions(&session.recorder.finish().unwrap_err(), &["not recorded", "`kept`"]);
    kept.free().unwrap();
}

#[test]
fn a_red_zone_that_is_claimed_and_not_kept_is_an_error() {
    struct Liar(Bump);
    impl Strategy for Liar {
        fn reset(&mut self, capacity: u64) {
            self.0.reset(capacity);
            self.0.allocate(16, 16);
        }
        fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
            self.0.allocate(size, align)
        }
        fn free(&mut self, _offset: u64, _size: u64) {}
        fn red_zone(&self) -> u64 {
            16
        }
    }
    record_with(builder().strategy(Liar(Bump::new())), &BASIC, |session| {
        let first = session.recorder.upload(&[1_u8; 16]).unwrap();
        assert_mentions(
            &session.recorder.alloc::<u8>(1).unwrap_err(),
            &["overlaps", "counting red zones"],
        );
        assert_eq!(first.to_vec().unwrap(), [1; 16]);
    });
}

#[test]
fn reusing_only_the_last_freed_block_is_caught() {
    #[derive(Default)]
    struct Forgetful(Bump, Option<(u64, u64)>);
    impl Strategy for Forgetful {
        fn reset(&mut self, capacity: u64) {
            self.0.reset(capacity);
            self.1 = None;
        }
        fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
            let last = self.1.take_if(|&mut (offset, len)| len == size && offset % align == 0);
            last.map(|(offset, _)| offset).or_else(|| self.0.allocate(size, align))
        }
        fn free(&mut self, offset: u64, size: u64) {
            self.1 = Some((offset, size));
        }
        fn reuses_memory(&self) -> bool {
            true
        }
    }
    assert_mentions(
        &Conformance::new().check(&mut Forgetful::default()).unwrap_err(),
        &["has lost the"],
    );
}

#[test]
fn refusing_everything_is_caught() {
    let mut idle = Flawed { place: |_, _, _, _| None, claims_reuse: false, next: 0, capacity: 0 };
    assert_mentions(&Conformance::new().check(&mut idle).unwrap_err(), &["refused every request"]);
}
