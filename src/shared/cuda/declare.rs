//! The macros that declare a driver's functions, constants and structures.
//!
//! In tests, each also lists what it has declared, to be checked against the vendor's header.

use std::ffi::CStr;

/// A function's symbol in the driver.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Symbol {
    pub(crate) name: &'static CStr,
    /// The first version of CUDA in which the [plain name](Self::plain_name) means this symbol.
    pub(crate) since: i32,
}

impl Symbol {
    /// `name` ends with a zero.
    pub(super) const fn new(name: &'static str, since: i32) -> Self {
        match CStr::from_bytes_with_nul(name.as_bytes()) {
            Ok(name) => Self { name, since },
            Err(_) => panic!("a symbol is a C string"),
        }
    }

    pub(crate) fn text(self) -> &'static str {
        self.name.to_str().unwrap_or_default()
    }

    /// The name that `cuGetProcAddress` takes: `cuMemcpyHtoD` for `cuMemcpyHtoD_v2_ptds`.
    pub(crate) fn plain_name(self) -> &'static str {
        self.text().split('_').next().unwrap_or_default()
    }

    /// Whether stream 0 is the calling thread's own default stream for this function.
    pub(crate) fn is_per_thread(self) -> bool {
        let name = self.name.to_bytes();
        name.ends_with(b"_ptsz") || name.ends_with(b"_ptds")
    }
}

/// Declares a module with a function's name. It holds the function's `SYMBOL`, the type of a `Pointer` to it, and the type of
/// each parameter under that parameter's name.
macro_rules! signature {
    ($symbol:ident $since:literal ($($parameter:ident: $type:ty),*)) => {
        pub(crate) mod $symbol {
            use super::*;

            pub(crate) const SYMBOL: Symbol = Symbol::new(concat!(stringify!($symbol), "\0"), $since);
            pub(crate) type Pointer = unsafe extern "C" fn($($type),*) -> Status;
            $(pub(crate) type $parameter = $type;)*

            /// Whether other bindings' function takes as many parameters, of the same sizes.
            pub(crate) const fn fits<$($parameter,)* Result>(_: unsafe extern "C" fn($($parameter),*) -> Result) -> bool {
                $(size_of::<$parameter>() == size_of::<$type>() &&)* size_of::<Result>() == size_of::<Status>()
            }

            #[cfg(test)]
            pub(super) const PARAMETERS: &[tests::Parameter] = &[$(<$type as tests::Described>::PARAMETER),*];
        }
    };
}

/// Declares a method of `Functions`.
macro_rules! method {
    ($symbol:ident ($($parameter:ident: $type:ty),*)) => {
        pub(crate) unsafe fn $symbol(&self, $($parameter: $type),*) -> Result<(), Failure> {
            // SAFETY: the caller keeps the function's contract in `cuda.h`.
            let status = self.$symbol.map_or(Status::NOT_SUPPORTED, |function| unsafe { function($($parameter),*) });
            status.check(stringify!($symbol))
        }
    };
}

/// Declares each function's [`signature`], and a table of those that are `called`. An entry lists the symbols that have one
/// signature, each with its [`since`](Symbol::since). Only the first of them is in the table.
macro_rules! functions {
    (
        called { $($first:ident $first_since:literal $(, $twin:ident $twin_since:literal)*: $parameters:tt;)* }
        intercepted { $($($other:ident $other_since:literal),+: $other_parameters:tt;)* }
    ) => {
        $(signature!($first $first_since $parameters); $(signature!($twin $twin_since $parameters);)*)*
        $($(signature!($other $other_since $other_parameters);)+)*

        /// The functions that are called. One that the driver lacks is `None`, and its method fails as not supported.
        #[derive(Debug)]
        pub(crate) struct Functions {
            $(pub(crate) $first: Option<$first::Pointer>,)*
        }

        impl Functions {
            /// # Safety
            /// `library` is the CUDA driver.
            pub(super) unsafe fn resolve(library: Library) -> Self {
                // SAFETY: each field has the type of the driver's function of that name.
                unsafe { Self { $($first: library.get($first::SYMBOL.name),)* } }
            }

            $(method!($first $parameters);)*
        }

        #[cfg(test)]
        pub(crate) const DECLARED: &[(Symbol, &[tests::Parameter])] = &[
            $(($first::SYMBOL, $first::PARAMETERS), $(($twin::SYMBOL, $twin::PARAMETERS),)*)*
            $($(($other::SYMBOL, $other::PARAMETERS),)+)*
        ];
    };
}

/// Declares constants under their names in the header.
macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr,)* })*) => {
        $($(pub(crate) const $name: $type = $value;)*)*

        #[cfg(test)]
        pub(super) const DECLARED: &[(&str, i128)] = &[$($((stringify!($name), $name as i128),)*)*];
    };
}

/// Declares structures under their names in the header. `as` gives the header's name of each field.
macro_rules! structures {
    ($($(#[$attribute:meta])* struct $name:ident { $($field:ident as $in_header:ident: $type:ty,)* })*) => {
        $(
            $(#[$attribute])*
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub(crate) struct $name {
                $(pub(crate) $field: $type,)*
            }
        )*

        /// The name and the size of each, and the name and the offset of each of its fields.
        #[cfg(test)]
        pub(super) const DECLARED: &[(&str, usize, &[(&str, usize)])] =
            &[$((stringify!($name), size_of::<$name>(), &[$((stringify!($in_header), std::mem::offset_of!($name, $field))),*])),*];
    };
}

pub(super) use {constants, functions, method, signature, structures};
