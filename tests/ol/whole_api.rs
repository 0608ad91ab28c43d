//! Each of the 37 functions, through the safe layer.

use offload_rr::Grid;
use offload_rr::ol::{Args, MemoryKind};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::simulated::Rig;

use crate::{contents, device, load};

/// The functions in the manual's table for LLVM 22.
fn documented_functions() -> Vec<&'static str> {
    let rows = include_str!("../../docs/liboffload.md")
        .lines()
        .take_while(|line| !line.contains("From LLVM 23 on"))
        .filter(|line| line.starts_with("| `ol"));
    rows.flat_map(|row| {
        row.split('|').nth(1).unwrap().split('`').filter(|name| name.starts_with("ol"))
    })
    .collect()
}

#[test]
fn the_real_librarys_own_trace_shows_all_35_of_its_functions() {
    let trace = Rig::Offload.run_with("", &[("OFFLOAD_TRACE", "1")], |simulator| {
        let (device, image) = (device(), simulator.suite());
        assert!(
            device.accepts(&image).unwrap() && device.info().platform().unwrap().name().is_ok()
        );
        let (program, first, second) =
            (load(&device, &image), device.queue().unwrap(), device.queue().unwrap());
        let (kernel, counter) =
            (program.kernel("count").unwrap(), program.global::<i32>("counter").unwrap());
        let buffer = device.alloc::<i32>(MemoryKind::Managed, 1).unwrap();
        assert!(
            device.runtime().allocation_at(buffer.addr()).unwrap().is_some()
                && kernel.optimal_team_size(0).unwrap() > 0
        );
        drop(device.register(vec![0_u8]).unwrap());

        first.fill(&counter, 41).unwrap();
        // SAFETY: the kernel takes no arguments.
        unsafe { first.launch(&kernel, Grid::new(1, 1), &Args::new()) }.unwrap();
        first.call(|| {}).unwrap();
        let event = first.event().unwrap();
        second.wait_for([&event]).unwrap();
        second.copy(&buffer, &counter).unwrap();
        event.wait().unwrap();
        assert_eq!(contents(&second, &buffer), [42]);
        assert!(second.is_idle().unwrap());
    });
    let functions = documented_functions();
    assert_eq!(functions.len(), 37);
    if let Some(trace) = trace {
        // The trace is switched on by the first of these, and off by the second.
        let traced = functions.iter().filter(|name| {
            !name.starts_with("olMemVA") && !["olInit", "olShutDown"].contains(name)
        });
        traced.for_each(|name| assert_mentions(&trace, &[&format!("{name}(")]));
    }
}

#[test]
fn the_extensions_two_reach_the_driver() {
    Rig::Patched.run("", |simulator| {
        let mapping = device().va_map::<u8>(None, 1).unwrap();
        assert_mentions(&simulator.ask("calls").join(" "), &["cuMemMap"]);
        mapping.free().unwrap();
        assert_mentions(&simulator.ask("calls").join(" "), &["cuMemUnmap"]);
    });
}
