//! A recorder's arena, and the strategies that cut it up.

use std::fs;
use std::sync::mpsc;

use offload_rr::strategy::{FreeList, Strategy};
use offload_rr::{Buffer, Device, DeviceAddr, Error};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::BASIC;
use offload_rr_test_support::session::{builder, record, record_with};

const MIB: usize = 1 << 20;

#[test]
fn an_impossible_size_is_an_error_and_leaves_no_directory() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("run.rr");
    assert_mentions(
        &builder().memory_size(0).record(&path).unwrap_err(),
        &["0 bytes", "memory_size"],
    );
    for size in [Device::host().total_memory() + 1, u64::MAX] {
        assert!(
            matches!(builder().memory_size(size).record(&path), Err(Error::OutOfMemory { requested, .. }) if requested == size)
        );
    }
    assert!(!path.exists());
}

#[test]
fn the_arena_has_exactly_the_size_asked_for() {
    record_with(builder().memory_size(1000), &BASIC, |session| {
        assert!(matches!(session.recorder.alloc::<u8>(1001), Err(Error::ArenaFull { .. })));
        let _all = session.recorder.alloc::<u8>(1000).unwrap();
        let error = session.recorder.alloc::<u8>(1).unwrap_err();
        assert!(matches!(
            error,
            Error::ArenaFull { requested: 1, in_use: 1000, capacity: 1000, .. }
        ));
        assert_mentions(&error, &["memory_size"]);
    });
}

#[test]
fn forty_mib_a_hundred_times_fit_in_128() {
    record_with(builder().memory_size(128 << 20), &BASIC, |session| {
        let mut previous = None;
        for round in 1..=100 {
            let buffer = session.recorder.alloc::<u8>(40 * MIB).unwrap();
            let mut last = [1];
            buffer.read(40 * MIB - 1, &mut last).unwrap();
            assert_eq!(last, [0]);
            buffer.write(40 * MIB - 1, &[round]).unwrap();
            drop(previous.replace(buffer));
        }
    });
}

#[test]
fn reused_memory_is_zero_and_its_neighbours_are_untouched() {
    record(&BASIC, |session| {
        let [before, middle, after] =
            [300, 20_000, 300].map(|len| session.recorder.upload(&vec![9_u8; len]).unwrap());
        let addr = middle.addr();
        drop(middle);
        let again = session.recorder.alloc::<u8>(20_000).unwrap();
        assert_eq!((again.addr(), again.to_vec().unwrap()), (addr, vec![0; 20_000]));
        assert_eq!([before.to_vec().unwrap(), after.to_vec().unwrap()], [[9; 300]; 2]);
    });
}

/// The resident size of the mapping that starts at `addr`.
fn resident_kib(addr: DeviceAddr) -> u64 {
    let maps = fs::read_to_string("/proc/self/smaps").unwrap();
    let mut entry =
        maps.lines().skip_while(|line| !line.starts_with(&format!("{:x}-", addr.get())));
    entry
        .find_map(|line| line.strip_prefix("Rss:"))
        .unwrap()
        .trim_end_matches("kB")
        .trim()
        .parse()
        .unwrap()
}

#[test]
fn space_that_is_never_written_takes_no_memory_and_no_disk() {
    let recorded =
        record_with(builder().memory_size(Device::host().total_memory()), &BASIC, |session| {
            let buffer = session.recorder.alloc::<i32>(64 * MIB).unwrap();
            session.launch("increment", (&buffer,));
            assert!((1..=4096).contains(&resident_kib(buffer.addr())));
        });
    assert!(offload_rr_test_support::files::size(&recorded.path) < 200_000);
}

#[test]
fn each_recorder_has_its_own_arena() {
    let outer = record(&BASIC, |outer| {
        let theirs = outer.recorder.upload(&[1_i32]).unwrap();
        let inner = record(&BASIC, |inner| {
            let error = inner
                .try_launch(&inner.program, "increment", offload_rr::Grid::new(1, 1), (&theirs,))
                .unwrap_err();
            assert_mentions(&error, &["argument 0 of `increment`", "Recorder::alloc"]);
            inner.launch("increment", (inner.recorder.upload(&[2_i32]).unwrap(),));
        });
        inner.assert_verifies(1);
        outer.launch("increment", (&theirs,));
        assert_eq!(theirs.to_vec().unwrap(), [2]);
    });
    outer.assert_verifies(1);
}

/// Gives these offsets in turn, whatever it is asked.
struct Scripted(std::vec::IntoIter<u64>);

impl Strategy for Scripted {
    fn reset(&mut self, _capacity: u64) {}

    fn allocate(&mut self, _size: u64, _align: u64) -> Option<u64> {
        self.0.next()
    }

    fn free(&mut self, _offset: u64, _size: u64) {}
}

#[test]
fn a_strategy_places_the_buffers_and_is_not_trusted() {
    let offsets = vec![64, 112, 16, 8, 976, u64::MAX - 15, 0];
    let recorded = record_with(
        builder().memory_size(1024).strategy(Scripted(offsets.into_iter())),
        &BASIC,
        |session| {
            let alloc = || session.recorder.alloc::<i32>(16);
            let first = alloc().unwrap();
            for reason in ["overlaps", "overlaps", "alignment", "runs past", "runs past"] {
                let error = alloc().unwrap_err();
                assert!(matches!(error, Error::BadStrategy { size: 64, .. }));
                assert_mentions(&error, &[reason]);
            }
            let second = alloc().unwrap();
            assert_eq!(second.addr().checked_add(64), Some(first.addr()));
            session.launch("increment", (&first,));
        },
    );
    recorded.assert_verifies(1);
}

/// A free list that, on each allocation, uses and drops a buffer that it was given.
struct Meddling(FreeList, mpsc::Receiver<Buffer<u8>>);

impl Strategy for Meddling {
    fn reset(&mut self, capacity: u64) {
        self.0.reset(capacity);
    }

    fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        if let Ok(buffer) = self.1.try_recv() {
            assert_mentions(
                &buffer.named("x").to_vec().unwrap_err(),
                &["inside a host callback, an allocation strategy"],
            );
        }
        self.0.allocate(size, align)
    }

    fn free(&mut self, offset: u64, size: u64) {
        self.0.free(offset, size);
    }
}

#[test]
fn a_strategy_that_uses_the_device_gets_an_error_and_its_drops_come_later() {
    let (give, take) = mpsc::channel();
    record_with(builder().strategy(Meddling(FreeList::new(), take)), &BASIC, |session| {
        let first = session.recorder.alloc::<u8>(1).unwrap();
        let addr = first.addr();
        give.send(first).unwrap();
        let [second, third] = [(); 2].map(|()| session.recorder.alloc::<u8>(1).unwrap());
        assert_eq!((second.addr() == addr, third.addr() == addr), (false, true));
    });
}
