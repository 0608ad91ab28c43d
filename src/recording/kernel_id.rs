//! Telling whether two launches run the same kernel.

use super::{Content, Image, Launch};
use crate::error::Result;

/// Equal for the launches of one kernel. A symbol alone does not tell: two images may have different code under it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KernelId {
    symbol: String,
    pub(crate) image: Option<u128>,
}

impl Launch {
    /// Identifies the recorded kernel by its symbol and its image, also among recordings. LLVM's files have one
    /// image for each symbol, so there the symbol alone counts.
    ///
    /// # Errors
    /// If the image is damaged.
    pub fn kernel_id(&self) -> Result<KernelId> {
        let image =
            self.recorded_images.first().map(Image::content).filter(|it| it.file().is_none());
        Ok(KernelId { symbol: self.kernel.clone(), image: image.map(Content::digest).transpose()? })
    }
}
