//! Getting memory for recorded addresses, on the mock. Each of the first tests is the right behaviour
//! where LLVM's recorder goes wrong.
#![expect(unsafe_code, reason = "the mock's images and kernels are plain Rust")]

use offload_rr::PlacementStep::{Heuristic, Relocate, VaMap};
use offload_rr::testing::MockDevice;
use offload_rr::{
    DeviceAddr, DevicePtr, Error, Grid, Launch, Placement, RecordReplay, Recorder, Recording,
    Replay, Result,
};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::llvm::Fixture;
use proptest::prelude::{any, prop, prop_assert, prop_assert_eq, prop_oneof, proptest};
use tempfile::TempDir;

const GIB: u64 = 1 << 30;
const BASE: u64 = 0x7000_0000_0010;
/// The bytes of [`recorded`].
const LEN: u64 = 32;

fn at(addr: u64) -> DeviceAddr {
    DeviceAddr::new(addr)
}

/// `follow` adds its second argument to the word that the word at its first points to.
fn mock() -> MockDevice {
    MockDevice::new().global("g", 8).kernel("follow", |memory, args| {
        let target = at(memory.read(at(args[0].to_bits()))?);
        memory.write(target, memory.read::<u64>(target)?.wrapping_add(args[1].to_bits()))
    })
}

struct Recorded {
    launch: Launch,
    _directory: TempDir,
}

/// Records `follow` in an arena at [`BASE`]. `prepare` gives its arguments.
fn record<A: offload_rr::KernelArgs, K>(
    prepare: impl FnOnce(&Recorder, &offload_rr::Program) -> (A, K),
) -> Recorded {
    let (mock, directory) = (mock().without_va(), tempfile::tempdir().unwrap());
    mock.land_next_allocation_at(at(BASE));
    let recorder = RecordReplay::builder(&mock.device()).record(&directory).unwrap();
    // SAFETY: the mock runs no foreign code.
    unsafe {
        let program = mock.device().load(b"image").unwrap();
        let (args, _buffers) = prepare(&recorder, &program);
        recorder.launch(&program.kernel("follow").unwrap(), Grid::new(1, 1), args).unwrap();
    }
    Recorded {
        launch: Recording::open(&directory).unwrap().launch(0).unwrap(),
        _directory: directory,
    }
}

/// One buffer: a pointer to its second word, a number, a pointer just past its end, and a sentinel.
fn recorded() -> Recorded {
    record(|recorder, _| {
        let words = recorder.upload(&[BASE + 8, 41, BASE + LEN, u64::MAX]).unwrap();
        ((words.ptr(), 1_u64), words)
    })
}

fn builder(mock: &MockDevice) -> RecordReplay {
    RecordReplay::builder(&mock.device())
}

fn verified(builder: RecordReplay, recorded: &Recorded) -> Result<Replay> {
    let mut replay = builder.replay(&recorded.launch)?;
    // SAFETY: the mock runs no foreign code.
    unsafe { replay.repeat(2) }?;
    let verification = replay.verify()?;
    assert!(verification.is_match() && verification.stray_write().is_none(), "{verification}");
    Ok(replay)
}

/// Replays [`recorded`], which has to verify and leave nothing behind.
#[track_caller]
fn placement_on(mock: &MockDevice) -> Placement {
    let placement = verified(builder(mock), &recorded()).unwrap().placements()[0].clone();
    mock.assert_clean();
    placement
}

/// A replay's last allocation is the copy that it restores from.
fn memory_calls(mock: &MockDevice) -> Vec<&'static str> {
    let mut calls = mock.calls();
    calls.retain(|call| ["allocate", "free", "va_map", "va_unmap"].contains(call));
    calls
}

fn landing_at(mock: MockDevice, addr: u64) -> MockDevice {
    for _ in 0..2 {
        mock.land_next_allocation_at(at(addr));
    }
    mock
}

#[test]
fn a_recorder_takes_the_size_that_it_is_given_and_refuses_zero() {
    let (mock, directory) = (mock(), tempfile::tempdir().unwrap());
    assert_mentions(&builder(&mock).memory_size(0).record(&directory).unwrap_err(), &["0 bytes"]);
    let recorder = builder(&mock).memory_size(3 << 16).record(&directory).unwrap();
    assert_eq!((recorder.placement().step(), recorder.placement().granted().1), (VaMap, 3 << 16));
}

#[test]
fn the_first_step_that_works_is_the_last() {
    let mock = mock();
    let placement = placement_on(&mock);
    assert_eq!((placement.step(), placement.failures()), (VaMap, &[][..]));
    assert_eq!(memory_calls(&mock), ["va_map", "allocate", "free", "va_unmap"]);
}

#[test]
fn an_allocation_is_freed_and_never_unmapped() {
    let mock = landing_at(mock(), BASE);
    let replay = verified(builder(&mock).forbid(VaMap), &recorded()).unwrap();
    assert_eq!(replay.placements()[0].step(), Heuristic);
    replay.finish().unwrap();
    assert_eq!(memory_calls(&mock), ["allocate", "allocate", "free", "free"]);
    mock.assert_clean();
}

#[test]
fn a_mapping_that_lands_elsewhere_is_released_before_the_next_step() {
    let mock = landing_at(mock(), BASE);
    mock.take_addresses(at(BASE + 4096), 1);
    assert_mentions(
        &placement_on(&mock),
        &["by heuristic; VA map failed: the addresses are in use"],
    );
    assert_eq!(memory_calls(&mock), ["va_map", "va_unmap", "allocate", "allocate", "free", "free"]);
}

#[test]
fn a_block_16_bytes_too_high_is_relocated_clear_of_the_old_range() {
    let placement = placement_on(&landing_at(mock().without_va(), BASE + 16));
    let (start, len) = placement.granted();
    assert_eq!(placement.step(), Relocate);
    assert!(start.get() > BASE + LEN || start.get() + len < BASE, "{placement:?}");
    assert_mentions(&placement.failures()[1].1, &["landed at 0x700000000020"]);
}

#[test]
fn a_block_1_gib_too_low_is_padded_and_the_padding_is_not_content() {
    let mock = landing_at(mock().without_va(), BASE - GIB);
    let replay = verified(builder(&mock), &recorded()).unwrap();
    let placement = &replay.placements()[0];
    assert_eq!(
        (placement.step(), placement.padding(), placement.pointer_offset()),
        (Heuristic, GIB, 0)
    );
    assert_eq!(
        (placement.asked(), placement.granted()),
        ((at(BASE), LEN), (at(BASE - GIB), GIB + LEN))
    );
    assert_eq!(
        (replay.verify().unwrap().bytes_compared(), replay.moved_pointers().total()),
        (LEN + 8, 0)
    );
}

#[test]
fn relocation_moves_stored_and_end_pointers_says_so_and_can_be_forbidden() {
    let (mock, recorded) = (mock().without_va(), recorded());
    let replay = verified(builder(&mock), &recorded).unwrap();
    let placement = &replay.placements()[0];
    let now = placement.granted().0.get() + placement.padding();
    assert_eq!(replay.read::<u64>(at(BASE), 4).unwrap(), [now + 8, 42, now + LEN, u64::MAX]);
    assert_eq!((replay.moved_pointers().total(), replay.moved_pointers().guessed()), (3, 2));
    let error = builder(&mock).forbid(Relocate).replay(&recorded.launch).unwrap_err();
    assert_mentions(
        &error,
        &[
            "32 bytes at 0x700000000010",
            "VA map failed: mock cannot map",
            "heuristic failed",
            "allow the later steps",
        ],
    );
}

#[test]
fn the_pointer_offset_is_new_minus_recorded_with_its_sign() {
    for (landing, offset) in [(BASE + GIB, "+1073741824"), (BASE - GIB, "-1073741824")] {
        let mock = landing_at(mock(), landing);
        let replay = verified(builder(&mock).require(Relocate), &recorded()).unwrap();
        assert_mentions(&replay.placements()[0], &[&format!("pointers moved by {offset}")]);
    }
}

#[test]
fn a_device_that_refuses_every_size_is_asked_a_bounded_number_of_times() {
    let mock = mock().without_va().memory_size(GIB + 5);
    let _all = mock.device().alloc::<u8>((1 << 30) + 5).unwrap();
    assert!(matches!(
        builder(&mock).replay(&recorded().launch),
        Err(Error::OutOfMemory { requested: LEN, .. })
    ));
    assert_eq!(memory_calls(&mock), ["allocate", "allocate"]);
}

#[test]
fn a_block_that_ends_too_early_is_not_accepted() {
    let mock = mock().without_va();
    mock.land_next_allocation_at(at(BASE - 64));
    mock.land_next_allocation_at(at(BASE - 65));
    let error = builder(&mock).require(Heuristic).replay(&recorded().launch).unwrap_err();
    assert!(matches!(error, Error::NotPlaced { len: LEN, .. }), "{error}");
    mock.assert_clean();
}

#[test]
fn only_what_is_needed_is_asked_for_and_a_refusal_of_more_is_not_the_end() {
    let mock = landing_at(mock().without_va().memory_size(1 << 20), BASE - (1 << 20));
    let placement = placement_on(&mock);
    assert_eq!((placement.step(), placement.granted().1), (Relocate, LEN + 4096));
    assert_mentions(&placement.failures()[1].1, &["no room for the 1048608 bytes"]);
}

#[test]
fn each_recorder_has_an_arena_of_its_own_on_its_own_device() {
    let (mocks, directories) = ([mock(), mock()], [(); 2].map(|()| tempfile::tempdir().unwrap()));
    let recorders = [0, 1].map(|index| builder(&mocks[index]).record(&directories[index]).unwrap());
    let _buffer = recorders[0].upload(&[1_u8]).unwrap();
    assert_eq!(mocks.each_ref().map(|mock| mock.calls().contains(&"write")), [true, false]);
    drop(recorders);
    for mock in mocks {
        assert_eq!(memory_calls(&mock), ["va_map", "va_unmap"]);
        mock.assert_clean();
    }
}

#[test]
fn other_allocations_do_not_come_from_the_arena() {
    let (mock, directory) = (mock(), tempfile::tempdir().unwrap());
    let recorder = builder(&mock).memory_size(16).record(&directory).unwrap();
    let _other = mock.device().alloc::<u8>(1000).unwrap();
    assert_eq!(recorder.alloc::<u8>(16).unwrap().addr(), recorder.placement().granted().0);
}

#[test]
fn the_hint_is_aligned_to_the_granularity_and_not_to_the_size() {
    let placement = placement_on(&mock().granularity(2 << 20));
    assert_eq!((placement.granted(), placement.padding()), ((at(BASE - 16), 2 << 20), 16));
}

#[test]
fn a_replay_backs_the_snapshot_and_not_the_whole_arena() {
    assert_eq!(placement_on(&mock().memory_size(1 << 16)).granted().1, 1 << 16);
}

#[test]
fn typed_integers_floats_and_sentinels_are_left_alone() {
    let recorded = record(|recorder, _| {
        let words = recorder.upload(&[BASE + 8, 0, 1, u64::MAX]).unwrap();
        let floats = recorder.upload(&[f64::from_bits(BASE)]).unwrap();
        // The sum is the argument, so a changed argument would show in memory.
        (
            (
                words.ptr(),
                BASE + 16,
                DevicePtr::<u8>::new(at(1)),
                DevicePtr::<u8>::new(at(u64::MAX)),
            ),
            (words, floats),
        )
    });
    let replay = verified(builder(&mock()).require(Relocate), &recorded).unwrap();
    assert_eq!(replay.read::<u64>(at(BASE + 8), 3).unwrap(), [BASE + 16, 1, u64::MAX]);
    assert_eq!(replay.read::<f64>(at(BASE + 256), 1).unwrap()[0].to_bits(), BASE);
    assert_eq!(replay.moved_pointers().total(), 2);
}

#[test]
fn pointers_in_globals_and_to_globals_move_and_typed_ones_are_no_guesses() {
    let recorded = record(|recorder, program| {
        let (global, number) =
            (program.global::<DevicePtr<u64>>("g").unwrap(), recorder.upload(&[1_u64]).unwrap());
        global.write(0, &[number.ptr()]).unwrap();
        let table = recorder.upload(&[global.ptr()]).unwrap();
        ((global.ptr(), 1_u64), (number, table))
    });
    let mock = mock();
    // SAFETY: the mock runs no foreign code.
    let _in_the_images_place = unsafe { mock.device().load(b"other") }.unwrap();
    let replay = verified(builder(&mock).require(Relocate), &recorded).unwrap();
    assert_eq!(replay.read::<u64>(at(BASE), 1).unwrap(), [2]);
    assert_eq!((replay.moved_pointers().total(), replay.moved_pointers().guessed()), (3, 1));
}

#[test]
fn a_mismatch_after_relocation_says_so_and_names_the_recorded_address() {
    let mut replay = verified(builder(&mock()).require(Relocate), &recorded()).unwrap();
    replay.write(at(BASE + 8), &[0_u64]).unwrap();
    assert_mentions(
        &replay.verify().unwrap(),
        &["relocated, which may be the cause", "at 0x700000000010"],
    );
}

#[test]
fn a_recorder_obeys_the_steps_too() {
    let directory = tempfile::tempdir().unwrap();
    let error = builder(&mock().without_va()).require(VaMap).record(&directory).unwrap_err();
    assert_mentions(&error, &["mock cannot map"]);
    assert_mentions(
        &builder(&mock()).require(VaMap).forbid(VaMap).record(&directory).unwrap_err(),
        &["every step is forbidden"],
    );
    assert_eq!(
        builder(&mock()).forbid(VaMap).record(&directory).unwrap().placement().step(),
        Heuristic
    );
}

#[test]
fn the_mock_reports_a_leak_and_a_kernel_that_faults() {
    let mock = mock();
    let buffer = mock.device().upload(&[0_u64]).unwrap();
    assert_mentions(&mock.problems().join(""), &["Allocation at 0x100000000"]);
    let queue = mock.device().queue().unwrap();
    // SAFETY: the mock runs no foreign code.
    let kernel = unsafe { mock.device().load(b"image") }.unwrap().kernel("follow").unwrap();
    // SAFETY: as above.
    unsafe { queue.launch(&kernel, Grid::new(1, 1), (&buffer, 1_u64)) }.unwrap();
    assert_mentions(&queue.wait().unwrap_err(), &["follow", "8 bytes at 0x0 are not live"]);
}

fn nearby() -> impl proptest::strategy::Strategy<Value = u64> {
    prop_oneof![
        BASE - 5000..BASE + 5000,
        BASE - 8 * GIB..BASE + 8 * GIB,
        u64::MAX - 9000..,
        1..9000_u64
    ]
}

proptest! {
    #[test]
    fn a_replay_is_at_the_recorded_address_or_relocated_or_an_error_and_leaks_nothing(
        granularity in prop::option::of(0..22_u32),
        memory_size in prop_oneof![1..10_000_u64, 1..16 * GIB],
        words in 2..1000_usize,
        taken in prop::collection::vec((nearby(), 1..100_000_u64), 0..3),
        landings in prop::collection::vec(nearby(), 0..4),
        forbidden in prop::sample::subsequence(&[VaMap, Heuristic, Relocate], 0..=2),
        failing_call in any::<Option<u8>>(),
    ) {
        let recorded = record(|recorder, _| {
            let buffer = recorder.alloc::<u64>(words).unwrap();
            buffer.write(0, &[BASE + 8 * (words as u64 - 1)]).unwrap();
            ((buffer.ptr(), 1_u64), buffer)
        });
        let mock = granularity.map_or_else(|| mock().without_va(), |bits| mock().granularity(1 << bits)).memory_size(memory_size);
        for (addr, len) in taken {
            mock.take_addresses(at(addr), len);
        }
        for addr in landings {
            mock.land_next_allocation_at(at(addr));
        }
        let failing_call = failing_call.map(|call| usize::from(call % 40));
        mock.fail_after(failing_call.unwrap_or(usize::MAX), 1);

        let builder = forbidden.iter().copied().fold(builder(&mock), RecordReplay::forbid);
        if let Ok(replay) = verified(builder, &recorded) {
            let placement = &replay.placements()[0];
            let now = placement.granted().0.get() + placement.padding();
            prop_assert!(!forbidden.contains(&placement.step()));
            prop_assert_eq!(placement.step() == Relocate, now != BASE);
            prop_assert!(now == BASE || now.abs_diff(BASE) > placement.asked().1);
            prop_assert_eq!(placement.pointer_offset(), i128::from(now) - i128::from(BASE));
        }
        // What a failing release was to give back has to stay.
        let failed = failing_call.and_then(|index| mock.calls().get(index).copied());
        prop_assert_eq!(mock.memory_in_use() > 0, matches!(failed, Some("free" | "va_unmap")));
        prop_assert_eq!(mock.problems(), [""; 0]);
    }
}

#[test]
fn one_ranges_padding_does_not_starve_the_next() {
    let recorded = record(|recorder, _| {
        let (pointer, gap) =
            (recorder.alloc::<DevicePtr<u64>>(1).unwrap(), recorder.alloc::<u8>(8 << 20).unwrap());
        let far = recorder.alloc::<u64>(1 << 17).unwrap();
        drop(gap);
        pointer.write(0, &[far.ptr()]).unwrap();
        ((pointer.ptr(), 1_u64), (pointer, far))
    });
    let mock = landing_at(mock().without_va().memory_size(GIB + 4096), BASE - GIB);
    let replay = verified(builder(&mock), &recorded).unwrap();
    assert_eq!(replay.placements().iter().map(Placement::step).collect::<Vec<_>>(), [Relocate; 2]);
    drop(replay);
    mock.assert_clean();
}

#[test]
fn a_stray_write_after_relocation_is_reported_at_its_recorded_address() {
    let recorded = record(|recorder, _| {
        let past_its_end = recorder.upload(&[BASE + 8]).unwrap();
        ((past_its_end.ptr(), 1_u64), past_its_end)
    });
    let mut replay = builder(&mock()).require(Relocate).replay(&recorded.launch).unwrap();
    // SAFETY: the mock runs no foreign code.
    unsafe { replay.repeat(1) }.unwrap();
    assert_eq!(replay.verify().unwrap().stray_write(), Some(at(BASE + 8)));
}

#[test]
fn llvms_recordings_leave_an_occupant_alone_if_relocation_is_forbidden() {
    let (host, base) = (offload_rr::Device::host(), at(0x4b00_0000_0000));
    let occupant = host.va_map_exact(base, 1).unwrap();
    occupant.buffer(0, 8).unwrap().write(0, &[9_u8; 8]).unwrap();
    for program in ["pointers", "reduction"] {
        let fixture = Fixture::new(16, program);
        let mut launch = Recording::open(&fixture.directory).unwrap().launch(0).unwrap();
        launch.set_image(&std::fs::read(fixture.supplement("image")).unwrap()).unwrap();
        launch.set_base(base).unwrap();
        let error = RecordReplay::builder(&host).forbid(Relocate).replay(&launch).unwrap_err();
        assert_mentions(
            &error,
            &[&format!("{} bytes at {base}", launch.regions()[0].len()), "in use"],
        );
    }
    assert_eq!(occupant.buffer::<u8>(0, 8).unwrap().to_vec().unwrap(), [9; 8]);
}
