//! Memory from elsewhere whose buffer is dropped before a launch, and settings that a replay cannot follow.
#![expect(unsafe_code, reason = "adopting, loading and launching are unsafe on every device")]

use offload_rr::strategy::Bump;
use offload_rr::testing::MockDevice;
use offload_rr::{DevicePtr, Grid, RecordReplay, Recording, Structure};
use offload_rr_test_support::assert_mentions;

#[test]
fn a_launch_that_points_into_a_dropped_buffer_is_refused() {
    let device = MockDevice::new().global("stored", 8).kernel("kernel", |_, _| Ok(())).device();
    let directory = tempfile::tempdir().unwrap();
    let recorder = RecordReplay::builder(&device).record(&directory).unwrap();
    // SAFETY: the mock runs no foreign code.
    let program = unsafe { device.load(b"any") }.unwrap();
    let kernel = program.kernel("kernel").unwrap();
    // SAFETY: the mock runs no foreign code.
    let launch = |arg: Structure| unsafe { recorder.launch(&kernel, Grid::new(1, 1), (arg,)) };
    let refusal = |arg| launch(arg).unwrap_err();
    let harmless = || Structure::new(0_u64);

    let theirs = device.alloc::<u32>(100).unwrap();
    let inside = theirs.ptr().wrapping_add(60);
    // SAFETY: the memory outlives the view.
    recorder.include(&unsafe { device.adopt(theirs.ptr(), 100) }.unwrap(), "x").unwrap();
    launch(harmless()).unwrap();
    let argument = Structure::new([DevicePtr::null(), inside]);
    assert_mentions(&refusal(argument), &["argument 0", "`x`", "dropped", "include it again"]);

    // The pointer lies beyond the first window that is read.
    let table = recorder.alloc::<DevicePtr<u32>>(100_000).unwrap();
    table.write(99_999, &[inside]).unwrap();
    assert_mentions(&refusal(harmless()), &["offset 799992", "`x`"]);
    drop(table);

    let stored = program.global::<DevicePtr<u32>>("stored").unwrap();
    stored.write(0, &[inside]).unwrap();
    assert_mentions(&refusal(harmless()), &[&stored.addr().to_string(), "`x`"]);

    // Only what is included again is safe to point to.
    recorder.include(&theirs.slice(50..70).unwrap(), "middle").unwrap();
    launch(Structure::new(inside)).unwrap();
    for outside in [49, 70] {
        assert_mentions(&refusal(Structure::new(theirs.ptr().wrapping_add(outside))), &["`x`"]);
    }
    assert_eq!(recorder.finish().unwrap(), 2);
}

#[test]
fn a_replay_refuses_each_setting_that_it_would_ignore() {
    let device = MockDevice::new().kernel("kernel", |_, _| Ok(())).device();
    let directory = tempfile::tempdir().unwrap();
    let builder = || RecordReplay::builder(&device);
    let recorder = builder().record(&directory).unwrap();
    // SAFETY: the mock runs no foreign code.
    unsafe {
        let kernel = device.load(b"any").unwrap().kernel("kernel").unwrap();
        recorder.launch(&kernel, Grid::new(1, 1), ()).unwrap();
    }
    recorder.finish().unwrap();
    let launch = Recording::open(&directory).unwrap().launch(0).unwrap();

    for (builder, setting) in [
        (builder().memory_size(1 << 20), "`memory_size`"),
        (builder().strategy(Bump::new()), "`strategy`"),
        (builder().kernel("kernel"), "`kernel`"),
        (builder().kernel_matching(|_| true), "`kernel_matching`"),
        (builder().skip(1), "`skip`"),
        (builder().limit(1), "`limit`"),
        (builder().durable(true), "`durable`"),
        (builder().save_output(false), "`save_output`"),
    ] {
        assert_mentions(&builder.replay(&launch).unwrap_err(), &[setting, "leave that call out"]);
    }
    builder().forbid(offload_rr::PlacementStep::Relocate).replay(&launch).unwrap();
}
