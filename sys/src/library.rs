//! Finding and loading liboffload.

use std::error::Error as _;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use libloading::os::unix::{Library as Handle, RTLD_LOCAL, RTLD_NOW};

use crate::{Abi, Core, Registration, VaExtension, abi, soname};

const PATH_VARIABLE: &str = "OFFLOAD_RR_LIBOFFLOAD";
const ABI_VARIABLE: &str = "OFFLOAD_RR_LIBOFFLOAD_ABI";

/// In order. Other versions come last, and only so that the refusal can name what is installed.
const USUAL_PLACES: [&str; 7] = [
    "libLLVMOffload.so.22.1",
    "/usr/lib/llvm-22/lib/libLLVMOffload.so.22.1",
    "/usr/lib64/llvm22/lib64/libLLVMOffload.so.22.1",
    "/usr/local/lib/libLLVMOffload.so.22.1",
    "libLLVMOffload.so",
    "libLLVMOffload.so.23.1",
    "libLLVMOffload.so.21.1",
];

/// Why there is no library to call.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The system's loader could not load it.
    #[error(
        "cannot load liboffload: {reason}; install that of LLVM 22 (Debian: liboffload-22), or set {PATH_VARIABLE} to its path"
    )]
    #[non_exhaustive]
    NotLoaded {
        /// What the loader said.
        reason: String,
    },
    /// It has an interface that these bindings do not match, or might not.
    #[error("{} has {found}, and only LLVM 22 is supported; {remedy}", .path.display())]
    #[non_exhaustive]
    Unsupported {
        /// The library.
        path: PathBuf,
        /// The version, or the sign of it.
        found: String,
        /// What can be done.
        remedy: String,
    },
    /// It has another ABI than the one that was named.
    #[error("{} has the functions of the ABI {found}, not of {named}; name that one in {ABI_VARIABLE} or `open_as`", .path.display())]
    #[non_exhaustive]
    WrongAbi {
        /// The library.
        path: PathBuf,
        /// What it was said to have.
        named: Abi,
        /// What its exported names show.
        found: Abi,
    },
    /// The environment names an ABI that does not exist.
    #[error("{ABI_VARIABLE} is `{0}`; set it to 22 or 22+va")]
    UnknownAbi(String),
}

/// A loaded liboffload whose interface is known. It is never unloaded.
pub struct Library {
    path: PathBuf,
    abi: Abi,
    core: Core,
    registration: Option<Registration>,
    va_extension: Option<VaExtension>,
}

impl Library {
    /// Loads the library that `OFFLOAD_RR_LIBOFFLOAD` names or, without that, the system's.
    ///
    /// `OFFLOAD_RR_LIBOFFLOAD_ABI`, set to `22` or `22+va`, has the effect of
    /// [`open_as`](Self::open_as). Like `LD_PRELOAD`, both variables are trusted.
    ///
    /// # Errors
    /// If there is no library, or the first that loads is not a supported one.
    pub fn find() -> Result<Self, LoadError> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let abi = variable(ABI_VARIABLE).map(|name| name.to_string_lossy().into_owned());
        let abi =
            abi.map(|name| Abi::named(&name).ok_or(LoadError::UnknownAbi(name))).transpose()?;
        // SAFETY: what the system and the environment call liboffload is taken to be liboffload.
        let load = |path: &Path| unsafe { Self::load(path, abi) };
        if let Some(path) = variable(PATH_VARIABLE) {
            return load(path.as_ref()).map_err(|error| match error {
                LoadError::NotLoaded { reason } => LoadError::NotLoaded {
                    reason: format!("{reason} (the path is from {PATH_VARIABLE})"),
                },
                other => other,
            });
        }
        let is_absent =
            |outcome: &Result<Self, LoadError>| matches!(outcome, Err(LoadError::NotLoaded { .. }));
        let preferred = load(USUAL_PLACES[0].as_ref());
        if !is_absent(&preferred) {
            return preferred;
        }
        USUAL_PLACES[1..]
            .iter()
            .map(|place| load(place.as_ref()))
            .find(|outcome| !is_absent(outcome))
            .unwrap_or(preferred)
    }

    /// Loads a release of liboffload 22, with or without the VA patch.
    ///
    /// # Safety
    /// Loading runs the library's initialisers, so it has to be what its soname says.
    ///
    /// # Errors
    /// If it cannot be loaded, or its soname and its exported names do not both show LLVM 22.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        // SAFETY: the caller vouches for the library.
        unsafe { Self::load(path.as_ref(), None) }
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
        unsafe { Self::load(path.as_ref(), Some(abi)) }
    }

    /// The name or path that was loaded.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The library's interface. Device queries have to go through [`device_info_query`](crate::device_info_query).
    pub fn abi(&self) -> Abi {
        self.abi
    }

    /// The functions that every supported library has.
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

    /// # Safety
    /// As for [`open`](Self::open), or with an ABI, [`open_as`](Self::open_as).
    unsafe fn load(path: &Path, named: Option<Abi>) -> Result<Self, LoadError> {
        let open = || {
            // SAFETY: the caller vouches for the initialisers.
            unsafe { Handle::open(Some(path), RTLD_NOW | RTLD_LOCAL | libc::RTLD_NODELETE) }
                .map_err(|error| LoadError::NotLoaded { reason: describe(&error) })
        };
        let unsupported = |found: String, remedy: &str| LoadError::Unsupported {
            path: path.to_owned(),
            found,
            remedy: remedy.to_owned(),
        };
        let use_22 = format!("install that, or set {PATH_VARIABLE} to its path");

        let handle = open()?;
        // SAFETY: the symbols are only looked for, never used.
        let exported = Abi::of_exports(|name| unsafe { handle.get::<*const ()>(name) }.is_ok());
        // SAFETY: the handle is never closed, as the library is never unloaded.
        let soname =
            unsafe { soname::of(handle.into_raw()) }.unwrap_or_else(|| "(none)".to_owned());
        let abi = exported
            .map_err(|found| unsupported(format!("the soname {soname} and {found}"), &use_22))?;
        match named {
            Some(named) if named != abi => {
                return Err(LoadError::WrongAbi { path: path.to_owned(), named, found: abi });
            }
            None if !abi::is_release_of_22(&soname) => {
                let remedy = format!(
                    "if you know that this build has the ABI {abi}, say so with {ABI_VARIABLE}={abi} or `open_as`"
                );
                return Err(unsupported(format!("the soname {soname}"), &remedy));
            }
            _ => {}
        }

        let incomplete =
            |error| unsupported(format!("a function missing ({})", describe(&error)), &use_22);
        // SAFETY: the ABI is settled, so each symbol has the type that its table gives it.
        let (core, registration, va_extension) = unsafe {
            (
                Core::from_library(open()?),
                Registration::from_library(open()?),
                VaExtension::from_library(open()?),
            )
        };
        let core = core.map_err(incomplete)?;
        let (registration, va_extension) = match abi {
            Abi::V22 => (Some(registration.map_err(incomplete)?), None),
            Abi::V22WithVa => (registration.ok(), Some(va_extension.map_err(incomplete)?)),
        };
        Ok(Self { path: path.to_owned(), abi, core, registration, va_extension })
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

/// The loader's own words, which `libloading` keeps in the source.
fn describe(error: &libloading::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}
