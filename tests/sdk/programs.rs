//! Loading images, and looking up kernels and globals.

use offload_rr::{Device, Error, Grid};
use offload_rr_test_support::assert_mentions;
use offload_rr_test_support::kernels::{BASIC, STATE, compile};
use offload_rr_test_support::llvm::Fixture;
use offload_rr_test_support::session::{launch, load};

#[test]
fn each_load_has_its_own_globals() {
    let (first, second) = (load(&BASIC).unwrap(), load(&BASIC).unwrap());
    launch(&first, "increment_global", Grid::new(1, 1), ()).unwrap();
    assert_eq!(first.global::<i32>("g").unwrap().to_vec().unwrap(), [6]);
    assert_eq!(second.global::<i32>("g").unwrap().to_vec().unwrap(), [5]);
}

#[test]
fn an_image_that_cannot_be_unloaded_is_not_mistaken_for_the_next() {
    for value in [1, 2, 3] {
        let program = load(&compile(&format!("int g = {value};"), &["-Wl,-z,nodelete"])).unwrap();
        assert_eq!(program.global::<i32>("g").unwrap().to_vec().unwrap(), [value]);
    }
}

#[test]
fn a_global_keeps_its_program_loaded() {
    let global = load(&BASIC).unwrap().global::<i32>("g").unwrap();
    global.write(0, &[9]).unwrap();
    assert_eq!(global.to_vec().unwrap(), [9]);
}

#[test]
fn a_global_with_the_name_of_a_library_function_is_the_images_own() {
    let out = Device::host().alloc::<i32>(1).unwrap();
    launch(&load(&STATE).unwrap(), "add_namesakes", Grid::new(1, 1), (&out,)).unwrap();
    assert_eq!(out.to_vec().unwrap(), [7]);
}

#[test]
fn constants_can_be_read_and_not_written() {
    let primes = load(&BASIC).unwrap().global::<i32>("primes").unwrap();
    assert_eq!(primes.to_vec().unwrap(), [2, 3, 5]);
    assert_mentions(&primes.write(0, &[0]).unwrap_err(), &["constant"]);
    assert_mentions(&Device::host().queue().unwrap().fill(&primes, 0).unwrap_err(), &["constant"]);

    // This one is in a writable segment, which the loader seals after filling in the address.
    let sealed = load(&compile("int x; int *const p = &x;", &["-Wl,-z,relro"]))
        .unwrap()
        .global::<u64>("p")
        .unwrap();
    assert_mentions(&sealed.write(0, &[0]).unwrap_err(), &["constant"]);
}

#[test]
fn a_symbol_that_claims_more_than_the_image_has_is_no_global() {
    let program = load(&compile(
        r#"__asm__(".data; .globl liar; .type liar, %object; .size liar, 0x10000000; liar: .long 0");"#,
        &[],
    ));
    assert!(matches!(program.unwrap().global::<u8>("liar"), Err(Error::NoSuchSymbol { .. })));
}

#[test]
fn lookups_stay_inside_the_image_and_keep_kinds_apart() {
    let program = load(&STATE).unwrap();
    assert_mentions(&program.kernel("abs").unwrap_err(), &["no kernel `abs`", "count_calls"]);
    assert_mentions(&program.kernel("values").unwrap_err(), &["no kernel `values`"]);
    assert_mentions(&program.global::<u8>("follow").unwrap_err(), &["no global `follow`"]);
    assert_mentions(&program.global::<u64>("error").unwrap_err(), &["4 bytes", "multiple of 8"]);
}

#[test]
fn what_is_no_host_image_is_refused_with_the_reason() {
    let cuda = std::fs::read(Fixture::new(22, "saxpy").file("image")).unwrap();
    for (image, reason) in [
        (&b""[..], "empty"),
        (b"#!/bin/sh", "unknown format"),
        (b"BC\xc0\xde", "LLVM bitcode"),
        (&cuda, "CUDA code"),
        (&BASIC[..BASIC.len() / 2], "truncated"),
        (&compile("int x;", &["-c"]), "not a shared object"),
    ] {
        let error = load(image).unwrap_err();
        assert!(matches!(error, Error::BadImage { .. }));
        assert_mentions(&error, &[reason]);
    }
}

#[test]
fn what_the_loader_cannot_find_is_named() {
    let error =
        load(&compile("void absent(void); void kernel(void) { absent(); }", &[])).unwrap_err();
    assert_mentions(&error, &["the loader says \"undefined symbol: absent\"", "--no-undefined"]);

    let scratch = tempfile::tempdir().unwrap();
    let library = scratch.path().join("libgone.so");
    std::fs::write(&library, compile("void absent(void) {}", &["-Wl,-soname,libgone.so"])).unwrap();
    let image =
        compile("void absent(void); void kernel(void) { absent(); }", &[library.to_str().unwrap()]);
    assert_mentions(&load(&image).unwrap_err(), &["libgone.so", "LD_LIBRARY_PATH"]);
}
