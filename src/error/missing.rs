//! What a launch may lack.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::encoding;

/// Something that a replay needs and that some of LLVM's recorders leave out.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Missing {
    /// The device image. [`Launch::set_image`](crate::Launch::set_image) supplies it.
    #[error("it has no device image ({} is absent, and LLVM 16 and 17 never write it), so supply one", .path.display())]
    #[non_exhaustive]
    Image {
        /// Where it was looked for.
        #[serde(with = "encoding::path")]
        path: PathBuf,
    },
    /// The memory's address. [`Launch::set_base`](crate::Launch::set_base) supplies it.
    #[error("it has no base address (LLVM 16 and 17 store none), so supply it")]
    Base,
    /// The arguments. [`Launch::set_args`](crate::Launch::set_args) supplies them.
    #[error(
        "it has no argument values (LLVM 19 to 22 store host stack addresses in their place), so supply \
         all {count}, the hidden first one included"
    )]
    #[non_exhaustive]
    Args {
        /// How many the kernel takes, the hidden one included.
        count: usize,
    },
}
