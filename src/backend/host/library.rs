//! Loading a shared object from memory with the system's loader.

use std::error::Error as _;
use std::ffi::c_void;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::{mem, ptr};

use libloading::os::unix::{Library as Handle, RTLD_LOCAL, RTLD_NOW};
use rustix::fs::MemfdFlags;

use super::elf::SharedObject;
use super::external;
use crate::backend::{KernelHandle, Module, Symbols};
use crate::{Error, Result};

/// A loaded image. Each has its own copy of the globals, however often the same bytes are loaded.
pub(super) struct Library {
    // Dropped in this order: the file can only tell that it is free once the handle is closed.
    handle: Handle,
    _file: MemoryFile,
}

impl Library {
    /// # Safety
    /// The image's initialisers and finalisers are sound to run.
    pub(super) unsafe fn load(image: &[u8]) -> Result<(Self, Symbols)> {
        let object = SharedObject::parse(image)?;
        let file = MemoryFile::new(&object.bound_to_itself())?;
        // SAFETY: the caller vouches for the code that loading and unloading run.
        let handle = unsafe { Handle::open(Some(&file.path), RTLD_NOW | RTLD_LOCAL) }
            .map_err(|error| explain_refusal(&error, &file.path))?;

        // Runtimes such as libomp keep threads running, so they have to outlive the image.
        for dependency in object.dependencies() {
            drop(already_loaded(dependency, libc::RTLD_NODELETE));
        }

        let (handle, bias) = load_bias(handle)?;
        let mut symbols = object.symbols(bias)?;
        // SAFETY: the ranges were checked against the image's segments, and only we know of it yet.
        symbols.external_pointers = unsafe { external::find(&symbols, object.imports(bias)?) };
        Ok((Self { handle, _file: file }, symbols))
    }
}

impl Module for Library {
    fn kernel(&self, name: &str) -> Result<KernelHandle> {
        // SAFETY: the symbol is only used as an address. Asking the loader for it resolves functions
        // that are chosen by processor type.
        let function = unsafe { self.handle.get::<*mut c_void>(name) }
            .map_err(|error| Error::bad_image(describe(&error)))?;
        Ok(KernelHandle::new(function.into_raw().expose_provenance()))
    }

    unsafe fn unload(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// A file that exists in memory only, so that a crash leaves nothing behind.
struct MemoryFile {
    path: PathBuf,
    file: Option<File>,
}

impl MemoryFile {
    fn new(content: &[u8]) -> Result<Self> {
        let descriptor = rustix::fs::memfd_create("offload-rr-image", MemfdFlags::CLOEXEC);
        let mut file = File::from(descriptor.map_err(Error::system("memfd_create"))?);
        file.write_all(content).map_err(Error::system("writing the image to memory"))?;
        // With the process's number in place of `self`, a debugger can read the image too.
        let process =
            fs::canonicalize("/proc/self").map_err(Error::system("resolving /proc/self"))?;
        Ok(Self { path: process.join(format!("fd/{}", file.as_raw_fd())), file: Some(file) })
    }
}

impl Drop for MemoryFile {
    fn drop(&mut self) {
        // The loader knows libraries by path. If this one refused to unload, the next image to get
        // its descriptor number would be mistaken for it.
        if already_loaded(&self.path, 0).is_some() {
            mem::forget(self.file.take());
        }
    }
}

/// Another handle to a library, if it is in this process.
fn already_loaded(library: &Path, flags: libc::c_int) -> Option<Handle> {
    // SAFETY: with `RTLD_NOLOAD` nothing is loaded, so no initialiser runs.
    unsafe { Handle::open(Some(library), RTLD_NOW | libc::RTLD_NOLOAD | flags) }.ok()
}

/// What the loader added to the addresses in the file.
fn load_bias(handle: Handle) -> Result<(Handle, u64)> {
    let raw = handle.into_raw();
    // SAFETY: `raw` has just come out of a handle, and goes into exactly one.
    let handle = unsafe { Handle::from_raw(raw) };
    let mut link_map = ptr::null::<u64>();
    // SAFETY: `raw` is open, and this request writes one pointer.
    if unsafe { libc::dlinfo(raw, libc::RTLD_DI_LINKMAP, (&raw mut link_map).cast()) } != 0 {
        return Err(Error::system("dlinfo")(std::io::Error::other(
            "the loader has no record of the image",
        )));
    }
    // SAFETY: the link map lives as long as the handle, and its first field is the bias, `l_addr`.
    Ok((handle, unsafe { link_map.read() }))
}

fn describe(error: &libloading::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

fn explain_refusal(error: &libloading::Error, path: &Path) -> Error {
    let cause = describe(error);
    // The loader starts with the path of the file at fault, and ours means nothing to the user.
    match cause.strip_prefix(&format!("{}: ", path.display())) {
        Some(cause) => Error::bad_image(format!(
            "the loader says \"{cause}\"; link it with all that it uses (-Wl,--no-undefined)"
        )),
        None => Error::Driver {
            call: "dlopen".to_owned(),
            code: None,
            message: format!(
                "{cause}; install the libraries that the image needs, or add their directory to LD_LIBRARY_PATH"
            ),
        },
    }
}
