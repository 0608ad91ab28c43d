//! Hashing and moving much memory at once, on a device that has a faster way for that.
#![expect(unsafe_code, reason = "this is where the back ends' preconditions are established")]

use std::ops::Range;
use std::ptr;

use super::{Access, Memory};
use crate::backend::bulk::Turn;
use crate::error::Result;
use crate::model::AddrRange;
use crate::shared::bulk::{self, CHUNK_LEN, Download, Extent, Staging};
use crate::support::bytes::to_usize;

/// The hash of each chunk of some memory, 0 for one of zeros.
pub(crate) type ChunkHashes = Vec<u128>;

/// Some bytes of a piece of memory.
pub(crate) type Part<'a> = (&'a Memory, Range<u64>);

/// The use of a device's hashing kernel and pinned buffer, by one thread. It must not use another device meanwhile.
pub(crate) struct BulkAccess<'a> {
    access: &'a Access<'a>,
    turn: Turn<'a>,
    download: Download,
}

impl Access<'_> {
    /// Returns `None` if the device has no such thing, or it does not pay for `len` bytes.
    pub(crate) fn bulk(&self, len: u64) -> Result<Option<BulkAccess<'_>>> {
        let bulk = self.device().backend()?.bulk(to_usize(len) >= bulk::MIN_LEN);
        let Some(bulk) = bulk else { return Ok(None) };
        let turn = bulk.take_turn(self.device().unreported())?;
        Ok(Some(BulkAccess { access: self, turn, download: Download::default() }))
    }

    /// See [`BulkAccess::hash`]. On a device that cannot, each is `None`.
    pub(crate) fn hash(&self, pieces: &[&Memory]) -> Result<Vec<Option<ChunkHashes>>> {
        let bulk = self.bulk(pieces.iter().map(|it| it.len()).sum())?;
        bulk.map_or_else(|| Ok(vec![None; pieces.len()]), |mut it| it.hash(pieces))
    }
}

impl BulkAccess<'_> {
    /// The most bytes of one [`upload`](Self::upload).
    pub(crate) const BATCH_LEN: u64 = Staging::HALF as u64;

    /// Hashes all pieces in one go, except an image's small variables, without waiting for queued work.
    pub(crate) fn hash(&mut self, pieces: &[&Memory]) -> Result<Vec<Option<ChunkHashes>>> {
        self.turn.tools().staging.wait()?;
        let can_hash =
            |it: &Memory| !it.is_variable() || bulk::may_hash_variable(to_usize(it.len()));
        let ranges = pieces
            .iter()
            .filter(|it| can_hash(it))
            .filter_map(|it| self.access.source(it, 0, it.len()).transpose());
        let ranges = ranges.map(|it| it.map(extent)).collect::<Result<Vec<_>>>()?;
        // SAFETY: `source` found the ranges live, and the hold keeps them so.
        let mut hashes = unsafe { self.turn.tools().hasher.hash(&ranges) }?.into_iter();
        Ok(pieces
            .iter()
            .map(|it| {
                can_hash(it)
                    .then(|| hashes.by_ref().take(to_usize(it.len()).div_ceil(CHUNK_LEN)).collect())
            })
            .collect())
    }

    /// Announces what is about to be [read](Self::read), in that order.
    pub(crate) fn will_read(&mut self, parts: &[Part<'_>]) -> Result<()> {
        let source = |memory: &Memory, offset, len| self.access.source(memory, offset, len);
        self.download = Download::of(self.extents(parts, source)?);
        Ok(())
    }

    /// Like [`Access::read`]. What was announced has arrived already, or is under way.
    pub(crate) fn read(&mut self, memory: &Memory, offset: u64, to: &mut [u8]) -> Result<()> {
        let Some(from) = self.access.source(memory, offset, to.len() as u64)? else {
            return Ok(());
        };
        // SAFETY: the announced ranges were found live, and the hold outlasts the turn. An upload ends the download.
        let filled =
            unsafe { self.download.read(&mut self.turn.tools().staging, extent(from).0, to) };
        let filled = filled.inspect_err(|_| self.download = Download::default())?;
        self.access.read(memory, offset + filled as u64, &mut to[filled..])
    }

    /// Starts writing `parts`, whose bytes `fill` sets, back to back. They have arrived after [`finish`](Self::finish).
    pub(crate) fn upload<T>(
        &mut self,
        parts: &[Part<'_>],
        fill: impl FnOnce(&mut [u8]) -> Result<T>,
    ) -> Result<T> {
        let ranges = self
            .extents(parts, |memory, offset, len| self.access.destination(memory, offset, len))?;
        self.download = Download::default();
        let staging = &mut self.turn.tools().staging;
        let result = fill(&mut staging.bytes()[..ranges.iter().map(|it| it.1).sum()])?;
        // SAFETY: `destination` found the ranges live and writable, and the hold outlasts the turn.
        unsafe { staging.send(&ranges) }?;
        Ok(result)
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        self.turn.finish()
    }

    /// Adjacent parts of one piece become one. The driver refuses a copy that goes on into another allocation or variable.
    fn extents(
        &self,
        parts: &[Part<'_>],
        check: impl Fn(&Memory, u64, u64) -> Result<Option<AddrRange>>,
    ) -> Result<Vec<Extent>> {
        let runs = parts
            .chunk_by(|lower, higher| ptr::eq(lower.0, higher.0) && lower.1.end == higher.1.start);
        let mut extents = Vec::new();
        for run in runs {
            let (start, end) = (run[0].1.start, run[run.len() - 1].1.end);
            if let Some(range) = check(run[0].0, start, end - start)? {
                // SAFETY: `check` found the range live, and the hold keeps it so.
                let pieces = unsafe { self.access.device().pieces(range) }?;
                extents.extend(pieces.into_iter().map(extent));
            }
        }
        Ok(extents)
    }
}

fn extent(range: AddrRange) -> Extent {
    (to_usize(range.start().get()), to_usize(range.len()))
}

#[cfg(all(test, feature = "cuda"))]
mod tests {
    use offload_rr_test_support::simulated::Rig;
    use proptest::prelude::{ProptestConfig, prop, prop_oneof, proptest};
    use twox_hash::XxHash3_128;

    use super::*;
    use crate::device::Device;

    const LEN: usize = 40 << 20;

    /// Noise, with zeros from the second chunk to the fourth, but for one byte.
    fn content() -> Vec<u8> {
        let mut content: Vec<u8> = bytemuck::cast_slice(
            &(0..LEN as u64 / 8)
                .map(|it| it.wrapping_mul(0x9e37_79b9_7f4a_7c15))
                .collect::<Vec<_>>(),
        )
        .to_vec();
        content[CHUNK_LEN..4 * CHUNK_LEN].fill(0);
        content[3 * CHUNK_LEN] = 1;
        content
    }

    #[test]
    fn the_device_s_hashes_are_the_host_s_at_any_length_and_alignment() {
        Rig::Cuda.run("", |_| {
            let (device, content) = (Device::open("cuda:0").unwrap(), content());
            let (buffer, access) = (device.upload(&content).unwrap(), device.shared().unwrap());
            let check = |ranges: Vec<(usize, usize)>| {
                let pieces: Vec<_> = ranges.iter().map(|&(start, len)| buffer.memory().slice(start as u64, len as u64).unwrap()).collect();
                let hashes = access.bulk(LEN as u64).unwrap().unwrap().hash(&Vec::from_iter(&pieces)).unwrap();
                for ((start, len), hashes) in ranges.into_iter().zip(hashes) {
                    let on_host = content[start..][..len].chunks(CHUNK_LEN).map(|it| if it.iter().all(|&byte| byte == 0) { 0 } else { XxHash3_128::oneshot(it) });
                    assert_eq!(hashes.unwrap(), on_host.collect::<Vec<_>>(), "{len} bytes at {start}");
                }
            };
            // These are more chunks than one launch takes, and a long range lies across the end of the first.
            check((0..65_530).map(|it| (it / 2200 + 16, it % 2200 + 1)).chain([(0, LEN), (5, 0), (3 * CHUNK_LEN - 9, 9), (3 * CHUNK_LEN - 9, 10)]).collect());
            let len = prop_oneof![0..5000_usize, CHUNK_LEN - 300..CHUNK_LEN + 300, 0..5 * CHUNK_LEN];
            proptest!(ProptestConfig::with_cases(200), |(ranges in prop::collection::vec((0..4 * CHUNK_LEN, len), 0..6))| check(ranges));
        });
    }

    #[test]
    fn what_is_announced_reads_as_any_other_memory_does() {
        Rig::Cuda.run("", |simulator| {
            let (device, content) = (Device::open("cuda:0").unwrap(), content());
            let (buffer, access) = (device.upload(&content).unwrap(), device.shared().unwrap());
            let (memory, mut bulk) = (buffer.memory(), access.bulk(LEN as u64).unwrap().unwrap());
            bulk.will_read(&[(memory, 7..9), (memory, 9..9), (memory, 100..LEN as u64 - 50)])
                .unwrap();
            simulator.ask("calls");
            for range in [7..9, 100..20 << 20, 1..4, 20 << 20..LEN] {
                let mut bytes = vec![0; range.len()];
                bulk.read(memory, range.start as u64, &mut bytes).unwrap();
                assert!(bytes == content[range]);
            }
            assert_eq!(
                simulator.ask("calls").iter().filter(|it| it.starts_with("cuMemcpy")).count(),
                6
            );
        });
    }
}
