//! Writing a store so that it is readable after the writer dies at any moment.
//!
//! Chunks are written before the document that names them, and a document appears by a rename.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::pack::PackWriter;
use super::schema::{Finished, Header, Input, Output};
use super::{Layout, MAX_LAUNCHES, PendingSteps, Tree, document};
use crate::bytes::to_usize;
use crate::guard::{Guard, Resource};
use crate::{Error, Result};

pub(crate) struct Writer {
    layout: Layout,
    packs: PackWriter,
    progress: Finished,
    steps: PendingSteps,
    durable: bool,
    document_bytes: u64,
}

/// A launch whose input has been published.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Begun {
    launch: usize,
    checksum: u128,
}

impl Writer {
    /// Creates a store in a new or empty directory. If `durable`, each step waits for the disk.
    pub(crate) fn create(path: &Path, durable: bool, steps: PendingSteps) -> Result<Guard<Self>> {
        let layout = Layout { root: std::path::absolute(path).map_err(Error::io("create", path))? };
        let claimed = fs::create_dir_all(&layout.root).and_then(|()| {
            match fs::read_dir(&layout.root)?.next() {
                Some(_) => Err(ErrorKind::AlreadyExists.into()),
                // Of two recorders that both found the directory empty, only one gets past this.
                None => fs::create_dir(layout.packs()),
            }
        });
        match claimed {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(Error::AlreadyExists { path: path.to_owned() });
            }
            other => other.map_err(Error::io("create", path))?,
        }
        fs::create_dir(layout.launches()).map_err(Error::io("create", &layout.launches()))?;

        let mut writer = Self {
            packs: PackWriter::new(layout.packs()),
            layout,
            progress: Finished::default(),
            steps,
            durable,
            document_bytes: 0,
        };
        let header =
            Header { written_by: concat!("offload-rr ", env!("CARGO_PKG_VERSION")).to_owned() };
        writer.publish(&writer.layout.header(), &header)?;
        if durable {
            writer.layout.root.parent().map(sync_to_disk).transpose()?;
        }
        Ok(Guard::new(writer))
    }

    /// The index that the next input has to carry.
    pub(crate) fn next_launch(&self) -> Result<usize> {
        match self.progress.launches {
            MAX_LAUNCHES => Err(Error::invalid(format!(
                "a recording holds at most {MAX_LAUNCHES} launches; set a limit"
            ))),
            next => Ok(next),
        }
    }

    /// Stores `length` bytes, which `fill` provides a piece at a time, given its offset.
    pub(crate) fn store(
        &mut self,
        length: u64,
        fill: impl FnMut(u64, &mut [u8]) -> Result<()>,
    ) -> Result<Tree> {
        Tree::write(&mut self.packs, length, fill)
    }

    /// Stores content that differs from `earlier` only in `changes`: ascending ranges of whole chunks,
    /// which are all that `fill` provides.
    #[cfg(feature = "capture")]
    pub(crate) fn store_changes(
        &mut self,
        earlier: Tree,
        changes: &[std::ops::Range<u64>],
        mut fill: impl FnMut(u64, &mut [u8]) -> Result<()>,
    ) -> Result<Tree> {
        earlier.update(
            (&super::PackReader::new(self.layout.packs()), &mut self.packs),
            0,
            changes,
            &mut fill,
        )
    }

    pub(crate) fn store_bytes(&mut self, bytes: &[u8]) -> Result<Tree> {
        self.store(bytes.len() as u64, |offset, to| {
            to.copy_from_slice(&bytes[to_usize(offset)..][..to.len()]);
            Ok(())
        })
    }

    pub(crate) fn publish_input(&mut self, mut input: Input) -> Result<Begun> {
        let (launch, steps) = (input.launch, self.steps.encode());
        input.trace = steps.as_ref().map(|steps| self.store_bytes(steps)).transpose()?;
        let checksum = self.publish(&self.layout.input(launch), &input)?;
        self.steps.discard(steps.map_or(0, |steps| steps.len()));
        self.progress.launches = launch + 1;
        self.progress.without_output.push(launch);
        Ok(Begun { launch, checksum })
    }

    pub(crate) fn publish_output(
        &mut self,
        begun: Begun,
        time: Option<Duration>,
        after: impl IntoIterator<Item = impl Into<Option<Tree>>>,
    ) -> Result<()> {
        let output = Output {
            input_checksum: begun.checksum,
            time_ns: time.and_then(|time| time.as_nanos().try_into().ok()),
            after: after.into_iter().map(Into::into).collect(),
        };
        self.publish(&self.layout.output(begun.launch), &output)?;
        self.progress.without_output.retain(|&launch| launch != begun.launch);
        Ok(())
    }

    pub(crate) fn launches(&self) -> usize {
        self.progress.launches
    }

    pub(crate) fn path(&self) -> &Path {
        &self.layout.root
    }

    /// The size of all files so far.
    #[cfg(feature = "capture")]
    pub(crate) fn bytes_written(&self) -> u64 {
        self.document_bytes + self.packs.bytes_written()
    }

    fn publish(&mut self, path: &Path, body: &impl Serialize) -> Result<u128> {
        let (text, checksum) = document::encode(path, body)?;
        if self.durable {
            self.packs
                .unsynced()
                .chain([self.layout.packs()])
                .try_for_each(|path| sync_to_disk(&path))?;
            self.packs.mark_synced();
        }
        let draft = path.with_extension("tmp");
        let written = File::create(&draft).and_then(|mut file| {
            file.write_all(text.as_bytes())?;
            if self.durable {
                file.sync_all()?;
            }
            fs::rename(&draft, path)
        });
        if written.is_err() {
            // Readers ignore a draft, so one that cannot be removed does no harm.
            fs::remove_file(&draft).ok();
        }
        written.map_err(Error::io("write", path))?;
        self.document_bytes += text.len() as u64;
        if self.durable {
            path.parent().map(sync_to_disk).transpose()?;
        }
        Ok(checksum)
    }
}

/// Removes a store that this process has just written, and leaves its directory empty.
pub(crate) fn remove(root: &Path) -> std::io::Result<()> {
    let layout = Layout { root: root.to_owned() };
    fs::remove_dir_all(layout.launches())?;
    fs::remove_dir_all(layout.packs())?;
    fs::remove_file(layout.header())?;
    fs::remove_file(layout.finished())
}

impl Resource for Writer {
    const NAME: &str = "a recorder";

    /// Marks the store as complete.
    fn release(mut self) -> Result<()> {
        let mut progress = std::mem::take(&mut self.progress);
        progress.trace = self.steps.encode().map(|steps| self.store_bytes(&steps)).transpose()?;
        self.publish(&self.layout.finished(), &progress).map(drop)
    }
}

fn sync_to_disk(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(Error::io("flush", path))
}
