//! What reservations and events cost on the host, and how the mock's calls depend on the number of live blocks.
#![expect(missing_docs, reason = "criterion's macros make public functions")]

use std::ptr;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use offload_rr::Device;
use offload_rr::testing::MockDevice;
use rustix::mm::{self, MapFlags, ProtFlags};

const WORKS: &str = "the device has room";

fn host(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("host");
    let device = Device::host();
    let space = device.va_reserve(None, 1 << 40).expect(WORKS);
    for len in [1 << 16, 1 << 30] {
        group.bench_function(BenchmarkId::new("map_and_unmap", len), |bencher| {
            bencher.iter(|| space.map(0, len).and_then(|()| space.unmap(0, len)).expect(WORKS));
        });
        group.bench_function(BenchmarkId::new("bare_mmap", len), |bencher| {
            let len = usize::try_from(len).expect("addresses have 64 bits");
            let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
            #[expect(unsafe_code, reason = "this is the system's own cost")]
            // SAFETY: the pages are new, and nothing else knows of them.
            bencher.iter(|| unsafe {
                let pages = mm::mmap_anonymous(ptr::null_mut(), len, ProtFlags::WRITE, flags);
                mm::munmap(pages.expect(WORKS), len).expect(WORKS);
            });
        });
        let memory = device.physical_memory(len).expect(WORKS);
        group.bench_function(BenchmarkId::new("move_physical_memory", len), |bencher| {
            bencher.iter(|| {
                space.map_physical(0, &memory).and_then(|()| space.unmap(0, len)).expect(WORKS);
            });
        });
    }
    let [first, second] = [(); 2].map(|()| device.queue().expect(WORKS));
    group.bench_function("event_and_wait_for", |bencher| {
        bencher.iter(|| second.wait_for(&first.event().expect(WORKS)).expect(WORKS));
    });
}

/// The mock keeps a log, so each measurement is short.
fn mock(criterion: &mut Criterion) {
    const PAGE: u64 = 1 << 16;
    let mut group = criterion.benchmark_group("mock");
    group.warm_up_time(Duration::from_millis(200));
    group.measurement_time(Duration::from_secs(1));
    for live in [1_000, 100_000] {
        let mut random = fastrand::Rng::with_seed(0);
        let device = MockDevice::new().memory_size(1 << 40).device();
        let mut allocate = || device.alloc::<u8>(random.usize(1..1 << 17)).expect(WORKS);
        // Freeing every second block leaves holes of all sizes.
        let blocks: Vec<_> = (0..2 * live).map(|_| allocate()).collect();
        let mut blocks: Vec<_> = blocks.into_iter().step_by(2).collect();
        let mut choice = fastrand::Rng::with_seed(1);
        group.bench_function(BenchmarkId::new("replace_one_block_of", live), |bencher| {
            bencher.iter(|| blocks[choice.usize(..live)] = allocate());
        });
        group.bench_function(BenchmarkId::new("va_map_and_unmap_among", live), |bencher| {
            bencher.iter(|| device.va_map(None, PAGE).expect(WORKS).unmap().expect(WORKS));
        });

        let (space, queue) =
            (device.va_reserve(None, 1 << 40).expect(WORKS), device.queue().expect(WORKS));
        let offsets: Vec<_> = (0..live as u64).map(|index| 2 * index * PAGE).collect();
        offsets.iter().try_for_each(|&offset| space.map(offset, PAGE)).expect(WORKS);
        group.bench_function(BenchmarkId::new("fill_and_replace_one_page_of", live), |bencher| {
            bencher.iter(|| {
                let offset = offsets[choice.usize(..live)];
                queue.fill(&space.buffer::<u8>(offset, 64).expect(WORKS), 1).expect(WORKS);
                space.unmap(offset, PAGE).expect(WORKS);
                space.map(offset, PAGE).expect(WORKS);
            });
        });
    }
}

criterion_group!(benches, host, mock);
criterion_main!(benches);
