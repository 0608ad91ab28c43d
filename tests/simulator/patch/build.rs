//! A library with the patch is a development build, and has such a build's soname.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libLLVMOffload.so.22.0git");
}
