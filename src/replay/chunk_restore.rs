//! Restoring on a device that hashes its own memory, so that only the chunks which differ from the input are touched.

use std::ops::Range;
use std::sync::Mutex;

use super::bindings::Bindings;
use super::relocation::MovedPointers;
use super::shadow;
use crate::device::{Block, BulkAccess, ChunkHashes, Device, Memory, Queue};
use crate::error::Result;
use crate::recording::differing_chunks;
use crate::support::bytes::{self, to_usize};
use crate::support::{parallel, sync};
use crate::verify::Binding;

/// The index of a binding, and some of its bytes.
type Run = (usize, Range<u64>);

#[derive(Debug)]
pub(super) struct ChunkRestorer {
    /// Those of each binding as it was restored, with its pointers moved.
    input: Vec<Option<ChunkHashes>>,
    /// The input of what runs have written, as far as the device has room for a second copy. They ascend.
    held: Vec<(Run, Memory)>,
    blocks: Vec<Block>,
}

impl ChunkRestorer {
    /// Makes the first restore. Returns `None` if this device or this launch is not one for that.
    pub(super) fn start(
        device: &Device,
        bindings: &Bindings,
    ) -> Result<Option<(Self, MovedPointers)>> {
        let (access, pieces) = (device.shared()?, memory_of(bindings));
        let Some(mut bulk) = access.bulk(pieces.iter().map(|it| it.len()).sum())? else {
            return Ok(None);
        };
        // The device has zeros, or what an earlier launch has left. Pointers there have been moved, so their chunks differ.
        let recorded = bindings.recorded.iter().map(|it| it.part.snapshot.before().stored_hashes());
        let runs =
            differences(bindings, &bulk.hash(&pieces)?, &recorded.collect::<Result<Vec<_>>>()?);
        let moved = upload(&mut bulk, bindings, &runs)?;
        let input = bulk.hash(&pieces)?;
        bulk.finish().map(|()| Some((Self { input, held: Vec::new(), blocks: Vec::new() }, moved)))
    }

    /// Puts back what has been written since the last restore.
    pub(super) fn restore(&mut self, queue: &Queue, bindings: &Bindings) -> Result<()> {
        let access = queue.device().shared()?;
        let mut bulk = access.bulk(u64::MAX)?.expect("the device has had it for the first restore");
        let (mut copies, mut new) = (Vec::new(), Vec::new());
        for (binding, written) in
            differences(bindings, &bulk.hash(&memory_of(bindings))?, &self.input)
        {
            let first = self.held.partition_point(|((other, held), _)| {
                (*other, held.end) <= (binding, written.start)
            });
            let mut next = written.start;
            for ((_, held), copy) in self.held[first..]
                .iter()
                .take_while(|((other, held), _)| *other == binding && held.start < written.end)
            {
                let both = held.start.max(next)..held.end.min(written.end);
                new.extend((next < both.start).then_some((binding, next..both.start)));
                next = both.end;
                copies.push((
                    live(bindings, &(binding, both.clone()))?,
                    copy.slice(both.start - held.start, both.end - both.start)?,
                ));
            }
            new.extend((next < written.end).then_some((binding, next..written.end)));
        }
        upload(&mut bulk, bindings, &new)?;
        bulk.finish()?;
        drop(access);

        copies.extend(self.hold(queue.device(), bindings, new)?);
        copies
            .iter()
            .try_for_each(|(to, from)| queue.copy_parts(to, from, std::iter::once(0..to.len())))?;
        queue.wait()
    }

    /// Finds room for a second copy of `runs`, and returns the copies that fill it, each as its destination and its source.
    fn hold(
        &mut self,
        device: &Device,
        bindings: &Bindings,
        runs: Vec<Run>,
    ) -> Result<Vec<(Memory, Memory)>> {
        let in_use = memory_of(bindings)
            .into_iter()
            .chain(self.blocks.iter().map(Block::memory))
            .map(Memory::len)
            .sum();
        let Some(block) = shadow::allocate_if_there_is_room(
            device,
            runs.iter().map(|(_, it)| it.end - it.start).sum(),
            in_use,
        )?
        else {
            return Ok(Vec::new());
        };
        let (mut copies, mut offset) = (Vec::new(), 0);
        for run in runs {
            let live = live(bindings, &run)?;
            let copy = block.memory().slice(offset, live.len())?;
            offset += live.len();
            self.held.push((run, copy.clone()));
            copies.push((copy, live));
        }
        self.held.sort_by_key(|((binding, bytes), _)| (*binding, bytes.start));
        self.blocks.push(block);
        Ok(copies)
    }

    pub(super) fn release(self) -> Result<()> {
        self.blocks.into_iter().try_for_each(Block::release)
    }
}

fn memory_of(bindings: &Bindings) -> Vec<&Memory> {
    bindings.recorded.iter().map(|it| &it.memory).collect()
}

fn live(bindings: &Bindings, (binding, bytes): &Run) -> Result<Memory> {
    bindings.recorded[*binding].memory.slice(bytes.start, bytes.end - bytes.start)
}

/// Where either side has no hashes, all may differ.
fn differences(
    bindings: &Bindings,
    actual: &[Option<ChunkHashes>],
    wanted: &[Option<ChunkHashes>],
) -> Vec<Run> {
    let runs = bindings.recorded.iter().zip(actual.iter().zip(wanted)).enumerate().flat_map(
        |(index, (binding, hashes))| {
            let len = binding.memory.len();
            let runs = match hashes {
                (Some(actual), Some(wanted)) => {
                    differing_chunks(len, |chunk| actual[chunk] != wanted[chunk])
                }
                _ => differing_chunks(len, |_| true),
            };
            runs.into_iter().map(move |run| (index, run))
        },
    );
    runs.collect()
}

/// Reads `runs` from the recording on all cores, one batch while the one before is on the link.
fn upload(bulk: &mut BulkAccess<'_>, bindings: &Bindings, runs: &[Run]) -> Result<MovedPointers> {
    let windows = runs.iter().flat_map(|(binding, run)| {
        bytes::windows(run.clone()).map(|it| (&bindings.recorded[*binding], it))
    });
    let (mut windows, mut moved) = (windows.peekable(), MovedPointers::default());
    while windows.peek().is_some() {
        let mut room = BulkAccess::BATCH_LEN;
        let mut fits = |(_, window): &(_, Range<u64>)| {
            room.checked_sub(window.end - window.start).map(|left| room = left).is_some()
        };
        let batch: Vec<_> = std::iter::from_fn(|| windows.next_if(&mut fits)).collect();
        let parts: Vec<_> =
            batch.iter().map(|(binding, window)| (&binding.memory, window.clone())).collect();
        let counts = bulk.upload(&parts, |mut buffer| {
            let len = buffer.len() as u64;
            let mut cut = |window: &Range<u64>| {
                buffer
                    .split_off_mut(..to_usize(window.end - window.start))
                    .expect("the buffer is as long as the batch")
            };
            let jobs: Vec<_> = batch
                .iter()
                .map(|(binding, window)| (*binding, window.start, Mutex::new(cut(window))))
                .collect();
            parallel::map_on_all_cores(&jobs, len, |(binding, offset, to), _| {
                read_input(bindings, binding, *offset, &mut sync::lock(to))
            })
        })?;
        for ((binding, _), count) in batch.iter().zip(counts) {
            moved.add(count, binding.part.value_type());
        }
    }
    Ok(moved)
}

/// Returns the number of pointers that it has moved.
fn read_input(
    bindings: &Bindings,
    binding: &Binding<Memory>,
    offset: u64,
    to: &mut [u8],
) -> Result<u64> {
    binding.part.snapshot.before().read(offset, to)?;
    bindings.move_pointers(binding, offset, to)
}
