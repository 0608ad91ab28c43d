//! Checking a launch, and giving it to a queue.
#![expect(unsafe_code, reason = "launching runs foreign code")]

use std::time::Duration;

use super::args::ArgumentCheck;
use super::{Access, Arguments, Kernel, KernelArgs, Queue};
use crate::backend::{Command, KernelCall, Stream, host};
use crate::error::{Error, Result};
use crate::image::ImageKind;
use crate::model::{Convention, GivenArguments, Grid, LaunchAttributes, Parameters};

impl Queue {
    /// Launches a kernel. To record the launch, use [`Recorder::launch`](crate::Recorder::launch).
    ///
    /// # Safety
    /// This runs foreign code, on the host in this process. The arguments must be those that the
    /// kernel declares, and it must be sound for them and for this grid. It may only access memory
    /// that is live now, which in a reservation is the pages that are mapped now, and must not call back into this crate.
    ///
    /// # Errors
    /// If the grid is empty or too large, or the kernel or a buffer is gone or on another device. Also if the
    /// arguments do not fit what the image [declares](Kernel::declaration); the message then names the parameter.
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
        kernel.check_arguments(arguments).map_err(Error::bad_arguments(kernel.name()))?;
        let call = KernelCall {
            kernel: kernel.handle.clone(),
            convention: kernel.convention(),
            grid,
            parameters: arguments.parameters.clone(),
            attributes: None,
        };
        Ok(Prepared { queue: self, call })
    }
}

impl Kernel {
    /// The error is the cause and its remedy.
    pub(super) fn check_arguments(&self, arguments: &Arguments) -> Result<(), String> {
        let with_remedy =
            |reason| format!("{reason}; correct the arguments, or pass their data in a buffer");
        let parameters = &arguments.parameters;
        match arguments.check {
            ArgumentCheck::Done => Ok(()),
            ArgumentCheck::Size => {
                self.check_can_be_passed(parameters).map_err(with_remedy)?;
                self.check_total_size(parameters).map_err(with_remedy)
            }
            ArgumentCheck::Types => {
                self.check_can_be_passed(parameters).map_err(with_remedy)?;
                let given = GivenArguments {
                    parameters,
                    element_types: &arguments.element_types,
                    packing: self.convention(),
                };
                self.signature().map_or(Ok(()), |signature| signature.check(given))
            }
        }
    }

    /// Refuses what no kernel of this convention can take on this device.
    fn check_can_be_passed(&self, parameters: &Parameters) -> Result<(), String> {
        parameters.check()?;
        if self.convention() == Convention::OpenMp && parameters.has_structures() {
            return Err("an OpenMP kernel takes a structure by its address only".to_owned());
        }
        if self.program().device().is_host() {
            host::check_structures(parameters)?;
        }
        Ok(())
    }

    /// NVIDIA's driver checks the size of the arguments itself. HIP reads past too few, and LLVM's plugin for AMD puts
    /// the implicit ones right after those that it gets.
    fn check_total_size(&self, parameters: &Parameters) -> Result<(), String> {
        if self.program().device().image_kind() != ImageKind::AmdGpu {
            return Ok(());
        }
        let size = parameters.packed(self.convention()).len();
        self.signature().map_or(Ok(()), |signature| signature.check_total_size(size))
    }
}

/// A valid launch. Its lifetime is that of the kernel and of the hold that it was checked under.
pub(crate) struct Prepared<'a> {
    queue: &'a Queue,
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
        // SAFETY: releasing or unmapping a buffer, and releasing the program, waits for this work. The caller vouches for the kernel.
        self.launch_by(|stream, call| unsafe { stream.submit(Command::Launch(call)) })
    }

    /// Runs the kernel to its end, and returns its time.
    ///
    /// # Safety
    /// As for [`Queue::launch`].
    pub(crate) unsafe fn run_timed(self) -> Result<Duration> {
        // SAFETY: the hold keeps the buffers and the program until the kernel has ended, and the caller vouches for it.
        self.launch_by(|stream, call| unsafe { stream.run_timed(call) })
    }

    fn launch_by<T>(self, launch: impl FnOnce(&dyn Stream, KernelCall) -> Result<T>) -> Result<T> {
        let lane = self.queue.lane();
        let launched = lane.with_stream(|stream| launch(stream, self.call));
        // After a failure, the kernel may be queued all the same.
        self.queue.device().timeline().note_launch(lane);
        launched
    }
}
