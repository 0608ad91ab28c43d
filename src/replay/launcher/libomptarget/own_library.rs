//! Loading one of a program's own libraries, with the content that was recorded or rebuilt.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::sync::Mutex;
use std::{fs, mem};

use libloading::os::unix::{Library as Handle, RTLD_GLOBAL, RTLD_LAZY};

use crate::backend::host::library::describe;
use crate::error::{Error, Result};
use crate::image::{Rewrite, SharedObject};
use crate::os::memory_file::MemoryFile;
use crate::recording::Library;
use crate::support::sync;

/// Libraries are loaded for good: one with offload code registers that, which would hang in the middle of the runtime's loading.
pub(super) const FLAGS: i32 = RTLD_LAZY | RTLD_GLOBAL | libc::RTLD_NODELETE;

/// The digest of each library that has been loaded, by its name. The first to define a symbol keeps it for all later images.
static LOADED: Mutex<BTreeMap<OsString, u128>> = Mutex::new(BTreeMap::new());

/// Whether this process has a library of the same name, with any content.
pub(super) fn has_namesake(library: &Library) -> bool {
    sync::lock(&LOADED).contains_key(name_of(library))
}

/// `load_dependencies` loads the other libraries that it needs.
///
/// # Safety
/// The library's initialisers are sound to run.
pub(super) unsafe fn load(
    library: &Library,
    load_dependencies: impl FnOnce(&SharedObject<'_>) -> Result<()>,
) -> Result<()> {
    let path = library.path.display();
    let digest = library.content.digest()?;
    let mut loaded = sync::lock(&LOADED);
    match loaded.get(name_of(library)) {
        Some(&known) if known == digest => return Ok(()),
        Some(_) => {
            return Err(Error::bad_image(format!(
                "it calls {path}, and this process has loaded another build of that library; replay it in a process of its own"
            )));
        }
        None => {}
    }
    let content = library.content.to_vec()?;
    // Debuggers and profilers know a library by its file, so that is preferred while it has this content.
    let may_be_it = fs::metadata(&library.path)
        .is_ok_and(|file| file.is_file() && file.len() == library.content.len());
    let is_in_file = may_be_it && fs::read(&library.path).is_ok_and(|file| file == content);
    // SAFETY: the caller vouches for the library's initialisers.
    if !is_in_file || unsafe { Handle::open(Some(&library.path), FLAGS) }.is_err() {
        let object = SharedObject::parse(&content)?;
        load_dependencies(&object)?;
        let mut rewrite = Rewrite::of(&object);
        rewrite.forget_dependencies();
        let file = MemoryFile::holding("offload-rr-library", &rewrite.finish())?;
        // SAFETY: the caller vouches for the library's initialisers.
        unsafe { Handle::open(Some(file.path()), FLAGS) }.map_err(|error| Error::Driver {
            call: "dlopen".to_owned(),
            code: None,
            message: format!("{path} cannot be loaded: {}; add the directories of its own libraries to LD_LIBRARY_PATH", describe(&error)),
        })?;
        // The loader would take the next file that gets this descriptor for the same library.
        mem::forget(file);
    }
    loaded.insert(name_of(library).to_owned(), digest);
    Ok(())
}

fn name_of(library: &Library) -> &OsStr {
    library.path.file_name().unwrap_or_default()
}
