//! Replays each launch of any recording in a process of its own, with one argument patched if asked.
//!
//! `cargo run --example custom_replay_tool -- run.rr [POSITION VALUE]`

use std::env;
use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use offload_rr::{Launch, Recording, Value, ValueType, worker};

fn main() -> ExitCode {
    // A replay starts this program again, and this call turns that copy into the worker.
    worker::enter();
    run().unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

fn run() -> Result<ExitCode, Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let (recording, patch) = match &arguments[..] {
        [path] => (path, None),
        [path, position, value] => (path, Some((position.parse()?, value.as_str()))),
        _ => return Err("give a recording, and perhaps an argument's position and value".into()),
    };
    let mut status = ExitCode::SUCCESS;
    for (index, launch) in Recording::open(recording)?.launches().enumerate() {
        // A kernel that crashes or hangs is only an error, so the next launch still runs.
        if let Err(error) = launch.and_then(|launch| report(&launch, patch)) {
            eprintln!("launch {index}: {error}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}

fn report(launch: &Launch, patch: Option<(usize, &str)>) -> offload_rr::Result<()> {
    let mut replay = worker::Isolation::new().timeout(Duration::from_secs(60)).replay(launch)?;
    println!("launch {}: `{}`, {}", launch.index(), launch.kernel_name(), launch.geometry());
    for placement in replay.placements() {
        println!("placed {placement}");
    }
    if let Some((position, value)) = patch {
        // A position that does not exist is left for `set_arg` to report.
        let recorded = replay.args().get(position).map_or(ValueType::Raw, |arg| arg.value_type());
        replay.set_arg(position, Value::parse(recorded, value)?)?;
    }
    replay.restore()?;
    let time = replay.run()?;
    println!("ran in {time:.0?}: {}", replay.verify()?);
    Ok(())
}
