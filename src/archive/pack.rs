//! Writing a recording as a tar archive.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Compression;
use crate::error::{Error, Result};
use crate::os::private_directory::PrivateDirectory;
use crate::recording::{Format, Launch, Recording, file};

/// Writes all of a native recording, with its ranks, its trace and its totals, as the directory `name` of an archive.
/// Other files that lie in its directory stay out.
///
/// # Errors
/// If these are LLVM's files, which [`convert`] takes, or a file cannot be read or written.
pub fn write(
    recording: &Recording,
    name: &str,
    compression: Compression,
    to: impl Write,
) -> Result<()> {
    write_files(recording.path(), &recording.native_files()?, name, compression, to)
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
        Recording::open(directory.path())?.native_files()
    } else {
        file::list(directory.path())
    };
    write_files(directory.path(), &files?, name, compression, to)?;
    Ok(notes)
}

fn write_files(
    root: &Path,
    files: &[PathBuf],
    name: &str,
    compression: Compression,
    to: impl Write,
) -> Result<()> {
    let mut to = BufWriter::with_capacity(1 << 20, to);
    let written = match compression {
        Compression::None => append_all(root, files, name, &mut to),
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
fn append_all(root: &Path, files: &[PathBuf], name: &str, to: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(to);
    for path in files {
        // Whoever has sent a recording may have linked it to a file of this user's.
        if path.ancestors().take_while(|&it| it != root).any(Path::is_symlink)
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
        header.set_size(len);
        let inner = path.strip_prefix(root).map_err(io::Error::other)?;
        archive.append_data(&mut header, Path::new(name).join(inner), file.take(len))?;
    }
    archive.finish()
}
