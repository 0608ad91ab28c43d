//! Recording and replaying on a device that defers its work, and that fails on cue.
#![expect(unsafe_code, reason = "the mock's images and kernels are plain Rust")]

use std::path::Path;

use crate::device::{Block, Device, Kernel};
use crate::error::{Error, Result};
use crate::model::{AddrRange, DeviceAddr, Grid};
use crate::record::{RecordReplay, Recorder};
use crate::recording::{Launch, Recording};
use crate::testing::MockDevice;
use crate::verify::Verification;

/// `increment` adds 1 to the first byte of each argument.
fn with_kernels() -> MockDevice {
    MockDevice::new().global("g", 4).kernel("nothing", |_, _| Ok(())).kernel(
        "increment",
        |memory, args| {
            let mut addresses = args.iter().map(|arg| DeviceAddr::new(arg.to_bits()));
            addresses.try_for_each(|addr| memory.write(addr, memory.read::<u8>(addr)? + 1))
        },
    )
}

fn start(device: &Device, path: &Path, kernel: &str) -> Result<(Recorder, Kernel)> {
    // SAFETY: the mock runs no foreign code.
    let kernel = unsafe { device.load(b"image") }?.kernel(kernel)?;
    Ok((RecordReplay::builder(device).memory_size(1 << 20).record(path)?, kernel))
}

fn record_increment(device: &Device, path: &Path) -> Result<Launch> {
    let (recorder, kernel) = start(device, path, "increment")?;
    let buffer = recorder.upload(&[41_u8])?;
    // SAFETY: the mock runs no foreign code.
    unsafe { recorder.launch(&kernel, Grid::new(1, 1), (&buffer,)) }?;
    buffer.free()?;
    assert_eq!(recorder.finish()?, 1);
    Recording::open(path)?.launch(0)
}

fn replay_and_verify(device: &Device, launch: &Launch) -> Result<Verification> {
    let mut replay = RecordReplay::builder(device).replay(launch)?;
    // SAFETY: the mock runs no foreign code.
    unsafe { replay.repeat(2) }?;
    let verification = replay.verify()?;
    replay.finish()?;
    Ok(verification)
}

fn before(launch: &Launch) -> Vec<Vec<u8>> {
    launch.regions().iter().map(|region| region.snapshot().before().to_vec().unwrap()).collect()
}

#[test]
fn work_still_queued_anywhere_is_in_the_input() {
    let (mock, directory) = (with_kernels(), tempfile::tempdir().unwrap());
    let device = mock.device();
    let (recorder, kernel) = start(&device, directory.path(), "increment").unwrap();
    let [written, filled, copied] = [(); 3].map(|()| recorder.alloc::<u8>(2).unwrap());
    let (own, other) = (device.queue().unwrap(), device.queue().unwrap());
    own.write(&written, 0, vec![1, 2]).unwrap();
    other.fill(&filled, 7).unwrap();
    other.copy(&copied, &filled).unwrap();
    assert_eq!(mock.queued_commands(), 3);

    // SAFETY: the mock runs no foreign code.
    unsafe { recorder.launch_on(&own, &kernel, Grid::new(1, 1), (&written, &copied)) }.unwrap();
    recorder.finish().unwrap();

    let launch = Recording::open(directory.path()).unwrap().launch(0).unwrap();
    assert_eq!(before(&launch), [[1, 2], [7, 7], [7, 7]]);
    assert!(replay_and_verify(&device, &launch).unwrap().is_match());
}

#[test]
fn a_skipped_launch_stays_queued_and_is_in_the_next_input() {
    let (mock, directory) = (with_kernels(), tempfile::tempdir().unwrap());
    let device = mock.device();
    let recorder = RecordReplay::builder(&device).skip(1).record(directory.path()).unwrap();
    let buffer = recorder.alloc::<u8>(1).unwrap();
    // SAFETY: the mock runs no foreign code.
    unsafe {
        let kernel = device.load(b"image").unwrap().kernel("increment").unwrap();
        assert_eq!(recorder.launch(&kernel, Grid::new(1, 1), (&buffer,)).unwrap(), None);
        assert_eq!(mock.queued_commands(), 1);
        assert_eq!(recorder.launch(&kernel, Grid::new(1, 1), (&buffer,)).unwrap(), Some(0));
    }
    assert_eq!(before(&Recording::open(directory.path()).unwrap().launch(0).unwrap()), [[1]]);
}

#[test]
fn a_freed_buffer_is_not_reused_under_queued_work() {
    let (device, directory) = (with_kernels().device(), tempfile::tempdir().unwrap());
    let (recorder, _) = start(&device, directory.path(), "nothing").unwrap();
    let (first, queue) = (recorder.alloc::<u8>(4).unwrap(), device.queue().unwrap());
    let addr = first.addr();
    queue.fill(&first, 9).unwrap();
    drop(first);
    let second = recorder.alloc::<u8>(4).unwrap();
    assert_eq!((second.addr(), second.to_vec().unwrap()), (addr, vec![0; 4]));
}

#[test]
fn a_launch_without_arguments_or_memory_needs_no_memory_at_replay() {
    let directory = tempfile::tempdir().unwrap();
    let (recorder, kernel) = start(&with_kernels().device(), directory.path(), "nothing").unwrap();
    let _empty = recorder.alloc::<u8>(0).unwrap();
    // SAFETY: the mock runs no foreign code.
    unsafe { recorder.launch(&kernel, Grid::new(1, 1), ()) }.unwrap();
    recorder.finish().unwrap();

    let mock = with_kernels().without_va();
    let launch = Recording::open(directory.path()).unwrap().launch(0).unwrap();
    assert_eq!(
        RecordReplay::builder(&mock.device()).replay(&launch).unwrap().placements().len(),
        0
    );
    assert!(!mock.calls().contains(&"allocate"));
    assert!(replay_and_verify(&mock.device(), &launch).unwrap().is_match());
    assert!(mock.calls().contains(&"run_timed"));
    mock.assert_clean();
}

#[test]
fn a_device_without_va_records_into_an_allocation() {
    let (mock, directory) = (with_kernels().without_va(), tempfile::tempdir().unwrap());
    let launch = record_increment(&mock.device(), directory.path()).unwrap();
    assert_eq!((before(&launch), mock.problems().len()), (vec![vec![41]], 0));
    assert!(replay_and_verify(&mock.device(), &launch).unwrap().is_match());
    assert!(replay_and_verify(&with_kernels().device(), &launch).unwrap().is_match());
}

#[test]
fn a_failed_restore_is_never_followed_by_a_launch() {
    let (mock, directory) = (with_kernels(), tempfile::tempdir().unwrap());
    let device = mock.device();
    let mut replay = RecordReplay::builder(&device)
        .replay(&record_increment(&device, directory.path()).unwrap())
        .unwrap();
    let runs = || mock.calls().iter().filter(|&&call| call == "run_timed").count();
    let runs_before = runs();
    // SAFETY: the mock runs no foreign code.
    unsafe {
        replay.load().unwrap();
        replay.restore().unwrap();
        mock.fail_after(1, 1);
        assert!(matches!(replay.restore(), Err(Error::Driver { .. })));
        assert!(matches!(replay.run(), Err(Error::Invalid { .. })));
        mock.fail_after(0, 1);
        assert!(matches!(replay.repeat(1), Err(Error::Driver { .. })));
    }
    assert_eq!(runs(), runs_before);
}

#[test]
fn each_failing_call_is_reported_by_name_and_leaks_nothing_else() {
    let round_trip = |mock: &MockDevice| {
        let (device, directory) = (mock.device(), tempfile::tempdir().unwrap());
        replay_and_verify(&device, &record_increment(&device, directory.path())?)
    };
    let healthy = with_kernels();
    assert!(round_trip(&healthy).unwrap().is_match());

    for (index, call) in healthy.calls().into_iter().enumerate() {
        let mock = with_kernels();
        mock.fail_after(index, 1);
        // `Drop` can only log a failure.
        let is_release = matches!(call, "free" | "va_unmap" | "unload");
        let is_part_of_release = is_release || matches!(call, "synchronize" | "wait");
        match round_trip(&mock) {
            Err(error) => assert_eq!(error.to_string(), format!("{call} failed: as scripted")),
            Ok(verification) => {
                assert!(is_part_of_release && verification.is_match(), "call {index}, {call}");
            }
        }
        assert_eq!(mock.problems(), [""; 0], "call {index}, {call}");
        let is_kept = matches!(call, "free" | "va_unmap");
        assert_eq!(mock.memory_in_use() > 0, is_kept, "call {index}, {call}");
    }
}

#[test]
fn the_padding_of_an_allocation_is_not_zeroed() {
    let (mock, start) = (MockDevice::new(), DeviceAddr::new(1 << 32));
    mock.land_next_allocation_at(start);
    let (device, wanted) =
        (mock.device(), AddrRange::new(DeviceAddr::new(start.get() + 8), 8).unwrap());
    let (block, mut bytes) = (Block::allocate_for(&device, 16, wanted).unwrap(), [0; 16]);
    device.shared().unwrap().read(block.memory(), 0, &mut bytes).unwrap();
    assert!(!bytes[..8].contains(&0) && bytes[8..] == [0; 8], "{bytes:?}");
}
