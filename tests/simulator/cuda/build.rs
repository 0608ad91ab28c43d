//! libomptarget closes the driver at exit, when the threads of its streams may still run its code.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // Like the real driver, it hands out its own functions, whatever is preloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic");
}
