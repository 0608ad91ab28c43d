//! Raw bindings to LLVM's liboffload, the `ol*` API. For a safe interface, see `offload_rr::ol`.
//!
//! The library is loaded at run time, so building needs no LLVM. Its signatures have changed from
//! release to release under the same names, so [`Library`] settles the [`Abi`] before any call is
//! possible, and refuses what it does not know.
//!
//! ```no_run
//! use offload_rr_sys::Library;
//!
//! let library = Library::find()?;
//! // SAFETY: `olInit` has no preconditions, and no other thread uses the library.
//! assert!(unsafe { library.core().olInit() }.is_null(), "null is success");
//! # Ok::<(), offload_rr_sys::LoadError>(())
//! ```
//!
//! That is LLVM 22's library. [`AnyLibrary`] also loads that of LLVM 23, whose table is in [`v23`].
//!
//! Names and meanings are those of LLVM's `OffloadAPI.h`, which documents them. Enumerations are
//! open integers, so a value from a newer library is not undefined behaviour.
//!
//! When two threads fail at once, liboffload corrupts its table of errors. Any call can fail, so
//! all of them have to be made under one lock: see [`CALL_LOCK`].
#![expect(unsafe_code, reason = "these are the raw bindings")]

mod abi;
mod layout;
mod library;
mod loading;
mod soname;
pub mod v23;

#[rustfmt::skip]
#[allow(missing_docs, missing_debug_implementations, non_camel_case_types, non_snake_case, clippy::all, clippy::pedantic, clippy::restriction, reason = "bindgen's output")]
mod generated {
    pub(crate) mod core;
    pub(crate) mod functions_23;
    pub(crate) mod registration;
    pub(crate) mod types;
    pub(crate) mod types_23;
    pub(crate) mod va_extension;
}

pub use abi::{Abi, device_info_query, is_va_supported_query};
pub use generated::core::Core;
pub use generated::registration::Registration;
pub use generated::types::*;
pub use generated::va_extension::VaExtension;
pub use library::Library;
pub use loading::{AnyLibrary, LoadError};

/// The lock that `offload_rr::ol` holds during each call. Hold it too if you make raw calls in the
/// same process, and never while a call blocks.
pub static CALL_LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
