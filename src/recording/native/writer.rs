//! Writing a store so that it is readable after the writer dies at any moment.
//!
//! Chunks are written before the document that names them, and a document appears by a rename.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

#[cfg(feature = "capture")]
use super::disk_limit::DiskLimit;
use super::pack::PackWriter;
use super::schema::{Finished, Header, Input, Output};
use super::{MAX_LAUNCHES, PackReader, PendingSteps, StorePaths, Tree, document, snapshot};
use crate::error::{Error, Result, Setting};
use crate::model::{AddrRange, DeviceAddr};
use crate::recording::{Content, Draft, MemorySource, Run, Stored};
use crate::support::bytes::to_usize;
use crate::support::guard::{Guard, Resource};

/// The format of every document but an input, which may need a later one.
const FIRST_FORMAT: u64 = 1;

pub(crate) struct Writer {
    layout: StorePaths,
    pub(super) packs: PackWriter,
    progress: Finished,
    steps: PendingSteps,
    durable: bool,
    document_bytes: u64,
    /// Those that the umask gives a new file.
    permissions: Permissions,
    /// Whether flushing the packs has failed.
    has_lost_chunks: bool,
    is_abandoned: bool,
}

/// A launch whose input has been published.
pub(crate) struct Begun<P> {
    pub(crate) launch: usize,
    checksum: u128,
    pieces: Vec<P>,
    /// The encoded steps of the trace that its input holds.
    #[cfg(feature = "capture")]
    steps: Vec<u8>,
}

impl Writer {
    /// Creates a store in a new or empty directory, or leaves that as it was. If `durable`, each step
    /// waits for the disk.
    pub(crate) fn create(path: &Path, durable: bool, steps: PendingSteps) -> Result<Guard<Self>> {
        let layout =
            StorePaths { root: std::path::absolute(path).map_err(Error::io("create", path))? };
        let permissions = claim(&layout).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => Error::AlreadyExists { path: path.to_owned() },
            _ => Error::io("create", path)(error),
        })?;
        let mut writer = Guard::new(Self {
            packs: PackWriter::new(layout.packs()),
            layout,
            progress: Finished::default(),
            steps,
            durable,
            document_bytes: 0,
            permissions,
            has_lost_chunks: false,
            is_abandoned: false,
        });
        writer.publish_header().inspect_err(|_| writer.abandon())?;
        Ok(writer)
    }

    /// Makes storing fail before the disk has fewer free `bytes` than these, or than a default.
    #[cfg(feature = "capture")]
    pub(crate) fn keep_free(&mut self, bytes: Option<u64>) {
        self.packs.disk_limit = Some(DiskLimit::new(self.layout.packs(), bytes));
    }

    /// For the last steps of a recording, which are never refused.
    #[cfg(feature = "capture")]
    pub(crate) fn lift_disk_limit(&mut self) {
        self.packs.disk_limit = None;
    }

    pub(crate) fn set_run(&mut self, run: Run) {
        self.progress.run = Some(run.into());
    }

    /// Makes releasing remove the store instead of finishing it, so that it never looks whole.
    pub(crate) fn abandon(&mut self) {
        self.is_abandoned = true;
    }

    pub(crate) fn store_bytes(&mut self, bytes: &[u8]) -> Result<Stored> {
        let fill = |offset, to: &mut [u8]| {
            to.copy_from_slice(&bytes[to_usize(offset)..][..to.len()]);
            Ok(())
        };
        Tree::write(&mut self.packs, bytes.len() as u64, fill).map(Stored)
    }

    /// Stores the draft's memory as `source` has it now, and adds the launch to the recording.
    pub(crate) fn publish_input<S: MemorySource<Piece: Clone>>(
        &mut self,
        mut draft: Draft<S::Piece>,
        source: &mut S,
    ) -> Result<Begun<S::Piece>> {
        let launch = self.progress.launches;
        if launch == MAX_LAUNCHES {
            return Err(Error::invalid_for(
                Setting::Limit,
                format!("a recording holds at most {MAX_LAUNCHES} launches; set a limit"),
            ));
        }
        // A launch takes room even if all its content is there already.
        if let Some(limit) = &mut self.packs.disk_limit {
            limit.check()?;
        }
        let pieces: Vec<_> = draft.pieces().cloned().collect();
        let contents = self.store(&pieces, source)?.into_iter().collect::<Option<_>>();
        let contents: Vec<_> = contents.expect("a source has all memory before a launch");
        self.confirm_undefined(&mut draft, &contents)?;
        let steps = self.steps.encode();
        let trace = steps.as_ref().map(|steps| self.store_bytes(steps)).transpose()?;
        let input = Input::new(launch, draft, contents, trace.map(|stored| stored.0));
        let checksum = self.publish(&self.layout.input(launch), input.format(), &input)?;
        let steps = steps.unwrap_or_default();
        self.steps.discard(steps.len());
        self.progress.launches = launch + 1;
        self.progress.without_output.push(launch);
        Ok(Begun {
            launch,
            checksum,
            pieces,
            #[cfg(feature = "capture")]
            steps,
        })
    }

    /// Stores the same memory again, as the launch's result.
    pub(crate) fn publish_output<S: MemorySource>(
        &mut self,
        begun: &Begun<S::Piece>,
        time: Option<Duration>,
        source: &mut S,
    ) -> Result<()> {
        let output = Output {
            input_checksum: begun.checksum,
            time_ns: time.and_then(|time| time.as_nanos().try_into().ok()),
            after: self.store(&begun.pieces, source)?,
        };
        self.publish(&self.layout.output(begun.launch), FIRST_FORMAT, &output)?;
        self.progress.without_output.retain(|&launch| launch != begun.launch);
        Ok(())
    }

    /// Removes the input of a launch that did not take place, and returns whether it could: launches are numbered without gaps.
    #[cfg(feature = "capture")]
    pub(crate) fn remove_if_last<P>(&mut self, begun: &Begun<P>) -> Result<bool> {
        if begun.launch + 1 != self.progress.launches {
            return Ok(false);
        }
        let path = self.layout.input(begun.launch);
        fs::remove_file(&path).map_err(Error::io("remove", &path))?;
        self.progress.launches = begun.launch;
        self.progress.without_output.pop();
        self.steps.restore(&begun.steps);
        Ok(true)
    }

    #[cfg(feature = "capture")]
    pub(crate) fn set_totals(&mut self, totals: Vec<crate::recording::KernelTotal>) {
        self.progress.totals = totals;
    }

    /// Keeps an allocation's undefined parts only if they all hold zeros. Other bytes are an earlier owner's, or the work of a
    /// writer that was not seen. `contents` are those of the draft's pieces.
    fn confirm_undefined<P>(&self, draft: &mut Draft<P>, contents: &[Tree]) -> Result<()> {
        let packs = Arc::new(PackReader::new(self.layout.packs()));
        // The regions are the last pieces.
        for (region, &tree) in draft.regions.iter_mut().rev().zip(contents.iter().rev()) {
            let content = Content::in_store(&packs, tree);
            for allocation in &mut region.allocations {
                if !holds_zeros(&content, region.addr, &allocation.undefined)? {
                    allocation.undefined.clear();
                }
            }
        }
        Ok(())
    }

    fn store<S: MemorySource>(
        &mut self,
        pieces: &[S::Piece],
        source: &mut S,
    ) -> Result<Vec<Option<Tree>>> {
        snapshot::store(&PackReader::new(self.layout.packs()), &mut self.packs, pieces, source)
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

    fn publish_header(&mut self) -> Result<()> {
        let header =
            Header { written_by: concat!("offload-rr ", env!("CARGO_PKG_VERSION")).to_owned() };
        self.publish(&self.layout.header(), FIRST_FORMAT, &header)?;
        self.layout.root.parent().filter(|_| self.durable).map_or(Ok(()), sync_to_disk)
    }

    /// The document exists afterwards if and only if this succeeds.
    fn publish(&mut self, path: &Path, format: u64, body: &impl Serialize) -> Result<u128> {
        let (text, checksum) = document::encode(path, format, body)?;
        if self.durable {
            self.flush_packs()?;
        }
        let draft = path.with_extension("tmp");
        if let Err(error) = self.write_draft(&draft, &text).and_then(|()| fs::rename(&draft, path))
        {
            // Readers ignore a draft, so one that cannot be removed does no harm.
            fs::remove_file(&draft).ok();
            return Err(Error::io("write", path)(error));
        }
        if let Some(directory) = path.parent().filter(|_| self.durable) {
            sync_to_disk(directory).inspect_err(|_| drop(fs::remove_file(path)))?;
        }
        self.document_bytes += text.len() as u64;
        Ok(checksum)
    }

    /// It is private until it is whole.
    fn write_draft(&self, draft: &Path, text: &str) -> io::Result<()> {
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(draft)?;
        file.write_all(text.as_bytes())?;
        // Not every file system has modes.
        file.set_permissions(self.permissions.clone()).ok();
        if self.durable { file.sync_all() } else { Ok(()) }
    }

    /// Linux reports a lost page once, and the next flush succeeds without it. Later launches would
    /// share the chunks that were on it, so one failure is final.
    fn flush_packs(&mut self) -> Result<()> {
        if self.has_lost_chunks {
            let cause = io::Error::other(
                "the disk has failed to store earlier data; check it, and start a new recording",
            );
            return Err(Error::io("flush", &self.layout.packs())(cause));
        }
        let flushed = self
            .packs
            .unsynced()
            .chain([self.layout.packs()])
            .try_for_each(|path| sync_to_disk(&path));
        self.has_lost_chunks = flushed.is_err();
        flushed.map(|()| self.packs.mark_synced())
    }

    fn finish(&mut self) -> Result<()> {
        let mut progress = std::mem::take(&mut self.progress);
        progress.trace = self
            .steps
            .encode()
            .map(|steps| self.store_bytes(&steps))
            .transpose()?
            .map(|stored| stored.0);
        progress.packs = self.packs.sizes()?;
        self.publish(&self.layout.finished(), FIRST_FORMAT, &progress).map(drop)
    }
}

impl Resource for Writer {
    const NAME: &str = "a recorder";

    /// Marks the store as complete, unless it is abandoned.
    fn release(mut self) -> Result<()> {
        if !self.is_abandoned {
            return self.finish();
        }
        // NFS keeps a directory for as long as a file in it is open.
        drop(self.packs);
        remove(&self.layout.root).map_err(Error::io("remove", &self.layout.root))
    }
}

/// Whether these `parts` of the `content` at `addr` are all zeros.
fn holds_zeros(content: &Content, addr: DeviceAddr, parts: &[AddrRange]) -> Result<bool> {
    for part in parts {
        if !content.slice(part.start().get() - addr.get(), part.len())?.is_zero()? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Makes the directories of a store, and returns the permissions for its documents.
fn claim(layout: &StorePaths) -> io::Result<Permissions> {
    let check_holds_only = |ours: usize| match fs::read_dir(&layout.root)?.nth(ours) {
        Some(_) => Err(io::Error::from(ErrorKind::AlreadyExists)),
        None => Ok(()),
    };
    fs::create_dir_all(&layout.root)?;
    check_holds_only(0)?;
    // Of two recorders that both found the directory empty, only one gets past this.
    fs::create_dir(layout.packs())?;
    let claimed = fs::create_dir(layout.launches()).and_then(|()| {
        // A rank of a job may have moved in meanwhile.
        check_holds_only(2)?;
        Ok(Permissions::from_mode(layout.packs().metadata()?.permissions().mode() & 0o666))
    });
    if claimed.is_err() {
        // The error that led here matters more.
        fs::remove_dir(layout.launches()).ok();
        fs::remove_dir(layout.packs()).ok();
    }
    claimed
}

/// Removes a store that this process has just written, and leaves its directory empty.
fn remove(root: &Path) -> io::Result<()> {
    let layout = StorePaths { root: root.to_owned() };
    for document in [layout.finished(), layout.job(), layout.header()] {
        match fs::remove_file(document) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            removed => removed?,
        }
    }
    fs::remove_dir_all(layout.launches())?;
    // This is the claim on the directory, so it goes last.
    fs::remove_dir_all(layout.packs())
}

fn sync_to_disk(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).map_err(Error::io("flush", path))
}
