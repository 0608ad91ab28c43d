//! `offload-rr trace`

mod figures;
mod notes;
mod source;

use std::path::PathBuf;

use clap::Args;
use offload_rr::strategy::{Step, Trace};
use serde_json::{Map, Value, json};

use crate::{Failure, Status, print};
use figures::Figures;
use source::Source;

const SMALL_PAGE: u64 = 4 << 10;
const LARGE_PAGE: u64 = 2 << 20;

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// A native recording, a tar archive of one, a CSV file, or a memory snapshot of PyTorch as a pickle or JSON
    path: PathBuf,
    /// The device of a PyTorch snapshot, such as 1 or cuda:1 [default: the only one with allocations]
    #[arg(long, value_name = "N", value_parser = device_index)]
    device: Option<usize>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn device_index(text: &str) -> Result<usize, &'static str> {
    let digits = text.strip_prefix("cuda:").unwrap_or(text);
    digits.parse().map_err(|_| "write the device's index, such as 1 or cuda:1")
}

pub(crate) fn run(options: &Options) -> Result<Status, Failure> {
    let (source, trace) = source::read(&options.path, options.device)?;
    let figures = figures::of_shipped_strategies(&trace)?;
    let report = Report { source, trace, figures };
    if options.json {
        print::json(&report.to_json(options))?;
    } else {
        report.print()?;
    }
    Ok(Status::Success)
}

struct Report {
    source: Source,
    trace: Trace,
    figures: [Figures; 3],
}

impl Report {
    /// It is the same under each strategy.
    fn peak_live(&self) -> u64 {
        self.figures[0].usage.peak_live()
    }

    /// Those of allocations, frees and launches.
    fn counts(&self) -> [u64; 3] {
        let count =
            |is_kind: fn(&&Step) -> bool| self.trace.steps().iter().filter(is_kind).count() as u64;
        [
            count(|step| matches!(step, Step::Allocate { .. })),
            count(|step| matches!(step, Step::Free(_))),
            count(|step| matches!(step, Step::Launch)),
        ]
    }

    fn print(&self) -> Result<(), Failure> {
        let [allocations, frees, launches] = self.counts();
        print::result(format_args!(
            "{}: {}, {} and {}, on {}\npeak of live memory: {} ({} bytes)\n\n",
            self.source,
            print::count(allocations, "allocation", "allocations"),
            print::count(frees, "free", "frees"),
            print::count(launches, "launch", "launches"),
            print::count(self.trace.queue_count() as u64, "queue", "queues"),
            print::size(self.peak_live()),
            self.peak_live(),
        ))?;
        print::table(
            [
                "STRATEGY",
                "SAFE CAPACITY",
                "IN BYTES",
                "FRAGMENTATION",
                "4 KiB PAGES",
                "2 MiB PAGES",
            ],
            self.figures.iter().map(to_row),
        )?;
        for note in notes::on(self.source, &self.trace, self.peak_live()) {
            print::diagnostic("note", note);
        }
        Ok(())
    }

    fn to_json(&self, options: &Options) -> Value {
        let [allocations, frees, launches] = self.counts();
        let skipped =
            self.trace.skipped_actions().map(|(action, count)| (action.to_owned(), count.into()));
        let (source, device) = match self.source {
            Source::Recording { .. } => ("recording", None),
            Source::Csv => ("csv", None),
            Source::Pytorch { device } => ("pytorch", Some(device)),
        };
        json!({
            "path": options.path.to_string_lossy(),
            "source": source,
            "device": device,
            "allocations": allocations,
            "frees": frees,
            "launches": launches,
            "queues": self.trace.queue_count(),
            "peak_live": self.peak_live(),
            "strategies": self.figures.iter().map(to_json).collect::<Value>(),
            "earlier_blocks": self.trace.earlier_blocks(),
            "unmatched_frees": self.trace.unmatched_frees(),
            "unexplained_blocks": self.trace.unexplained_blocks(),
            "skipped_actions": skipped.collect::<Map<_, _>>(),
            "notes": notes::on(self.source, &self.trace, self.peak_live()),
        })
    }
}

fn to_row(Figures { name, safe_capacity, usage }: &Figures) -> [String; 6] {
    [
        (*name).to_owned(),
        print::size(*safe_capacity),
        safe_capacity.to_string(),
        format!("{:.1}%", 100.0 * usage.fragmentation()),
        usage.pages_touched(SMALL_PAGE).to_string(),
        usage.pages_touched(LARGE_PAGE).to_string(),
    ]
}

fn to_json(Figures { name, safe_capacity, usage }: &Figures) -> Value {
    json!({
        "name": name,
        "safe_capacity": safe_capacity,
        "peak_use": usage.peak_use(),
        "fragmentation": usage.fragmentation(),
        "pages_of_4_kib": usage.pages_touched(SMALL_PAGE),
        "pages_of_2_mib": usage.pages_touched(LARGE_PAGE),
        "snapshot_size": usage.snapshot_size(),
    })
}
