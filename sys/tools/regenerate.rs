//! Writes `src/generated` from the header of liboffload 22, or with `--check` compares the two.
//!
//! `OFFLOAD_INCLUDE_DIR` names the directory of `OffloadAPI.h` if it is not where Debian puts it.

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use bindgen::{Builder, CodegenConfig, EnumVariation, Formatter, RustEdition, RustTarget};

const REGISTRATION: &str = "olMem(Register|Unregister)(WithCodeLoc)?";
const VA_EXTENSION: &str = "olMemVA.*";

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let is_check = env::args().any(|argument| argument == "--check");
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let include = env::var("OFFLOAD_INCLUDE_DIR")
        .unwrap_or_else(|_| "/usr/lib/llvm-22/include/offload".to_owned());
    let base = Builder::default()
        .header(root.join("include/offload_va.h").to_string_lossy())
        .clang_args(["-include", "stdbool.h", "-I", &include])
        .rust_target(RustTarget::stable(85, 0).map_err(|error| error.to_string())?)
        .rust_edition(RustEdition::Edition2024)
        .formatter(Formatter::Prettyplease)
        .generate_comments(false)
        .layout_tests(false)
        .wrap_unsafe_ops(true);

    let types = base
        .clone()
        .with_codegen_config(CodegenConfig::TYPES | CodegenConfig::VARS)
        .allowlist_item("ol_.*|OL_.*")
        .default_enum_style(EnumVariation::NewType { is_bitfield: false, is_global: true })
        .prepend_enum_name(false);
    // Each table is resolved whole or not at all, so that no call can find its symbol missing.
    let table = |name: &str, functions: &str| {
        let functions = base
            .clone()
            .with_codegen_config(CodegenConfig::FUNCTIONS)
            .allowlist_function(functions);
        functions
            .dynamic_library_name(name)
            .dynamic_link_require_all(true)
            .raw_line("use super::types::*;")
    };
    let core = table("Core", "ol[A-Z].*")
        .blocklist_function(REGISTRATION)
        .blocklist_function(VA_EXTENSION);

    let mut status = ExitCode::SUCCESS;
    for (name, builder) in [
        ("types", types),
        ("core", core),
        ("registration", table("Registration", REGISTRATION)),
        ("va_extension", table("VaExtension", VA_EXTENSION)),
    ] {
        let (path, text) =
            (root.join(format!("src/generated/{name}.rs")), builder.generate()?.to_string());
        if !is_check {
            fs::write(&path, text)?;
        } else if fs::read_to_string(&path)? != text {
            eprintln!("{} differs from the header; run this without --check", path.display());
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
