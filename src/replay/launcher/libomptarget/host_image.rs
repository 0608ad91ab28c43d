//! Loading a captured image for the host, at its recorded address and without its program.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use libloading::os::unix::{Library as Handle, RTLD_LAZY};

use super::own_library::{self, FLAGS};
use super::runtime::Runtime;
use super::{Registered, kernels_to_register, overrides};
use crate::backend::host::library::{Library, already_loaded};
use crate::backend::{Module, Symbols};
use crate::error::{Error, Result};
use crate::image::{Architecture, Rewrite, SharedObject, check_has_kernel};
use crate::os::tool;
use crate::replay::launcher::ImageRole;
use crate::shared::loaded;

/// # Safety
/// The initialisers of the image and of the libraries that it names are sound to run.
pub(super) unsafe fn load(
    runtime: &Runtime,
    libraries: &[String],
    image: &[u8],
    role: &ImageRole<'_>,
) -> Result<(Box<dyn Module>, Symbols)> {
    let object = SharedObject::parse(image)?;
    for library in role.libraries {
        // The kernel's image comes first, and may have brought a rebuilt library in the place of this recorded one.
        if role.kernel.is_some() || !own_library::has_namesake(library) {
            // SAFETY: the caller vouches for the initialisers of the image's libraries, and so for those that they need.
            unsafe { own_library::load(library, |object| load_dependencies(object, libraries)) }?;
        }
    }
    // SAFETY: the caller vouches for the initialisers of the image's libraries.
    unsafe { load_dependencies(&object, libraries) }?;
    let mut rewrite = Rewrite::of(&object);
    rewrite.forget_dependencies();
    // Debug information does not move with the image. Pointers into one that is elsewhere are moved instead.
    if let Some(addr) = role.addr.filter(|_| !(tool::is_watching() && object.has_line_table())) {
        rewrite.move_to(addr);
    }
    overrides::redirect_forks(&runtime.libomp, &mut rewrite);
    runtime.redirect_device_queries(&mut rewrite);
    let image = rewrite.finish();

    // The runtime has to know only the image that it launches from.
    let Some(kernel) = role.kernel else {
        // SAFETY: the caller vouches for the image's initialisers.
        return unsafe { Library::load(&image, RTLD_LAZY) }
            .map(|(library, symbols)| (Box::new(library) as _, symbols));
    };
    let object = SharedObject::parse(&image)?;
    let functions = object.symbols(0)?.kernels;
    check_has_kernel(&functions, kernel)?;
    let table: Vec<_> = kernels_to_register(kernel, &functions).map(|name| (name, 0)).collect();
    // The runtime ends the process if the loader refuses an image.
    if let Some(symbol) = object.symbols_bound_on_loading().find(|symbol| is_missing(symbol)) {
        return Err(Error::bad_image(format!(
            "it needs `{symbol}`, which neither it nor its libraries define; define that for the device too, \
             with `declare target`, or link the library that has it"
        )));
    }
    // SAFETY: the image has been parsed, and the caller vouches for its code.
    let keys = unsafe { runtime.register(&image, Architecture::of(&image), &table) }?;
    if runtime.device_count() == 0 {
        return Err(Error::no_device(
            "host",
            "libomptarget has none; use one that was built with the host plugin, and unset OMP_TARGET_OFFLOAD",
        ));
    }
    // SAFETY: the runtime has a device, and the caller vouches for the image's initialisers.
    // A library with offload code has registered earlier, so ours is loaded last.
    let ours = unsafe {
        runtime.load_images();
        if tool::is_watching() {
            loaded::objects().into_iter().rfind(|it| loaded::is_plugin_file(&it.path))
        } else {
            loaded::take_new_images().pop()
        }
    };
    let bias = ours
        .ok_or_else(|| {
            Error::bad_image("libomptarget did not load it on the host; see its own message")
        })?
        .bias;
    // SAFETY: the image has just been loaded, and no kernel has run.
    let symbols = unsafe { object.symbols_when_fresh(bias) }?;
    Ok((Box::new(Registered(keys)), symbols))
}

/// Whether a library that is loaded now would not find `symbol` in this process.
fn is_missing(symbol: &str) -> bool {
    // SAFETY: the symbol is only looked for.
    unsafe { Handle::this().get::<*const ()>(symbol) }.is_err()
}

/// An image is linked against all of its program's libraries, and uses few. This loads those that it still needs.
///
/// # Safety
/// Their initialisers are sound to run.
unsafe fn load_dependencies(object: &SharedObject<'_>, recorded_paths: &[String]) -> Result<()> {
    let unresolved = || object.required_symbols().filter(|symbol| is_missing(symbol));
    let defines_any = |path: &Path| {
        let (content, wanted) = (fs::read(path).ok()?, unresolved().collect::<HashSet<_>>());
        Some(
            SharedObject::parse(&content)
                .ok()?
                .exported_symbols()
                .any(|symbol| wanted.contains(symbol)),
        )
    };
    let mut names = object.dependencies();
    // The runtime is there already, perhaps in another version.
    names.retain(|name| {
        !name.to_string_lossy().starts_with("libomptarget.so")
            && already_loaded(name, FLAGS).is_none()
    });
    let mut missing = Vec::new();
    for name in names.into_iter().take_while(|_| unresolved().next().is_some()) {
        let recorded =
            recorded_paths.iter().map(Path::new).find(|path| path.file_name() == name.file_name());
        // SAFETY: the caller vouches for the library.
        let open = |path: &Path| unsafe { Handle::open(Some(path), FLAGS) }.is_ok();
        if recorded.and_then(defines_any) != Some(false)
            && !recorded.is_some_and(open)
            && !open(name)
        {
            missing.push(recorded.unwrap_or(name).display().to_string());
        }
    }
    match unresolved().next().filter(|_| !missing.is_empty()) {
        Some(symbol) => Err(Error::Driver {
            call: "dlopen".to_owned(),
            code: None,
            message: format!(
                "the image needs `{symbol}`, and these libraries of its program cannot be loaded: {}; put them back, or add \
                 their directory to LD_LIBRARY_PATH",
                missing.join(", ")
            ),
        }),
        None => Ok(()),
    }
}
