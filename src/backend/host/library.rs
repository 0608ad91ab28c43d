//! Loading a shared object from memory with the system's loader.

use std::error::Error as _;
use std::ffi::c_void;
use std::path::Path;
use std::{mem, ptr};

use libloading::os::unix::{Library as Handle, RTLD_LOCAL, RTLD_NOW};

use super::call::Function;
use crate::backend::{KernelHandle, Module, Symbols};
use crate::error::{Error, Result};
use crate::image::{Rewrite, SharedObject, llvm_release};
use crate::openmp::Generation;
use crate::os::memory_file::MemoryFile;
use crate::os::tool;

/// A loaded image. Each has its own copy of the globals, however often the same bytes are loaded.
pub(crate) struct Library {
    // Dropped in this order: the file can only tell that it is free once the handle is closed.
    handle: Handle,
    generation: Option<Generation>,
    _file: ImageFile,
}

impl Library {
    /// `binding` is `RTLD_NOW` or `RTLD_LAZY`.
    ///
    /// # Safety
    /// The image's initialisers and finalisers are sound to run.
    pub(crate) unsafe fn load(image: &[u8], binding: libc::c_int) -> Result<(Self, Symbols)> {
        let object = SharedObject::parse(image)?;
        if cfg!(target_feature = "crt-static") {
            check_suits_static_program(&object)?;
        }
        let mut rewrite = Rewrite::of(&object);
        rewrite.bind_to_itself();
        let create = if tool::is_watching() { MemoryFile::lasting } else { MemoryFile::holding };
        let file = create("offload-rr-image", &rewrite.finish())?;
        let (path, file) = (file.path().to_owned(), ImageFile(Some(file)));
        // SAFETY: the caller vouches for the code that loading and unloading run.
        let handle = unsafe { Handle::open(Some(&path), binding | RTLD_LOCAL) }
            .map_err(|error| explain_refusal(&error, &path))?;

        // Runtimes such as libomp keep threads running, so they have to outlive the image.
        for dependency in object.dependencies() {
            drop(already_loaded(dependency, libc::RTLD_NODELETE));
        }

        let (handle, bias) = load_bias(handle)?;
        // SAFETY: the image has just been loaded, and only we know of it yet.
        let symbols = unsafe { object.symbols_when_fresh(bias) }?;
        Ok((
            Self { handle, generation: llvm_release(image).map(Generation::on_host), _file: file },
            symbols,
        ))
    }
}

impl Module for Library {
    fn kernel(&self, name: &str) -> Result<KernelHandle> {
        // SAFETY: the symbol is only used as an address. Asking the loader for it resolves functions
        // that are chosen by processor type.
        let function = unsafe { self.handle.get::<*mut c_void>(name) }
            .map_err(|error| Error::bad_image(describe(&error)))?;
        Ok(KernelHandle::new(Function::new(
            tool::entry_to(function.into_raw().expose_provenance()),
            name,
            self.generation,
        )))
    }

    unsafe fn unload(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// A static glibc sets up no thread-local storage for what it loads, other than itself, and the first use would crash.
fn check_suits_static_program(image: &SharedObject<'_>) -> Result<()> {
    let is_of_glibc = |library: &Path| {
        let name = library.to_string_lossy();
        ["libc.so", "libm.so", "ld-linux"].iter().any(|start| name.starts_with(start))
    };
    let cause = if image.has_thread_locals() {
        "it has thread-local variables".to_owned()
    } else if let Some(library) = image.dependencies().into_iter().find(|it| !is_of_glibc(it)) {
        format!("it needs {}, which may have thread-local variables", library.display())
    } else {
        return Ok(());
    };
    Err(Error::bad_image(format!(
        "{cause}, and a program that is linked statically cannot load those; build the program without `crt-static`"
    )))
}

/// The loader knows libraries by path. If this one refused to unload, the next image to get its
/// descriptor number would be mistaken for it, so the file is then kept.
struct ImageFile(Option<MemoryFile>);

impl Drop for ImageFile {
    fn drop(&mut self) {
        mem::forget(self.0.take_if(|file| already_loaded(file.path(), 0).is_some()));
    }
}

/// Another handle to a library, if it is in this process.
pub(crate) fn already_loaded(library: &Path, flags: libc::c_int) -> Option<Handle> {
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

pub(crate) fn describe(error: &libloading::Error) -> String {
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
