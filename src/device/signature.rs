//! The types that the signature of a [`TypedKernel`](super::TypedKernel) is made of.

use bytemuck::{Pod, Zeroable};

use super::args::{Append, ArgumentCheck};
use super::{Arguments, Buffer, KernelArgs};
use crate::model::{Bf16, DeviceAddr, DevicePtr, F16, Structure, ValueType};

/// The type of one parameter in a [`KernelSignature`]: a number, a `bool`, a [`Buffer`], a [`DevicePtr`], a [`DeviceAddr`]
/// or a [`KernelStructure`]. To add a type, implement the last.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the type of a kernel's parameter",
    label = "not a parameter's type",
    note = "use a number, `bool`, `Buffer<T>` (without `&`), `DevicePtr<T>`, `DeviceAddr`, or a type that implements `KernelStructure`"
)]
pub trait KernelParameter {
    /// What a launch passes for it: a reference for a buffer, and else the type itself.
    type Arg<'a>;

    // Other crates cannot name `Arguments`, which seals the trait. A supertrait would show in the compiler's errors.
    #[doc(hidden)]
    fn append(arg: &Self::Arg<'_>, arguments: &mut Arguments);

    /// Appends an argument that is only good for being checked.
    #[doc(hidden)]
    fn append_placeholder(arguments: &mut Arguments);
}

/// The types of all of a kernel's parameters: a tuple of up to 16 [`KernelParameter`]s.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a kernel's signature",
    label = "not a tuple of parameter types",
    note = "write a tuple of up to 16 types, such as `(f32, Buffer<f32>)`; a single one needs a comma, as in `(f32,)`"
)]
pub trait KernelSignature {
    /// What a launch passes: the tuple of each parameter's [`Arg`](KernelParameter::Arg).
    type Args<'a>;

    #[doc(hidden)]
    fn append(args: &Self::Args<'_>, arguments: &mut Arguments);

    #[doc(hidden)]
    fn append_placeholders(arguments: &mut Arguments);
}

/// A `#[repr(C)]` structure that a [typed kernel](super::TypedKernel) takes by value.
///
/// ```
/// use offload_rr::device::KernelStructure;
/// use offload_rr::{DevicePtr, ValueType};
///
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Span {
///     data: DevicePtr<f32>,
///     len: u64,
/// }
///
/// impl KernelStructure for Span {
///     const FIELDS: &[ValueType] = &[ValueType::Ptr, ValueType::U64];
/// }
/// ```
pub trait KernelStructure: Pod {
    /// The types of the fields, as for [`Structure::with_fields`]. Only a small structure on the host needs any.
    const FIELDS: &'static [ValueType];
}

#[diagnostic::do_not_recommend]
impl<T: KernelStructure> KernelParameter for T {
    type Arg<'a> = Self;

    fn append(arg: &Self, arguments: &mut Arguments) {
        Structure::new(*arg).with_fields(T::FIELDS.iter().copied()).append_to(arguments);
    }

    fn append_placeholder(arguments: &mut Arguments) {
        Self::append(&T::zeroed(), arguments);
    }
}

/// Each type comes with its placeholder. A check that depends on the value is strictest when an integer's top bit is set.
macro_rules! by_value {
    ($($parameter:ty = $placeholder:expr),* $(,)?) => {$(
        impl KernelParameter for $parameter {
            type Arg<'a> = Self;

            fn append(arg: &Self, arguments: &mut Arguments) {
                arg.append_to(arguments);
            }

            fn append_placeholder(arguments: &mut Arguments) {
                Self::append(&$placeholder, arguments);
            }
        }
    )*};
}

by_value! {
    i8 = !0, i16 = !0, i32 = !0, i64 = !0, isize = !0,
    u8 = !0, u16 = !0, u32 = !0, u64 = !0, usize = !0,
    F16 = F16::zeroed(), Bf16 = Bf16::zeroed(), f32 = 0.0, f64 = 0.0,
    bool = true, DeviceAddr = DeviceAddr::new(0),
}

impl<T> KernelParameter for DevicePtr<T> {
    type Arg<'a> = Self;

    fn append(arg: &Self, arguments: &mut Arguments) {
        arg.append_to(arguments);
    }

    fn append_placeholder(arguments: &mut Arguments) {
        Self::null().append_to(arguments);
    }
}

impl<T: Pod> KernelParameter for Buffer<T> {
    type Arg<'a> = &'a Self;

    fn append(arg: &&Self, arguments: &mut Arguments) {
        arg.append_to(arguments);
    }

    fn append_placeholder(arguments: &mut Arguments) {
        DevicePtr::<T>::append_placeholder(arguments);
    }
}

impl KernelSignature for () {
    type Args<'a> = ();

    fn append((): &(), _: &mut Arguments) {}

    fn append_placeholders(_: &mut Arguments) {}
}

/// Implements the trait for the tuple of these types, and for each shorter one.
macro_rules! signatures {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: KernelParameter, $($rest: KernelParameter),*> KernelSignature for ($first, $($rest,)*) {
            type Args<'a> = ($first::Arg<'a>, $($rest::Arg<'a>,)*);

            #[expect(non_snake_case, reason = "the types name their values")]
            fn append(($first, $($rest,)*): &Self::Args<'_>, arguments: &mut Arguments) {
                $first::append($first, arguments);
                $($rest::append($rest, arguments);)*
            }

            fn append_placeholders(arguments: &mut Arguments) {
                $first::append_placeholder(arguments);
                $($rest::append_placeholder(arguments);)*
            }
        }
        signatures!($($rest)*);
    };
}

signatures!(A B C D E F G H I J K L M N O P);

/// The arguments of a kernel that has been checked against the signature `S`.
pub(crate) struct CheckedArgs<'a, S: KernelSignature>(pub(crate) S::Args<'a>);

impl<S: KernelSignature> KernelArgs for CheckedArgs<'_, S> {}
impl<S: KernelSignature> Append for CheckedArgs<'_, S> {
    fn append_to(&self, arguments: &mut Arguments) {
        S::append(&self.0, arguments);
        arguments.check = ArgumentCheck::Done;
    }
}
