//! What each kernel came to over a program's whole run.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Files, Recording};
use crate::image::SourceLine;

/// All launches of one kernel, recorded or not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelTotal {
    pub(crate) kernel: String,
    /// Tells apart the kernels that share a symbol, in the ranks of one job.
    pub(crate) program: String,
    pub(crate) source_file: Option<String>,
    /// Where the outermost lambda among its parameters is written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lambda: Option<SourceLine>,
    pub(crate) launches: u64,
    pub(crate) timed: u64,
    pub(crate) time_ns: u64,
    /// Whether the run had no launch that was not counted, and the recorder has slowed none that was timed.
    #[serde(default)]
    pub(crate) is_comparable: bool,
    /// Whether several threads or processes have launched it, so that the order of its launches may vary.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_threaded: bool,
    #[serde(skip)]
    pub(crate) share: Option<f64>,
}

impl KernelTotal {
    /// The kernel's symbol.
    pub fn name(&self) -> &str {
        &self.kernel
    }

    /// That of an OpenMP kernel that was built with `-g`. [`TargetRegion`](crate::TargetRegion) has the line.
    pub fn source_file(&self) -> Option<&str> {
        self.source_file.as_deref()
    }

    /// How often it ran on a device.
    pub fn launches(&self) -> u64 {
        self.launches
    }

    /// How many of those were timed. Unless that is all, the [time](Self::time) is an estimate.
    pub fn timed(&self) -> u64 {
        self.timed
    }

    /// The time of all launches together, if any was timed.
    pub fn time(&self) -> Option<Duration> {
        (self.timed > 0).then(|| Duration::from_nanos(self.time_ns))
    }

    /// Its part of the time of all kernels, from 0 to 1, in the totals of a [recording](Recording::totals) or of a run.
    ///
    /// There is none unless every launch of every kernel was timed, undisturbed by the recorder.
    pub fn share(&self) -> Option<f64> {
        self.share
    }

    /// Adds up those of each kernel, and puts the one with the most time first.
    pub(crate) fn rank<'a>(totals: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let (mut sums, mut places) = (Vec::<Self>::new(), HashMap::new());
        for total in totals.into_iter().filter(|it| it.launches > 0) {
            let place = *places.entry((&total.kernel, &total.program)).or_insert_with(|| {
                sums.push(Self { launches: 0, timed: 0, time_ns: 0, ..total.clone() });
                sums.len() - 1
            });
            let sum = &mut sums[place];
            sum.launches = sum.launches.saturating_add(total.launches);
            sum.timed = sum.timed.saturating_add(total.timed);
            sum.time_ns = sum.time_ns.saturating_add(total.time_ns);
            sum.is_comparable &= total.is_comparable;
            sum.is_threaded |= total.is_threaded;
        }
        if sums.iter().all(|it| it.is_comparable && it.timed == it.launches) {
            let all =
                sums.iter().filter_map(Self::time).fold(Duration::ZERO, Duration::saturating_add);
            for sum in &mut sums {
                sum.share =
                    sum.time().map(|time| time.div_duration_f64(all)).filter(|it| it.is_finite());
            }
        }
        sums.sort_by_key(|it| Reverse((it.time_ns, it.launches)));
        sums
    }
}

impl Recording {
    /// Each kernel of the captured program, over all recorded ranks, the one with the most time first. Other
    /// recordings have none, and neither has one that is unfinished, converted, or from release 0.1.
    pub fn totals(&self) -> Vec<KernelTotal> {
        match &self.source {
            Files::Native(reader) => KernelTotal::rank(reader.totals()),
            Files::Ranks(stores) => {
                KernelTotal::rank(stores.iter().flat_map(|(.., reader)| reader.totals()))
            }
            Files::Llvm(_) => Vec::new(),
        }
    }
}
