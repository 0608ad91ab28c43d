//! numpy's zip file of arrays.

use std::io::{self, BufReader, Seek, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use crate::verify::Array;

/// Writes a file that `numpy.load` opens, with each array under its name. Memory use does not grow with their size.
///
/// # Errors
/// If the recording is damaged, or `to` cannot be written.
pub fn write_npz(arrays: &[Array], to: impl Write + Seek) -> io::Result<()> {
    let (mut zip, options) = (
        ZipWriter::new(to),
        SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true),
    );
    for array in arrays {
        zip.start_file(format!("{}.npy", array.name()), options)?;
        io::copy(&mut BufReader::with_capacity(1 << 20, array.npy()), &mut zip)?;
    }
    zip.finish()?.flush()
}
