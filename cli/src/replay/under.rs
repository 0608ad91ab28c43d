//! `--under`

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};
use std::sync::Arc;

use signal_hook::consts::{SIGINT, SIGQUIT};

use super::Options;
use crate::{Failure, Status, interrupt, print};

pub(crate) fn run(options: &Options) -> Result<ExitCode, Failure> {
    let words = options.under.as_deref().and_then(shlex::split).unwrap_or_default();
    let Some((tool, args)) = words.split_first() else {
        return Err(Failure::Usage(
            "--under has no command, or a quote that is not closed; give one, such as 'gdb --args'"
                .to_owned(),
        ));
    };
    let recording = options.choice.open()?;
    let mut chosen = options.choice.launches(&recording);
    let (Some((_, launch)), None) = (chosen.next(), chosen.next()) else {
        return Err(Failure::Usage(
            "--under runs one launch, and several are chosen; choose one with --launch".to_owned(),
        ));
    };
    let mut launch = launch?;
    options.prepare(&mut launch, options.binding.read(options.image.as_deref())?.as_ref())?;
    let geometry = options.geometry(&launch)?;
    // The terminal sends these to the tool too, and a debugger goes on after them.
    for signal in [SIGINT, SIGQUIT].into_iter().filter(|&it| !interrupt::is_ignored(it)) {
        signal_hook::flag::register(signal, Arc::default()).ok();
    }
    let under_tool =
        options.isolation().under_tool(&launch).geometry(geometry).repetitions(options.repetitions);
    let status = under_tool.run(Command::new(tool).args(args))?;
    match status.signal() {
        Some(SIGINT) => interrupt::die_of(SIGINT),
        Some(_) => {
            print::diagnostic("error", format_args!("{tool} ended with {status}"));
            Ok(Status::Failed.into())
        }
        None => {
            Ok(status.code().and_then(|code| u8::try_from(code).ok()).unwrap_or(u8::MAX).into())
        }
    }
}
