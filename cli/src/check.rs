//! `offload-rr check`

use std::path::PathBuf;

use clap::Args;
use offload_rr::names::KernelInfo;
use offload_rr::{Checker, Finding, Severity};
use serde_json::{Value, json};

use crate::choice::{Binding, Choice, SUPPLEMENTS};
use crate::progress::Progress;
use crate::ranks::{self, Subject};
use crate::{Failure, Status, print, remedy};

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// The device to check for: host, offload:N, cuda:N or hip:N [default: as the image calls for]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Print one JSON object per line, for each launch
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    choice: Choice,
    /// The device image
    #[arg(long, value_name = "FILE", help_heading = SUPPLEMENTS)]
    image: Option<PathBuf>,
    #[command(flatten)]
    binding: Binding,
}

struct Kernel {
    symbol: String,
    name: String,
}

pub(crate) fn run(options: &Options) -> Result<Status, Failure> {
    let recording = options.choice.open()?;
    let image = options.binding.read(options.image.as_deref())?;
    let (mut status, progress) =
        (Status::Success, Progress::new("checking", options.choice.most_launches(&recording)));
    let mut checker = options.device.as_deref().map_or_else(Checker::new, Checker::on);
    let names = options.choice.names(&recording);
    let (mut launches, mut remarked) = (0, 0);
    for (index, launch) in options.choice.launches(&recording) {
        let (kernel, findings) = match launch {
            Ok(mut launch) => {
                options.choice.supplement(&mut launch, image.as_ref())?;
                let findings = checker.check(&launch);
                let name = names.of(&KernelInfo::from(&launch));
                (Some(Kernel { symbol: launch.kernel_name().to_owned(), name }), findings)
            }
            Err(error) => (None, vec![error.into()]),
        };
        progress.suspend(|| report(options.json, Some(index), kernel.as_ref(), &findings))?;
        progress.set(index + 1);
        status = status.max(status_of(&findings));
        launches += 1;
        remarked += u64::from(findings.iter().any(is_remark));
    }
    drop(progress);
    // That reads every launch's description, which a choice of one is meant to avoid.
    let is_whole = options.choice.most_launches(&recording) == recording.len();
    let findings = if is_whole {
        recording.check()
    } else {
        ranks::check(&recording, Subject::Launches)?;
        Vec::new()
    };
    if !findings.is_empty() {
        report(options.json, None, None, &findings)?;
        status = status.max(status_of(&findings));
    }
    if remarked > 0 && !options.json {
        print::result(format_args!(
            "not checked: whether kernels follow the host's pointers that the data of {remarked} of {} holds; \
             `offload-rr replay --verify` tells",
            print::count(launches, "launch", "launches")
        ))?;
    }
    Ok(status)
}

fn is_remark(finding: &Finding) -> bool {
    finding.severity() == Severity::Remark
}

fn status_of(findings: &[Finding]) -> Status {
    meaning(findings.iter().map(Finding::severity).max()).2
}

/// The verdict for a launch whose worst finding is this, in JSON and in words, and its status.
fn meaning(severity: Option<Severity>) -> (&'static str, &'static str, Status) {
    match severity {
        None | Some(Severity::Remark) => ("ok", "whole, and will replay here", Status::Success),
        Some(Severity::Doubt) => ("doubtful", "whole, but in doubt", Status::Success),
        Some(Severity::Unavailable) => {
            ("unavailable", "whole, but will not replay here", Status::Failed)
        }
        Some(Severity::Incomplete) => ("incomplete", "incomplete", Status::BadInput),
        Some(_) => ("damaged", "damaged", Status::BadInput),
    }
}

fn report(
    as_json: bool,
    index: Option<usize>,
    kernel: Option<&Kernel>,
    findings: &[Finding],
) -> Result<(), Failure> {
    let (verdict, in_words, _) = meaning(findings.iter().map(Finding::severity).max());
    let (remarks, findings): (Vec<_>, Vec<_>) = findings.iter().partition(|it| is_remark(it));
    if as_json {
        let remarks: Vec<String> = remarks.iter().map(ToString::to_string).collect();
        let findings = findings.iter().map(
            |it| json!({ "severity": meaning(Some(it.severity())).0, "message": remedy::with_flags(it, it.settings()) }),
        );
        return print::json(
            &json!({ "launch": index, "kernel": kernel.map(|it| &it.symbol), "name": kernel.map(|it| &it.name), "verdict": verdict, "findings": findings.collect::<Value>(), "remarks": remarks }),
        );
    }
    let label = kernel.map(|kernel| format!(" {}", kernel.name)).unwrap_or_default();
    let subject =
        index.map_or_else(|| "the recording".to_owned(), |index| format!("launch {index}{label}"));
    print::result(format_args!("{subject}: {in_words}"))?;
    findings.iter().try_for_each(|finding| {
        print::result(format_args!(
            "  {}",
            print::sentence(&remedy::with_flags(finding, finding.settings()))
        ))
    })
}
