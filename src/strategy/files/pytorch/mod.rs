//! The memory snapshots of PyTorch.

mod history;
mod schema;

use std::collections::BTreeSet;
use std::fmt;
use std::io::Read;

use schema::{Action, Block, Entry, File, Segment};

use super::{pickle, read_all, text_of};
use crate::error::{Error, Result};
use crate::strategy::Trace;

/// A memory snapshot of PyTorch, which has a [`Trace`] for each device. It is saved like this:
///
/// ```python
/// torch.cuda.memory._record_memory_history()
/// ...
/// torch.cuda.memory._dump_snapshot("snapshot.pickle")
/// ```
///
/// ```no_run
/// use offload_rr::strategy::{FreeList, PytorchSnapshot};
///
/// let snapshot = PytorchSnapshot::read(std::fs::File::open("snapshot.pickle")?)?;
/// for device in snapshot.devices() {
///     println!("{device}: {}", snapshot.trace(device)?.run(FreeList::new(), 1 << 40)?);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct PytorchSnapshot {
    segments: Vec<Segment>,
    device_traces: Vec<Vec<Entry>>,
}

impl PytorchSnapshot {
    /// Reads a pickle of protocol 2 to 5, or the same data as JSON. Nothing in a pickle is run.
    ///
    /// # Errors
    /// If the file is not such a snapshot, or is a pickle that holds more than plain data.
    pub fn read(file: impl Read) -> Result<Self> {
        let bytes = read_all(file)?;
        let (form, parsed) = if pickle::is_pickle(&bytes) {
            ("the pickle is", pickle::read(&bytes))
        } else {
            let parsed = serde_json::from_str(&text_of(&bytes));
            (
                "the trace is no pickle of protocol 2 or later, and as JSON it is",
                parsed.map_err(|error| error.to_string()),
            )
        };
        let File(contents) = parsed.map_err(|reason| {
            Error::invalid(format!(
                "{form} no memory snapshot of PyTorch ({reason:.200}); save one with `torch.cuda.memory._dump_snapshot`"
            ))
        })?;
        Ok(Self {
            segments: contents.segments.unwrap_or_default(),
            device_traces: contents.device_traces.unwrap_or_default(),
        })
    }

    /// Whether a file that starts with these bytes is a pickle or JSON, and so for [`read`](Self::read) rather than for [`Trace::read_csv`].
    pub fn could_start_with(start: &[u8]) -> bool {
        let text = text_of(start);
        let mut marks = text.chars().filter(|it| !it.is_whitespace());
        let is_json = matches!(
            (marks.next(), marks.next()),
            (Some('{'), Some('"' | '}')) | (Some('['), Some('{' | ']'))
        );
        pickle::is_pickle(start) || is_json
    }

    /// The devices on which a block is allocated, is freed or is live, in ascending order.
    pub fn devices(&self) -> Vec<usize> {
        let is_step = |entry: &Entry| matches!(entry.action, Action::Alloc | Action::FreeCompleted);
        let histories = self.device_traces.iter().enumerate();
        let busy = histories.filter(|(_, entries)| entries.iter().any(is_step));
        let holding = self.segments.iter().filter(|it| it.blocks.iter().any(Block::is_live));
        let devices: BTreeSet<_> =
            busy.map(|(device, _)| device).chain(holding.map(|it| it.device)).collect();
        devices.into_iter().collect()
    }

    /// What the tensors of one device allocated and freed, in the sizes that they asked for.
    ///
    /// A block is free once the event `free_completed` says so. One that is older than the first event is
    /// [live from the start](Trace::earlier_blocks), whether it is freed later or is still in the snapshot's `segments`. So a snapshot
    /// without events gives the blocks that were live at its moment. Events of unknown kinds are [skipped](Trace::skipped_actions).
    ///
    /// # Errors
    /// If `device` is not among the [`devices`](Self::devices), or its events contradict each other.
    pub fn trace(&self, device: usize) -> Result<Trace> {
        let devices = self.devices();
        if devices.is_empty() {
            return Err(Error::invalid(
                "the snapshot has no allocations on any device; call `torch.cuda.memory._record_memory_history()` before the work, and take the snapshot while it is on",
            ));
        }
        if !devices.contains(&device) {
            return Err(Error::invalid(format!(
                "the snapshot has no allocations on device {device}, but on those in {devices:?}; choose one"
            )));
        }
        let entries = self.device_traces.get(device).map_or(&[][..], Vec::as_slice);
        let segments: Vec<_> = self.segments.iter().filter(|it| it.device == device).collect();
        history::trace(device, entries, &segments)
    }
}

impl fmt::Debug for PytorchSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PytorchSnapshot").field("devices", &self.devices()).finish_non_exhaustive()
    }
}

impl Trace {
    /// Reads one device's trace from a memory snapshot of PyTorch, as a pickle or as JSON.
    ///
    /// # Errors
    /// Those of [`PytorchSnapshot::read`] and [`PytorchSnapshot::trace`], which this calls.
    pub fn read_pytorch(file: impl Read, device: usize) -> Result<Self> {
        PytorchSnapshot::read(file)?.trace(device)
    }
}
