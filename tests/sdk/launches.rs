//! How arguments and the grid reach a host kernel.

use offload_rr::{Convention, Device, Grid, KernelArg};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::{BASIC, HOSTILE, compile};
use offload_rr_test_support::session::{launch, load};

#[test]
fn every_type_arrives_in_registers_and_on_the_stack() {
    let out = Device::host().alloc::<f64>(20).unwrap();
    let args: [&dyn KernelArg; 20] = [
        &out,
        &-1_i8,
        &255_u8,
        &-3_i16,
        &65_535_u16,
        &-5_i32,
        &u32::MAX,
        &-7_i64,
        &8_usize,
        &0.5_f32,
        &1.5_f64,
        &2.5_f32,
        &3.5_f64,
        &4.5_f32,
        &5.5_f64,
        &6.5_f32,
        &7.5_f64,
        &8.5_f32,
        &9.5_f64,
        &-9_i8,
    ];
    launch(&load(&BASIC).unwrap(), "mixed", Grid::new(3, 1), args).unwrap();
    let integers = [-1.0, 255.0, -3.0, 65_535.0, -5.0, 4_294_967_295.0, -7.0, 8.0];
    let floats = [0.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5, 8.5, 9.5];
    assert_eq!(out.to_vec().unwrap(), [&integers[..], &floats, &[-9.0, 3.0]].concat());
}

#[test]
fn a_kernel_may_take_hundreds_of_arguments() {
    let names: Vec<String> = (0..300).map(|index| format!("a{index}")).collect();
    let source = format!(
        "long sum; void add(long {}) {{ sum = {}; }}",
        names.join(", long "),
        names.join(" + ")
    );
    let program = load(&compile(&source, &[])).unwrap();
    launch(&program, "add", Grid::new(1, 1), (1..=300).collect::<Vec<i64>>()).unwrap();
    assert_eq!(program.global::<i64>("sum").unwrap().to_vec().unwrap(), [45_150]);
}

#[test]
fn every_thread_runs_once_with_x_changing_fastest() {
    let log = Device::host().alloc::<u32>(1 + 12 * 24).unwrap();
    launch(&load(&BASIC).unwrap(), "log_threads", Grid::new((1, 2, 2), (3, 2)), (&log,)).unwrap();
    let expected =
        (0..24).flat_map(|n| [n % 3, n / 3 % 2, 0, 0, n / 6 % 2, n / 12, 3, 2, 1, 1, 2, 2]);
    assert_eq!(log.to_vec().unwrap(), [24].into_iter().chain(expected).collect::<Vec<u32>>());
}

#[test]
fn each_team_gets_fresh_shared_memory_if_it_asks() {
    let (program, counts) = (load(&BASIC).unwrap(), Device::host().alloc::<u32>(2).unwrap());
    launch(&program, "count_in_shared", Grid::new(2, 5).with_shared_memory(4), (&counts,)).unwrap();
    assert_eq!(counts.to_vec().unwrap(), [5, 5]);
    launch(&program, "count_in_shared", Grid::new(2, 5), (&counts,)).unwrap();
    assert_eq!(counts.to_vec().unwrap(), [1000, 1000]);
}

#[test]
fn an_openmp_kernel_is_called_once_with_integer_slots() {
    const NAME: &str = "__omp_offloading_1_2_main_l3";
    let (program, out) = (load(&HOSTILE).unwrap(), Device::host().alloc::<i64>(3).unwrap());
    assert_eq!(program.kernel(NAME).unwrap().convention(), Convention::OpenMp);
    launch(&program, NAME, Grid::new(4, 4), (1_u64, &out, 2.0_f32)).unwrap();
    assert_eq!(out.to_vec().unwrap()[..2], [1, 0x4000_0001]);
}

#[test]
fn impossible_launches_are_refused() {
    let program = load(&BASIC).unwrap();
    let refusal =
        |grid, args: Vec<u8>| launch(&program, "increment_global", grid, args).unwrap_err();
    assert_mentions(&refusal(Grid::new(0, 1), vec![]), &["0 teams", "at least 1"]);
    assert_mentions(&refusal(Grid::new(1, (1, 1, 0)), vec![]), &["(1, 1, 0) threads"]);
    assert_mentions(
        &refusal(Grid::new(1, 1).with_shared_memory(u32::MAX), vec![]),
        &["shared memory", "1048576"],
    );
    assert_mentions(&refusal(Grid::new(1, 1), vec![0; 4097]), &["4097 arguments", "4096"]);
    assert_eq!(program.global::<i32>("g").unwrap().to_vec().unwrap(), [5]);
}
