//! The steps of a replay in this process, and patching between them.

use bytemuck::{Pod, Zeroable};
use offload_rr::{
    Device, DevicePtr, Error, Grid, Location, Place, PlacementStep, Replay, Value, worker,
};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::{BASIC, BASIC_SOURCE, compile};
use offload_rr_test_support::session::{Recorded, builder, load, record, replay, run, verify};

/// `y += 2 * x` on 8 elements, of which `y` is the second region.
fn saxpy() -> Recorded {
    record(&BASIC, |session| {
        let x = session.recorder.upload(&[1.0_f32; 8]).unwrap().named("x");
        let y = session.recorder.upload(&[10.0_f32; 8]).unwrap().named("y");
        session
            .try_launch(&session.program, "saxpy", Grid::new(2, 4), (2.0_f32, &x, &y, 8_u64))
            .unwrap();
    })
}

fn restore_and_run(replay: &mut Replay) {
    replay.restore().unwrap();
    run(replay).unwrap();
}

#[test]
fn stored_pointers_stay_valid() {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct Node {
        next: DevicePtr<Node>,
        value: i64,
    }

    let recorded = record(&BASIC, |session| {
        let tail = session.recorder.upload(&[Node { next: DevicePtr::null(), value: 2 }]).unwrap();
        let _gap = session.recorder.alloc::<u8>(1 << 20).unwrap();
        let head = session.recorder.upload(&[Node { next: tail.ptr(), value: 40 }]).unwrap();
        let sum = session.recorder.alloc::<i64>(1).unwrap();
        session.launch("sum_list", (head.ptr(), &sum));
        assert_eq!(sum.to_vec().unwrap(), [42]);
    });
    recorded.assert_verifies(1);
}

#[test]
fn ten_repetitions_each_add_one_to_the_initial_value() {
    let recorded = record(&BASIC, |session| {
        session.launch("increment", (session.recorder.upload(&[41_i32]).unwrap(),));
        session.program.global::<i32>("g").unwrap().write(0, &[41]).unwrap();
        session.launch("increment_global", ());
    });
    let buffer = recorded.launch(0).regions()[0].addr().unwrap();
    for (launch, location) in [(0, Location::from(buffer)), (1, "g".into())] {
        let mut replay = replay(&recorded.launch(launch)).unwrap();
        for _ in 0..10 {
            restore_and_run(&mut replay);
            assert_eq!(replay.read::<i32>(location.clone(), 1).unwrap(), [42]);
            assert!(replay.verify().unwrap().is_match());
        }
    }
}

#[test]
fn a_wrong_value_in_a_global_alone_is_a_mismatch() {
    let recorded =
        record(&BASIC, |session| assert!(session.launch("increment_global", ()).is_some()));
    let mut launch = recorded.launch(0);
    launch.set_image(&compile(BASIC_SOURCE, &["-DSTEP=2"])).unwrap();
    let verification = verify(&launch).unwrap();
    let [difference] = verification.differences() else { panic!("{verification}") };
    assert!(matches!(difference.place(), Place::Global { name, .. } if name == "g"));
    let sample = difference.samples()[0];
    assert_eq!(
        (sample.offset(), sample.expected(), sample.actual()),
        (0, Value::Raw(6), Value::Raw(7))
    );
}

#[test]
fn two_images_that_define_g_each_get_their_own() {
    let recorded = record(&BASIC, |session| {
        let other =
            load(&compile("int g = 1; void copy_global(int *out) { *out = g; }", &[])).unwrap();
        session.program.global::<i32>("g").unwrap().write(0, &[100]).unwrap();
        other.global::<i32>("g").unwrap().write(0, &[200]).unwrap();
        let out = session.recorder.alloc::<i32>(1).unwrap();
        for program in [&session.program, &other] {
            session.try_launch(program, "copy_global", Grid::new(1, 1), (&out,)).unwrap();
        }
    });
    for (index, expected) in [(0, 100), (1, 200)] {
        let launch = recorded.launch(index);
        let mut replay = replay(&launch).unwrap();
        restore_and_run(&mut replay);
        assert_eq!(replay.read::<i32>(launch.regions()[0].addr().unwrap(), 1).unwrap(), [expected]);
    }
}

#[test]
fn a_smaller_grid_leaves_work_undone() {
    let recorded = saxpy();
    let mut replay = replay(&recorded.launch(0)).unwrap();
    replay.set_geometry(Grid::new(1, 5)).unwrap();
    restore_and_run(&mut replay);
    let verification = replay.verify().unwrap();
    let [difference] = verification.differences() else { panic!("{verification}") };
    assert_eq!((difference.values_differing(), verification.stray_write()), (3, None));
    assert_mentions(
        difference,
        &["allocation `y`", "3 f32 values", "y[5]: expected 12.0, got 10.0"],
    );
}

#[test]
fn a_memory_patch_lasts_until_the_next_restore_and_an_argument_for_good() {
    let recorded = saxpy();
    let launch = recorded.launch(0);
    let [x, y] =
        [0, 1].map(|region| DevicePtr::<f32>::new(launch.regions()[region].addr().unwrap()));
    let mut replay = replay(&launch).unwrap();
    replay.restore().unwrap();
    replay.write(x.wrapping_add(1), &[5.0_f32]).unwrap();
    replay.set_arg(0, 3.0_f32).unwrap();
    run(&mut replay).unwrap();
    assert_eq!(replay.read::<f32>(y, 2).unwrap(), [13.0, 25.0]);
    restore_and_run(&mut replay);
    assert_eq!(
        (replay.read::<f32>(y, 2).unwrap(), replay.args()[0]),
        (vec![13.0, 13.0], Value::F32(3.0))
    );
}

#[test]
fn patches_that_cannot_be_right_are_refused() {
    let recorded = saxpy();
    let launch = recorded.launch(0);
    let x = launch.regions()[0].addr().unwrap();
    let mut replay = replay(&launch).unwrap();
    replay.restore().unwrap();
    assert_mentions(&replay.set_arg(0, 3.0_f64).unwrap_err(), &["type f32, not f64"]);
    assert_mentions(&replay.set_arg(4, 0).unwrap_err(), &["no argument 4"]);
    assert!(matches!(replay.write(x, &[0_u8; 33]), Err(Error::OutOfBounds { size: 32, .. })));
    assert!(matches!(replay.read::<u8>(x, usize::MAX), Err(Error::OutOfBounds { .. })));
    assert_mentions(
        &replay.read::<u8>(x.checked_add(100).unwrap(), 1).unwrap_err(),
        &["none of the launch's regions"],
    );
    assert_mentions(&replay.read::<u8>("h", 1).unwrap_err(), &["no allocation or global `h`"]);
    assert_mentions(&replay.write("primes", &[0_u8]).unwrap_err(), &["constant"]);
}

#[test]
fn steps_out_of_order_are_errors() {
    let recorded = saxpy();
    assert_mentions(
        &builder().replay(&recorded.launch(0)).unwrap().restore().unwrap_err(),
        &["call `load`"],
    );
    let mut replay = replay(&recorded.launch(0)).unwrap();
    assert_mentions(&run(&mut replay).unwrap_err(), &["call `restore`"]);
    assert_mentions(&replay.write("g", &[1]).unwrap_err(), &["call `restore`"]);
    replay.restore().unwrap();
    assert_mentions(&replay.verify().unwrap_err(), &["call `run`"]);
    run(&mut replay).unwrap();
    assert_mentions(&run(&mut replay).unwrap_err(), &["call `restore`"]);
}

#[test]
fn what_occupies_the_recorded_addresses_is_left_alone() {
    let recorded = saxpy();
    let launch = recorded.launch(0);
    let squatter = Device::host().va_map_exact(launch.regions()[0].addr().unwrap(), 1).unwrap();
    squatter.buffer::<u8>(0, 1).unwrap().write(0, &[9]).unwrap();
    assert!(
        matches!(builder().forbid(PlacementStep::Relocate).replay(&launch), Err(Error::NotPlaced { addr, .. }) if addr == squatter.addr())
    );
    assert_eq!(squatter.buffer::<u8>(0, 1).unwrap().to_vec().unwrap(), [9]);
    drop(squatter);
    replay(&launch).unwrap().finish().unwrap();
    recorded.assert_verifies(1);
}

#[test]
fn a_program_without_the_hook_is_its_own_worker_too() {
    let recorded = saxpy();
    let mut replay = worker::Isolation::new().replay(&recorded.launch(0)).unwrap();
    replay.repeat(1).unwrap();
    assert!(replay.verify().unwrap().is_match());
}

#[test]
fn a_location_is_a_name_or_an_address_of_an_allocation_or_a_global() {
    let recorded = record(&BASIC, |session| {
        let _namesake = session.recorder.upload(&[5_i32]).unwrap().named("g");
        session.program.global::<i32>("g").unwrap().write(0, &[6]).unwrap();
        session
            .launch("increment", (&session.recorder.upload(&[1_i32, 2]).unwrap().named("pair"),));
    });
    let launch = recorded.launch(0);
    let global = launch.globals().iter().find(|global| global.name() == "g").unwrap();
    let mut replay = replay(&launch).unwrap();
    replay.restore().unwrap();
    for (location, value) in [
        (Location::from("pair").byte_offset(4), 2),
        (launch.allocations().next().unwrap().into(), 5),
        (Location::global("g"), 6),
        (global.addr().unwrap().into(), 6),
    ] {
        assert_eq!(replay.read::<i32>(location, 1).unwrap(), [value]);
    }
    assert_mentions(&replay.read::<i32>("g", 1).unwrap_err(), &["`g` names both"]);
    assert!(matches!(
        replay.read::<u8>(Location::from("pair").byte_offset(256), 1),
        Err(Error::OutOfBounds { .. })
    ));
    assert_mentions(&replay.write("pair", &[1.5]).unwrap_err(), &["holds i32, not f64"]);
    assert_mentions(&replay.set_geometry(Grid::new(0, 1)).unwrap_err(), &["at least 1"]);
}

#[test]
#[expect(unsafe_code, reason = "it runs a kernel in this process")]
fn repeat_refuses_to_undo_a_write_that_no_run_has_seen() {
    let recorded = saxpy();
    let mut replay = replay(&recorded.launch(0)).unwrap();
    // SAFETY: the image is ours, and any floats are valid for it.
    let repeat = |replay: &mut Replay| unsafe { replay.repeat(1) };
    replay.restore().unwrap();
    replay.write("x", &[5.0_f32]).unwrap();
    assert_mentions(&repeat(&mut replay).unwrap_err(), &["would undo the `write`"]);
    run(&mut replay).unwrap();
    assert_eq!(replay.read::<f32>("y", 1).unwrap().first(), Some(&20.0));
    repeat(&mut replay).unwrap();
    assert!(replay.verify().unwrap().is_match());
}
