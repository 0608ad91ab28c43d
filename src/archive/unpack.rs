//! Opening a recording that is in a tar archive.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{self, Component, Path, PathBuf};

use tar::{Entry, EntryType};

use super::Compression;
use super::container::{Container, is_tar};
use crate::error::{Error, Result};
use crate::os::private_directory::PrivateDirectory;
use crate::recording::native::document;
use crate::recording::{Recording, file};

const BLOCK_LEN: u64 = 512;

/// The most that may stand between two files: long names, attributes, and the map of a sparse file.
const MAX_HEADERS_LEN: u64 = 16 << 20;

/// A recording that has been unpacked into a private directory in `TMPDIR`.
///
/// The directory is removed when this is dropped or the process ends. Launches and contents cannot be read after that.
#[derive(Debug)]
pub struct Unpacked {
    recording: Recording,
    _directory: PrivateDirectory,
}

/// Whether `path` is a file whose name is that of a tar archive, or whose first bytes are those of any archive.
pub fn is_archive(path: impl AsRef<Path>) -> bool {
    let path = path.as_ref();
    let is_packed = |start: Vec<u8>| {
        is_tar(&start) || !matches!(Container::of(&start), Container::Known(Compression::None))
    };
    path.is_file()
        && (Compression::of(path).is_some()
            || File::open(path).and_then(first_block).is_ok_and(is_packed))
}

fn first_block(bytes: impl Read) -> io::Result<Vec<u8>> {
    let mut block = Vec::new();
    bytes.take(BLOCK_LEN).read_to_end(&mut block)?;
    Ok(block)
}

impl Unpacked {
    /// Unpacks an archive of one recording, whoever made it, and whether it is plain or compressed with Zstandard or gzip.
    ///
    /// # Errors
    /// If it is damaged, is packed in another way, holds anything but files and directories, has a path that leads out of it, or would not fit into `TMPDIR`.
    /// Those of [`Recording::open`] too.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path::absolute(&path).map_err(Error::io("open", path.as_ref()))?;
        let directory = PrivateDirectory::new()?;
        let files = directory.path().join("files");
        fs::create_dir(&files).map_err(Error::io("create", &files))?;
        Unpacker::new(&path, &files)?.run()?;
        // Commands name their results after this.
        let root = directory.path().join(
            Compression::of(&path).map_or_else(|| "recording.rr".to_owned(), |(_, name)| name),
        );
        fs::rename(innermost(files)?, &root).map_err(Error::io("create", &root))?;
        match Recording::open(root) {
            Err(Error::NotARecording { reason, .. }) => Err(Error::NotARecording {
                path,
                reason: format!("{reason}; archive the directory of one recording"),
            }),
            opened => Ok(Self { recording: opened?.unpacked_from(path), _directory: directory }),
        }
    }

    /// The recording.
    pub fn recording(&self) -> &Recording {
        &self.recording
    }
}

/// An archive may have the whole path by which its recording was named.
fn innermost(mut directory: PathBuf) -> Result<PathBuf> {
    let is_rank = |path: &Path| {
        path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"rank-"))
    };
    while let Ok([only]) = <[_; 1]>::try_from(file::list(&directory)?)
        && only.is_dir()
        && !is_rank(&only)
    {
        directory = only;
    }
    Ok(directory)
}

struct Unpacker<'a> {
    archive: &'a Path,
    root: &'a Path,
    /// What may still be written, which leaves a tenth of the free space to others.
    room: u64,
    block_len: u64,
}

impl<'a> Unpacker<'a> {
    fn new(archive: &'a Path, root: &'a Path) -> Result<Self> {
        let disk = rustix::fs::statvfs(root).map_err(Error::system("statvfs"))?;
        Ok(Self {
            archive,
            root,
            room: disk.f_bavail.saturating_mul(disk.f_frsize) / 10 * 9,
            block_len: disk.f_frsize,
        })
    }

    /// The bytes of the tar archive.
    fn decompress(&self) -> Result<impl Read + use<>> {
        let file = File::open(self.archive).map_err(Error::io("read", self.archive))?;
        let mut file = BufReader::with_capacity(1 << 20, file);
        let start = file.fill_buf().map_err(Error::io("read", self.archive))?;
        let compression = match Container::of(start) {
            Container::Known(compression) => compression,
            Container::Other(name) => {
                return Err(self.not_a_recording(format!(
                    "it is packed with {name}, which is not read; unpack it first, or use gzip or Zstandard"
                )));
            }
        };
        let mut bytes = compression.decoder(file).map_err(|it| self.unreadable(&it))?;
        let start = first_block(&mut bytes).map_err(|it| self.unreadable(&it))?;
        // The oldest archives have no magic, but their first header has to make sense.
        let has_header = || {
            tar::Archive::new(&start[..])
                .entries()
                .is_ok_and(|it| it.raw(true).flatten().next().is_some())
        };
        if compression != Compression::None && !is_tar(&start) && !has_header() {
            let reason = "it is compressed, but holds no tar archive; decompress it first";
            return Err(self.not_a_recording(reason.to_owned()));
        }
        Ok(io::Cursor::new(start).chain(bytes))
    }

    fn run(mut self) -> Result<()> {
        let bytes = self.decompress()?;
        let allowance = Cell::new(MAX_HEADERS_LEN);
        let mut archive = tar::Archive::new(Rationed { bytes, allowance: &allowance });
        for entry in archive.entries().map_err(|it| self.unreadable(&it))? {
            let entry = entry.map_err(|it| self.unreadable(&it))?;
            allowance.set(entry.size().saturating_add(MAX_HEADERS_LEN));
            self.extract(entry)?;
        }
        // Of the two blocks of zeros at the end, one is left. Reading on also checks the compression's checksum.
        match io::copy(&mut archive.into_inner(), &mut io::sink())
            .map_err(|it| self.unreadable(&it))?
        {
            BLOCK_LEN.. => Ok(()),
            _ => Err(self.damaged("it ends too early")),
        }
    }

    fn extract(&mut self, mut entry: Entry<'_, impl Read>) -> Result<()> {
        let name = entry.path().map_err(|it| self.unreadable(&it))?.into_owned();
        let (path, len) = (self.place_of(&name)?, entry.size());
        // macOS adds such files beside the real ones.
        let is_metadata = name
            .file_name()
            .is_some_and(|it| it.as_encoded_bytes().starts_with(b"._") || it == ".DS_Store");
        if is_metadata || entry.header().entry_type() == EntryType::XGlobalHeader {
            return Ok(());
        } else if name.extension().is_some_and(|it| it == "json") && len > document::MAX_SIZE {
            return Err(self.damaged(&format!(
                "{} has {len} bytes, and the limit is {}",
                name.display(),
                document::MAX_SIZE
            )));
        }
        self.room = self.room.checked_sub(len.saturating_add(self.block_len)).ok_or_else(|| {
            Error::invalid(format!(
                "{} does not fit into {} when it is unpacked; set TMPDIR to a larger disk",
                self.archive.display(),
                std::env::temp_dir().display()
            ))
        })?;
        let create_parent = || fs::create_dir_all(path.parent().unwrap_or(self.root));
        let extracted = match entry.header().entry_type() {
            EntryType::Directory => fs::create_dir_all(&path),
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                // A later entry replaces an earlier one, which may have other names.
                fs::remove_file(&path).ok();
                match create_parent().and_then(|()| {
                    io::copy(
                        &mut BufReader::with_capacity(1 << 20, &mut entry),
                        &mut File::create_new(&path)?,
                    )
                }) {
                    Ok(copied) if copied < len => return Err(self.damaged("it ends too early")),
                    copied => copied.map(drop),
                }
            }
            EntryType::Link => {
                let original = self.place_of(
                    &entry.link_name().map_err(|it| self.unreadable(&it))?.unwrap_or_default(),
                )?;
                create_parent().and_then(|()| {
                    if original == path { Ok(()) } else { fs::hard_link(original, &path) }
                })
            }
            _ => {
                let reason = format!(
                    "{} in it is a symbolic link or a special file; make the archive with `tar --dereference`",
                    name.display()
                );
                return Err(self.not_a_recording(reason));
            }
        };
        // Only the system's errors have a number.
        extracted.map_err(|error| {
            if error.raw_os_error().is_some() {
                Error::io("unpack", &path)(error)
            } else {
                self.unreadable(&error)
            }
        })
    }

    /// No link is ever made that could lead elsewhere, so the name alone tells.
    fn place_of(&self, name: &Path) -> Result<PathBuf> {
        name.components().try_fold(self.root.to_owned(), |path, part| match part {
            Component::Normal(part) => Ok(path.join(part)),
            Component::RootDir | Component::CurDir => Ok(path),
            Component::ParentDir | Component::Prefix(_) => {
                Err(self.damaged(&format!("the path {} leads out of it", name.display())))
            }
        })
    }

    fn unreadable(&self, cause: &io::Error) -> Error {
        // The cause may quote a whole header.
        let cause: String = cause.to_string().chars().take_while(char::is_ascii).take(80).collect();
        self.damaged(&format!("it is no whole tar archive ({})", cause.escape_debug()))
    }

    fn not_a_recording(&self, reason: String) -> Error {
        Error::NotARecording { path: self.archive.to_owned(), reason }
    }

    fn damaged(&self, reason: &str) -> Error {
        Error::damaged(self.archive, reason)
    }
}

/// `tar` keeps a header in memory, whatever its size.
struct Rationed<'a, R> {
    bytes: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let len = self.bytes.read(to)?;
        self.allowance.set(
            self.allowance
                .get()
                .checked_sub(len as u64)
                .ok_or_else(|| io::Error::other("a header is too long"))?,
        );
        Ok(len)
    }
}
