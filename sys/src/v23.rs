//! The interface of LLVM 23: all 41 of its functions, and the types that it adds to those at the crate's root.
//!
//! [`AnyLibrary`](crate::AnyLibrary) loads it.

use std::fmt;
use std::path::{Path, PathBuf};

pub use crate::generated::functions_23::Functions;
pub use crate::generated::types_23::*;
use crate::ol_device_info_t;

/// Whether a device has 32-bit floats.
pub const OL_DEVICE_INFO_SINGLE_FP_SUPPORT: ol_device_info_t = ol_device_info_t(29);
/// Whether it has 64-bit floats.
pub const OL_DEVICE_INFO_DOUBLE_FP_SUPPORT: ol_device_info_t = ol_device_info_t(30);
/// Whether it has 16-bit floats.
pub const OL_DEVICE_INFO_HALF_FP_SUPPORT: ol_device_info_t = ol_device_info_t(31);
/// Whether it can launch kernels whose teams wait for each other.
pub const OL_DEVICE_INFO_COOPERATIVE_LAUNCH_SUPPORT: ol_device_info_t = ol_device_info_t(32);

/// A loaded liboffload 23. It is never unloaded.
pub struct Library {
    pub(crate) path: PathBuf,
    pub(crate) functions: Functions,
}

impl Library {
    /// The name or path that was loaded.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its functions. `olInit`, `olCreateEvent`, `olLaunchKernel` and `olMemUnregister` differ from those of 22.
    pub fn functions(&self) -> &Functions {
        &self.functions
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Library").field("path", &self.path).finish_non_exhaustive()
    }
}
