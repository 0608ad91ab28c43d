//! Telling which interface a library has, without calling it.

use std::fmt;

use crate::{OL_DEVICE_INFO_IS_VA_SUPPORTED, ol_device_info_t};

/// An interface of liboffload that these bindings match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Abi {
    /// LLVM 22.
    V22,
    /// LLVM 22 with pull request 172232, which adds `olMemVAMap` and `olMemVAUnmap`, and
    /// renumbers some device queries. It may lack `olMemRegister`.
    V22WithVa,
    /// LLVM 23.
    V23,
}

impl Abi {
    const ALL: [Self; 3] = [Self::V22, Self::V22WithVa, Self::V23];

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|abi| abi.to_string() == name.trim())
    }

    /// Judges by exported names, which show the patch and some releases, but no changed signature.
    /// The error describes what was found instead.
    pub(crate) fn of_exports(exports: impl Fn(&str) -> bool) -> Result<Self, &'static str> {
        // That release has changed the parameters of older functions, and kept their names.
        if exports("olCreateContext") {
            Err("the functions of LLVM 24 or later")
        } else if exports("olQueryQueue") || exports("olGetEventElapsedTime") {
            Ok(Self::V23)
        } else if exports("olSyncQueue") {
            Ok(if exports("olMemVAMap") { Self::V22WithVa } else { Self::V22 })
        } else if exports("olWaitQueue") {
            Err("the functions of LLVM 21")
        } else {
            Err("the functions of no known liboffload")
        }
    }
}

/// The number that an interface has for one of the `OL_DEVICE_INFO_` constants of LLVM 22.
pub fn device_info_query(abi: Abi, query: ol_device_info_t) -> ol_device_info_t {
    let is_shifted = abi == Abi::V22WithVa && query.0 >= OL_DEVICE_INFO_IS_VA_SUPPORTED.0;
    ol_device_info_t(query.0.saturating_add(is_shifted.into()))
}

/// The query [`OL_DEVICE_INFO_IS_VA_SUPPORTED`], if an interface has it.
pub fn is_va_supported_query(abi: Abi) -> Option<ol_device_info_t> {
    (abi == Abi::V22WithVa).then_some(ol_device_info_t(OL_DEVICE_INFO_IS_VA_SUPPORTED.0))
}

impl fmt::Display for Abi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V22 => "22",
            Self::V22WithVa => "22+va",
            Self::V23 => "23",
        })
    }
}

/// Whether a soname is that of a release with this interface. Development builds end in `git`, and have
/// changed signatures with no other sign.
pub(crate) fn is_release(soname: &str, abi: Abi) -> bool {
    soname
        .strip_prefix(if abi == Abi::V23 {
            "libLLVMOffload.so.23."
        } else {
            "libLLVMOffload.so.22."
        })
        .is_some_and(|minor| minor.parse::<u32>().is_ok_and(|minor| minor > 0))
}

/// Whether a soname is that of a release after 23, or of a development build towards one.
pub(crate) fn is_later(soname: &str) -> bool {
    let major =
        soname.strip_prefix("libLLVMOffload.so.").and_then(|version| version.split('.').next());
    major.and_then(|major| major.parse::<u32>().ok()).is_some_and(|major| major > 23)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{OL_DEVICE_INFO_SINGLE_FP_CONFIG, OL_DEVICE_INFO_WORK_GROUP_LOCAL_MEM_SIZE};

    #[test]
    fn query_19_means_va_support_only_with_the_patch() {
        let numbers = |abi: Abi| {
            let [before, after] =
                [OL_DEVICE_INFO_WORK_GROUP_LOCAL_MEM_SIZE, OL_DEVICE_INFO_SINGLE_FP_CONFIG]
                    .map(|query| device_info_query(abi, query).0);
            (before, is_va_supported_query(abi).map(|query| query.0), after)
        };
        assert_eq!(numbers(Abi::V22), (18, None, 19));
        assert_eq!(numbers(Abi::V22WithVa), (18, Some(19), 20));
    }
}
