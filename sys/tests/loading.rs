//! Telling the ABI, on stubs that have a liboffload's names and abort if they are called.
#![expect(unsafe_code, reason = "the stubs are loaded")]

use std::fmt::Write;
use std::path::PathBuf;
use std::{env, fs};

use offload_rr_sys::{Abi, AnyLibrary, Library, LoadError};
use offload_rr_test_support::kernels::compile;
use offload_rr_test_support::simulated::{NO_LIBOFFLOAD, has_liboffload};
use offload_rr_test_support::{assert_mentions, skip, this_test_again};
use tempfile::TempDir;

const REGISTRATION: [&str; 2] = ["olMemRegister", "olMemUnregister"];
const VA: [&str; 2] = ["olMemVAMap", "olMemVAUnmap"];

fn core_functions() -> Vec<&'static str> {
    functions_of(include_str!("../src/generated/core.rs"))
}

fn functions_of(table: &str) -> Vec<&'static str> {
    let fields =
        table.lines().filter_map(|line| line.trim().strip_prefix("pub ol")?.split_once(':'));
    fields
        .map(|(name, _)| &*format!("ol{name}").leak())
        .filter(|name| !name.ends_with("WithCodeLoc"))
        .collect()
}

fn stub(version: &str, functions: &[&[&str]]) -> (TempDir, PathBuf) {
    let mut source = "void abort(void);\n".to_owned();
    for name in functions.concat() {
        writeln!(
            source,
            "void {name}(void) {{ abort(); }} void {name}WithCodeLoc(void) {{ abort(); }}"
        )
        .unwrap();
    }
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("stub.so");
    fs::write(&path, compile(&source, &[&format!("-Wl,-soname,libLLVMOffload.so.{version}")]))
        .unwrap();
    (directory, path)
}

fn open(version: &str, functions: &[&[&str]], abi: Option<Abi>) -> Result<Library, LoadError> {
    let (_directory, path) = stub(version, functions);
    // SAFETY: a stub has no initialisers, and none of its functions is called.
    unsafe { abi.map_or_else(|| Library::open(&path), |abi| Library::open_as(&path, abi)) }
}

#[test]
fn there_are_35_functions_with_their_twins() {
    assert_eq!(core_functions().len() + REGISTRATION.len(), 35);
    let library = open("22.2", &[&core_functions(), &REGISTRATION], None).unwrap();
    assert_eq!(
        (library.abi(), library.registration().is_some(), library.va_extension().is_some()),
        (Abi::V22, true, false)
    );
}

#[test]
fn the_patch_shows_in_the_exported_names_and_may_lack_registration() {
    let library = open("22.2", &[&core_functions(), &VA], None).unwrap();
    assert_eq!(
        (library.abi(), library.registration().is_some(), library.va_extension().is_some()),
        (Abi::V22WithVa, false, true)
    );
}

#[test]
fn a_development_build_needs_its_abi_named_and_named_rightly() {
    let patched = |abi| open("22.0git", &[&core_functions(), &VA], abi);
    assert_mentions(
        &patched(None).unwrap_err(),
        &["libLLVMOffload.so.22.0git", "OFFLOAD_RR_LIBOFFLOAD_ABI=22+va"],
    );
    assert_mentions(&patched(Some(Abi::V22)).unwrap_err(), &["the ABI 22+va, not of 22"]);
    assert_eq!(patched(Some(Abi::V22WithVa)).unwrap().abi(), Abi::V22WithVa);
}

#[test]
fn any_other_version_is_refused_with_what_was_found() {
    let all = [&core_functions()[..], &REGISTRATION].concat();
    for (version, functions, named, found) in [
        ("21.2", &[&["olInit", "olWaitQueue"][..]][..], None, "LLVM 21"),
        ("23.2", &[&all, &["olQueryQueue"]], None, "a function missing"),
        ("24.1", &[&all, &["olQueryQueue"]], None, "libLLVMOffload.so.24.1"),
        ("23.2", &[&all], None, "libLLVMOffload.so.23.2"),
        ("22.2", &[&["olInit"]], None, "no known liboffload"),
        ("22.2", &[&core_functions()], None, "olMemRegister"),
        ("22.2", &[&all[1..]], None, all[0]),
    ] {
        let error = open(version, functions, named).unwrap_err();
        assert!(matches!(error, LoadError::Unsupported { .. }), "{error}");
        assert_mentions(&error, &[found]);
    }
}

#[test]
fn the_environment_names_the_path_and_the_abi() {
    if env::var_os("IS_CHILD").is_some() {
        return eprintln!(
            "{}",
            Library::find().map_or_else(
                |error| error.to_string(),
                |library| format!("loaded {}", library.abi())
            )
        );
    }
    let (_directory, path) = stub("22.0git", &[&core_functions(), &VA]);
    for (path, abi, outcome) in [
        (path.as_path(), "22+va", "loaded 22+va"),
        (&path, "", "say so with"),
        (&path, "24", "set it to 22, 22+va or 23"),
        ("/no/such/library.so".as_ref(), "", "cannot load liboffload: /no/such/library.so"),
    ] {
        let child = this_test_again()
            .env("IS_CHILD", "1")
            .env("OFFLOAD_RR_LIBOFFLOAD", path)
            .env("OFFLOAD_RR_LIBOFFLOAD_ABI", abi)
            .output()
            .unwrap();
        assert_mentions(&String::from_utf8(child.stderr).unwrap(), &[outcome]);
    }
}

#[test]
fn the_real_library_is_found_and_has_every_function() {
    if !has_liboffload() {
        return skip(NO_LIBOFFLOAD);
    }
    let library = Library::find().unwrap();
    assert_eq!((library.abi(), library.registration().is_some()), (Abi::V22, true));
}

#[test]
fn the_41_functions_of_23_never_get_the_table_of_22() {
    let functions = functions_of(include_str!("../src/generated/functions_23.rs"));
    assert_eq!(functions.len(), 41);
    let (_directory, path) = stub("23.1", &[&functions]);
    // SAFETY: a stub has no initialisers, and none of its functions is called.
    unsafe {
        assert_eq!(AnyLibrary::open(&path).unwrap().abi(), Abi::V23);
        assert_mentions(&Library::open(&path).unwrap_err(), &["LLVM 23", "`AnyLibrary`"]);
        assert_mentions(
            &Library::open_as(&path, Abi::V22).unwrap_err(),
            &["the ABI 23, not of 22"],
        );
    }
}

#[test]
fn a_later_release_is_refused_whichever_abi_is_named() {
    let of_23 = functions_of(include_str!("../src/generated/functions_23.rs"));
    for (version, added) in [
        ("24.1", &["olCreateContext"][..]),
        ("23.0git", &["olCreateContext"]),
        ("24.0git", &[]),
        ("25.1", &[]),
    ] {
        let (_directory, path) = stub(version, &[&of_23, added]);
        // SAFETY: a stub has no initialisers, and none of its functions is called.
        for outcome in unsafe { [AnyLibrary::open(&path), AnyLibrary::open_as(&path, Abi::V23)] } {
            let error = outcome.unwrap_err().to_string();
            assert_mentions(&error, &[version, "only LLVM 22 and 23 are supported"]);
            assert!(!error.contains("OFFLOAD_RR_LIBOFFLOAD_ABI"), "{error}");
        }
    }
}
