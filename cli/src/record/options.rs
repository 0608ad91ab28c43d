//! The flags of `offload-rr record`.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::BoolishValueParser;
use offload_rr::Rank;

use super::program::Program;
use crate::kernel_name::Pattern;
use crate::{Failure, parse};

const CHOOSING: &str = "Choosing launches";

#[derive(Debug, Args)]
pub(crate) struct Options {
    /// The recording's directory, which is new or empty [default: $LIBOMPTARGET_RECORD_DIR]
    #[arg(short, long, value_name = "DIR")]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    pub(super) output: Option<PathBuf>,
    /// Do not record a launch for which the device holds more than this, such as 4G
    #[arg(long, value_name = "SIZE", value_parser = offload_rr::parse_size)]
    pub(super) memory_size: Option<u64>,
    /// Stop recording before the disk has less than this free, such as 20G [default: a tenth of it]
    #[arg(long, value_name = "SIZE", value_parser = offload_rr::parse_size)]
    pub(super) keep_free: Option<u64>,
    /// Whether to save each launch's result, which verifying needs [default: on]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub(super) save_output: Option<bool>,
    /// Keep all that an OpenMP program copies back, for `diff` [default: 64M of it, and hashes of the rest]
    #[arg(long)]
    pub(super) results: bool,
    /// Serve memory on NVIDIA's GPUs from a fixed range [default: for OpenMP, if a replay needs that]
    #[arg(long, value_name = "on|off", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub(super) fixed_addresses: Option<bool>,
    /// Wait for the disk at each step, so that the recording survives a power cut
    #[arg(long)]
    pub(super) durable: bool,
    /// Give up a launch if it and other work wait this long for each other; 0 for never [default: 10, and 0.1 while a kernel runs]
    #[arg(long, value_name = "SECONDS", value_parser = parse::seconds)]
    pub(super) patience: Option<Duration>,
    /// Print the summary as one line of JSON, the last on standard error
    #[arg(long)]
    pub(super) json: bool,

    /// Record only the kernel with this name, and those whose name or symbol contains a match; may be repeated
    #[arg(long, value_name = "REGEX", value_parser = Pattern::parse, help_heading = CHOOSING)]
    pub(super) kernel: Vec<Pattern>,
    /// Leave out the first N launches of each kernel, or of those that match; may be repeated
    #[arg(long, value_name = "[REGEX=]N", default_value = "0", value_parser = |text: &str| Rule::parse(text, skip), help_heading = CHOOSING)]
    pub(super) skip: Vec<Rule>,
    /// Record this many launches of each kernel, or of those that match; may be repeated [default: the first two, one for each power of eight, and the first of each configuration]
    #[arg(long, value_name = "[REGEX=]N|all", value_parser = |text: &str| Rule::parse(text, limit), help_heading = CHOOSING)]
    pub(super) limit: Vec<Rule>,
    /// Record one in N launches of each kernel, or of those that match, up to --limit; may be repeated
    #[arg(long, value_name = "[REGEX=]N", value_parser = |text: &str| Rule::parse(text, every), help_heading = CHOOSING)]
    pub(super) every: Vec<Rule>,
    /// Without --limit or --every, record at most this many configurations of each kernel [default: 8, and those of the samples]
    #[arg(long, value_name = "N|all", value_parser = configurations, help_heading = CHOOSING)]
    pub(super) configurations: Option<u64>,
    /// Record only on the device with this OpenMP number [default: all]
    #[arg(long, value_name = "N", help_heading = CHOOSING)]
    pub(super) device_id: Option<u32>,
    /// Under mpirun, srun, flux or torchrun, record only these ranks, such as 0,4-7 [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = parse::range::<u32>, help_heading = CHOOSING)]
    pub(super) ranks: Vec<RangeInclusive<u32>>,

    #[command(flatten)]
    pub(super) program: Program,
}

impl Options {
    /// Whether this process records. Outside a job it is the only one, rank 0.
    pub(super) fn is_chosen(&self, rank: Option<Rank>) -> Result<bool, Failure> {
        let (index, count) = rank.map_or((0, Some(1)), |rank| (rank.index(), rank.count()));
        let highest = self.ranks.iter().map(|ranks| *ranks.end()).max();
        if let Some((highest, count)) =
            highest.zip(count).filter(|(highest, count)| highest >= count)
        {
            return Err(Failure::Usage(format!(
                "--ranks names rank {highest}, and the job has {count}, counted from 0; choose among those, and put mpirun before offload-rr"
            )));
        }
        Ok(self.ranks.is_empty() || self.ranks.iter().any(|ranks| ranks.contains(&index)))
    }
}

/// A number of launches, for all kernels or for some.
#[derive(Clone, Debug)]
pub(super) struct Rule {
    pub(super) kernels: Option<Pattern>,
    pub(super) launches: u64,
}

impl Rule {
    fn parse(text: &str, number: fn(&str) -> Result<u64, &'static str>) -> Result<Self, String> {
        let (pattern, launches) =
            text.rsplit_once('=').map_or((None, text), |(pattern, rest)| (Some(pattern), rest));
        let kernels = pattern.map(Pattern::parse).transpose().map_err(|error| error.to_string())?;
        Ok(Self { kernels, launches: number(launches)? })
    }
}

fn skip(text: &str) -> Result<u64, &'static str> {
    text.parse().map_err(|_| "give a number of launches")
}

fn limit(text: &str) -> Result<u64, &'static str> {
    let limit = if text.eq_ignore_ascii_case("all") { Some(u64::MAX) } else { text.parse().ok() };
    limit.filter(|&limit| limit > 0).ok_or("give a number of launches from 1, or `all`")
}

fn every(text: &str) -> Result<u64, &'static str> {
    text.parse().ok().filter(|&period| period > 0).ok_or("give a number of launches from 1")
}

fn configurations(text: &str) -> Result<u64, &'static str> {
    limit(text).map_err(|_| "give a number of configurations from 1, or `all`")
}
