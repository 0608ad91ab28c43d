//! What can be passed to a kernel.

use bytemuck::Pod;

use super::{Buffer, Memory};
use crate::model::{Bf16, DeviceAddr, DevicePtr, ElementType, F16, Parameters, Structure, Value};

/// The arguments of one launch.
///
/// It is `pub` only because the sealed traits mention it; it cannot be named outside the crate.
#[derive(Debug, Default)]
pub struct Arguments {
    pub(crate) parameters: Parameters,
    /// The arguments that are buffers, with their positions.
    pub(crate) buffers: Vec<(usize, Memory)>,
    /// The element types of the buffers and typed pointers, with their positions.
    pub(super) element_types: Vec<(usize, ElementType)>,
    pub(super) check: ArgumentCheck,
}

/// What arguments still have to be checked for.
#[derive(Clone, Copy, Debug, Default)]
pub(super) enum ArgumentCheck {
    /// All that the image declares.
    #[default]
    Types,
    /// Their total size only. Recorded arguments have been passed before, and their types may be guesses.
    Size,
    /// Nothing, as they are those of a typed kernel.
    Done,
}

/// For the parameters of a replay.
impl From<Parameters> for Arguments {
    fn from(parameters: Parameters) -> Self {
        Self { parameters, check: ArgumentCheck::Size, ..Self::default() }
    }
}

impl Arguments {
    pub(crate) fn of(args: &impl KernelArgs) -> Self {
        let mut arguments = Self::default();
        args.append_to(&mut arguments);
        arguments
    }
}

mod sealed {
    pub trait Append {
        fn append_to(&self, arguments: &mut super::Arguments);
    }
}
pub(super) use sealed::Append;

/// One argument of a kernel: a number, a `bool`, a [`Structure`], a [`Buffer`], a [`DevicePtr`], a [`DeviceAddr`], a
/// [`Value`], or a reference to one of them.
///
/// The kernel receives the C type of the same size. A buffer arrives as a pointer to its first
/// element. A launch checks each argument against what the image [declares](super::Kernel::declaration).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an argument of a kernel",
    label = "not an argument",
    note = "pass a number, `bool`, `&Buffer<T>`, `DevicePtr<T>` or `Structure::new(value)`; data on the host has to be uploaded first"
)]
pub trait KernelArg: Append {}

/// All arguments of a kernel: a tuple of up to 16 [`KernelArg`]s, or a slice, array or vector of
/// any length. For a long list of mixed types, use `[&dyn KernelArg]`.
///
/// A single argument needs the comma of a tuple:
///
/// ```compile_fail,E0277
/// # fn launch(queue: offload_rr::Queue, kernel: offload_rr::Kernel, x: offload_rr::Buffer<f32>) {
/// unsafe { queue.launch(&kernel, offload_rr::Grid::new(1, 1), (&x)) };
/// # }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a list of a kernel's arguments",
    label = "not a list of arguments",
    note = "pass a tuple of up to 16 arguments, or an array of `&dyn KernelArg`; a single one needs a comma, as in `(&x,)`"
)]
pub trait KernelArgs: Append {}

macro_rules! by_value {
    ($($arg:ty),*) => {$(
        impl KernelArg for $arg {}
        impl Append for $arg {
            fn append_to(&self, arguments: &mut Arguments) {
                arguments.parameters.push((*self).into());
            }
        }
    )*};
}

by_value!(bool, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
by_value!(F16, Bf16, f32, f64, DeviceAddr, Value);

impl KernelArg for Structure {}
impl Append for Structure {
    fn append_to(&self, arguments: &mut Arguments) {
        arguments.parameters.push_structure(self);
    }
}

impl<T> KernelArg for DevicePtr<T> {}
impl<T> Append for DevicePtr<T> {
    fn append_to(&self, arguments: &mut Arguments) {
        arguments.element_types.push((arguments.parameters.len(), ElementType::of::<T>()));
        self.addr().append_to(arguments);
    }
}

impl<T: Pod> KernelArg for Buffer<T> {}
impl<T: Pod> Append for Buffer<T> {
    fn append_to(&self, arguments: &mut Arguments) {
        arguments.buffers.push((arguments.parameters.len(), self.memory().clone()));
        self.ptr().append_to(arguments);
    }
}

impl<A: KernelArg + ?Sized> KernelArg for &A {}
impl<A: KernelArgs + ?Sized> KernelArgs for &A {}
impl<A: Append + ?Sized> Append for &A {
    fn append_to(&self, arguments: &mut Arguments) {
        (**self).append_to(arguments);
    }
}

impl<A: KernelArg> KernelArgs for [A] {}
impl<A: KernelArg> Append for [A] {
    fn append_to(&self, arguments: &mut Arguments) {
        for arg in self {
            arg.append_to(arguments);
        }
    }
}

impl<A: KernelArg, const N: usize> KernelArgs for [A; N] {}
impl<A: KernelArg, const N: usize> Append for [A; N] {
    fn append_to(&self, arguments: &mut Arguments) {
        self.as_slice().append_to(arguments);
    }
}

impl<T: KernelArg> KernelArgs for Vec<T> {}
impl<T: KernelArg> Append for Vec<T> {
    fn append_to(&self, arguments: &mut Arguments) {
        self.as_slice().append_to(arguments);
    }
}

impl KernelArgs for () {}
impl Append for () {
    fn append_to(&self, _: &mut Arguments) {}
}

/// Implements the traits for the tuple of these types, and for each shorter one.
macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: KernelArg, $($rest: KernelArg),*> KernelArgs for ($first, $($rest,)*) {}
        impl<$first: KernelArg, $($rest: KernelArg),*> Append for ($first, $($rest,)*) {
            #[expect(non_snake_case, reason = "the types name their values")]
            fn append_to(&self, arguments: &mut Arguments) {
                let ($first, $($rest,)*) = self;
                $first.append_to(arguments);
                $($rest.append_to(arguments);)*
            }
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L M N O P);
