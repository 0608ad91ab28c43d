//! Writes `src/generated` from the headers of liboffload 22 and 23, or with `--check` compares the two.
//!
//! `OFFLOAD_INCLUDE_DIR` names the directory of `OffloadAPI.h` if it is not where Debian puts it.
//! `OFFLOAD_23_INCLUDE_DIR` does so for LLVM 23, whose files are left alone without it.

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use bindgen::{Builder, CodegenConfig, EnumVariation, Formatter, RustEdition, RustTarget};

const REGISTRATION: &str = "olMem(Register|Unregister)(WithCodeLoc)?";
const VA_EXTENSION: &str = "olMemVA.*";
/// The other types are as in 22, so that one program can use both.
const ADDED_IN_23: &str = "ol_(event_flags|init_args|kernel_launch_prop(_type)?|mem_migration_flags?|memory_register_flag|platform_rpc_cb)_t";

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let is_check = env::args().any(|argument| argument == "--check");
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let include = env::var("OFFLOAD_INCLUDE_DIR")
        .unwrap_or_else(|_| "/usr/lib/llvm-22/include/offload".to_owned());
    let base = reading(&root.join("include/offload_va.h"), &include)?;
    let mut files = vec![
        ("types", types(&base).allowlist_item("ol_.*|OL_.*")),
        (
            "core",
            table(&base, "Core", "ol[A-Z].*")
                .blocklist_function(REGISTRATION)
                .blocklist_function(VA_EXTENSION),
        ),
        ("registration", table(&base, "Registration", REGISTRATION)),
        ("va_extension", table(&base, "VaExtension", VA_EXTENSION)),
    ];
    if let Ok(include) = env::var("OFFLOAD_23_INCLUDE_DIR") {
        let base = reading(&Path::new(&include).join("OffloadAPI.h"), &include)?;
        let added = types(&base).allowlist_item(ADDED_IN_23).allowlist_recursively(false);
        files.push(("types_23", added.raw_line("use super::types::*;")));
        files.push((
            "functions_23",
            table(&base, "Functions", "ol[A-Z].*").raw_line("use super::types_23::*;"),
        ));
    }

    let mut status = ExitCode::SUCCESS;
    for (name, builder) in files {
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

fn reading(header: &Path, include: &str) -> Result<Builder, Box<dyn Error>> {
    Ok(Builder::default()
        .header(header.to_string_lossy())
        .clang_args(["-include", "stdbool.h", "-I", include])
        .rust_target(RustTarget::stable(85, 0).map_err(|error| error.to_string())?)
        .rust_edition(RustEdition::Edition2024)
        .formatter(Formatter::Prettyplease)
        .generate_comments(false)
        .layout_tests(false)
        .wrap_unsafe_ops(true))
}

fn types(base: &Builder) -> Builder {
    base.clone()
        .with_codegen_config(CodegenConfig::TYPES | CodegenConfig::VARS)
        .default_enum_style(EnumVariation::NewType { is_bitfield: false, is_global: true })
        .prepend_enum_name(false)
}

/// Each table is resolved whole or not at all, so that no call can find its symbol missing.
fn table(base: &Builder, name: &str, functions: &str) -> Builder {
    base.clone()
        .with_codegen_config(CodegenConfig::FUNCTIONS)
        .allowlist_function(functions)
        .dynamic_library_name(name)
        .dynamic_link_require_all(true)
        .raw_line("use super::types::*;")
}
