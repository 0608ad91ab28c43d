//! The interface of LLVM 22.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::{Abi, AnyLibrary, Core, LoadError, Registration, VaExtension};

/// A loaded liboffload 22, with or without the VA patch. It is never unloaded.
pub struct Library {
    pub(crate) path: PathBuf,
    pub(crate) abi: Abi,
    pub(crate) core: Core,
    pub(crate) registration: Option<Registration>,
    pub(crate) va_extension: Option<VaExtension>,
}

impl Library {
    /// Loads the library that [`AnyLibrary::find`] finds.
    ///
    /// # Errors
    /// As for that, and if it is not LLVM 22's.
    pub fn find() -> Result<Self, LoadError> {
        AnyLibrary::find()?.into_22()
    }

    /// Loads a release of liboffload 22.
    ///
    /// # Safety
    /// Loading runs the library's initialisers, so it has to be what its soname says.
    ///
    /// # Errors
    /// If it cannot be loaded, or its soname and its exported names do not both show LLVM 22.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        // SAFETY: the caller vouches for the library.
        unsafe { AnyLibrary::open(path) }?.into_22()
    }

    /// Loads a library whatever its soname says, as a development build needs.
    ///
    /// # Safety
    /// As for [`open`](Self::open), and every function has the signature that it has in `abi`.
    ///
    /// # Errors
    /// If it cannot be loaded, or its exported names contradict `abi`.
    pub unsafe fn open_as(path: impl AsRef<Path>, abi: Abi) -> Result<Self, LoadError> {
        // SAFETY: the caller vouches for the library and its interface.
        unsafe { AnyLibrary::open_as(path, abi) }?.into_22()
    }

    /// The name or path that was loaded.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The library's interface. Device queries have to go through [`device_info_query`](crate::device_info_query).
    pub fn abi(&self) -> Abi {
        self.abi
    }

    /// The functions that it has with or without the patch.
    pub fn core(&self) -> &Core {
        &self.core
    }

    /// `olMemRegister` and `olMemUnregister`, which a patched build may be too old for.
    pub fn registration(&self) -> Option<&Registration> {
        self.registration.as_ref()
    }

    /// `olMemVAMap` and `olMemVAUnmap`, which only [`Abi::V22WithVa`] has.
    pub fn va_extension(&self) -> Option<&VaExtension> {
        self.va_extension.as_ref()
    }
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Library")
            .field("path", &self.path)
            .field("abi", &self.abi)
            .finish_non_exhaustive()
    }
}
