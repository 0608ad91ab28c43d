//! The `device_traces` of a memory snapshot from PyTorch.

use std::io::Read;

use serde::Deserialize;

use super::importer::{Importer, Request};
use super::{read_all, text_of};
use crate::error::{Error, Result};
use crate::strategy::Trace;

/// What PyTorch's caching allocator aligns each block to.
const ALIGN: u64 = 512;

#[derive(Deserialize)]
#[serde(expecting = "an object with `device_traces`")]
struct Snapshot {
    device_traces: Vec<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    action: String,
    addr: Option<u64>,
    size: Option<u64>,
    stream: Option<u64>,
}

impl Trace {
    /// Reads what one device's tensors allocated and freed, from a snapshot that was saved like this:
    ///
    /// ```python
    /// torch.cuda.memory._record_memory_history()
    /// ...
    /// json.dump(torch.cuda.memory._snapshot(), open("snapshot.json", "w"))
    /// ```
    ///
    /// A block is free once the event `free_completed` says so. One that was allocated before the first
    /// event counts as live from the start if it is freed later, and is left out if not.
    ///
    /// # Errors
    /// If the file is not such a snapshot, has no events for `device`, or has some that contradict each other.
    pub fn read_pytorch(file: impl Read, device: usize) -> Result<Self> {
        let Snapshot { device_traces } = serde_json::from_str(&text_of(&read_all(file)?)).map_err(|error| {
            Error::invalid(format!("the trace is no memory snapshot in JSON ({error:.200}); write `torch.cuda.memory._snapshot()` with `json.dump`, not as a pickle"))
        })?;
        let entries = device_traces.get(device).filter(|it| !it.is_empty()).ok_or_else(|| {
            let others: Vec<_> = (0..device_traces.len()).filter(|&it| !device_traces[it].is_empty()).collect();
            Error::invalid(format!(
                "the snapshot has no events for device {device}, but for those in {others:?}; choose one, or call `torch.cuda.memory._record_memory_history()` first"
            ))
        })?;
        let mut importer = Importer::default();
        for (index, entry) in entries.iter().enumerate() {
            entry.import(&mut importer).map_err(|reason| {
                Error::invalid(format!("event {index} of device {device}: {reason}"))
            })?;
        }
        importer.finish()
    }
}

impl Entry {
    fn import(&self, importer: &mut Importer) -> Result<(), String> {
        let addr = || self.addr.map(u128::from).ok_or("it has no `addr`");
        let request = |size| Request { size, align: ALIGN, queue: self.stream.unwrap_or(0) };
        match self.action.as_str() {
            "alloc" => importer.allocate(addr()?, request(self.size.ok_or("it has no `size`")?)),
            "free_completed" | "free" => importer.free(addr()?, request(self.size.unwrap_or(0))),
            "free_requested" | "oom" | "snapshot" => Ok(()),
            // These are what PyTorch's own allocator made of the requests.
            segment if segment.starts_with("segment_") => Ok(()),
            other => Err(format!(
                "the action `{}` is unknown; if it neither allocates nor frees, remove such events",
                other.escape_debug()
            )),
        }
    }
}
