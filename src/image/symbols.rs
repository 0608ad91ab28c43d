//! The functions and variables of a loaded image.

use super::is_of_rust_runtime;
use crate::error::{Error, Result};
use crate::model::{AddrRange, ExternalPointer};

pub(crate) fn check_has_kernel(kernels: &[String], name: &str) -> Result<()> {
    if kernels.iter().any(|kernel| kernel == name) {
        return Ok(());
    }
    Err(Error::NoSuchSymbol {
        what: "kernel".to_owned(),
        name: name.to_owned(),
        available: kernels.to_vec(),
    })
}

/// What a loaded image contains.
#[derive(Clone, Debug, Default)]
pub(crate) struct Symbols {
    pub(crate) kernels: Vec<String>,
    /// No two have the same name.
    pub(crate) variables: Vec<Variable>,
    /// Writable data that no variable accounts for: padding, and whatever has lost its symbol.
    pub(crate) unnamed_data: Vec<AddrRange>,
    /// The parts of that which are known to be padding.
    pub(crate) padding: Vec<AddrRange>,
    /// The bytes after the image's data that are mapped with it, on the host.
    pub(crate) rest_of_last_page: Option<AddrRange>,
    /// All of the image's addresses, if the device tells.
    pub(crate) extent: Option<AddrRange>,
    /// By address.
    pub(crate) external_pointers: Vec<ExternalPointer>,
    /// What the loader has stored in a code object's variables. A recording that does not have its place knows those addresses only.
    pub(crate) internal_pointers: Vec<ExternalPointer>,
    /// The variables of a GPU image that kernels can change, and whose addresses are not known.
    pub(crate) unreachable: Vec<String>,
    /// Sentences on state that cannot be reached, and so is neither saved nor restored.
    pub(crate) caveats: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) range: AddrRange,
    pub(crate) class: VariableClass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum VariableClass {
    /// The program's state, which recordings save and replays restore.
    State,
    /// Writable, but it has meaning in one process only: a runtime's lock, for example.
    ProcessLocal,
    ReadOnly,
}

impl VariableClass {
    /// The class of a writable variable. Restoring one of libomp's locks crashes it, and the rest
    /// hold addresses that a runtime has put there.
    pub(crate) fn of_writable(name: &str) -> Self {
        const RESERVED_PREFIXES: [&str; 7] = [
            "__omp_rtl_",
            "__init_array_",
            "__fini_array_",
            "__hip_cuid_",
            "__oclc_",
            "__llvm_rpc_client",
            "__llvm_libc_rpc_client",
        ];
        const KERNEL_SUFFIXES: [&str; 3] =
            ["_kernel_environment", "_dynamic_environment", "_exec_mode"];
        // Compilers keep their own names from a program's by a dot, which NVIDIA's assembler needs as `$`.
        let is_made_up = name.starts_with(['.', '$'])
            || name.starts_with("_gomp_") && name.contains('$')
            || name.starts_with("_$");
        let is_runtimes = if name.starts_with("__omp_offloading_") {
            // With a dot, it is a static variable inside the kernel. A `$` alone is part of a lambda's name.
            !name.contains('.')
                && !name.contains("_$_")
                && KERNEL_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
        } else if is_made_up {
            name.contains("gomp_critical_user_") || name.contains("offloading.entry")
        } else {
            // In the GPU's C library, the exported name of the client is only a pointer to it.
            let is_rpc_client = name.contains("__llvm_libc") && name.ends_with("3rpc6clientE");
            is_rpc_client || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        };
        if is_runtimes || is_of_rust_runtime(name) { Self::ProcessLocal } else { Self::State }
    }

    /// The class of a GPU image's variable. Its section does not tell: a driver can write to any, as
    /// it is meant to for `__constant__`, and a cubin keeps the compiler's constants among the rest.
    pub(super) fn on_gpu(name: &str) -> Self {
        // clang keeps a `static` one alive by a constant that points to it.
        if is_literal(name) || is_virtual_table(name) || name.ends_with("$ref") {
            Self::ReadOnly
        } else {
            Self::of_writable(name)
        }
    }
}

/// Whether a GPU image's variable is a constant that the compiler has made up a name for, which says
/// nothing about another build. A C compound literal is not: it can be written to.
pub(crate) fn is_literal(name: &str) -> bool {
    const PREFIXES: [&str; 12] = [
        // Strings, as nvcc names them, and clang for each vendor.
        "$str",
        "_$_str",
        ".str",
        "__unnamed_",
        "__PRETTY_FUNCTION__",
        "__FUNCTION__",
        "__func__",
        // Initialisers of local arrays, and the tables of `switch` and of NVIDIA's mathematics.
        "__const_$_",
        "__const.",
        "switch_$_table",
        "switch.table",
        "__cudart_",
    ];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// AMD's runtimes launch a kernel by such a constant.
pub(super) fn is_kernel_descriptor(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, end)| end == "kd")
}

/// That includes what C++ keeps beside them, for virtual bases and for type information.
fn is_virtual_table(name: &str) -> bool {
    ["_ZTV", "_ZTT", "_ZTC", "_ZTI", "_ZTS"].iter().any(|prefix| name.starts_with(prefix))
}
