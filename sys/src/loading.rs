//! Finding and loading liboffload.

use std::env;
use std::error::Error as _;
use std::path::{Path, PathBuf};

use libloading::os::unix::{Library as Handle, RTLD_LOCAL, RTLD_NOW};

use crate::{Abi, Core, Library, Registration, VaExtension, abi, soname, v23};

const PATH_VARIABLE: &str = "OFFLOAD_RR_LIBOFFLOAD";
const ABI_VARIABLE: &str = "OFFLOAD_RR_LIBOFFLOAD_ABI";

/// In order. Other versions come last, and only so that the refusal can name what is installed.
const USUAL_PLACES: [&str; 10] = [
    "libLLVMOffload.so.22.1",
    "/usr/lib/llvm-22/lib/libLLVMOffload.so.22.1",
    "/usr/lib64/llvm22/lib64/libLLVMOffload.so.22.1",
    "/usr/local/lib/libLLVMOffload.so.22.1",
    "libLLVMOffload.so.23.1",
    "/usr/lib/llvm-23/lib/libLLVMOffload.so.23.1",
    "/usr/lib64/llvm23/lib64/libLLVMOffload.so.23.1",
    "/usr/local/lib/libLLVMOffload.so.23.1",
    "libLLVMOffload.so",
    "libLLVMOffload.so.21.1",
];

/// Why there is no library to call.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The system's loader could not load it.
    #[error(
        "cannot load liboffload: {reason}; install that of LLVM 22 or 23 (Debian: liboffload-22), or set {PATH_VARIABLE} to its path"
    )]
    #[non_exhaustive]
    NotLoaded {
        /// What the loader said.
        reason: String,
    },
    /// It has an interface that these bindings do not match, or might not.
    #[error("{} has {found}; {remedy}", .path.display())]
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
    #[error("{ABI_VARIABLE} is `{0}`; set it to 22, 22+va or 23")]
    UnknownAbi(String),
}

/// A loaded liboffload of any supported release.
#[derive(Debug)]
pub enum AnyLibrary {
    /// LLVM 22, with or without the VA patch.
    V22(Library),
    /// LLVM 23.
    V23(v23::Library),
}

impl AnyLibrary {
    /// Loads the library that `OFFLOAD_RR_LIBOFFLOAD` names or, without that, the system's: 22 if it has that, or else 23.
    ///
    /// `OFFLOAD_RR_LIBOFFLOAD_ABI`, set to `22`, `22+va` or `23`, has the effect of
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

    /// Loads a release of liboffload.
    ///
    /// # Safety
    /// Loading runs the library's initialisers, so it has to be what its soname says.
    ///
    /// # Errors
    /// If it cannot be loaded, or its soname and its exported names do not show the same supported release.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        // SAFETY: the caller vouches for the library.
        unsafe { Self::load(path.as_ref(), None) }
    }

    /// Loads a library whose soname does not show its release, as that of a development build does not.
    ///
    /// # Safety
    /// As for [`open`](Self::open), and every function has the signature that it has in `abi`.
    ///
    /// # Errors
    /// If it cannot be loaded, its exported names contradict `abi`, or it is from LLVM 24 or later.
    pub unsafe fn open_as(path: impl AsRef<Path>, abi: Abi) -> Result<Self, LoadError> {
        // SAFETY: the caller vouches for the library and its interface.
        unsafe { Self::load(path.as_ref(), Some(abi)) }
    }

    /// The library's interface.
    pub fn abi(&self) -> Abi {
        match self {
            Self::V22(library) => library.abi(),
            Self::V23(_) => Abi::V23,
        }
    }

    pub(crate) fn into_22(self) -> Result<Library, LoadError> {
        match self {
            Self::V22(library) => Ok(library),
            Self::V23(library) => Err(LoadError::Unsupported {
                path: library.path,
                found: "the functions of LLVM 23".to_owned(),
                remedy: "`Library` has those of 22, so load it as `AnyLibrary`".to_owned(),
            }),
        }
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
        let use_known = format!(
            "only LLVM 22 and 23 are supported, so install one of those, or set {PATH_VARIABLE} to its path"
        );

        let handle = open()?;
        // SAFETY: the symbols are only looked for, never used.
        let exported = Abi::of_exports(|name| unsafe { handle.get::<*const ()>(name) }.is_ok());
        // SAFETY: the handle is never closed, as the library is never unloaded.
        let soname =
            unsafe { soname::of(handle.into_raw()) }.unwrap_or_else(|| "(none)".to_owned());
        let abi = exported
            .map_err(|found| unsupported(format!("the soname {soname} and {found}"), &use_known))?;
        match named {
            _ if abi::is_later(&soname) => {
                return Err(unsupported(format!("the soname {soname}"), &use_known));
            }
            Some(named) if named != abi => {
                return Err(LoadError::WrongAbi { path: path.to_owned(), named, found: abi });
            }
            None if !abi::is_release(&soname, abi) => {
                let remedy = format!(
                    "if you know that this build has the ABI {abi}, say so with {ABI_VARIABLE}={abi} or `open_as`"
                );
                return Err(unsupported(format!("the soname {soname}"), &remedy));
            }
            _ => {}
        }

        let incomplete =
            |error| unsupported(format!("a function missing ({})", describe(&error)), &use_known);
        if abi == Abi::V23 {
            // SAFETY: the ABI is settled, so each symbol has the type that this table gives it.
            let functions = unsafe { v23::Functions::from_library(open()?) }.map_err(incomplete)?;
            return Ok(Self::V23(v23::Library { path: path.to_owned(), functions }));
        }
        // SAFETY: the ABI is settled, so each symbol has the type that its table gives it.
        let (core, registration, va_extension) = unsafe {
            (
                Core::from_library(open()?),
                Registration::from_library(open()?),
                VaExtension::from_library(open()?),
            )
        };
        let core = core.map_err(incomplete)?;
        let (registration, va_extension) = if abi == Abi::V22WithVa {
            (registration.ok(), Some(va_extension.map_err(incomplete)?))
        } else {
            (Some(registration.map_err(incomplete)?), None)
        };
        Ok(Self::V22(Library { path: path.to_owned(), abi, core, registration, va_extension }))
    }
}

/// The loader's own words, which `libloading` keeps in the source.
fn describe(error: &libloading::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}
