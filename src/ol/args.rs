//! A kernel's arguments as bytes.

use bytemuck::Pod;

use crate::model::{Parameters, Structure};

/// The arguments of a launch, laid out as the fields of a C structure are.
///
/// ```
/// use offload_rr::DevicePtr;
/// use offload_rr::ol::Args;
///
/// let args = Args::new().with(2.0_f32).with(DevicePtr::<f32>::null());
/// assert_eq!(args.as_bytes().len(), 16);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Args(pub(super) Parameters);

impl Args {
    /// No arguments.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a number, a pointer or a `#[repr(C)]` structure, for one parameter. An OpenMP kernel takes every
    /// argument as 8 bytes, its hidden one included.
    pub fn with<T: Pod>(mut self, value: T) -> Self {
        self.0.push_structure(&Structure::new(value));
        self
    }

    /// The bytes that the driver gets.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl PartialEq for Args {
    fn eq(&self, other: &Self) -> bool {
        self.as_bytes() == other.as_bytes()
    }
}

impl Eq for Args {}
