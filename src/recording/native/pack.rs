//! Append-only files of chunks, in which equal chunks are stored once.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::disk_limit::DiskLimit;
use crate::error::{Error, Result};
use crate::model::encoding;
use crate::recording::file;
use crate::support::sync;

/// Chunks are at most this long.
pub(crate) const CHUNK_LEN: usize = crate::shared::bulk::CHUNK_LEN;

/// A pack is closed at this size, so that no file is too large to copy around.
const PACK_LEN: u64 = 1 << 30;

/// Well below the usual limit of 1024 descriptors.
const MAX_OPEN_PACKS: usize = 32;

/// Where a chunk is, and what it must hash to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Chunk {
    #[serde(with = "encoding::hex")]
    pub(super) hash: u128,
    pub(super) offset: u64,
    pub(super) pack: u32,
    pub(super) length: u32,
}

/// `None` for a chunk of zeros.
pub(crate) fn hash_of(chunk: &[u8]) -> Option<u128> {
    static ZEROS: [u8; CHUNK_LEN] = [0; CHUNK_LEN];
    (chunk != &ZEROS[..chunk.len()]).then(|| XxHash3_128::oneshot(chunk))
}

pub(super) fn pack_path(directory: &Path, pack: u32) -> PathBuf {
    directory.join(format!("{pack:06}.pack"))
}

pub(super) struct PackWriter {
    directory: PathBuf,
    pack_len: u64,
    /// The pack being filled, which is created by its first chunk.
    file: Option<File>,
    pack: u32,
    end: u64,
    bytes_written: u64,
    /// The first pack that may have bytes that are not on the disk yet.
    first_unsynced: u32,
    known: HashMap<u128, Chunk>,
    pub(super) disk_limit: Option<DiskLimit>,
}

impl PackWriter {
    pub(super) fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            pack_len: PACK_LEN,
            file: None,
            pack: 0,
            end: 0,
            bytes_written: 0,
            first_unsynced: 0,
            known: HashMap::new(),
            disk_limit: None,
        }
    }

    /// The stored chunk that has this hash.
    pub(super) fn find(&self, hash: u128) -> Option<Chunk> {
        self.known.get(&hash).copied()
    }

    /// Stores a chunk unless it is there already. All zeros need no storing, and give `None`.
    pub(super) fn put(&mut self, bytes: &[u8]) -> Result<Option<Chunk>> {
        let Some(hash) = hash_of(bytes) else { return Ok(None) };
        if let Some(&chunk) = self.known.get(&hash) {
            return Ok(Some(chunk));
        }
        if let Some(limit) = &mut self.disk_limit {
            limit.admit(bytes.len() as u64)?;
        }
        if self.end >= self.pack_len {
            (self.file, self.pack, self.end) = (None, self.pack + 1, 0);
        }
        let path = pack_path(&self.directory, self.pack);
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(File::create_new(&path).map_err(Error::io("create", &path))?),
        };
        // After a failure `end` stays, and the next chunk replaces the torn one, which nothing names.
        file.write_all_at(bytes, self.end).map_err(Error::io("write", &path))?;
        #[expect(clippy::cast_possible_truncation, reason = "a chunk is at most 64 KiB")]
        let chunk = Chunk { hash, offset: self.end, pack: self.pack, length: bytes.len() as u32 };
        self.end += u64::from(chunk.length);
        self.bytes_written += u64::from(chunk.length);
        self.known.insert(hash, chunk);
        Ok(Some(chunk))
    }

    #[cfg(feature = "capture")]
    pub(super) fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    /// The size of each file, which a failed write may have left longer than its chunks.
    pub(super) fn sizes(&self) -> Result<Vec<u64>> {
        (0..self.count()).map(|pack| file::size(&pack_path(&self.directory, pack))).collect()
    }

    fn count(&self) -> u32 {
        self.pack + u32::from(self.file.is_some())
    }

    /// The packs that have been written to since [`mark_synced`](Self::mark_synced).
    pub(super) fn unsynced(&self) -> impl Iterator<Item = PathBuf> {
        (self.first_unsynced..self.count()).map(|pack| pack_path(&self.directory, pack))
    }

    pub(super) fn mark_synced(&mut self) {
        self.first_unsynced = self.pack;
    }
}

#[derive(Debug)]
pub(in crate::recording) struct PackReader {
    directory: PathBuf,
    open: Mutex<HashMap<u32, Arc<File>>>,
}

impl PackReader {
    pub(super) fn new(directory: PathBuf) -> Self {
        Self { directory, open: Mutex::default() }
    }

    /// Reads a whole chunk straight into `to`, and checks it there.
    pub(super) fn get(&self, chunk: Chunk, to: &mut [u8]) -> Result<()> {
        let path = pack_path(&self.directory, chunk.pack);
        let offset = chunk.offset;
        if chunk.length as usize != to.len() {
            let reason = format!(
                "the chunk at offset {offset} is listed with {} bytes instead of {}",
                chunk.length,
                to.len()
            );
            return Err(Error::damaged(&path, reason));
        }
        file::read_exact_at(&*self.file(chunk.pack, &path)?, &path, offset, to)?;
        if XxHash3_128::oneshot(to) != chunk.hash {
            return Err(Error::damaged(
                &path,
                format!("the chunk at offset {offset} does not match its hash"),
            ));
        }
        Ok(())
    }

    pub(super) fn check_size(&self, pack: u32, written: u64) -> Result<()> {
        let path = pack_path(&self.directory, pack);
        match file::size(&path)? {
            size if size == written => Ok(()),
            size => Err(Error::damaged(
                &path,
                format!("it has {size} bytes, and was written with {written}"),
            )),
        }
    }

    fn file(&self, pack: u32, path: &Path) -> Result<Arc<File>> {
        let mut open = sync::lock(&self.open);
        if let Some(file) = open.get(&pack) {
            return Ok(Arc::clone(file));
        }
        if open.len() >= MAX_OPEN_PACKS {
            open.clear();
        }
        let file = Arc::new(file::open(path)?);
        open.insert(pack, Arc::clone(&file));
        Ok(file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_spread_over_more_packs_than_stay_open() {
        let directory = tempfile::tempdir().unwrap();
        let mut writer =
            PackWriter { pack_len: 200, ..PackWriter::new(directory.path().to_owned()) };
        let chunks: Vec<_> =
            (1..=100).map(|byte| (byte, writer.put(&[byte; 100]).unwrap().unwrap())).collect();
        assert_eq!(
            writer.put(&[1; 100]).unwrap(),
            Some(chunks[0].1),
            "an earlier pack's chunk is shared"
        );
        assert_eq!(writer.unsynced().filter(|path| path.exists()).count(), 50);

        let reader = PackReader::new(directory.path().to_owned());
        for (byte, chunk) in chunks {
            let mut bytes = [0; 100];
            reader.get(chunk, &mut bytes).unwrap();
            assert_eq!(bytes, [byte; 100]);
            assert!(sync::lock(&reader.open).len() <= MAX_OPEN_PACKS);
        }
    }
}
