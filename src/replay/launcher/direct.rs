//! Launching a kernel on a grid, with the arguments that it declares.

use std::time::Duration;

use super::{Launcher, Run, run_on_grid};
use crate::device::{Device, Queue};
use crate::error::Result;
use crate::model::{Geometry, Grid, Parameters};
use crate::recording::{Call, Launch};

pub(super) struct Direct(pub(super) Device);

impl Direct {
    pub(super) fn grid(&self, geometry: Geometry) -> Result<Grid> {
        match geometry {
            Geometry::Grid(grid) => Ok(grid),
            Geometry::Clauses { .. } => {
                Err(self.0.unsupported("derive a grid from OpenMP clauses; set the grid"))
            }
        }
    }
}

impl Launcher for Direct {
    fn device(&self) -> &Device {
        &self.0
    }

    fn can_run(&self, next: &Launch) -> bool {
        matches!(next.call, Call::Direct(_))
    }

    fn check_geometry(&self, run: &Run<'_>) -> Result<()> {
        run.kernel.check_grid(self.grid(run.geometry)?)
    }

    unsafe fn run(&self, queue: &Queue, run: &Run<'_>, parameters: Parameters) -> Result<Duration> {
        // SAFETY: the caller vouches for the kernel with these parameters and this grid.
        unsafe { run_on_grid(queue, run.kernel, self.grid(run.geometry)?, parameters) }
    }
}
