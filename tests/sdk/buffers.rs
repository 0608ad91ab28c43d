//! Typed buffers and queued copies, and what happens to a buffer whose memory has gone.

use std::thread;

use offload_rr::{Buffer, Device, Error, Grid};
use offload_rr_test_support::kernels::BASIC;
use offload_rr_test_support::session::record;
use offload_rr_test_support::{assert_mentions, session};

#[test]
fn ranges_are_counted_in_elements() {
    let buffer = Device::host().upload(&[1_u32, 2, 3, 4]).unwrap();
    buffer.write(1, &[20, 30]).unwrap();
    let mut tail = [0; 2];
    buffer.read(2, &mut tail).unwrap();
    assert_eq!((buffer.len(), tail), (4, [30, 4]));
}

#[test]
fn an_access_out_of_bounds_changes_nothing() {
    let buffer = Device::host().upload(&[1_u32, 2]).unwrap();
    assert!(matches!(
        buffer.write(1, &[0, 0]),
        Err(Error::OutOfBounds { offset: 4, len: 8, size: 8, .. })
    ));
    assert!(matches!(buffer.read(3, &mut []), Err(Error::OutOfBounds { .. })));
    assert!(matches!(buffer.write(usize::MAX, &[0]), Err(Error::Invalid { .. })));
    assert_eq!(buffer.to_vec().unwrap(), [1, 2]);
}

#[test]
fn a_size_that_overflows_is_an_error() {
    assert_mentions(
        &Device::host().alloc::<u64>(usize::MAX).unwrap_err(),
        &["exceed the address space"],
    );
}

#[test]
fn a_queue_fills_writes_and_copies() {
    let device = Device::host();
    let (small, large) = (device.alloc::<[u8; 3]>(5).unwrap(), device.alloc::<[u8; 3]>(6).unwrap());
    let queue = device.queue().unwrap();
    queue.fill(&small, *b"abc").unwrap();
    queue.write(&small, 3, vec![*b"xyz"]).unwrap();
    queue.copy(&large, &small).unwrap();
    queue.wait().unwrap();
    assert_eq!(large.to_vec().unwrap().as_flattened(), b"abcabcabcxyzabc\0\0\0");
    assert!(matches!(queue.copy(&small, &large), Err(Error::OutOfBounds { .. })));
}

#[test]
fn a_copy_between_overlapping_views_is_refused() {
    let device = Device::host();
    let mapping = device.va_map(None, 16).unwrap();
    let (a, b) = (mapping.buffer::<u8>(0, 8).unwrap(), mapping.buffer::<u8>(7, 8).unwrap());
    assert_mentions(&device.queue().unwrap().copy(&a, &b).unwrap_err(), &["overlaps"]);
}

#[track_caller]
fn assert_every_use_is_refused(gone: &Buffer<i32>) {
    let device = Device::host();
    let (queue, live) = (device.queue().unwrap(), device.alloc(gone.len()).unwrap());
    for outcome in [
        gone.to_vec().map(drop),
        gone.write(0, &[1]),
        queue.write(gone, 0, vec![1]),
        queue.fill(gone, 1),
        queue.copy(gone, &live),
        queue.copy(&live, gone),
        session::launch(&session::load(&BASIC).unwrap(), "increment", Grid::new(1, 1), (gone,)),
    ] {
        assert!(
            matches!(outcome, Err(Error::Released { addr, .. }) if addr == gone.addr()),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_buffer_is_an_error_after_its_mapping_even_if_the_address_is_mapped_again() {
    let mapping = Device::host().va_map(None, 4).unwrap();
    let buffer = mapping.buffer(0, 1).unwrap();
    drop(mapping);
    let _successor = Device::host().va_map(Some(buffer.addr()), 4).unwrap();
    assert_every_use_is_refused(&buffer);
}

#[test]
fn a_buffer_is_an_error_after_its_recorder() {
    for finish in [|recorder: offload_rr::Recorder| assert_eq!(recorder.finish().unwrap(), 0), drop]
    {
        let directory = tempfile::tempdir().unwrap();
        let recorder = session::builder().record(&directory).unwrap();
        let buffer = recorder.alloc(1).unwrap();
        finish(recorder);
        assert_every_use_is_refused(&buffer);
        buffer.free().unwrap();
    }
}

#[test]
fn unmapping_under_a_busy_writer_ends_it_with_an_error() {
    for _ in 0..50 {
        let mapping = Device::host().va_map(None, 1 << 20).unwrap();
        let buffer = mapping.buffer::<u8>(0, 1 << 20).unwrap();
        let data = vec![1; 1 << 20];
        let (started, has_started) = std::sync::mpsc::channel();
        let writer = thread::spawn(move || {
            loop {
                buffer.write(0, &data)?;
                started.send(()).unwrap();
            }
        });
        has_started.recv().unwrap();
        mapping.unmap().unwrap();
        let ended: offload_rr::Result<()> = writer.join().unwrap();
        assert!(matches!(ended, Err(Error::Released { .. })));
    }
}

#[test]
fn slices_and_casts_share_their_buffers_memory_and_stay_inside_it() {
    let words = Device::host().upload(&[1_u32, 2, 3, 4]).unwrap();
    let middle = words.slice(1..=2).unwrap();
    middle.cast::<f32>().unwrap().write(0, &[1.0; 2]).unwrap();
    assert_eq!(words.to_vec().unwrap(), [1, 0x3f80_0000, 0x3f80_0000, 4]);
    assert!(words.slice(4..).unwrap().is_empty());
    for outside in [middle.slice(..3), middle.slice(3..), middle.slice(..=usize::MAX)] {
        outside.unwrap_err();
    }
    assert_mentions(&middle.cast::<u64>().unwrap_err(), &["not aligned"]);
    assert_mentions(&words.cast::<[u32; 3]>().unwrap_err(), &["no whole number"]);
    drop(words);
    assert!(matches!(middle.to_vec(), Err(Error::Released { .. })));
}

#[test]
fn a_slice_of_a_recorders_buffer_ends_with_the_buffer() {
    let recorded = record(&BASIC, |session| {
        let pair = session.recorder.upload(&[1_i32, 2]).unwrap();
        let second = pair.slice(1..).unwrap();
        session.launch("increment", (&second,));
        assert_eq!(pair.to_vec().unwrap(), [1, 3]);
        drop(pair);
        assert!(matches!(second.to_vec(), Err(Error::Released { .. })));
    });
    recorded.assert_verifies(1);
}
