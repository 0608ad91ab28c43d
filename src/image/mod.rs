//! What can be learnt from a device image without loading it.

mod amd_metadata;
mod architecture;
mod binding;
mod bitcode;
mod code_object;
mod compiler;
mod container;
mod cubin_info;
mod debug_info;
mod declared_arguments;
mod demangle;
mod external;
mod fat_binary;
mod fresh_symbols;
mod gpu;
mod gpu_symbols;
mod initial_values;
mod kind;
mod lines;
mod loader_pointers;
mod map_tables;
mod own_libraries;
pub(crate) mod ptx;
mod reach;
mod rewrite;
mod rust;
mod shared_object;
mod spelled_type;
mod stable_names;
mod symbols;
#[cfg(test)]
mod tests;
mod thread_parameter;
mod watch_loading;

pub(crate) use architecture::Architecture;
pub(crate) use bitcode::Bitcode;
pub(crate) use compiler::llvm_release;
pub(crate) use container::embedded_images;
#[cfg(feature = "capture")]
pub(crate) use container::embedded_images_of;
#[cfg(feature = "capture")]
pub(crate) use debug_info::{Bounds, Declared, MappedVariables};
pub(crate) use debug_info::{
    DebugSignatures, Declarations, FortranKernel, FortranVariable, LAMBDA, SourceLine, Storage,
};
pub(crate) use declared_arguments::signature_of;
pub(crate) use demangle::Demangled;
pub(crate) use external::PointerScan;
pub(crate) use fat_binary::FatBinary;
pub(crate) use gpu::{CODE_OBJECT, CUBIN, GpuImage};
pub(crate) use initial_values::InitialValue;
pub use kind::ImageKind;
pub(crate) use map_tables::MapEntry;
pub(crate) use own_libraries::OwnLibraries;
pub(crate) use rewrite::Rewrite;
pub(crate) use rust::{is_of_rust_runtime, without_rust_hash};
pub(crate) use shared_object::SharedObject;
pub(crate) use spelled_type::SpelledType;
pub(crate) use stable_names::{stable_name, unnamespaced};
pub(crate) use symbols::{Symbols, Variable, VariableClass, check_has_kernel, is_literal};
pub(crate) use watch_loading::watch_loading;
