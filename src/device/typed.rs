//! A kernel with its signature in its type.
#![expect(unsafe_code, reason = "launching runs foreign code")]

use std::fmt;
use std::marker::PhantomData;

use super::{Arguments, CheckedArgs, Kernel, KernelSignature, Queue};
use crate::error::{Error, Result};
use crate::model::Grid;

impl Kernel {
    /// Checks a signature against all that the image [declares](Self::declaration), and returns a handle that can only be
    /// launched with such arguments. What the image does not declare is taken on trust.
    ///
    /// ```no_run
    /// # use offload_rr::{Buffer, Grid, Program, Queue};
    /// # fn run(program: Program, queue: Queue, x: Buffer<f32>, y: Buffer<f32>) -> offload_rr::Result<()> {
    /// let saxpy = program.kernel("saxpy")?.typed::<(f32, Buffer<f32>, Buffer<f32>, u64)>()?;
    /// // SAFETY: both buffers have 1024 elements.
    /// unsafe { queue.launch_typed(&saxpy, Grid::new(4, 256), (3.0, &x, &y, 1024)) }
    /// # }
    /// ```
    ///
    /// # Errors
    /// If a launch with arguments of these types would be refused. The message names the parameter.
    pub fn typed<S: KernelSignature>(&self) -> Result<TypedKernel<S>> {
        let mut placeholders = Arguments::default();
        S::append_placeholders(&mut placeholders);
        self.check_arguments(&placeholders).map_err(|reason| {
            Error::invalid(format!("cannot launch `{}` with this signature: {reason}", self.name()))
        })?;
        Ok(TypedKernel { kernel: self.clone(), signature: PhantomData })
    }
}

/// A [`Kernel`] whose parameters have the types in the tuple `S`. [`Kernel::typed`] makes one.
///
/// [`Queue::launch_typed`] and [`Recorder::launch_typed`](crate::Recorder::launch_typed) launch it. A literal gets the
/// type of its parameter there, and any other arguments do not compile.
pub struct TypedKernel<S> {
    kernel: Kernel,
    signature: PhantomData<fn(S)>,
}

impl<S> TypedKernel<S> {
    /// The kernel without its signature.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }
}

// Deriving this would demand it of `S`, and a `Buffer` cannot be cloned.
impl<S> Clone for TypedKernel<S> {
    fn clone(&self) -> Self {
        Self { kernel: self.kernel.clone(), signature: PhantomData }
    }
}

impl<S> fmt::Debug for TypedKernel<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypedKernel").field(&self.kernel.name()).finish()
    }
}

impl Queue {
    /// Like [`launch`](Self::launch), with a tuple of the arguments that the kernel's type asks for.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch). Types say nothing about the lengths of buffers, or about what the kernel does.
    ///
    /// # Errors
    /// If the grid is empty or too large, or the kernel or a buffer is gone or on another device.
    pub unsafe fn launch_typed<S: KernelSignature>(
        &self,
        kernel: &TypedKernel<S>,
        grid: Grid,
        args: S::Args<'_>,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the kernel with these arguments and this grid.
        unsafe { self.launch(kernel.kernel(), grid, CheckedArgs::<S>(args)) }
    }
}
