//! What the driver's functions return.

use std::ops::RangeInclusive;

/// A `CUresult`. It is an open set, since a newer driver has more. HIP has the same numbers for those that are named here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Status(pub(crate) u32);

/// Declares statuses by their names in `cuda.h`, without `CUDA_ERROR_`.
macro_rules! errors {
    ($($(#[$doc:meta])* $name:ident = $number:literal,)*) => {
        impl Status {
            $($(#[$doc])* pub(crate) const $name: Self = Self($number);)*
        }

        #[cfg(test)]
        pub(super) const DECLARED: &[(&str, i128)] = &[$((concat!("CUDA_ERROR_", stringify!($name)), $number)),*];
    };
}

errors! {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    STUB_LIBRARY = 34,
    INVALID_IMAGE = 200,
    NO_BINARY_FOR_GPU = 209,
    /// HIP calls it an invalid kernel file.
    INVALID_PTX = 218,
    CONTAINED = 226,
    INVALID_SOURCE = 300,
    SHARED_OBJECT_SYMBOL_NOT_FOUND = 302,
    /// ROCm 6.0 gives this in place of [`NO_BINARY_FOR_GPU`](Self::NO_BINARY_FOR_GPU).
    SHARED_OBJECT_INIT_FAILED = 303,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    LAUNCH_OUT_OF_RESOURCES = 701,
    LAUNCH_TIMEOUT = 702,
    ASSERT = 710,
    HARDWARE_STACK_ERROR = 714,
    LAUNCH_FAILED = 719,
    COOPERATIVE_LAUNCH_TOO_LARGE = 720,
    TENSOR_MEMORY_LEAK = 721,
    NOT_SUPPORTED = 801,
    INVALID_CLUSTER_SIZE = 912,
}

impl Status {
    pub(crate) const SUCCESS: Self = Self(0);

    pub(crate) fn is_success(self) -> bool {
        self == Self::SUCCESS
    }

    /// `call` names the function that has returned this status.
    pub(crate) fn check(self, call: &'static str) -> Result<(), Failure> {
        if self.is_success() { Ok(()) } else { Err(Failure { call, status: self }) }
    }

    /// The status that a C caller gets for `result`.
    pub(crate) fn of(result: Result<(), Failure>) -> Self {
        result.map_or_else(|failure| failure.status, |()| Self::SUCCESS)
    }

    /// Whether a kernel did something wrong. Any later call may be the one that reports it. The
    /// statuses of the MPS server and of other hardware last as long as these, but are no kernel's doing.
    pub(crate) fn is_kernel_fault(self) -> bool {
        /// Between the two are a bad instruction, alignment, address space and program counter.
        const EXCEPTIONS: RangeInclusive<u32> =
            Status::HARDWARE_STACK_ERROR.0..=Status::LAUNCH_FAILED.0;
        EXCEPTIONS.contains(&self.0)
            || matches!(
                self,
                Self::CONTAINED
                    | Self::ILLEGAL_ADDRESS
                    | Self::LAUNCH_TIMEOUT
                    | Self::ASSERT
                    | Self::TENSOR_MEMORY_LEAK
            )
    }
}

/// A call that the driver has refused.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    pub(crate) call: &'static str,
    pub(crate) status: Status,
}
