//! The policy, on a [fake](super::fake) lab.

use std::time::Duration;

use super::fake::{Fake, Kernel, Machine};
use super::inquiry::Finding;
use super::lab::Subject;
use super::{Answer, Note};
use crate::error::{Error, Result};
use crate::model::{DataType, Layout, Member, ValueType};
use crate::replay::experiment::Threads;

use Answer::{CannotTell, Differs, Same};

/// Makes a [`Kernel`] of statements on the bytes `$x`.
macro_rules! kernel {
    (|$x:ident| $($body:tt)*) => { kernel!(|$x, _machine| $($body)*) };
    (|$x:ident, $machine:ident| $($body:tt)*) => {
        (|$x: &mut [u8], $machine: Machine| {
            $($body)*;
            Some(())
        }) as Kernel
    };
}

fn answer(finding: &Result<Finding>) -> Answer {
    match finding {
        Ok(finding) if finding.verification.is_match() => Same,
        Ok(_) | Err(Error::Exited { .. }) => Differs,
        Err(Error::CannotTell { .. } | Error::BaselineDiffers { .. }) => CannotTell,
        Err(other) => panic!("{other}"),
    }
}

#[track_caller]
fn assert_answers(mut fake: Fake, changes: &[(Answer, Kernel)]) {
    let answers: Vec<_> =
        changes.iter().map(|&(_, change)| answer(&fake.judge_change(change))).collect();
    assert_eq!(answers, changes.iter().map(|&(expected, _)| expected).collect::<Vec<_>>());
}

fn bytes() -> Option<Layout> {
    Layout::of_values(ValueType::U8)
}

/// Elements of 16 bytes: a `u8`, padding, and a last word of this type.
fn structures(last: DataType) -> Layout {
    let member = Member::new;
    let members = vec![member("tag", 0, DataType::Number(ValueType::U8)), member("value", 8, last)];
    Layout::of_variable(&DataType::Structure { name: "s".to_owned(), size: 16, members }.into())
}

fn padded(input: u8, kernel: Kernel) -> Fake {
    Fake::recording(&[input; 32], Some(structures(DataType::Number(ValueType::U64))), kernel)
        .copied()
}

fn with_union(kernel: Kernel) -> Fake {
    Fake::recording(&[1; 32], Some(structures(DataType::Bytes(8))), kernel).copied()
}

#[test]
fn a_right_change_needs_no_control() {
    let mut fake = Fake::recording(&[0; 4], bytes(), kernel!(|x| x.fill(7))).undefined();
    assert_eq!(answer(&fake.judge_change(kernel!(|x| x.copy_from_slice(&[7; 4])))), Same);
    assert!(!fake.runs.contains(&Subject::Control));
}

#[test]
fn a_launch_as_it_was_recorded_is_run_once() {
    let mut fake = Fake::recording(&[0; 4], bytes(), kernel!(|x| x[0] = 7)).undefined();
    assert_eq!(answer(&fake.judge()), Same);
    assert_eq!(fake.runs.len(), 1);
}

#[test]
fn no_change_is_blamed_if_the_control_fails_too() {
    let recorded = kernel!(|x, machine| x[0] = machine.stack);
    let mut fake = Fake::recording(&[1; 4], bytes(), recorded).with_stack(9);
    assert!(matches!(fake.judge_change(recorded), Err(Error::BaselineDiffers { .. })));
}

#[test]
fn undefined_zeros_may_be_relied_on_only_where_the_recorded_kernel_does() {
    // It sets 0 and 1, leaves 2 alone, and adds to 3.
    let recorded = kernel!(|x| x[0] = 0; x[1] = 5; x[3] = x[3].wrapping_add(4));
    assert_answers(
        Fake::recording(&[0; 4], bytes(), recorded).undefined(),
        &[
            (Same, recorded),
            (Same, kernel!(|x| x.copy_from_slice(&[0, 5, 0, 4]))),
            (Differs, kernel!(|x| x[1] = 5; x[3] = 4)),
            (Differs, kernel!(|x| x[0] = 0; x[1] = x[1].wrapping_add(5); x[3] = 4)),
            (Differs, kernel!(|x| x[0] = x[2]; x[1] = 5; x[3] = 4)),
            (Differs, kernel!(|x| x.get(usize::from(x[0]))?; x.copy_from_slice(&[0, 5, 0, 4]))),
        ],
    );
}

#[test]
fn a_maximum_that_drops_one_poison_is_found_by_another() {
    let recorded = kernel!(|x| x[0] = 5);
    let maximum = kernel!(|x| x[0] = x[0].cast_signed().max(5).cast_unsigned());
    assert_answers(Fake::recording(&[0], bytes(), recorded).undefined(), &[(Differs, maximum)]);
}

#[test]
fn zeros_that_nothing_was_seen_to_write_leave_a_doubt_and_copied_ones_do_not() {
    let recorded = kernel!(|x| x[1] = x[0].wrapping_add(3));
    let adding = kernel!(|x| x[1] = x[1].wrapping_add(x[0]).wrapping_add(3));
    // The input's zero, which the recorded kernel needs too, must not hide that.
    assert_answers(
        Fake::recording(&[0; 2], bytes(), recorded),
        &[(Same, recorded), (CannotTell, adding)],
    );
    assert_answers(Fake::recording(&[0; 2], bytes(), recorded).copied(), &[(Same, adding)]);
}

#[test]
fn a_recorded_kernel_that_crashes_on_poison_still_has_its_output_tried() {
    let recorded = kernel!(|x| x[1] = x.get(usize::from(x[0]))? + 3);
    let adding = kernel!(|x| x[1] = x[1].wrapping_add(x.get(usize::from(x[0]))? + 3));
    let mut fake = Fake::recording(&[0; 2], bytes(), recorded);
    assert!(matches!(fake.judge_change(recorded).unwrap().notes[..], [Note::ZerosPartlyTried]));
    assert_answers(fake, &[(CannotTell, adding)]);
}

#[test]
fn no_number_of_pieces_is_too_many() {
    let recorded = kernel!(|x| x[1] = 1; x.iter_mut().step_by(3).for_each(|byte| *byte = 0));
    let all_but_last =
        kernel!(|x| x[1] = 1; x[..599_997].iter_mut().step_by(3).for_each(|byte| *byte = 0));
    let fake = Fake::recording(&vec![0; 600_000], bytes(), recorded).undefined();
    assert_answers(fake, &[(Same, recorded), (Differs, all_but_last)]);
}

#[test]
fn without_a_control_nothing_is_excused() {
    let recorded = kernel!(|x| x[0] = 1);
    let without_control = |mut fake: Fake| {
        fake.control = None;
        fake
    };
    assert_answers(
        without_control(Fake::recording(&[0; 2], bytes(), recorded).undefined()),
        &[
            (CannotTell, recorded),
            (Same, kernel!(|x| x[0] = 1; x[1] = 0)),
            (Differs, kernel!(|x| x[0] = 2)),
        ],
    );
    assert_answers(
        without_control(padded(5, recorded)),
        &[(CannotTell, kernel!(|x| x[0] = 1; x[1] = 0))],
    );
}

#[test]
fn zeros_written_to_undefined_memory_are_a_change() {
    let changed = |kernel| {
        let mut fake = Fake::recording(&[0; 4], bytes(), kernel).undefined();
        fake.judge().unwrap().verification.bytes_changed()
    };
    assert_eq!(changed(kernel!(|x| x[..3].fill(0))), 3);
    assert_eq!(changed(kernel!(|x| x[0] = x[1])), 0);
}

#[test]
fn padding_that_the_recorded_kernel_leaves_alone_is_excused() {
    assert_answers(
        padded(5, kernel!(|x| x[0] = 1)),
        &[(Same, kernel!(|x| x[..8].fill(0); x[0] = 1)), (Differs, kernel!(|x| x[..8].fill(0)))],
    );
}

#[test]
fn padding_that_it_fills_from_the_stack_is_excused() {
    let recorded = kernel!(|x, machine| x[1..4].fill(machine.stack); x[0] = 1);
    assert_eq!(answer(&padded(5, recorded).with_stack(9).judge()), Same);
    assert_answers(
        padded(5, recorded),
        &[(Same, kernel!(|x| x[0] = 1)), (Same, kernel!(|x| x[..8].fill(1)))],
    );
}

#[test]
fn padding_that_threads_race_for_is_no_leftover() {
    let recorded = kernel!(|x, machine| x[4] = machine.stack / 2);
    let mut fake = padded(5, recorded).with_stack(9);
    fake.threads = &[Threads::Unknown];
    assert_eq!(answer(&fake.judge()), CannotTell);
    assert_answers(fake, &[(CannotTell, kernel!(|x| x[4] = 77))]);
}

#[test]
fn a_contended_run_that_is_off_by_little_is_no_match() {
    let recorded = kernel!(|x| x.copy_from_slice(&1e5_f32.to_le_bytes()));
    let mut fake = Fake::recording(&[1; 4], Layout::of_values(ValueType::F32), recorded);
    fake.threads = &[Threads::ContendedBriefly];
    let losing = kernel!(|x, machine| {
        let sum: f32 = if machine.contended == 3 { 99_999.0 } else { 1e5 };
        x.copy_from_slice(&sum.to_le_bytes());
    });
    assert_answers(fake, &[(Same, recorded), (Differs, losing)]);
}

#[test]
fn padding_that_it_writes_or_reads_is_data() {
    assert_answers(
        padded(5, kernel!(|x| x[4] = 7)),
        &[
            (Differs, kernel!(|x| x[4] = 8)),
            // A compiler may have copied the whole structure in one build only.
            (CannotTell, kernel!(|x| x[0] = 5)),
            // The type does not describe this memory.
            (Differs, kernel!(|x| x[4] = 7; x[20] = 7)),
        ],
    );
    let reading = kernel!(|x| x[0] = x[4].wrapping_add(1));
    assert_answers(padded(5, reading), &[(Differs, kernel!(|x| x[0] = 6; x[4] = 1))]);
}

#[test]
fn padding_that_it_clears_leaves_a_doubt() {
    assert_answers(padded(5, kernel!(|x| x[..8].fill(0))), &[(CannotTell, kernel!(|x| x[0] = 0))]);
}

#[test]
fn a_union_is_data_but_for_what_comes_from_the_stack() {
    let recorded = kernel!(|x, machine| x[8..16].fill(machine.stack); x[8] = 3; x[24] = 4);
    assert_eq!(answer(&with_union(recorded).with_stack(9).judge()), Same);
    assert_answers(
        with_union(recorded),
        &[
            (Same, kernel!(|x| x[8] = 3; x[24] = 4)),
            (CannotTell, kernel!(|x| x[8] = 2; x[24] = 4)),
            (CannotTell, kernel!(|x| x[8] = 3; x[24] = 5)),
        ],
    );
    assert_answers(
        with_union(kernel!(|x| x[24] = 4)),
        &[
            (Differs, kernel!(|x| x[24] = 5)),
            (Differs, kernel!(|x| x[0] = 1)),
            (Differs, kernel!(|x| x[24] = 4; x[25] = 0)),
            (CannotTell, kernel!(|x, machine| x[24] = 4; x[25] = machine.stack)),
        ],
    );
}

#[test]
fn a_race_is_looked_for_in_runs_that_contend() {
    let recorded = kernel!(|x| x[0] = 2);
    let fake = |threads| {
        let mut fake = Fake::recording(&[1], bytes(), recorded);
        fake.threads = threads;
        fake
    };
    let rare = kernel!(|x, machine| x[0] = if machine.contended == 100 { 3 } else { 2 });
    assert_answers(fake(&[Threads::ContendedBriefly]), &[(Differs, rare)]);

    // On a busy machine, the time is up before many runs have contended.
    let mut busy =
        fake(&[Threads::Apart, Threads::Apart, Threads::Apart, Threads::ContendedBriefly]);
    busy.run_time = Duration::from_millis(10);
    let likely = kernel!(|x, machine| x[0] = if machine.contended == 40 { 3 } else { 2 });
    assert_answers(busy, &[(Differs, likely)]);

    let finding = fake(&[Threads::OnOneProcessor]).judge_change(recorded).unwrap();
    assert!(matches!(finding.notes[..], [Note::NoContention]));
}

#[test]
fn a_long_kernel_is_not_run_many_times() {
    let recorded = kernel!(|x| x[0] = 2);
    let mut fake = Fake::recording(&[1], bytes(), recorded);
    fake.threads = &[Threads::ContendedBriefly];
    fake.run_time = Duration::from_secs(1);
    assert_eq!(answer(&fake.judge_change(recorded)), Same);
    // The user's run, one with aligned threads, and one with its surroundings painted.
    assert_eq!(fake.runs.len(), 3);
}
