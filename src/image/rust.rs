//! What the symbols of an image that rustc has built say: which crate defines each, and what its name is in any build.
//!
//! A `cdylib` holds its own copy of the standard library. That copy's statics have meaning in one process only: standard output's buffer
//! on the heap, locks, once-cells and thread identifiers. rustc mangles the defining crate into each name, in the legacy scheme (`_ZN`)
//! or in v0 (`_R`), and one image often has both.

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::SharedObject;

/// The standard library's crates that have writable statics, and this crate, which a kernel links for `host_kernel`. Backtraces use
/// `memchr`, whose only statics remember which of its functions suits the processor.
const RUNTIME_CRATES: [&str; 5] =
    ["std", "std_detect", "compiler_builtins", "memchr", "offload_rr"];

/// Whether a variable belongs to one of the [`RUNTIME_CRATES`], or is a pointer that rustc has made and that only the loader writes.
pub(crate) fn is_of_rust_runtime(name: &str) -> bool {
    name == "DW.ref.rust_eh_personality"
        || name.starts_with("_rust_extern_with_linkage_")
        || defining_crate(name).is_some_and(|name| RUNTIME_CRATES.contains(&name))
}

impl SharedObject<'_> {
    /// Whether Rust's standard library is linked into the image. The paths in its messages show that, even without symbols.
    pub(crate) fn has_rust_std(&self) -> bool {
        let constants = self.file.section_by_name(".rodata").and_then(|it| it.data().ok());
        constants.is_some_and(|it| memchr::memmem::find(it, b"library/std/src/").is_some())
    }

    /// Whether the symbol table still names the statics of Rust's standard library.
    pub(crate) fn names_rust_std_statics(&self) -> bool {
        let mut variables = self.file.symbols().filter(|it| it.kind() == SymbolKind::Data);
        variables.any(|it| it.name().is_ok_and(|name| defining_crate(name) == Some("std")))
    }

    /// Whether the image names thread-local variables, and all of them are the standard library's.
    pub(super) fn has_only_rust_std_thread_locals(&self) -> bool {
        let variables =
            self.file.symbols().filter(|it| it.kind() == SymbolKind::Tls && it.size() > 0);
        let mut names = variables.map(|it| it.name().unwrap_or_default()).peekable();
        names.peek().is_some() && names.all(is_of_rust_runtime)
    }
}

/// A mangled name without its hash, which changes with the profile, the compiler and the crate's version. Any other name gives `None`.
pub(crate) fn without_rust_hash(name: &str) -> Option<String> {
    if let Some((path, end)) = split_legacy(name) {
        return Some(format!("_ZN{path}{end}"));
    }
    let root = v0_crate_root(name)?;
    Some(format!("{}{}", &name[..name.len() - root.len()], skip_disambiguator(root)?))
}

/// A legacy name that starts with a trait's `impl` does not say, and gives no crate's name.
fn defining_crate(name: &str) -> Option<&str> {
    let path = match split_legacy(name) {
        Some((path, _)) => path,
        None => skip_disambiguator(v0_crate_root(name)?)?,
    };
    let rest = path.trim_start_matches(|it: char| it.is_ascii_digit());
    rest.get(..path[..path.len() - rest.len()].parse().ok()?)
}

/// What comes before and after the hash of a legacy name. The hash tells it from a name of C++.
fn split_legacy(name: &str) -> Option<(&str, &str)> {
    let (path, rest) = name.strip_prefix("_ZN")?.rsplit_once("17h")?;
    let (hash, end) = rest.split_at_checked(16)?;
    let is_hash = hash.bytes().all(|it| it.is_ascii_hexdigit()) && end.starts_with('E');
    is_hash.then_some((path, end))
}

/// A v0 name from the crate that defines it on. Each step leads to the enclosing item, and for an `impl` that is where it is written.
fn v0_crate_root(name: &str) -> Option<&str> {
    let mut path = name.strip_prefix("_R")?;
    loop {
        path = match path.split_at_checked(1)? {
            ("C", root) => return Some(root),
            // One letter gives the item's namespace.
            ("N", nested) => nested.get(1..)?,
            ("M" | "X", implementation) => skip_disambiguator(implementation)?,
            _ => return None,
        };
    }
}

fn skip_disambiguator(path: &str) -> Option<&str> {
    match path.strip_prefix('s') {
        Some(number) => Some(number.split_once('_')?.1),
        None => Some(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_standard_library_defines_is_the_runtimes() {
        for name in [
            "_ZN3std2io5stdio6STDOUT17h0123456789abcdefE",
            "_ZN3std3sys4args4unix3imp4ARGC17h0123456789abcdefE.0",
            "_ZN10std_detect6detect5cache5CACHE17h0123456789abcdefE",
            "_ZN10offload_rr6replay6worker11before_main4HOOK17h0123456789abcdefE",
            "_RNvNtNtCsjrHSEGnQ3l9_3std2io5stdio6STDOUT",
            "_RNvNvMNtNtCsjrHSEGnQ3l9_3std6thread2idNtB4_8ThreadId3new7COUNTER",
            "_RNvNvMs0_NtNtNtCsjrHSEGnQ3l9_3std12backtrace_rs9symbolize5gimliNtB7_5Cache11with_global14MAPPINGS_CACHE",
        ] {
            assert!(is_of_rust_runtime(name), "{name}");
        }
        for name in [
            "std",
            "_ZN3std5countE",
            "_ZN4stdx5COUNT17h0123456789abcdefE",
            "_ZN6kernel3std5COUNT17h0123456789abcdefE",
            "_ZN48_$LT$std..fs..File$u20$as$u20$kernel..Own$GT$1f5COUNT17h0123456789abcdefE",
            "_RNvNtCs1_6kernel3std5COUNT",
            "_RNvNvXCs1_6kernelNtNtCs2_3std2fs4FileNtB4_3Own1f5COUNT",
            "_RN",
            "_RNvCs1_99999999999999999999999std",
            "_RNé",
        ] {
            assert!(!is_of_rust_runtime(name), "{name}");
        }
    }

    #[test]
    fn a_name_loses_its_hash_and_nothing_else() {
        let names =
            ["_ZN1k5COUNT17h0123456789abcdefE", "_RNvCsjrHSEGnQ3l9_1k5COUNT", "_ZN1k5countE"];
        assert_eq!(
            names.map(without_rust_hash),
            [Some("_ZN1k5COUNTE".to_owned()), Some("_RNvC1k5COUNT".to_owned()), None]
        );
    }
}
