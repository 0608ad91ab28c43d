//! Typed queries of platforms and devices.

use offload_rr_sys::{self as sys, v23};

use super::FpCapabilities;
use super::Runtime;
use super::call::{Answer, Handle, query};
use crate::error::{Error, Result};
use crate::model::Dim3;

/// Defines an enum for one of liboffload's, which keeps values that it does not know.
macro_rules! open_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $value:path,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
            /// Another value.
            Other(u32),
        }

        impl $name {
            fn decode(answer: Answer) -> Result<Self> {
                let value = answer.value()?;
                Ok([$(($value.0, Self::$variant)),*].into_iter().find(|&(known, _)| known == value).map_or(Self::Other(value), |(_, variant)| variant))
            }
        }
    };
}

open_enum! {
    /// Which of liboffload's plugins drives a platform.
    PlatformBackend {
        /// NVIDIA's GPUs.
        Cuda = sys::OL_PLATFORM_BACKEND_CUDA,
        /// AMD's GPUs.
        AmdGpu = sys::OL_PLATFORM_BACKEND_AMDGPU,
        /// Intel's GPUs.
        LevelZero = sys::OL_PLATFORM_BACKEND_LEVEL_ZERO,
        /// The host.
        Host = sys::OL_PLATFORM_BACKEND_HOST,
    }
}

open_enum! {
    /// What kind of processor a device is.
    DeviceType {
        /// A GPU.
        Gpu = sys::OL_DEVICE_TYPE_GPU,
        /// A CPU.
        Cpu = sys::OL_DEVICE_TYPE_CPU,
        /// The host.
        Host = sys::OL_DEVICE_TYPE_HOST,
    }
}

/// Defines a method for each query, given how its answer is read.
macro_rules! queries {
    ($($(#[$doc:meta])* $method:ident($query:ident) -> $value:ty = $decode:expr;)*) => {$(
        $(#[$doc])*
        ///
        /// # Errors
        /// If the plugin has no answer.
        pub fn $method(&self) -> Result<$value> {
            $decode(self.ask(sys::$query)?)
        }
    )*};
}

#[expect(clippy::unnecessary_wraps, reason = "all ways of reading an answer have one type")]
fn text(answer: Answer) -> Result<String> {
    Ok(answer.text())
}

fn sizes(answer: Answer) -> Result<Dim3> {
    answer.value().map(|[x, y, z]: [u32; 3]| Dim3 { x, y, z })
}

fn capabilities(answer: Answer) -> Result<FpCapabilities> {
    answer.value().map(FpCapabilities::from_bits_retain)
}

/// A group of devices that one plugin drives.
#[derive(Clone, Debug, PartialEq)]
#[doc(alias = "olGetPlatformInfo", alias = "olGetPlatformInfoSize")]
pub struct Platform {
    runtime: Runtime,
    handle: Handle<sys::ol_platform_impl_t>,
}

impl Platform {
    queries! {
        /// The platform's name.
        name(OL_PLATFORM_INFO_NAME) -> String = text;
        /// Its vendor's name.
        vendor(OL_PLATFORM_INFO_VENDOR_NAME) -> String = text;
        /// Its version, which says nothing about LLVM's.
        version(OL_PLATFORM_INFO_VERSION) -> String = text;
        /// Its plugin.
        backend(OL_PLATFORM_INFO_BACKEND) -> PlatformBackend = PlatformBackend::decode;
    }

    fn ask(&self, query: sys::ol_platform_info_t) -> Result<Answer> {
        let locked = self.runtime.lock()?;
        // SAFETY: platforms live as long as the runtime.
        unsafe { query!(locked, olGetPlatformInfoSize, olGetPlatformInfo(self.handle.0, query)) }
    }
}

/// What liboffload knows about a device. Each method makes one query.
#[derive(Clone, Debug, PartialEq)]
#[doc(alias = "olGetDeviceInfo", alias = "olGetDeviceInfoSize")]
pub struct DeviceInfo {
    runtime: Runtime,
    pub(super) handle: Handle<sys::ol_device_impl_t>,
}

impl DeviceInfo {
    pub(super) fn new(runtime: Runtime, handle: Handle<sys::ol_device_impl_t>) -> Self {
        Self { runtime, handle }
    }

    /// The platform that the device belongs to.
    ///
    /// # Errors
    /// If the query fails.
    pub fn platform(&self) -> Result<Platform> {
        let handle = Handle::from_answer(self.ask(sys::OL_DEVICE_INFO_PLATFORM)?.value()?);
        Ok(Platform { runtime: self.runtime.clone(), handle })
    }

    queries! {
        /// The kind of processor.
        device_type(OL_DEVICE_INFO_TYPE) -> DeviceType = DeviceType::decode;
        /// The device's name. For AMD's GPUs it is the architecture, such as `gfx90a`.
        name(OL_DEVICE_INFO_NAME) -> String = text;
        /// The name that it is sold under.
        product_name(OL_DEVICE_INFO_PRODUCT_NAME) -> String = text;
        /// An identifier that no other device has.
        uid(OL_DEVICE_INFO_UID) -> String = text;
        /// The vendor's name.
        vendor(OL_DEVICE_INFO_VENDOR) -> String = text;
        /// The vendor's number.
        vendor_id(OL_DEVICE_INFO_VENDOR_ID) -> u32 = Answer::value;
        /// The driver's version.
        driver_version(OL_DEVICE_INFO_DRIVER_VERSION) -> String = text;
        /// The most threads in a team.
        max_work_group_size(OL_DEVICE_INFO_MAX_WORK_GROUP_SIZE) -> u32 = Answer::value;
        /// The most threads in a team, along each axis.
        max_work_group_size_per_dimension(OL_DEVICE_INFO_MAX_WORK_GROUP_SIZE_PER_DIMENSION) -> Dim3 = sizes;
        /// The largest launch. Plugins differ in whether this counts teams or threads.
        max_work_size(OL_DEVICE_INFO_MAX_WORK_SIZE) -> u32 = Answer::value;
        /// The largest launch along each axis: in teams for NVIDIA's GPUs, and in threads for AMD's.
        max_work_size_per_dimension(OL_DEVICE_INFO_MAX_WORK_SIZE_PER_DIMENSION) -> Dim3 = sizes;
        /// The number of multiprocessors.
        compute_units(OL_DEVICE_INFO_NUM_COMPUTE_UNITS) -> u32 = Answer::value;
        /// The processor's highest clock rate, in MHz.
        max_clock_frequency(OL_DEVICE_INFO_MAX_CLOCK_FREQUENCY) -> u32 = Answer::value;
        /// The memory's clock rate, in MHz.
        memory_clock_rate(OL_DEVICE_INFO_MEMORY_CLOCK_RATE) -> u32 = Answer::value;
        /// The width of an address.
        address_bits(OL_DEVICE_INFO_ADDRESS_BITS) -> u32 = Answer::value;
        /// The largest allocation, in bytes.
        max_allocation_size(OL_DEVICE_INFO_MAX_MEM_ALLOC_SIZE) -> u64 = Answer::value;
        /// The size of the device's memory, in bytes.
        global_memory_size(OL_DEVICE_INFO_GLOBAL_MEM_SIZE) -> u64 = Answer::value;
        /// The shared memory of a team, in bytes.
        work_group_local_memory_size(OL_DEVICE_INFO_WORK_GROUP_LOCAL_MEM_SIZE) -> u64 = Answer::value;
        /// What it can do with 32-bit floats.
        single_fp_config(OL_DEVICE_INFO_SINGLE_FP_CONFIG) -> FpCapabilities = capabilities;
        /// What it can do with 64-bit floats.
        double_fp_config(OL_DEVICE_INFO_DOUBLE_FP_CONFIG) -> FpCapabilities = capabilities;
        /// What it can do with 16-bit floats.
        half_fp_config(OL_DEVICE_INFO_HALF_FP_CONFIG) -> FpCapabilities = capabilities;
        /// The native vector width for 8-bit integers.
        native_vector_width_char(OL_DEVICE_INFO_NATIVE_VECTOR_WIDTH_CHAR) -> u32 = Answer::value;
        /// The native vector width for 16-bit integers.
        native_vector_width_short(OL_DEVICE_INFO_NATIVE_VECTOR_WIDTH_SHORT) -> u32 = Answer::value;
        /// The native vector width for 32-bit integers.
        native_vector_width_int(OL_DEVICE_INFO_NATIVE_VECTOR_WIDTH_INT) -> u32 = Answer::value;
        /// The native vector width for 64-bit integers.
        native_vector_width_long(OL_DEVICE_INFO_NATIVE_VECTOR_WIDTH_LONG) -> u32 = Answer::value;
        /// The native vector width for 32-bit floats.
        native_vector_width_float(OL_DEVICE_INFO_NATIVE_VECTOR_WIDTH_FLOAT) -> u32 = Answer::value;
        /// The native vector width for 64-bit floats.
        native_vector_width_double(OL_DEVICE_INFO_NATIVE_VECTOR_WIDTH_DOUBLE) -> u32 = Answer::value;
        /// The native vector width for 16-bit floats.
        native_vector_width_half(OL_DEVICE_INFO_NATIVE_VECTOR_WIDTH_HALF) -> u32 = Answer::value;
    }

    /// Whether it has 32-bit floats.
    ///
    /// # Errors
    /// If the plugin has no answer, and before LLVM 23.
    pub fn has_single_fp(&self) -> Result<bool> {
        self.flag_of_23(v23::OL_DEVICE_INFO_SINGLE_FP_SUPPORT)
    }

    /// Whether it has 64-bit floats.
    ///
    /// # Errors
    /// If the plugin has no answer, and before LLVM 23.
    pub fn has_double_fp(&self) -> Result<bool> {
        self.flag_of_23(v23::OL_DEVICE_INFO_DOUBLE_FP_SUPPORT)
    }

    /// Whether it has 16-bit floats.
    ///
    /// # Errors
    /// If the plugin has no answer, and before LLVM 23.
    pub fn has_half_fp(&self) -> Result<bool> {
        self.flag_of_23(v23::OL_DEVICE_INFO_HALF_FP_SUPPORT)
    }

    /// Whether it can make [cooperative launches](super::Queue::launch_cooperative).
    ///
    /// # Errors
    /// If the plugin has no answer, and before LLVM 23.
    pub fn has_cooperative_launch(&self) -> Result<bool> {
        self.flag_of_23(v23::OL_DEVICE_INFO_COOPERATIVE_LAUNCH_SUPPORT)
    }

    fn flag_of_23(&self, query: sys::ol_device_info_t) -> Result<bool> {
        if self.runtime.abi() != sys::Abi::V23 {
            let what = "answer this query through liboffload 22; use that of LLVM 23".to_owned();
            return Err(Error::Unsupported { device: self.name()?, what });
        }
        self.ask_verbatim(query)?.flag()
    }

    /// Takes one of LLVM 22's numbers, which the VA patch has moved.
    fn ask(&self, query: sys::ol_device_info_t) -> Result<Answer> {
        self.ask_verbatim(sys::device_info_query(self.runtime.abi(), query))
    }

    pub(super) fn ask_verbatim(&self, query: sys::ol_device_info_t) -> Result<Answer> {
        let locked = self.runtime.lock()?;
        // SAFETY: devices live as long as the runtime, and even the host's takes queries.
        unsafe { query!(locked, olGetDeviceInfoSize, olGetDeviceInfo(self.handle.0, query)) }
    }
}
