//! Finding the libraries of a rebuilt program that its kernel calls.

use std::path::Path;

use crate::error::{Error, Result};
use crate::image::{ImageKind, OwnLibraries, SharedObject};
use crate::recording::{Launch, SuppliedLibrary};

impl Launch {
    /// The own libraries that `image` calls, as the loader would find them for `program`, which is in the directory `origin`.
    pub(super) fn rebuilt_libraries(
        &self,
        program: &[u8],
        origin: Option<&Path>,
        image: &[u8],
    ) -> Result<Vec<SuppliedLibrary>> {
        if self.call.request().is_none() || ImageKind::of(image) != ImageKind::NATIVE {
            return Ok(Vec::new());
        }
        let libraries = OwnLibraries::of_program(program, origin);
        let used = libraries.used_by(image);
        if !libraries.missing.is_empty() {
            let callers: Vec<&[u8]> =
                used.iter().map(|it| &it.content[..]).chain([image]).collect();
            if let Some(symbol) = undefined_symbol(&callers) {
                let names: Vec<_> =
                    libraries.missing.iter().map(|name| name.display().to_string()).collect();
                let remedy =
                    if origin.is_some() { "" } else { "supply the program by its path, or " };
                return Err(Error::bad_image(format!(
                    "its kernel needs `{symbol}`, and the loader would not find the program's library {}; {remedy}add the \
                     directory of the rebuilt library to LD_LIBRARY_PATH",
                    names.join(" or ")
                )));
            }
        }
        Ok(used.into_iter().map(|it| SuppliedLibrary::new(&it.path, &it.content)).collect())
    }

    /// Whether these are the libraries that were recorded with the kernel's image.
    pub(super) fn has_libraries(&self, supplied: &[SuppliedLibrary]) -> Result<bool> {
        let recorded = self.recorded_images.first().map_or(&[][..], |image| &image.libraries);
        if recorded.len() != supplied.len() {
            return Ok(false);
        }
        for (recorded, supplied) in recorded.iter().zip(supplied) {
            if !supplied.is(&recorded.content.to_vec()?) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// A symbol that these files need and do not define, and that has no version, as those of the C library and of OpenMP's runtime do.
fn undefined_symbol<'a>(files: &[&'a [u8]]) -> Option<&'a str> {
    let objects: Vec<_> = files.iter().filter_map(|file| SharedObject::parse(file).ok()).collect();
    let is_defined = |symbol: &str| {
        objects.iter().flat_map(SharedObject::exported_symbols).any(|it| it == symbol)
    };
    objects.iter().flat_map(SharedObject::unversioned_imports).find(|symbol| !is_defined(symbol))
}
