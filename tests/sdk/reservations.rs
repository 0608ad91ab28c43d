//! Reservations: what they refuse, what they wait for, and what a failure leaves of them.
#![expect(unsafe_code, reason = "loading and launching are unsafe on every device")]

use std::{mem, thread};

use offload_rr::device::VaReservation;
use offload_rr::testing::{CallKind, Failure, MockCall, MockDevice};
use offload_rr::{
    Device, DeviceAddr, Diff, Error, Grid, PlacementStep, Queue, RecordReplay, Recording, Result,
};
use offload_rr_test_support::assert_mentions;
use proptest::prelude::{prop, prop_assert_eq, proptest};

const PAGE: u64 = 1 << 16;

fn mock_with_pages(count: u64) -> (MockDevice, VaReservation) {
    let mock = MockDevice::new().kernel("nothing", |_, _| Ok(()));
    let space = mock.device().va_reserve(None, 1 << 40).unwrap();
    (0..count).for_each(|index| space.map(index * PAGE, PAGE).unwrap());
    (mock, space)
}

fn fill_page(queue: &Queue, space: &VaReservation, index: u64) {
    queue.fill(&space.buffer::<u8>(index * PAGE, 1).unwrap(), 1).unwrap();
}

#[test]
fn bad_ranges_are_refused_and_change_nothing() {
    let (mock, space) = mock_with_pages(1);
    let calls = mock.calls().len();
    assert_mentions(&space.map(1, PAGE).unwrap_err(), &["offset 1", "65536"]);
    assert_mentions(&space.unmap(0, 0).unwrap_err(), &["0 bytes"]);
    assert_mentions(&space.map(0, 2 * PAGE).unwrap_err(), &["0..65536", "mapped already"]);
    assert_mentions(&space.unmap(0, 2 * PAGE).unwrap_err(), &["65536..131072", "not mapped"]);
    assert_mentions(
        &space.buffer::<u32>(PAGE - 4, 2).unwrap_err(),
        &["65536..65540", "not mapped"],
    );
    assert_mentions(&space.buffer::<u32>(2, 1).unwrap_err(), &["not aligned"]);
    for (offset, len) in [(1 << 40, 1), (PAGE, u64::MAX), (0_u64.wrapping_sub(PAGE), PAGE)] {
        assert!(matches!(space.map(offset, len), Err(Error::OutOfBounds { .. })));
        assert!(matches!(space.unmap(offset, len), Err(Error::OutOfBounds { .. })));
    }
    assert!(matches!(space.map(PAGE, 1 << 39), Err(Error::OutOfMemory { .. })));
    let foreign = Device::host().physical_memory(1).unwrap();
    assert_mentions(&space.map_physical(PAGE, &foreign).unwrap_err(), &["cannot be used on mock"]);
    assert_mentions(&mock.device().va_reserve(None, 0).unwrap_err(), &["0 bytes"]);
    assert!(matches!(mock.device().va_reserve(None, u64::MAX), Err(Error::OutOfAddresses { .. })));
    assert!(space.buffer::<u8>(9 * PAGE, 0).unwrap().to_vec().unwrap().is_empty());
    assert_eq!(mock.calls()[calls..], ["synchronize"]);

    let device = MockDevice::new().without_va().device();
    assert!(matches!(device.va_reserve(None, 1), Err(Error::Unsupported { .. })));
    assert!(matches!(device.physical_memory(1), Err(Error::Unsupported { .. })));
}

#[test]
fn guards_release_in_the_matching_order_whichever_goes_first() {
    for is_memory_first in [false, true] {
        let (mock, space) = mock_with_pages(1);
        let (addr, memory) = (space.addr(), mock.device().physical_memory(PAGE).unwrap());
        space.map_physical(PAGE, &memory).unwrap();
        let start = mock.log().len();
        if is_memory_first {
            drop((memory, space));
        } else {
            drop((space, memory));
        }
        let mut expected = vec![
            MockCall::VaUnmap { addr, len: PAGE },
            MockCall::VaUnmap { addr: addr.checked_add(PAGE).unwrap(), len: PAGE },
            MockCall::Unreserve { addr, len: 1 << 40 },
        ];
        expected
            .insert(if is_memory_first { 2 } else { 3 }, MockCall::ReleasePhysical { len: PAGE });
        assert_eq!(mock.log()[start..], expected);
        assert_eq!((mock.memory_in_use(), mock.peak_memory()), (0, 2 * PAGE));
        mock.assert_clean();
    }
}

#[test]
fn what_is_forgotten_is_a_leak() {
    let (mock, space) = mock_with_pages(1);
    mem::forget((space, mock.device().physical_memory(1).unwrap()));
    assert_mentions(&mock.problems().join("\n"), &["Reservation at", "Physical memory of 65536"]);
}

#[test]
fn unmapping_waits_for_the_queues_that_use_its_pages_and_no_others() {
    let (mock, space) = mock_with_pages(3);
    let [reader, forgotten, unrelated] = [(); 3].map(|()| mock.device().queue().unwrap());
    let [first, second] = [0, 1].map(|index| space.buffer::<u8>(index * PAGE + 1, 1).unwrap());
    reader.copy(&second, &first).unwrap();
    fill_page(&forgotten, &space, 0);
    mem::forget(forgotten);
    fill_page(&unrelated, &space, 2);
    space.unmap(0, PAGE).unwrap();
    assert_eq!(mock.queued_commands(), 1);
    assert_eq!(mock.problems_besides_leaks(), [""; 0]);
}

#[test]
fn work_that_an_event_has_shown_to_be_over_is_not_waited_for_again() {
    let (mock, space) = mock_with_pages(2);
    let queue = mock.device().queue().unwrap();
    fill_page(&queue, &space, 0);
    let event = queue.event().unwrap();
    fill_page(&queue, &space, 1);
    event.wait().unwrap();
    space.unmap(0, PAGE).unwrap();
    assert_eq!(mock.queued_commands(), 1);
}

#[test]
fn a_kernel_is_waited_for_if_it_could_have_reached_the_pages() {
    let (mock, space) = mock_with_pages(1);
    let queue = mock.device().queue().unwrap();
    // SAFETY: the mock runs no foreign code.
    let kernel = unsafe { mock.device().load(b"any") }.unwrap().kernel("nothing").unwrap();
    // SAFETY: as above.
    unsafe { queue.launch(&kernel, Grid::new(1, 1), ()) }.unwrap();
    space.map(PAGE, PAGE).unwrap();
    space.unmap(PAGE, PAGE).unwrap();
    assert_eq!(mock.queued_commands(), 1);
    space.unmap(0, PAGE).unwrap();
    assert_eq!(mock.queued_commands(), 0);
}

#[test]
fn a_kernels_failure_that_an_unmapping_sees_reaches_its_queue_too() {
    let mock = MockDevice::new().kernel_with("fails", |_, _| Err("as planned".into()));
    let (space, queue) =
        (mock.device().va_reserve(None, 1).unwrap(), mock.device().queue().unwrap());
    space.map(0, 1).unwrap();
    // SAFETY: the mock runs no foreign code.
    let kernel = unsafe { mock.device().load(b"any") }.unwrap().kernel("fails").unwrap();
    // SAFETY: as above.
    unsafe { queue.launch(&kernel, Grid::new(1, 1), ()) }.unwrap();
    assert_mentions(&space.unmap(0, 1).unwrap_err(), &["as planned"]);
    assert_mentions(&queue.wait().unwrap_err(), &["as planned"]);
    space.unmap(0, 1).unwrap();
    assert_eq!(mock.memory_in_use(), 0);
}

#[test]
fn pages_that_could_not_be_unmapped_are_unusable_and_come_back_zeroed() {
    let (mock, space) = mock_with_pages(1);
    let old = space.buffer::<u8>(0, 1).unwrap();
    old.write(0, &[7]).unwrap();
    mock.fail_next(CallKind::VaUnmap);
    assert!(space.unmap(0, PAGE).is_err());
    assert!(matches!(old.to_vec(), Err(Error::Released { .. })));
    space.map(0, PAGE).unwrap();
    assert_eq!(space.buffer::<u8>(0, 1).unwrap().to_vec().unwrap(), [0]);
    assert_eq!(mock.peak_memory(), PAGE);
}

#[test]
fn no_failure_leaves_a_problem_to_the_user() {
    fn job(device: &Device) -> Result<()> {
        let (space, memory) = (device.va_reserve(None, 1 << 30)?, device.physical_memory(1)?);
        let (queue, mapping, buffer) =
            (device.queue()?, device.va_map(None, 1)?, device.alloc::<u8>(1)?);
        space.map(0, 2 * PAGE)?;
        space.map_physical(2 * PAGE, &memory)?;
        queue.fill(&space.buffer::<u32>(PAGE, 30_000)?, 1)?;
        space.unmap(PAGE, 2 * PAGE)?;
        space.map_physical(PAGE, &memory)?;
        queue.copy(&buffer, &mapping.buffer(0, 1)?)?;
        queue.event()?.wait()
    }
    let healthy = MockDevice::new();
    job(&healthy.device()).unwrap();
    for first in 0..healthy.calls().len() {
        for (count, failure) in
            [(1, Failure::OutOfMemory), (2, Failure::Driver), (usize::MAX, Failure::Driver)]
        {
            let mock = MockDevice::new();
            mock.fail_after_with(first, count, failure);
            job(&mock.device()).ok();
            assert_eq!(mock.problems(), [""; 0], "{count} calls from {first} on");
        }
    }
}

#[test]
fn a_buffer_on_the_host_is_never_used_while_its_page_is_gone() {
    let device = Device::host();
    let (page, space) =
        (device.va_granularity().unwrap(), device.va_reserve(None, 1 << 30).unwrap());
    thread::scope(|scope| {
        let mapper = scope.spawn(|| {
            for _ in 0..2000 {
                space.map(0, page).unwrap();
                space.unmap(0, page).unwrap();
            }
        });
        let queue = device.queue().unwrap();
        while !mapper.is_finished() {
            let Ok(buffer) = space.buffer::<u8>(0, 4096) else { continue };
            let used = queue.fill(&buffer, 1).and_then(|()| buffer.to_vec());
            assert!(
                used.as_ref()
                    .map_or_else(|it| matches!(it, Error::Released { .. }), |it| *it == [1; 4096])
            );
        }
    });
}

#[test]
fn a_recorder_records_each_byte_of_a_reservation_once() {
    let ((mock, space), directory) = (mock_with_pages(1), tempfile::tempdir().unwrap());
    let recorder = RecordReplay::builder(&mock.device()).record(&directory).unwrap();
    let foreign = Device::host().va_reserve(None, 1).unwrap();
    assert_mentions(
        &recorder.follow::<u8>(&foreign, "a").unwrap_err(),
        &["cannot be used on mock"],
    );
    recorder.follow::<u8>(&space, "a").unwrap();
    assert_mentions(&recorder.follow::<u8>(&space, "b").unwrap_err(), &["records already"]);
    let buffer = space.buffer::<u8>(0, 1).unwrap();
    assert_mentions(&recorder.include(&buffer, "b").unwrap_err(), &["records already"]);

    let addr: DeviceAddr = space.addr();
    drop(space);
    recorder.follow::<u8>(&mock.device().va_reserve(Some(addr), 1).unwrap(), "b").unwrap();
}

proptest! {
    /// Each page holds one byte in the model, or `None`.
    #[test]
    fn the_host_and_the_mock_do_what_an_array_of_pages_does(
        steps in prop::collection::vec((0..3_u8, 0..8_u8, 1..4_u8, 1..255_u8), 0..40),
    ) {
        for device in [Device::host(), MockDevice::new().seed(0).device()] {
            let (page, queue) = (device.va_granularity().unwrap(), device.queue().unwrap());
            let (space, mut model) = (device.va_reserve(None, 12 * page).unwrap(), [None; 12]);
            for &(kind, first, count, byte) in &steps {
                let (offset, len) = (u64::from(first) * page, u64::from(count) * page);
                let pages = &mut model[first.into()..(first + count).into()];
                let (result, needs_memory, after) = match kind {
                    0 => (space.map(offset, len), false, Some(0)),
                    1 => (space.unmap(offset, len), true, None),
                    _ => (space.buffer(offset, len.try_into().unwrap()).and_then(|it| queue.fill(&it, byte)), true, Some(byte)),
                };
                prop_assert_eq!(result.is_ok(), pages.iter().all(|it| it.is_some() == needs_memory));
                if result.is_ok() {
                    pages.fill(after);
                }
            }
            for (index, expected) in (1..).zip(model) {
                let last_byte = space.buffer::<u8>(index * page - 1, 1).ok();
                prop_assert_eq!(last_byte.map(|it| it.to_vec().unwrap()[0]), expected);
            }
        }
    }
}

/// Records one launch of a kernel that stores `value` in the pages 1 and 5, which it finds from the reservation's start.
fn record_sparse_stores(value: [u32; 2]) -> (MockDevice, tempfile::TempDir) {
    let mock = MockDevice::new().kernel("store", move |memory, args| {
        let at = |page| DeviceAddr::new(args[0].to_bits() + page * PAGE);
        memory.write(at(1), value).and_then(|()| memory.write(at(5), value))
    });
    let (device, directory) = (mock.device(), tempfile::tempdir().unwrap());
    let space = device.va_reserve(Some(DeviceAddr::new(0x3000 << 32)), 1 << 40).unwrap();
    let recorder = RecordReplay::builder(&device).record(&directory).unwrap();
    recorder.follow::<u32>(&space, "cache").unwrap();
    // It ends where the other starts, and the recorder's own buffer is relocated beside them.
    let below =
        device.va_reserve(Some(DeviceAddr::new((0x3000 << 32) - 4 * PAGE)), 4 * PAGE).unwrap();
    recorder.follow::<u8>(&below, "below").and(below.map(PAGE, 1)).unwrap();
    let _buffer = recorder.alloc::<u8>(1 << 20).unwrap();
    space.map(PAGE, 1).and(space.map(5 * PAGE, 1)).unwrap();
    // SAFETY: the mock runs no foreign code.
    unsafe {
        let kernel = device.load(b"any").unwrap().kernel("store").unwrap();
        recorder.launch(&kernel, Grid::new(1, 1), (space.addr(),)).unwrap();
    }
    recorder.finish().unwrap();
    (mock, directory)
}

#[test]
fn relocation_keeps_the_offsets_across_a_reservations_holes() {
    let (mock, directory) = record_sparse_stores([1, 2]);
    let launch = Recording::open(&directory).unwrap().launch(0).unwrap();
    // Only the last page is in the way, and then also the recorder's buffer.
    for (taken, relocated) in [(3, 2), (0, 3)] {
        mock.take_addresses(launch.regions()[taken].addr().unwrap(), 1);
        let mut replay = RecordReplay::builder(&mock.device()).replay(&launch).unwrap();
        // SAFETY: the mock runs no foreign code.
        unsafe { replay.repeat(1) }.unwrap();
        assert!(replay.verify().unwrap().is_match());
        let moved = replay.placements().iter().filter(|it| it.step() == PlacementStep::Relocate);
        assert_eq!(moved.filter(|it| !it.failures().is_empty()).count(), relocated);
    }
    mock.assert_clean();
}

#[test]
fn numbers_that_look_like_reserved_addresses_are_still_compared() {
    let [one, other] = [[7, 0x3001], [8, 0x3002]].map(|value| record_sparse_stores(value).1);
    let [one, other] = [&one, &other].map(|it| Recording::open(it).unwrap());
    assert!(!Diff::between(&one, &other, &[]).unwrap().is_equal());
    assert!(Diff::between(&one, &one, &[]).unwrap().is_equal());
}

#[test]
fn an_events_cover_is_passed_on_by_the_queue_that_waits_for_it() {
    let (mock, space) = mock_with_pages(2);
    let [first, second] = [(); 2].map(|()| mock.device().queue().unwrap());
    fill_page(&first, &space, 0);
    second.wait_for(&first.event().unwrap()).unwrap();
    fill_page(&first, &space, 1);
    second.wait().unwrap();
    space.unmap(0, PAGE).unwrap();
    assert_eq!(mock.queued_commands(), 1);
    space.unmap(PAGE, PAGE).unwrap();
    assert_eq!(mock.queued_commands(), 0);
}

#[test]
fn a_buffer_notices_the_loss_of_a_page_however_many_others_come_and_go() {
    for others in [0, 63, 64, 200] {
        let (_mock, space) = mock_with_pages(3);
        let recycle = |page| space.unmap(page * PAGE, 1).and(space.map(page * PAGE, 1)).unwrap();
        recycle(0);
        let both = space.buffer::<u8>(PAGE - 1, 2).unwrap();
        (0..others).for_each(|_| recycle(2));
        both.to_vec().unwrap();
        recycle(1);
        (0..others).for_each(|_| recycle(2));
        assert!(matches!(both.to_vec(), Err(Error::Released { .. })));
        assert!(both.slice(1..).unwrap().to_vec().is_err());
        both.slice(..1).unwrap().to_vec().unwrap();
    }
}
