//! A recording for people to read.

use std::fmt::Display;

use offload_rr::names::{KernelInfo, KernelNames};
use offload_rr::{Allocation, DeviceAddr, Image, Launch, Missing, Recording, Region};

use super::memory_size;
use crate::print::{self, printable};
use crate::{Failure, arguments, choice, remedy, totals};

pub(super) fn heading(recording: &Recording) -> Result<(), Failure> {
    let count = print::count(recording.len() as u64, "launch", "launches");
    let state = if recording.is_unfinished() {
        " (unfinished: the recorder died or is still running)"
    } else {
        ""
    };
    let job = recording.job()?.map(|job| {
        let ranks =
            job.rank_count().map(|it| format!(" of {}", print::count(it.into(), "rank", "ranks")));
        let run = job.run().map(|it| format!(", run {it:#x}"));
        format!(" from a job{}{}", ranks.unwrap_or_default(), run.unwrap_or_default())
    });
    let job = job.unwrap_or_default();
    print::result(format_args!("{}: {count}{job}{state}", choice::shown_path(recording).display()))
}

pub(super) fn overview(
    launches: impl Iterator<Item = (usize, offload_rr::Result<Launch>)>,
    names: &KernelNames,
) -> Result<(), Failure> {
    let rows = launches.map(|(index, launch)| match launch {
        Ok(launch) => [
            launch
                .rank()
                .map_or_else(|| index.to_string(), |rank| format!("{index} (rank {rank})")),
            names.of(&KernelInfo::from(&launch)),
            launch.format().to_string(),
            print::geometry(&launch),
            print::size(memory_size(&launch)),
            or_dash(launch.time().map(|time| format!("{time:.1?}"))),
            state(&launch),
        ],
        Err(_) => [&index.to_string(), "-", "-", "-", "-", "-", "unreadable"].map(str::to_owned),
    });
    print::table(["LAUNCH", "KERNEL", "FORMAT", "GEOMETRY", "MEMORY", "TIME", "STATE"], rows)
}

pub(super) fn whole_run(recording: &Recording) -> Result<(), Failure> {
    match &recording.totals()[..] {
        [] => Ok(()),
        all => print::result(format_args!("\nthe whole run:\n{}", totals::table(all))),
    }
}

pub(super) fn details(launch: &Launch, names: &KernelNames) -> Result<(), Failure> {
    print::result(format_args!("\nlaunch {}: {}", launch.index(), names.of(&launch.into())))?;
    for (label, text) in facts(launch)? {
        print::result(format_args!("  {label:<12}{}", printable(&text)))?;
    }

    let mut rows = Vec::new();
    for region in launch.regions() {
        if region.allocations().is_empty() {
            rows.push(row("memory", None, region.addr(), region.len(), None));
        }
        rows.extend(region.allocations().iter().map(|allocation| {
            row(
                "allocation",
                allocation.name(),
                Some(allocation.addr()),
                allocation.len(),
                Some(describe_type(allocation)),
            )
        }));
    }
    rows.extend(launch.globals().iter().map(|global| {
        row("global", Some(global.name()), global.addr(), global.snapshot().before().len(), None)
    }));
    let unnamed: u64 = launch.images().iter().flat_map(Image::data).map(Region::len).sum();
    rows.extend((unnamed > 0).then(|| row("static data", None, None, unnamed, None)));
    if rows.is_empty() {
        return Ok(());
    }
    print::result("")?;
    print::table(["KIND", "NAME", "ADDRESS", "BYTES", "TYPE"], rows)
}

fn facts(launch: &Launch) -> Result<Vec<(&'static str, String)>, Failure> {
    let mut facts = vec![
        ("symbol", print::sentence(launch.kernel_name())),
        ("format", launch.format().to_string()),
        ("convention", launch.convention().to_string()),
        ("geometry", print::geometry(launch)),
    ];
    facts.extend(launch.attributes().map(|it| ("attributes", it.to_string())));
    facts.extend(launch.occurrence().map(|count| ("occurrence", count.to_string())));
    facts.extend(launch.rank().map(|rank| ("rank", rank.to_string())));
    facts.extend(launch.recorded_on().map(|name| ("recorded on", name.to_owned())));
    facts.extend(launch.source_file().ok().flatten().map(|file| ("source", file)));
    if let Some(args) = arguments::of(launch) {
        let list: Vec<String> = args.iter().map(ToString::to_string).collect();
        let hidden = if launch.includes_hidden_arg() { " (the hidden one included)" } else { "" };
        facts.push((
            "arguments",
            if list.is_empty() { "none".to_owned() } else { list.join(", ") + hidden },
        ));
    }
    for image in launch.images() {
        facts.push(("image", format!("{}, {}", image.kind()?, print::size(image.content().len()))));
        facts.extend(image.libraries().map(|(path, content)| {
            ("library", format!("{}, {}", path.display(), print::size(content.len())))
        }));
    }
    let openmp = launch.openmp();
    facts.extend(openmp.trip_count().map(|count| ("trip count", count.to_string())));
    for (what, limits) in [("teams", openmp.teams_limits()), ("threads", openmp.threads_limits())] {
        facts
            .extend(limits.map(|limits| {
                ("limits", format!("{} to {} {what}", limits.start(), limits.end()))
            }));
    }
    facts.extend(openmp.environment().map(|(name, value)| ("setting", format!("{name}={value}"))));
    facts.extend(launch.time().map(|time| ("time", format!("{time:.1?}"))));
    facts
        .push(("output", if launch.has_output() { "recorded" } else { "not recorded" }.to_owned()));
    facts.extend(
        launch
            .missing()
            .iter()
            .map(|missing| ("incomplete", remedy::with_flags(missing, &[missing.setting()]))),
    );
    facts.extend(launch.notes().iter().map(|note| ("note", note.clone())));
    Ok(facts)
}

fn state(launch: &Launch) -> String {
    let flags = launch.missing().iter().map(|missing| match missing {
        Missing::Image { .. } => "--image",
        Missing::Base => "--base",
        Missing::Args { .. } => "--args",
        _ => "more",
    });
    match flags.collect::<Vec<_>>().join(" ") {
        flags if !flags.is_empty() => format!("needs {flags}"),
        _ if launch.has_output() => "complete".to_owned(),
        _ => "no output".to_owned(),
    }
}

fn describe_type(allocation: &Allocation) -> String {
    let name = allocation
        .type_name()
        .map_or_else(|| allocation.element_type().to_string(), |it| print::name(&it));
    match allocation.undefined().map(|it| it.end - it.start).sum::<u64>() {
        0 => name,
        all if all == allocation.len() => format!("{name}, undefined"),
        some => format!("{name}, {some} bytes undefined"),
    }
}

fn row(
    what: &str,
    name: Option<&str>,
    addr: Option<DeviceAddr>,
    bytes: u64,
    element_type: Option<String>,
) -> [String; 5] {
    [
        what.to_owned(),
        or_dash(name.map(print::name)),
        or_dash(addr),
        bytes.to_string(),
        or_dash(element_type),
    ]
}

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
