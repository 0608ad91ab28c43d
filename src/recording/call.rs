//! How a launch is made.

use std::num::NonZeroU32;

use super::DriverRequest;
use crate::model::{Convention, Geometry, Grid};
use crate::openmp::TargetRequest;

/// The way in which a kernel was called, and so has to be called again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    /// On this grid, with the arguments by their C types.
    Direct(Grid),
    /// The same as a captured program did, through its GPU's driver.
    Driver(Grid, Box<DriverRequest>),
    /// As an OpenMP kernel, without the runtime.
    OpenMp {
        geometry: Geometry,
        /// Whether the launch environment is among the arguments, if the kernel takes one.
        includes_hidden_arg: bool,
    },
    /// Through libomptarget, which adds the hidden argument and derives the grid.
    Libomptarget(Box<TargetRequest>),
}

impl Call {
    pub(crate) fn convention(&self) -> Convention {
        match self {
            Self::Direct(_) | Self::Driver(..) => Convention::Grid,
            Self::OpenMp { .. } | Self::Libomptarget(_) => Convention::OpenMp,
        }
    }

    pub(crate) fn geometry(&self) -> Geometry {
        let clause = |sizes: [i32; 3]| sizes[0].try_into().ok().and_then(NonZeroU32::new);
        match self {
            Self::Direct(grid) | Self::Driver(grid, _) => Geometry::Grid(*grid),
            Self::OpenMp { geometry, .. } => *geometry,
            Self::Libomptarget(request) => Geometry::Clauses {
                num_teams: clause(request.teams),
                thread_limit: clause(request.threads),
            },
        }
    }

    pub(crate) fn includes_hidden_arg(&self) -> bool {
        matches!(self, Self::OpenMp { includes_hidden_arg: true, .. })
    }

    pub(crate) fn request(&self) -> Option<&TargetRequest> {
        match self {
            Self::Libomptarget(request) => Some(request),
            Self::Direct(_) | Self::Driver(..) | Self::OpenMp { .. } => None,
        }
    }

    pub(crate) fn driver_request(&self) -> Option<&DriverRequest> {
        match self {
            Self::Driver(_, request) => Some(request),
            Self::Direct(_) | Self::OpenMp { .. } | Self::Libomptarget(_) => None,
        }
    }
}
