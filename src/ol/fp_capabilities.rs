//! The flags that describe a device's floating-point arithmetic.

use std::ops::BitOr;

use offload_rr_sys as sys;

/// What a device can do with one floating-point type. Unknown bits are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FpCapabilities(pub(super) u32);

impl FpCapabilities {
    /// Division and square root are correctly rounded.
    pub const CORRECTLY_ROUNDED_DIVIDE_SQRT: Self =
        Self(sys::OL_DEVICE_FP_CAPABILITY_FLAG_CORRECTLY_ROUNDED_DIVIDE_SQRT.0);
    /// Rounding to the nearest value.
    pub const ROUND_TO_NEAREST: Self = Self(sys::OL_DEVICE_FP_CAPABILITY_FLAG_ROUND_TO_NEAREST.0);
    /// Rounding towards zero.
    pub const ROUND_TO_ZERO: Self = Self(sys::OL_DEVICE_FP_CAPABILITY_FLAG_ROUND_TO_ZERO.0);
    /// Rounding towards either infinity.
    pub const ROUND_TO_INF: Self = Self(sys::OL_DEVICE_FP_CAPABILITY_FLAG_ROUND_TO_INF.0);
    /// Infinities and NaNs.
    pub const INF_NAN: Self = Self(sys::OL_DEVICE_FP_CAPABILITY_FLAG_INF_NAN.0);
    /// Subnormal numbers.
    pub const DENORM: Self = Self(sys::OL_DEVICE_FP_CAPABILITY_FLAG_DENORM.0);
    /// Fused multiply-add.
    pub const FMA: Self = Self(sys::OL_DEVICE_FP_CAPABILITY_FLAG_FMA.0);
    /// The basic operations are done in software.
    pub const SOFT_FLOAT: Self = Self(sys::OL_DEVICE_FP_CAPABILITY_FLAG_SOFT_FLOAT.0);

    /// Whether it has all of `other`.
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// The flags as liboffload gives them.
    pub fn bits(self) -> u32 {
        self.0
    }
}

impl BitOr for FpCapabilities {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
