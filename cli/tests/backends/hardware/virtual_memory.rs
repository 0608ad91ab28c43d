//! What reservations and events cost on a GPU, and whether its driver gives their memory back.

use std::time::Instant;

use cudarc::driver::CudaContext;
use offload_rr::Device;

use super::{is_simulated, report};

fn microseconds(work: impl FnOnce()) -> u128 {
    let start = Instant::now();
    work();
    start.elapsed().as_micros()
}

#[test]
#[ignore = "tests/gpu/run starts it"]
fn reservations() {
    let (device, context) = (Device::open("cuda:0").unwrap(), CudaContext::new(0).unwrap());
    let len = if is_simulated() { 16 << 20 } else { 1 << 30 };
    let space = device.va_reserve(None, 1 << 40).unwrap();
    report(format_args!("a terabyte at {}", space.addr()));

    let mapping = microseconds(|| space.map(0, len).unwrap());
    let free_while_mapped = context.mem_get_info().unwrap().0;
    let unmapping = microseconds(|| space.unmap(0, len).unwrap());
    let returned = context.mem_get_info().unwrap().0.saturating_sub(free_while_mapped);
    report(format_args!(
        "{} MiB: map {mapping} µs, unmap {unmapping} µs, {} MiB back",
        len >> 20,
        returned >> 20
    ));

    let memory = device.physical_memory(len).unwrap();
    space.map_physical(0, &memory).unwrap();
    let moving = microseconds(|| {
        space.unmap(0, len).and_then(|()| space.map_physical(len, &memory)).unwrap();
    });
    report(format_args!("move {moving} µs"));

    // The driver's own call may wait where ours does not.
    let (queue, page) = (device.queue().unwrap(), device.va_granularity().unwrap());
    let all = space.buffer::<u8>(len, len.try_into().unwrap()).unwrap();
    space.map(0, page).unwrap();
    let start = queue.event().unwrap();
    (0..if is_simulated() { 2 } else { 200 }).for_each(|byte| queue.fill(&all, byte).unwrap());
    let end = queue.event().unwrap();
    space.unmap(0, page).unwrap();
    report(format_args!("unmapping waits for other work: {}", end.is_complete().unwrap()));
    report(format_args!("that work took {:?}", end.time_since(&start).unwrap()));
}
