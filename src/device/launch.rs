//! Checking a launch, and giving it to a queue.
#![expect(unsafe_code, reason = "launching runs foreign code")]

use std::time::Duration;

use super::{Access, Arguments, Kernel, KernelArgs, Queue};
use crate::backend::{Command, KernelCall, Stream, host};
use crate::error::{Error, Result};
use crate::model::{Convention, Grid, LaunchAttributes, Parameters};

impl Queue {
    /// Launches a kernel. To record the launch, use [`Recorder::launch`](crate::Recorder::launch).
    ///
    /// # Safety
    /// This runs foreign code, on the host in this process. The arguments must be those that the
    /// kernel declares, and it must be sound for them and for this grid. It may only access memory
    /// that is live now, and must not call back into this crate.
    ///
    /// # Errors
    /// If the grid is empty or too large, or the kernel or a buffer is gone or on another device. On a GPU, also if the
    /// arguments have another size than the kernel's parameters.
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: impl KernelArgs) -> Result<()> {
        let arguments = Arguments::of(&args);
        let access = self.device().shared()?;
        // SAFETY: the caller vouches for the kernel.
        unsafe { self.prepare(&access, kernel, grid, &arguments)?.submit() }
    }

    /// Validates a launch, for as long as `access` is held.
    pub(crate) fn prepare<'a>(
        &'a self,
        access: &'a Access<'_>,
        kernel: &'a Kernel,
        grid: Grid,
        arguments: &Arguments,
    ) -> Result<Prepared<'a>> {
        access.device().check_owns("queue", self.device())?;
        self.device().check_owns("kernel", kernel.program().device())?;
        arguments.buffers.iter().try_for_each(|(_, memory)| access.check_usable(memory))?;
        kernel.check_grid(grid)?;
        self.check_parameters(kernel, &arguments.parameters)?;
        let call = KernelCall {
            kernel: kernel.handle.clone(),
            convention: kernel.convention(),
            grid,
            parameters: arguments.parameters.clone(),
            attributes: None,
        };
        Ok(Prepared { stream: self.stream(), call })
    }

    fn check_parameters(&self, kernel: &Kernel, parameters: &Parameters) -> Result<()> {
        let checked = parameters.check().and_then(|()| match kernel.convention() {
            Convention::OpenMp if parameters.has_structures() => {
                Err("an OpenMP kernel takes a structure by its address only".to_owned())
            }
            _ if self.device().is_host() => host::check_structures(parameters),
            convention => kernel
                .declared_len
                .map_or(Ok(()), |it| it.check(parameters.packed(convention).len())),
        });
        checked.map_err(|reason| {
            Error::invalid(format!("cannot launch `{}`: {reason}; correct the arguments, or pass their data in a buffer", kernel.name()))
        })
    }
}

/// A valid launch. Its lifetime is that of the kernel and of the hold that it was checked under.
pub(crate) struct Prepared<'a> {
    stream: &'a dyn Stream,
    call: KernelCall,
}

impl Prepared<'_> {
    /// The device has to [take them](Device::check_takes_launch_attributes).
    pub(crate) fn with_attributes(mut self, attributes: &LaunchAttributes) -> Self {
        self.call.attributes = Some(attributes.clone().into());
        self
    }

    /// # Safety
    /// As for [`Queue::launch`].
    pub(crate) unsafe fn submit(self) -> Result<()> {
        // SAFETY: releasing a buffer or the program waits for this work, and the caller vouches for
        // the kernel.
        unsafe { self.stream.submit(Command::Launch(self.call)) }
    }

    /// Runs the kernel to its end, and returns its time.
    ///
    /// # Safety
    /// As for [`Queue::launch`].
    pub(crate) unsafe fn run_timed(self) -> Result<Duration> {
        // SAFETY: the hold keeps the buffers and the program until the kernel has ended, and the caller vouches for it.
        unsafe { self.stream.run_timed(self.call) }
    }
}
