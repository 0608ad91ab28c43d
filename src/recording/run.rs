//! What a recording knows of a whole run, beyond its recorded launches.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::native::{Reader, StoredResults};
use super::{Files, Recording};
use crate::model::encoding;

/// That of one process with its children, or of one `Recorder`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Run {
    /// All launches, recorded or not. It is `None` if some could not be counted.
    #[serde(with = "encoding::nullable")]
    pub(crate) launches: Option<u64>,
    /// How a captured program ended, as `wait` tells.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) status: Option<i32>,
    /// The one device whose launches were chosen, if not those of all were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) device: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) copy_time_ns: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) results: Option<StoredResults>,
}

impl Run {
    pub(crate) fn exit_status(&self) -> Option<ExitStatus> {
        self.status.map(ExitStatus::from_raw)
    }
}

impl Recording {
    /// The time that the captured program's copies to and from its devices took, over all recorded ranks. Only a finished recording
    /// of an OpenMP program has it, and none of an earlier release.
    pub fn time_in_copies(&self) -> Option<Duration> {
        let times = self.stores().into_iter().map(|(_, store)| store.run()?.copy_time_ns);
        let sum = times.reduce(|sum, time| Some(sum?.saturating_add(time?)));
        sum?.map(Duration::from_nanos)
    }

    /// That rank of a job as a recording of its own, if it has a store.
    #[cfg(feature = "capture")]
    pub(crate) fn of_rank(&self, rank: u32) -> Option<Self> {
        let (_, store) = self.stores().into_iter().find(|(other, _)| *other == Some(rank))?;
        Some(Self {
            path: store.path().to_owned(),
            source: Files::Native(store.clone()),
            archive: self.archive.clone(),
        })
    }

    /// Each native store, with its rank if it is one of a job's.
    pub(crate) fn stores(&self) -> Vec<(Option<u32>, &Reader)> {
        match &self.source {
            Files::Native(reader) => vec![(None, reader)],
            Files::Ranks(stores) => stores.iter().map(|(rank, _, it)| (Some(*rank), it)).collect(),
            Files::Llvm(_) => Vec::new(),
        }
    }
}
