//! A C structure that a kernel takes by value.

use std::fmt;

use bytemuck::Pod;

use super::ValueType;

/// A `#[repr(C)]` structure as one argument of a kernel.
///
/// A GPU needs only its bytes. The host passes a structure of up to 16 bytes (32 on AArch64) in
/// registers that depend on its fields, so there it needs [those](Self::with_fields) too.
///
/// ```
/// use offload_rr::{DevicePtr, Structure, ValueType};
///
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Span {
///     data: DevicePtr<f32>,
///     len: u64,
/// }
///
/// let span = Span { data: DevicePtr::null(), len: 3 };
/// let arg = Structure::new(span).with_fields([ValueType::Ptr, ValueType::U64]);
/// assert_eq!(arg.get::<Span>().unwrap().len, 3);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Structure {
    pub(super) bytes: Vec<u8>,
    pub(super) align: usize,
    pub(super) fields: Vec<ValueType>,
}

impl Structure {
    /// The argument with the bytes and the alignment of `value`.
    pub fn new<T: Pod>(value: T) -> Self {
        Self {
            bytes: bytemuck::bytes_of(&value).to_vec(),
            align: align_of::<T>(),
            fields: Vec::new(),
        }
    }

    /// One of which only the bytes are known.
    #[cfg(feature = "capture")]
    pub(crate) fn of_bytes(bytes: &[u8]) -> Self {
        Self {
            bytes: bytes.to_vec(),
            align: 1 << bytes.len().trailing_zeros().min(3),
            fields: Vec::new(),
        }
    }

    /// Gives the types of the fields as the kernel declares them: those of arrays and inner structures
    /// one by one, and without padding. A replay then knows which of them are pointers.
    #[must_use]
    pub fn with_fields(self, fields: impl IntoIterator<Item = ValueType>) -> Self {
        Self { fields: fields.into_iter().collect(), ..self }
    }

    /// The types of the fields, or none if they were not given.
    pub fn fields(&self) -> &[ValueType] {
        &self.fields
    }

    /// The bytes that the kernel gets.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The value, unless `T` has another size.
    pub fn get<T: Pod>(&self) -> Option<T> {
        bytemuck::try_pod_read_unaligned(&self.bytes).ok()
    }
}

/// The bytes in hex, in the order that they have in memory.
impl fmt::Display for Structure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// The offset that C gives each of these fields, with its type.
pub(super) fn lay_out(fields: &[ValueType]) -> impl Iterator<Item = (usize, ValueType)> {
    fields.iter().scan(0, |end: &mut usize, &field| {
        let offset = end.next_multiple_of(field.size());
        *end = offset + field.size();
        Some((offset, field))
    })
}
