//! libomptarget closes the driver at exit, when the threads of its streams may still run its code.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
