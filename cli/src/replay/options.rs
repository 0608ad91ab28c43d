//! The flags of `offload-rr replay`.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use offload_rr::DeviceAddr;
use regex::Regex;

use crate::parse;

const SUPPLEMENTS: &str = "What some of LLVM's files lack";
const GEOMETRY: &str = "Geometry";

#[derive(Debug, Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent flags")]
pub(crate) struct Options {
    /// A native recording, one of LLVM's .json descriptors, or a directory of LLVM's files
    pub(super) path: PathBuf,
    /// Replay only this launch. Launches count from 0
    #[arg(long, value_name = "N")]
    pub(super) launch: Option<usize>,
    /// Replay only the kernels whose symbol or FUNCTION:LINE contains a match
    #[arg(long, value_name = "REGEX")]
    pub(super) kernel: Option<Regex>,
    /// The device to run on: host, offload:N, cuda:N or hip:N [default: as the image calls for]
    #[arg(long, value_name = "NAME")]
    pub(super) device: Option<String>,
    /// Run on this device of the kind that the image calls for [default: the recorded one]
    #[arg(long, value_name = "N", conflicts_with = "device")]
    pub(super) device_id: Option<u32>,
    /// Compare memory and globals with the recorded result, after each repetition
    #[arg(long)]
    pub(super) verify: bool,
    /// Whether memory may be put at other addresses, with the pointers to it moved
    #[arg(long, value_enum, default_value_t, value_name = "WHEN")]
    pub(super) relocate: Relocate,
    /// Write the result of the last repetition to a file in the working directory
    #[arg(long)]
    pub(super) save_output: bool,
    /// Restore and run each launch this many times
    #[arg(long, value_name = "N", default_value = "1")]
    pub(super) repetitions: NonZeroU32,
    /// Kill a kernel that runs longer than this; 0 for no limit
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = parse::seconds)]
    pub(super) timeout: Duration,
    /// Print one JSON object per line, for each launch
    #[arg(long)]
    pub(super) json: bool,

    /// The number of teams along x; 0 for the recorded one
    #[arg(long, value_name = "N", help_heading = GEOMETRY)]
    pub(super) num_teams: Option<u32>,
    /// The number of threads along x; 0 for the recorded one
    #[arg(long, value_name = "N", help_heading = GEOMETRY)]
    pub(super) num_threads: Option<u32>,
    /// Allow numbers outside the limits that the program stated
    #[arg(long, help_heading = GEOMETRY)]
    pub(super) ignore_limits: bool,

    /// The device image; it also replaces a recorded one
    #[arg(long, value_name = "FILE", help_heading = SUPPLEMENTS)]
    pub(super) image: Option<PathBuf>,
    /// The address that the memory had when it was recorded
    #[arg(long, value_name = "ADDR", value_parser = parse::address, allow_negative_numbers = true, help_heading = SUPPLEMENTS)]
    pub(super) base: Option<DeviceAddr>,
    /// All arguments, the hidden one included, in decimal or hex; they also replace recorded ones
    #[arg(long, value_name = "V,V,...", allow_hyphen_values = true, help_heading = SUPPLEMENTS)]
    pub(super) args: Option<String>,
}

impl Options {
    /// Whether the kernel runs with its recorded code, arguments and geometry.
    pub(super) fn is_as_recorded(&self) -> bool {
        self.image.is_none()
            && self.args.is_none()
            && [self.num_teams, self.num_threads].iter().all(|size| size.unwrap_or(0) == 0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum Relocate {
    /// Fail if the recorded addresses cannot be had
    Never,
    /// Relocate then, with a warning
    #[default]
    Auto,
    /// Relocate even if they can
    Always,
}
