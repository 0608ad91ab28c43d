//! The report that LLVM 23 can write when a recording ends.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::output::NewFile;
use crate::recording::native;

/// Where the report goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Report {
    StandardOutput,
    /// In the recording's directory.
    File(String),
}

/// A recorded launch.
#[derive(Debug)]
pub(crate) struct ReportRow {
    pub(crate) launch: usize,
    pub(crate) kernel: String,
    pub(crate) time: Duration,
}

impl Report {
    /// `occurrences` tells how often a kernel was launched, recorded or not.
    pub(crate) fn write(
        &self,
        recording: &Path,
        rows: &[ReportRow],
        occurrences: impl Fn(&str) -> u64,
    ) -> Result<()> {
        let mut text = format!(
            "=== Kernel Record Report ===\nDirectory: {}\nTotal Instances: {}\n\
             JSON Filename, Kernel Name, Time (ns), Occurrences:\n",
            recording.display(),
            rows.len()
        );
        for ReportRow { launch, kernel, time } in rows {
            let file = native::input_name(*launch);
            // Writing to a string cannot fail.
            writeln!(
                text,
                "{}, {kernel}, {}, {}",
                file.display(),
                time.as_nanos(),
                occurrences(kernel)
            )
            .ok();
        }
        text.push_str("=== End Kernel Record Report ===\n");
        match self {
            Self::StandardOutput => io::stdout()
                .write_all(text.as_bytes())
                .map_err(Error::io("write the report to", "standard output".as_ref())),
            Self::File(name) => {
                let path = recording.join(name);
                NewFile::write(&path, text.as_bytes()).map_err(Error::io("write", &path))
            }
        }
    }
}
