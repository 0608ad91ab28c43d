//! Traces as other tools write them: by address, and from any point of a run on.

mod csv;
mod importer;
mod pickle;
mod pytorch;

use std::borrow::Cow;
use std::io::Read;

pub use pytorch::PytorchSnapshot;

use crate::error::{Error, Result};

fn read_all(mut file: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(Error::system("reading the trace"))?;
    Ok(bytes)
}

/// A byte-order mark overrides the encoding. All that counts is ASCII, so other bytes do no harm.
fn text_of(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}
