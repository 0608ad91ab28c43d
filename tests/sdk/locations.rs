//! Naming memory in a replay.

use offload_rr::{Error, Location};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::{BASIC, compile};
use offload_rr_test_support::session::{Recorded, record, replay, run};

/// Two buffers, of which the second starts where the first ends.
fn neighbours() -> Recorded {
    record(&BASIC, |session| {
        let [first, second] = ["first", "second"]
            .map(|name| session.recorder.upload(&[7_i32; 64]).unwrap().named(name));
        assert_eq!(first.addr().checked_add(256), Some(second.addr()));
        session.launch("increment", (&first,));
    })
}

#[test]
fn an_access_does_not_leave_the_allocation_that_it_names() {
    let recorded = neighbours();
    let launch = recorded.launch(0);
    let mut replay = replay(&launch).unwrap();
    replay.restore().unwrap();
    for first in [Location::from("first"), launch.allocations().next().unwrap().into()] {
        for (offset, count) in [(256, 1), (252, 2), (260, 0), (u64::MAX, 1)] {
            let refused = replay.write(first.clone().byte_offset(offset), &vec![0_i32; count]);
            assert!(
                matches!(refused, Err(Error::OutOfBounds { size: 256, .. })),
                "{offset}: {refused:?}"
            );
        }
        assert_eq!(replay.read::<i32>(first.byte_offset(252), 1).unwrap(), [7]);
    }
    assert_eq!(replay.read::<i32>("second", 64).unwrap(), [7; 64]);
}

#[test]
fn a_mistyped_name_lists_the_allocations_and_the_globals() {
    let recorded = neighbours();
    let mut replay = replay(&recorded.launch(0)).unwrap();
    replay.restore().unwrap();
    let error = replay.read::<i32>("frist", 1).unwrap_err();
    assert!(
        matches!(&error, Error::NoSuchName { available, .. } if available[..2] == ["first", "second"] && available.contains(&"g".to_owned()))
    );
    assert_mentions(&error, &["no allocation or global `frist`", "second"]);
}

#[test]
fn a_global_whose_name_holds_a_word_of_the_runtime_is_saved_and_verified() {
    let names = [
        "solver_exec_mode",
        "my_kernel_environment",
        "my_dynamic_environment",
        "uses_gomp_critical_user_lock",
        "not__omp_rtl_x",
    ];
    let source =
        format!("int {}; void step(void) {{ {}++; }}", names.join(", "), names.join("++, "));
    let recorded = record(&compile(&source, &[]), |session| {
        session.launch("step", ());
        session.launch("step", ());
    });
    let mut replay = replay(&recorded.launch(1)).unwrap();
    for name in names {
        replay.restore().unwrap();
        assert_eq!(replay.read::<i32>(name, 1).unwrap(), [1]);
        replay.write(name, &[5]).unwrap();
        run(&mut replay).unwrap();
        assert_mentions(&replay.verify().unwrap(), &[&format!("global `{name}`")]);
    }
}
