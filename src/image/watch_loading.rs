//! Finding out where AMD's loader puts a code object.

use std::sync::Mutex;

use super::GpuImage;
use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr};
use crate::shared::rocr::Rocr;
use crate::support::sync;

/// Calls `load`, which loads `image`. If no variable of a code object can tell its place, this also returns the code objects that
/// have come meanwhile. A runtime may load some of its own.
pub(crate) fn watch_loading<T>(
    image: &GpuImage<'_>,
    load: impl FnOnce() -> Result<T>,
) -> Result<(T, Vec<AddrRange>)> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let needs_watching = image.is_code_object() && !image.has_exported_variable();
    let Some(rocr) = needs_watching.then(Rocr::get).flatten() else {
        return Ok((load()?, Vec::new()));
    };
    let _turn = sync::lock(&ONE_AT_A_TIME);
    let before = rocr.code_objects();
    let loaded = load()?;
    let new = rocr.code_objects().into_iter().filter(|it| !before.contains(it));
    let new =
        new.filter_map(|it| AddrRange::new(DeviceAddr::new(it.start as u64), it.len() as u64));
    Ok((loaded, new.collect()))
}
