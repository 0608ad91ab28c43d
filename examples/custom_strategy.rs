//! Writes an allocation strategy, tests it, and compares it with the shipped ones on a trace.
//!
//! Name a recording, a CSV file or a PyTorch snapshot to use its trace:
//! `cargo run --example custom_strategy -- run.rr`.

use std::collections::HashMap;
use std::env;
use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

use offload_rr::Recording;
use offload_rr::strategy::{Bump, FreeList, Guarded, PytorchSnapshot, Step, Strategy, Trace};
use offload_rr::testing::Conformance;

/// Rounds sizes up to powers of two, and keeps the freed blocks of each size for that size.
#[derive(Default)]
struct SizeClasses {
    fresh: Bump,
    freed: HashMap<u64, Vec<u64>>,
}

impl Strategy for SizeClasses {
    fn reset(&mut self, capacity: u64) {
        self.fresh.reset(capacity);
        self.freed.clear();
    }

    fn allocate(&mut self, size: u64, align: u64) -> Option<u64> {
        let class = size.checked_next_power_of_two()?;
        let freed = self.freed.entry(class).or_default();
        match freed.iter().rposition(|offset| offset % align == 0) {
            Some(index) => Some(freed.swap_remove(index)),
            None => self.fresh.allocate(class, align),
        }
    }

    fn free(&mut self, offset: u64, size: u64) {
        self.freed.entry(size.next_power_of_two()).or_default().push(offset);
    }

    fn reuses_memory(&self) -> bool {
        true
    }

    fn ignores_spare_room(&self) -> bool {
        true
    }
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run() -> Result<(), Box<dyn Error>> {
    // In a unit test, this is `testing::assert_conforms(SizeClasses::default())`.
    Conformance::new().check(&mut SizeClasses::default())?;
    println!("SizeClasses keeps the contract");

    let trace = match env::args_os().nth(1) {
        Some(path) => read_trace(Path::new(&path))?,
        None => trace_of_growing_buffers()?,
    };
    let strategies: [(&str, &mut dyn Strategy); 4] = [
        ("SizeClasses", &mut SizeClasses::default()),
        ("Bump", &mut Bump::new()),
        ("FreeList", &mut FreeList::new()),
        ("Guarded", &mut Guarded::new(FreeList::new())),
    ];
    for (name, strategy) in strategies {
        let capacity = trace.safe_capacity(&mut *strategy)?.ok_or("it has no safe capacity")?;
        println!("{name:12} needs {capacity} bytes; {}", trace.run(strategy, capacity)?);
    }
    Ok(())
}

fn read_trace(path: &Path) -> Result<Trace, Box<dyn Error>> {
    if path.is_dir() {
        return Ok(Recording::open(path)?.trace()?);
    }
    let file = fs::read(path)?;
    if PytorchSnapshot::could_start_with(&file) {
        return Ok(Trace::read_pytorch(&file[..], 0)?);
    }
    Ok(Trace::read_csv(&file[..])?)
}

/// Stands in for a program that replaces the older of two buffers with a larger one before each launch.
fn trace_of_growing_buffers() -> offload_rr::Result<Trace> {
    let rounds = (0..100_usize).flat_map(|round| {
        let allocate = Step::Allocate { size: 8000 + 4000 * round as u64, align: 16 };
        [Some(allocate), round.checked_sub(2).map(Step::Free), Some(Step::Launch)]
    });
    Trace::new(rounds.flatten())
}
