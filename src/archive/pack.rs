//! Writing a recording as a tar archive.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use super::Compression;
use crate::error::{Error, Result};
use crate::os::private_directory::PrivateDirectory;
use crate::recording::native::{ListedFile, Part};
use crate::recording::{Format, Launch, Recording, file};
use crate::support::bytes::to_usize;

/// Writes all of a native recording, with its ranks, its trace and its totals, as the directory `name` of an archive.
/// Other files that lie in its directory stay out, and so does all memory that none of its launches has.
///
/// # Errors
/// If these are LLVM's files, which [`convert`] takes, or a file cannot be read or written.
pub fn write(
    recording: &Recording,
    name: &str,
    compression: Compression,
    to: impl Write,
) -> Result<()> {
    write_files(recording.path(), &recording.listed_files()?, name, compression, to)
}

/// Like [`Recording::convert`], into the directory `name` of an archive. The files are made in `TMPDIR` first.
///
/// # Errors
/// As for that, and if the archive cannot be written.
pub fn convert<E: From<Error>>(
    launches: impl IntoIterator<Item = Result<Launch, E>>,
    format: Format,
    name: &str,
    compression: Compression,
    to: impl Write,
) -> Result<Vec<String>, E> {
    let directory = PrivateDirectory::new()?;
    let notes = Recording::convert(launches, format, directory.path())?;
    let files = if format == Format::Native {
        Recording::open(directory.path())?.listed_files()
    } else {
        file::list(directory.path()).map(|all| all.into_iter().map(ListedFile::whole).collect())
    };
    write_files(directory.path(), &files?, name, compression, to)?;
    Ok(notes)
}

fn write_files(
    root: &Path,
    files: &[ListedFile],
    name: &str,
    compression: Compression,
    to: impl Write,
) -> Result<()> {
    let mut to = BufWriter::with_capacity(1 << 20, to);
    let written = match compression {
        Compression::None => append_all(root, files, name, &mut to),
        Compression::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(&mut to, flate2::Compression::fast());
            append_all(root, files, name, &mut encoder).and_then(|()| encoder.try_finish())
        }
        Compression::Zstd => {
            zstd::Encoder::new(&mut to, zstd::DEFAULT_COMPRESSION_LEVEL).and_then(|mut encoder| {
                encoder.include_checksum(true)?;
                append_all(root, files, name, &mut encoder)?;
                encoder.finish().map(drop)
            })
        }
    };
    written.and_then(|()| to.flush()).map_err(Error::io("write the archive of", name.as_ref()))
}

/// The headers name no user.
fn append_all(root: &Path, files: &[ListedFile], name: &str, to: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(to);
    for ListedFile { path, part } in files {
        // The problems of one rank lie beside its directory.
        let inner = path.strip_prefix(root).ok().or(path.file_name().map(Path::new));
        let inner = inner.ok_or(io::ErrorKind::InvalidFilename)?;
        // Whoever has sent a recording may have linked it to a file of this user's.
        if path.ancestors().take(inner.components().count()).any(Path::is_symlink)
            || !(path.is_file() || path.is_dir())
        {
            return Err(io::Error::other(format!(
                "{} is behind a symbolic link, or no regular file; put the file itself there",
                path.display()
            )));
        }
        let (file, mut header) = (File::open(path)?, tar::Header::new_gnu());
        let metadata = file.metadata()?;
        header.set_entry_type(if metadata.is_dir() {
            tar::EntryType::Directory
        } else {
            tar::EntryType::Regular
        });
        header.set_mode(if metadata.is_dir() { 0o755 } else { 0o644 });
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(metadata.mtime().try_into().unwrap_or(0));
        // The last pack of an unfinished recording may grow meanwhile.
        let len = if metadata.is_dir() { 0 } else { metadata.len() };
        let (len, content): (_, Box<dyn Read>) = match part {
            Part::All => (len, Box::new(file)),
            Part::Only(kept) => (len, Box::new(Masked { file, kept, position: 0 })),
            Part::Replaced(text) => (text.len() as u64, Box::new(text.as_bytes())),
        };
        header.set_size(len);
        archive.append_data(&mut header, Path::new(name).join(inner), content.take(len))?;
    }
    archive.finish()
}

/// Reads a file as if it held nothing but zeros outside some ranges, and went on with them for ever.
struct Masked<'a> {
    file: File,
    /// Those that end after the position.
    kept: &'a [Range<u64>],
    position: u64,
}

impl Read for Masked<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let next = self.kept.first().cloned().unwrap_or(u64::MAX..u64::MAX);
        let is_kept = next.contains(&self.position);
        let boundary = if is_kept { next.end } else { next.start };
        let len = to.len().min(to_usize(boundary - self.position));
        if is_kept {
            self.file.read_exact_at(&mut to[..len], self.position)?;
        } else {
            to[..len].fill(0);
        }
        self.position += len as u64;
        if self.position == next.end {
            self.kept = &self.kept[1..];
        }
        Ok(len)
    }
}
