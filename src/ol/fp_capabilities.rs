//! The flags that describe a device's floating-point arithmetic.

use offload_rr_sys as sys;

bitflags::bitflags! {
    /// What a device can do with one floating-point type. Unknown bits are kept.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct FpCapabilities: u32 {
        /// Division and square root are correctly rounded.
        const CORRECTLY_ROUNDED_DIVIDE_SQRT = sys::OL_DEVICE_FP_CAPABILITY_FLAG_CORRECTLY_ROUNDED_DIVIDE_SQRT.0;
        /// Rounding to the nearest value.
        const ROUND_TO_NEAREST = sys::OL_DEVICE_FP_CAPABILITY_FLAG_ROUND_TO_NEAREST.0;
        /// Rounding towards zero.
        const ROUND_TO_ZERO = sys::OL_DEVICE_FP_CAPABILITY_FLAG_ROUND_TO_ZERO.0;
        /// Rounding towards either infinity.
        const ROUND_TO_INF = sys::OL_DEVICE_FP_CAPABILITY_FLAG_ROUND_TO_INF.0;
        /// Infinities and NaNs.
        const INF_NAN = sys::OL_DEVICE_FP_CAPABILITY_FLAG_INF_NAN.0;
        /// Subnormal numbers.
        const DENORM = sys::OL_DEVICE_FP_CAPABILITY_FLAG_DENORM.0;
        /// Fused multiply-add.
        const FMA = sys::OL_DEVICE_FP_CAPABILITY_FLAG_FMA.0;
        /// The basic operations are done in software.
        const SOFT_FLOAT = sys::OL_DEVICE_FP_CAPABILITY_FLAG_SOFT_FLOAT.0;

        // A later liboffload may set any other bit.
        const _ = !0;
    }
}
