//! Recording the launches of kernels that have their signatures in their types.
#![expect(unsafe_code, reason = "launching runs foreign code")]

use super::Recorder;
use crate::device::{CheckedArgs, KernelSignature, Queue, TypedKernel};
use crate::error::Result;
use crate::model::Grid;

impl Recorder {
    /// Like [`launch`](Self::launch), with a tuple of the arguments that the kernel's type asks for.
    ///
    /// # Safety
    /// As for [`Queue::launch_typed`].
    ///
    /// # Errors
    /// As for [`launch`](Self::launch).
    pub unsafe fn launch_typed<S: KernelSignature>(
        &self,
        kernel: &TypedKernel<S>,
        grid: Grid,
        args: S::Args<'_>,
    ) -> Result<Option<usize>> {
        // SAFETY: the caller vouches for the kernel with these arguments and this grid.
        unsafe { self.launch(kernel.kernel(), grid, CheckedArgs::<S>(args)) }
    }

    /// Like [`launch_typed`](Self::launch_typed), on a queue of the caller's.
    ///
    /// # Safety
    /// As for [`Queue::launch_typed`].
    ///
    /// # Errors
    /// As for [`launch`](Self::launch).
    pub unsafe fn launch_typed_on<S: KernelSignature>(
        &self,
        queue: &Queue,
        kernel: &TypedKernel<S>,
        grid: Grid,
        args: S::Args<'_>,
    ) -> Result<Option<usize>> {
        // SAFETY: the caller vouches for the kernel with these arguments and this grid.
        unsafe { self.launch_on(queue, kernel.kernel(), grid, CheckedArgs::<S>(args)) }
    }
}
