//! What has happened between a launch and the one before it.

use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::model::{AddrRange, DeviceAddr, encoding};
use crate::shared::protocol::MAX_HOST_ACCESSES;

/// The facts that show whether a launch follows another without a gap, and what the host did in between.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct History {
    /// Equal for the launches of one process in one run, or of one `Recorder`.
    #[serde(with = "encoding::hex")]
    pub(crate) process: u64,
    /// The system's number of the thread of a captured program that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) thread: Option<u32>,
    /// How many launches of any kernel the run had made before. It is `None` if some could not be counted.
    #[serde(with = "encoding::nullable")]
    pub(crate) launches_before: Option<u64>,
    /// What the host did to device memory since the launch before, in order. Unless that launch was recorded too, it is [`HostAccess::ANY`].
    pub(crate) accesses: Vec<HostAccess>,
    /// Whether some of the launch's allocations have been left out of this copy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_extract: bool,
}

/// One thing that the host did to the `length` bytes at `addr`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(crate) enum HostAccess {
    /// It allocated or filled them, or copied its own data there.
    Write { addr: DeviceAddr, length: u64 },
    /// It copied them to its own memory.
    Read { addr: DeviceAddr, length: u64 },
    /// It copied the device memory at `from` there.
    Copy { addr: DeviceAddr, length: u64, from: DeviceAddr },
    /// It may have read or written them at any time, without the recorder seeing that.
    Unseen { addr: DeviceAddr, length: u64 },
}

impl HostAccess {
    /// The host may have read or written any memory.
    pub(crate) const ANY: Self = Self::Unseen { addr: DeviceAddr::new(0), length: u64::MAX };

    /// The addresses that it is about, as far as there are such addresses.
    pub(crate) fn range(self) -> AddrRange {
        let (Self::Write { addr, length }
        | Self::Read { addr, length }
        | Self::Copy { addr, length, .. }
        | Self::Unseen { addr, length }) = self;
        AddrRange::new(addr, length.min(u64::MAX - addr.get())).unwrap_or_default()
    }
}

impl History {
    /// A value for [`process`](Self::process) that no other recording has.
    pub(crate) fn new_process() -> u64 {
        RandomState::new().hash_one((std::process::id(), SystemTime::now()))
    }
}

/// Keeps the [`History`] for a `Recorder`, which sees its own launches and allocations, and no copies.
#[derive(Debug)]
pub(crate) struct HistoryKeeper {
    process: u64,
    launches: u64,
    accesses: Vec<HostAccess>,
}

impl HistoryKeeper {
    pub(crate) fn new() -> Self {
        Self { process: History::new_process(), launches: 0, accesses: Vec::new() }
    }

    pub(crate) fn note_allocation(&mut self, range: AddrRange) {
        if self.accesses.len() < MAX_HOST_ACCESSES {
            self.accesses.push(HostAccess::Write { addr: range.start(), length: range.len() });
        }
    }

    /// Those so far, recorded or not.
    pub(crate) fn launches(&self) -> u64 {
        self.launches
    }

    /// Counts a launch that is not recorded.
    pub(crate) fn skip_launch(&mut self) {
        self.launches += 1;
        self.accesses.clear();
    }

    /// Counts a launch that is recorded, and returns its history.
    pub(crate) fn record_launch(&mut self) -> History {
        let mut accesses = mem::take(&mut self.accesses);
        accesses.push(HostAccess::ANY);
        let launches_before = Some(self.launches);
        self.launches += 1;
        History {
            process: self.process,
            thread: None,
            launches_before,
            accesses,
            is_extract: false,
        }
    }
}
