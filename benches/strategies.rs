//! How the time to free one block and allocate another depends on the number of live ones.
#![expect(missing_docs, reason = "criterion's macros make public functions")]

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use offload_rr::strategy::{FreeList, Strategy};

fn free_list(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("free_list");
    for live in [1_000, 100_000] {
        let (mut list, mut random) = (FreeList::new(), fastrand::Rng::with_seed(0));
        list.reset(1 << 40);
        let allocate =
            |list: &mut FreeList, size| (list.allocate(size, 16).expect("there is room"), size);
        let mut blocks: Vec<_> =
            (0..2 * live).map(|_| allocate(&mut list, random.u64(1..1 << 16))).collect();
        // Freeing a random half leaves holes of all sizes.
        random.shuffle(&mut blocks);
        for (offset, size) in blocks.split_off(live) {
            list.free(offset, size);
        }
        group.bench_function(BenchmarkId::new("replace_one_of", live), |bencher| {
            bencher.iter(|| {
                let block = &mut blocks[random.usize(..live)];
                list.free(block.0, block.1);
                *block = allocate(&mut list, random.u64(1..1 << 16));
            });
        });
    }
}

criterion_group!(benches, free_list);
criterion_main!(benches);
