//! The program's own shared libraries that a host image calls.
//!
//! clang links an image for the host against its program's libraries, so a `declare target` function in one of
//! those is not in the image. The kernel calls the library's code for the host.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use object::elf;

use super::SharedObject;

const SYSTEM_DIRECTORIES: [&str; 4] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"];

/// How the names of the compilers' runtimes start. They belong to the machine, wherever they are installed.
const RUNTIMES: [&str; 14] = [
    "ld-linux",
    "libLLVM",
    "libc++",
    "libc.so",
    "libclang_rt.",
    "libdl.so",
    "libflang_rt.",
    "libgcc_s.",
    "libm.so",
    "libmvec.",
    "libomp.",
    "libomptarget.",
    "libpthread.",
    "libstdc++.",
];

/// A library's file, which is neither the system's nor a compiler's runtime.
pub(crate) struct OwnLibrary {
    pub(crate) path: PathBuf,
    pub(crate) content: Vec<u8>,
}

/// A program's own libraries, in the order in which the loader searches them for a symbol.
#[derive(Default)]
pub(crate) struct OwnLibraries {
    found: Vec<OwnLibrary>,
    /// The names of those that were not found, or cannot be read.
    pub(crate) missing: Vec<PathBuf>,
}

impl OwnLibraries {
    /// Those that the loader would find for the program or library `file`, which is in the directory `origin`.
    pub(crate) fn of_program(file: &[u8], origin: Option<&Path>) -> Self {
        let from_user = env::var_os("LD_LIBRARY_PATH").filter(|it| !it.is_empty());
        let from_user: Vec<_> = from_user.iter().flat_map(env::split_paths).collect();
        Self::walk(file, origin, |name, search| search.find(name, &from_user))
    }

    /// Those of `image`, among the libraries that a process has `loaded`.
    #[cfg(feature = "capture")]
    pub(crate) fn of_process(image: &[u8], loaded: &[String]) -> Self {
        Self::walk(image, None, |name, _| {
            loaded.iter().map(PathBuf::from).find(|path| path.file_name() == name.file_name())
        })
    }

    /// Those that `image` calls, directly or through others, each after those that it calls itself.
    pub(crate) fn used_by(&self, image: &[u8]) -> Vec<&OwnLibrary> {
        let exports = |library: &OwnLibrary| -> HashSet<String> {
            let object = SharedObject::parse_any(&library.content);
            object.iter().flat_map(SharedObject::exported_symbols).map(str::to_owned).collect()
        };
        let mut uses = Uses {
            libraries: &self.found,
            exports: self.found.iter().map(exports).collect(),
            seen: HashSet::new(),
            ordered: Vec::new(),
        };
        uses.follow(image);
        uses.ordered
    }

    /// Goes through the dependencies breadth first, as the loader does.
    fn walk(
        file: &[u8],
        origin: Option<&Path>,
        find: impl Fn(&Path, &Search) -> Option<PathBuf>,
    ) -> Self {
        let mut libraries = Self::default();
        let mut seen = HashSet::new();
        let mut pending = VecDeque::from(dependencies(file, origin, &[]));
        while let Some((name, search)) = pending.pop_front() {
            if is_runtime(&name) || !seen.insert(name.clone()) {
                continue;
            }
            let path = find(&name, &search);
            if path.as_deref().is_some_and(is_in_system) {
                continue;
            }
            let read = |path: PathBuf| {
                Some(OwnLibrary {
                    content: fs::read(&path).ok()?,
                    path: path::absolute(path).ok()?,
                })
            };
            match path.and_then(read) {
                Some(library) => {
                    pending.extend(dependencies(
                        &library.content,
                        library.path.parent(),
                        &search.inherited,
                    ));
                    libraries.found.push(library);
                }
                None => libraries.missing.push(name),
            }
        }
        libraries
    }
}

/// A depth-first search from an image's undefined symbols to the libraries that define them.
struct Uses<'a> {
    libraries: &'a [OwnLibrary],
    exports: Vec<HashSet<String>>,
    seen: HashSet<usize>,
    ordered: Vec<&'a OwnLibrary>,
}

impl Uses<'_> {
    fn follow(&mut self, file: &[u8]) {
        let Ok(object) = SharedObject::parse_any(file) else { return };
        for symbol in object.required_symbols() {
            if let Some(index) = self.exports.iter().position(|exports| exports.contains(symbol))
                && self.seen.insert(index)
            {
                let library = &self.libraries[index];
                self.follow(&library.content);
                self.ordered.push(library);
            }
        }
    }
}

/// Where one file asks the loader to look for its libraries. A directory is `None` if it depends on an unknown `$ORIGIN`.
#[derive(Clone)]
struct Search {
    /// The `RPATH` of the file and of those that led to it. A `RUNPATH` turns them off.
    inherited: Vec<Option<PathBuf>>,
    run_path: Vec<Option<PathBuf>>,
}

impl Search {
    fn find(&self, name: &Path, from_user: &[PathBuf]) -> Option<PathBuf> {
        if name.components().count() > 1 {
            return Some(name.to_owned());
        }
        let inherited = if self.run_path.is_empty() { &self.inherited[..] } else { &[] };
        let from_user = from_user.iter().cloned().map(Some);
        for directory in
            inherited.iter().cloned().chain(from_user).chain(self.run_path.iter().cloned())
        {
            let path = directory?.join(name);
            if path.is_file() {
                return Some(path);
            }
        }
        installed_library(name)
    }
}

/// The library of this name that the loader finds without being told where to look.
fn installed_library(name: &Path) -> Option<PathBuf> {
    // The loader's cache holds the paths of all libraries that it knows, as C strings.
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let cached = cache.split(|&byte| byte == 0).map(|path| Path::new(OsStr::from_bytes(path)));
    let cached = cached.filter(|path| path.is_absolute() && path.file_name() == name.file_name());
    let in_system = SYSTEM_DIRECTORIES.iter().map(|directory| Path::new(directory).join(name));
    cached.map(Path::to_owned).chain(in_system).find(|path| path.is_file())
}

/// The name of each library that `file` is linked against, with the places to look for it.
fn dependencies(
    file: &[u8],
    origin: Option<&Path>,
    inherited: &[Option<PathBuf>],
) -> Vec<(PathBuf, Search)> {
    let Ok(object) = SharedObject::parse_program(file) else { return Vec::new() };
    let directories = |tag| -> Vec<_> {
        let lists = object.dynamic_strings(&[tag]).into_iter();
        lists.flat_map(env::split_paths).map(|directory| with_origin(directory, origin)).collect()
    };
    let run_path = directories(elf::DT_RUNPATH);
    let own = if run_path.is_empty() { directories(elf::DT_RPATH) } else { Vec::new() };
    let search = Search { inherited: [&own, inherited].concat(), run_path };
    object.dependencies().into_iter().map(|name| (name.to_owned(), search.clone())).collect()
}

fn with_origin(directory: PathBuf, origin: Option<&Path>) -> Option<PathBuf> {
    match ["$ORIGIN", "${ORIGIN}"].iter().find_map(|token| directory.strip_prefix(token).ok()) {
        Some(rest) => Some(origin?.join(rest)),
        None => Some(directory),
    }
}

fn is_runtime(name: &Path) -> bool {
    let name = name.file_name().unwrap_or_default().to_string_lossy();
    RUNTIMES.iter().any(|runtime| name.starts_with(runtime))
}

fn is_in_system(path: &Path) -> bool {
    SYSTEM_DIRECTORIES.iter().any(|directory| path.starts_with(directory))
}
