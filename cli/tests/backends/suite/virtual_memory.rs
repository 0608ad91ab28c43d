//! The suite's part on reservations, physical memory and events.

use std::time::{Duration, Instant};

use offload_rr::{Device, DeviceAddr, Error, Grid, Recording};
use offload_rr_test_support::assert_mentions;

use crate::command::replay;
use crate::{launch, load, record, recorder};

fn page_of(device: &Device) -> u64 {
    device.va_granularity().unwrap()
}

fn words_in(bytes: u64) -> usize {
    usize::try_from(bytes / 4).unwrap()
}

pub(super) fn reservations(device: &Device, image: &[u8]) {
    let page = page_of(device);
    let space = device.va_reserve(None, 1 << 40).unwrap();
    assert_eq!((space.len(), space.mapped()), (1 << 40, vec![]));
    assert_mentions(&space.buffer::<u8>(0, 1).unwrap_err(), &["0..1", "not mapped"]);
    let far = space.len() - page;
    for (offset, len) in [(page, 2 * page), (0, 1), (far, page)] {
        space.map(offset, len).unwrap();
    }
    assert_eq!(space.mapped(), [0..3 * page, far..space.len()]);

    let all = space.buffer::<u32>(0, words_in(3 * page)).unwrap();
    assert!(all.to_vec().unwrap().iter().all(|&word| word == 0));
    let mut expected: Vec<u32> = (0..).take(all.len()).collect();
    all.write(0, &expected).unwrap();
    let (program, queue) = (load(device, image).unwrap(), device.queue().unwrap());
    let last = all.slice(all.len() - 1..).unwrap().cast::<i32>().unwrap();
    launch(&queue, &program, "increment", Grid::new(1, 1), (&last,)).unwrap();
    *expected.last_mut().unwrap() += 1;
    assert!(all.to_vec().unwrap() == expected);

    // This page is one of two that were mapped together.
    space.unmap(page, page).unwrap();
    assert!(matches!(all.to_vec(), Err(Error::Released { .. })));
    assert!(matches!(queue.fill(&all, 1), Err(Error::Released { .. })));
    let launched =
        launch(&queue, &program, "increment", Grid::new(1, 1), (&all.cast::<i32>().unwrap(),));
    assert!(matches!(launched, Err(Error::Released { .. })));
    assert_eq!(last.to_vec().unwrap(), [expected.last().unwrap().cast_signed()]);

    space.map(page, page).unwrap();
    assert!(matches!(all.to_vec(), Err(Error::Released { .. })));
    expected[words_in(page)..words_in(2 * page)].fill(0);
    assert!(space.buffer::<u32>(0, all.len()).unwrap().to_vec().unwrap() == expected);

    let addr = space.addr();
    assert_ne!(
        device.va_map(Some(addr.checked_add(8 * page).unwrap()), 1).unwrap().addr().get(),
        addr.get() + 8 * page
    );
    space.release().unwrap();
    assert!(matches!(last.to_vec(), Err(Error::Released { .. })));
    assert_eq!(device.va_reserve(Some(addr), 1).unwrap().addr(), addr);
    assert!(matches!(
        device.va_reserve(None, u64::MAX - (1 << 30)),
        Err(Error::OutOfAddresses { .. })
    ));
}

/// Each side of the copy meets the end of a mapping at another offset.
pub(super) fn queued_work_spans_mappings(device: &Device, _: &[u8]) {
    let (page, queue) = (page_of(device), device.queue().unwrap());
    let space = device.va_reserve(None, 8 * page).unwrap();
    (0..8).for_each(|index| space.map(index * page, page).unwrap());
    let count = words_in(2 * page);
    let from = space.buffer::<u32>(page - 12, count).unwrap();
    let to = space.buffer::<u32>(5 * page - 20, count).unwrap();

    let data: Vec<u32> = (1..).take(count).collect();
    queue.write(&from, 0, data.clone()).unwrap();
    queue.copy(&to, &from).unwrap();
    assert!(to.to_vec().unwrap() == data);

    queue.fill(&from, 0x0102_0304).unwrap();
    assert!(from.to_vec().unwrap().iter().all(|&word| word == 0x0102_0304));
    let triples = to.slice(..count / 3 * 3).unwrap().cast::<[u32; 3]>().unwrap();
    queue.fill(&triples, [1, 2, 3]).unwrap();
    assert!(triples.to_vec().unwrap().iter().all(|&it| it == [1, 2, 3]));
}

pub(super) fn physical_memory(device: &Device, _: &[u8]) {
    let (page, queue) = (page_of(device), device.queue().unwrap());
    let [first, second] = [(); 2].map(|()| device.va_reserve(None, 16 * page).unwrap());
    let memory = device.physical_memory(page + 1).unwrap();
    assert_eq!((memory.len(), memory.addr()), (2 * page, None));

    first.map_physical(4 * page, &memory).unwrap();
    let before = first.buffer::<u32>(4 * page, words_in(2 * page)).unwrap();
    assert!(before.to_vec().unwrap().iter().all(|&word| word == 0));
    assert_mentions(&second.map_physical(0, &memory).unwrap_err(), &[&before.addr().to_string()]);
    assert_mentions(&first.unmap(4 * page, page).unwrap_err(), &["unmap all of it"]);
    let data: Vec<u32> = (1..).take(before.len()).collect();
    queue.write(&before, 0, data.clone()).unwrap();
    first.unmap(4 * page, 2 * page).unwrap();

    second.map_physical(0, &memory).unwrap();
    assert_eq!(memory.addr(), Some(second.addr()));
    memory.release().unwrap();
    drop(first);
    assert!(matches!(before.to_vec(), Err(Error::Released { .. })));
    assert!(second.buffer::<u32>(0, data.len()).unwrap().to_vec().unwrap() == data);
}

pub(super) fn events(device: &Device, _: &[u8]) {
    let [producer, consumer] = [(); 2].map(|()| device.queue().unwrap());
    let [data, copy] = [(); 2].map(|()| device.alloc::<u32>(1 << 20).unwrap());
    let (clock, start) = (Instant::now(), producer.event().unwrap());
    start.wait().unwrap();
    std::thread::sleep(Duration::from_millis(2));
    producer.fill(&data, 7).unwrap();
    consumer.wait_for(&producer.event().unwrap()).unwrap();
    consumer.copy(&copy, &data).unwrap();
    let end = consumer.event().unwrap();
    assert_eq!([start.queue_id(), end.queue_id()], [producer.id(), consumer.id()]);
    assert_ne!(producer.id(), consumer.id());

    while !end.is_complete().unwrap() {
        std::thread::yield_now();
    }
    assert!(copy.to_vec().unwrap().iter().all(|&word| word == 7));
    drop((producer, consumer));
    let time = end.time_since(&start).unwrap();
    assert!((Duration::from_millis(1)..=2 * clock.elapsed()).contains(&time), "{time:?}");
    assert_mentions(&start.time_since(&end).unwrap_err(), &["swap"]);
}

pub(super) fn a_recorder_follows_a_reservation(device: &Device, image: &[u8]) {
    let (page, directory) = (page_of(device), tempfile::tempdir().unwrap());
    let (program, recorder) = (load(device, image).unwrap(), recorder(device, &directory).unwrap());
    let space = device.va_reserve(None, 1 << 40).unwrap();
    let sum = recorder.alloc::<i64>(1).unwrap();
    // Each node of the list is the last two words of a page.
    let node = |index: u64| space.buffer::<u64>((index + 1) * page - 16, 2).unwrap();
    let add_node = |index: u64, next: DeviceAddr| {
        space.map(index * page, page).unwrap();
        node(index).write(0, &[next.get(), index]).unwrap();
    };
    let sum_from = |index| record(&recorder, &program, "sum_list", (&node(index), &sum));

    add_node(0, DeviceAddr::new(0));
    assert_mentions(&sum_from(0).unwrap_err(), &["`Recorder::follow`"]);
    recorder.follow::<u64>(&space, "list").unwrap();
    sum_from(0).unwrap();
    add_node(1, node(0).addr());
    add_node(100_000, node(1).addr());
    sum_from(100_000).unwrap();
    space.unmap(page, page).unwrap();
    node(100_000).write(0, &[node(0).addr().get()]).unwrap();
    sum_from(100_000).unwrap();
    assert_eq!(recorder.finish().unwrap(), 3);

    let recording = Recording::open(&directory).unwrap();
    let pages_of = |index| -> Vec<_> {
        let launch = recording.launch(index).unwrap();
        let list = launch.allocations().filter(|it| it.name() == Some("list"));
        list.map(|it| ((it.addr().get() - space.addr().get()) / page, it.len() / page)).collect()
    };
    assert_eq!(
        [0, 1, 2].map(pages_of),
        [vec![(0, 1)], vec![(0, 2), (100_000, 1)], vec![(0, 1), (100_000, 1)]]
    );
    for relocation in ["never", "always"] {
        let flags = ["--device", device.name(), "--verify", "--relocate", relocation, "--json"];
        assert_eq!(replay(&directory, &flags).exits(0).each("verdict"), ["match"; 3]);
    }
}
