//! Recording another build as an earlier recording was made: the same launches, and none of the results that it has.

use std::collections::{HashMap, HashSet};

use super::Capture;
use super::results::DEFAULT_BUDGET;
use crate::error::{Error, Result};
use crate::rebuild::kernel::lasting_name;
use crate::recording::results::Row;
use crate::recording::{KernelTotal, Recording};

/// What an earlier recording of one rank has.
pub(super) struct Guide {
    /// By their function, the kernels in the order of their first launches, each with its recorded occurrences, ascending.
    kernels: HashMap<String, Vec<(String, Vec<u64>)>>,
    /// The hashes of the results whose bytes it has.
    pub(super) results: HashSet<[u64; 2]>,
}

impl Guide {
    /// The occurrences to record of a kernel that is launched after the `earlier` ones, or `None` for a new one.
    ///
    /// The build's other kernels are not known yet, so those of a function go by the order of their first launches. A wrong
    /// guess only leaves launches without a counterpart.
    pub(super) fn occurrences<'a>(
        &self,
        symbol: &str,
        earlier: impl Iterator<Item = &'a str>,
    ) -> Option<Vec<u64>> {
        let function = lasting_name(symbol);
        let alike = self.kernels.get(&function)?;
        let by_order = || alike.get(earlier.filter(|it| lasting_name(it) == function).count());
        let (_, occurrences) = alike.iter().find(|(known, _)| known == symbol).or_else(by_order)?;
        Some(occurrences.clone())
    }
}

impl Capture {
    /// One that makes the choices of `recording`, which is that of one rank or process. Its own recording has only the bytes of
    /// those results that the other lacks, and is kept even if it has no launch.
    pub(crate) fn guided_by(recording: &Recording) -> Result<Self> {
        let totals = recording.stores().first().map(|(_, store)| store.totals());
        let (Some(totals @ [_, ..]), [(_, store)]) = (totals, &recording.stores()[..]) else {
            return Err(Error::invalid(format!(
                "{} does not say which launches its run had; give a finished recording that `record` has made, and that was not converted",
                recording.path().display()
            )));
        };
        let mut recorded = HashMap::<String, Vec<u64>>::new();
        for launch in recording.launches() {
            let launch = launch?;
            recorded
                .entry(launch.kernel_name().to_owned())
                .or_default()
                .extend(launch.occurrence());
        }
        let mut kernels = HashMap::<_, Vec<_>>::new();
        for symbol in totals.iter().map(KernelTotal::name) {
            let mut occurrences = recorded.get(symbol).cloned().unwrap_or_default();
            occurrences.sort_unstable();
            kernels.entry(lasting_name(symbol)).or_default().push((symbol.to_owned(), occurrences));
        }
        let rows = store.results()?.map(|it| it.rows).unwrap_or_default();
        let kept = rows.iter().filter(|it| it.bytes_at != Row::NOT_KEPT);
        let run = store.run();
        let has_all = run.and_then(|it| it.results.as_ref()).is_some_and(|it| it.has_all_content);
        Ok(Self {
            guide: Some(Guide { kernels, results: kept.map(|it| it.whole).collect() }),
            // The same results have to fit, though more may come before them.
            result_budget: if has_all { u64::MAX } else { 4 * DEFAULT_BUDGET },
            device: run.and_then(|it| it.device),
            ..Self::new()
        })
    }
}
