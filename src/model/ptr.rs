//! Typed device pointers.
#![expect(unsafe_code, reason = "`Pod` is an unsafe trait")]

use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use super::DeviceAddr;

/// What a kernel sees as a `T *`.
///
/// It is plain data, so it can be a kernel argument or be stored in a [`Buffer`](crate::Buffer).
/// Only a kernel can follow it, and it does not keep its target alive.
///
/// ```
/// use offload_rr::{Device, DevicePtr};
///
/// let device = Device::host();
/// let row = device.upload(&[1.0_f32, 2.0])?;
/// let table = device.upload(&[row.ptr(), row.ptr().wrapping_add(1), DevicePtr::null()])?;
/// assert_eq!(table.to_vec()?[1].addr().get(), row.addr().get() + 4);
/// # Ok::<(), offload_rr::Error>(())
/// ```
#[repr(transparent)]
pub struct DevicePtr<T> {
    addr: DeviceAddr,
    target: PhantomData<fn() -> T>,
}

impl<T> DevicePtr<T> {
    /// A pointer to the `T` at `addr`.
    pub const fn new(addr: DeviceAddr) -> Self {
        Self { addr, target: PhantomData }
    }

    /// The null pointer.
    pub const fn null() -> Self {
        Self::new(DeviceAddr::new(0))
    }

    /// Whether this is the null pointer.
    pub const fn is_null(self) -> bool {
        self.addr.get() == 0
    }

    /// The address that this points to.
    pub const fn addr(self) -> DeviceAddr {
        self.addr
    }

    /// The pointer `count` elements further on.
    #[must_use]
    pub const fn wrapping_add(self, count: usize) -> Self {
        let bytes = count.wrapping_mul(size_of::<T>()) as u64;
        Self::new(DeviceAddr::new(self.addr.get().wrapping_add(bytes)))
    }
}

// Deriving any of these would demand the same trait of `T`, which a node that points to its own
// type could not prove.

// SAFETY: the type is a transparent `u64`, for which zero is a value.
unsafe impl<T> Zeroable for DevicePtr<T> {}
// SAFETY: the type is a transparent `u64`: it has no padding, and every bit pattern is a value.
unsafe impl<T: 'static> Pod for DevicePtr<T> {}

impl<T> Clone for DevicePtr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for DevicePtr<T> {}

impl<T> Default for DevicePtr<T> {
    fn default() -> Self {
        Self::null()
    }
}

impl<T> PartialEq for DevicePtr<T> {
    fn eq(&self, other: &Self) -> bool {
        self.addr == other.addr
    }
}

impl<T> Eq for DevicePtr<T> {}

impl<T> Hash for DevicePtr<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.addr.hash(state);
    }
}

impl<T> fmt::Debug for DevicePtr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DevicePtr({})", self.addr)
    }
}
