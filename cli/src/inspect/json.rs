//! A recording as JSON. Addresses and values are text: JSON's numbers cannot hold them all.

use std::io::{self, BufWriter, Write};

use offload_rr::names::{KernelInfo, KernelNames};
use offload_rr::{
    Geometry, Grid, Image, ImageKind, Job, Launch, RankProblem, Recording, Region, Result,
};
use serde_json::{Value, json};

use super::contents::ResultTotal;
use super::memory_size;
use crate::arguments::{self, Argument};
use crate::{choice, print, remedy, totals};

/// Prints one line. A launch at a time is in memory, as there may be thousands with thousands of allocations.
pub(super) fn print(
    recording: &Recording,
    job: Option<&Job>,
    problems: &[RankProblem],
    results: &[ResultTotal],
    names: &KernelNames,
    launches: impl Iterator<Item = (usize, Result<Launch>)>,
) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let describe = |job: &Job| json!({ "ranks": job.rank_count(), "run": job.run().map(|it| format!("{it:#x}")) });
    write!(out, r#"{{"job":{},"launches":["#, Value::from(job.map(describe)))?;
    for (position, (index, read)) in launches.enumerate() {
        let described = read.map_or_else(
            |error| json!({ "launch": index, "error": error.to_string() }),
            |read| launch(&read, names),
        );
        write!(out, "{}{described}", if position == 0 { "" } else { "," })?;
    }
    let path = json!(choice::shown_path(recording).to_string_lossy());
    let problems: Value = problems.iter().map(|it| json!({ "rank": it.rank(), "message": it.to_string(), "failure": it.is_failure() })).collect();
    let results: Value = results.iter().map(|it| json!({ "variable": it.variable, "type": it.type_name, "copies": it.copies, "bytes": it.bytes, "bytes_kept": it.bytes_kept })).collect();
    writeln!(
        out,
        r#"],"path":{path},"rank_problems":{problems},"results":{results},"totals":{},"unfinished":{}}}"#,
        totals::to_json(&recording.totals()),
        recording.is_unfinished()
    )?;
    out.flush()
}

fn launch(launch: &Launch, names: &KernelNames) -> Value {
    let kernel = KernelInfo::from(launch);
    let args = arguments::of(launch).map(|args| {
        let args = args.into_iter().map(|Argument { kind, value, declared }| {
            let declared = declared.map(|(it, value)| json!({ "name": it.name(), "type": it.type_name(), "value": value.to_string() }));
            json!({ "type": kind, "value": value, "declared": declared })
        });
        args.collect::<Value>()
    });
    let globals = launch.globals().iter().map(|global| {
        json!({
            "name": global.name(),
            "image": global.image_index(),
            "addr": global.addr().map(|addr| addr.to_string()),
            "bytes": global.snapshot().before().len(),
        })
    });
    let openmp = launch.openmp();
    json!({
        "launch": launch.index(),
        "occurrence": launch.occurrence(),
        "path": launch.path().to_string_lossy(),
        "format": launch.format().to_string(),
        "kernel": launch.kernel_name(),
        "label": kernel.label(),
        "name": names.of(&kernel),
        "source_file": launch.source_file().ok().flatten(),
        "rank": launch.rank(),
        "captured": launch.is_captured(),
        "convention": launch.convention().to_string(),
        "recorded_on": launch.recorded_on(),
        "device_index": launch.device_index(),
        "geometry": geometry(launch),
        "attributes": launch.attributes().map(|it| json!({ "cooperative": it.is_cooperative(), "cluster": it.cluster().map(|it| [it.x, it.y, it.z]) })),
        "args": args,
        "includes_hidden_arg": launch.includes_hidden_arg(),
        "openmp": {
            "trip_count": openmp.trip_count(),
            "teams_limits": openmp.teams_limits().map(|limits| [*limits.start(), *limits.end()]),
            "threads_limits": openmp.threads_limits().map(|limits| [*limits.start(), *limits.end()]),
            "environment": openmp.environment().collect::<Value>(),
        },
        "images": launch.images().iter().map(image).collect::<Value>(),
        "globals": globals.collect::<Value>(),
        "regions": launch.regions().iter().map(region).collect::<Value>(),
        "memory_bytes": memory_size(launch),
        "has_output": launch.has_output(),
        "time_ns": launch.time().map(print::nanoseconds),
        "missing": launch.missing().iter().map(|it| remedy::with_flags(it, &[it.setting()])).collect::<Value>(),
        "notes": launch.notes(),
    })
}

fn geometry(launch: &Launch) -> Value {
    let sizes = |grid: Grid| [grid.teams(), grid.threads()].map(|size| [size.x, size.y, size.z]);
    match (launch.geometry(), launch.requested_grid().map(sizes)) {
        (Geometry::Grid(grid), _) => {
            let [teams, threads] = sizes(grid);
            json!({ "teams": teams, "threads": threads, "shared_memory": grid.shared_memory() })
        }
        (Geometry::Clauses { num_teams, thread_limit, .. }, None) => {
            json!({ "num_teams": num_teams, "thread_limit": thread_limit })
        }
        (Geometry::Clauses { num_teams, thread_limit, .. }, Some([teams, threads])) => {
            json!({ "num_teams": num_teams, "thread_limit": thread_limit, "teams": teams, "threads": threads })
        }
        (other, _) => other.to_string().into(),
    }
}

fn image(image: &Image) -> Value {
    let libraries = image
        .libraries()
        .map(|(path, content)| json!({ "path": path.to_string_lossy(), "bytes": content.len() }));
    json!({
        "kind": image.kind().ok().map(image_kind),
        "bytes": image.content().len(),
        "libraries": libraries.collect::<Value>(),
        "load_addr": image.load_addr().map(|addr| addr.to_string()),
        "data": image.data().iter().map(region).collect::<Value>(),
    })
}

fn image_kind(kind: ImageKind) -> &'static str {
    match kind {
        ImageKind::X86_64 => "x86_64",
        ImageKind::Aarch64 => "aarch64",
        ImageKind::Cuda => "cuda",
        ImageKind::AmdGpu => "amdgpu",
        ImageKind::Bitcode => "bitcode",
        _ => "unknown",
    }
}

fn region(region: &Region) -> Value {
    let allocations = region.allocations().iter().map(|allocation| {
        json!({
            "name": allocation.name(),
            "addr": allocation.addr().to_string(),
            "bytes": allocation.len(),
            "type": allocation.element_type().to_string(),
            "type_name": allocation.type_name(),
            "undefined_bytes": allocation.undefined().map(|it| it.end - it.start).sum::<u64>(),
        })
    });
    json!({
        "addr": region.addr().map(|addr| addr.to_string()),
        "bytes": region.len(),
        "allocations": allocations.collect::<Value>(),
    })
}
