//! Launching a kernel as a captured program did through the GPU's driver.

use std::time::Duration;

use super::direct::Direct;
use super::{Launcher, Run, SetUp};
use crate::device::{Device, Kernel, Queue};
use crate::error::{Error, Result};
use crate::model::{Grid, LaunchAttributes, Parameters};
use crate::recording::{Call, Launch};

pub(super) struct Driver(pub(super) Direct);

impl Driver {
    fn plan<'a>(&self, run: &Run<'a>) -> Result<(Grid, &'a LaunchAttributes)> {
        let attributes =
            run.launch.attributes().expect("this launcher is chosen for a launch that has them");
        let grid = self.0.grid(run.geometry)?;
        attributes.check(grid).map_err(Error::cannot_launch(grid)).map(|()| (grid, attributes))
    }
}

impl Launcher for Driver {
    fn device(&self) -> &Device {
        self.0.device()
    }

    fn can_run(&self, next: &Launch) -> bool {
        matches!(next.call, Call::Driver(..))
    }

    fn set_up(&self, launch: &Launch, kernel: &Kernel) -> Result<SetUp> {
        self.device().check_takes_launch_attributes()?;
        kernel.parameter_sizes().map(|sizes| launch.check_parameter_sizes(&sizes)).transpose()?;
        Ok(SetUp::default())
    }

    fn check_geometry(&self, run: &Run<'_>) -> Result<()> {
        run.kernel.check_grid(self.plan(run)?.0)
    }

    unsafe fn run(&self, queue: &Queue, run: &Run<'_>, parameters: Parameters) -> Result<Duration> {
        let ((grid, attributes), access) = (self.plan(run)?, queue.device().shared()?);
        let prepared = queue.prepare(&access, run.kernel, grid, &parameters.into())?;
        // SAFETY: the caller vouches for the kernel with these parameters and this grid, and `set_up` has
        // checked the device.
        unsafe { prepared.with_attributes(attributes).run_timed() }
    }
}
