//! Kernels, and launching them with exactly the sizes asked for.

use std::ptr;

use offload_rr_sys as sys;

use super::call::{Handle, ol};
use super::{Args, Program, Queue};
use crate::error::{Error, Result};
use crate::image::GpuImage;
use crate::model::{Dim3, Grid};
use crate::openmp::{ExecutionMode, Generation, KernelEnvironment};

impl Program {
    /// Looks up a kernel by its symbol name.
    ///
    /// # Errors
    /// [`Error::NoSuchSymbol`], which lists the kernels that there are.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let handle = self
            .symbol(name, sys::OL_SYMBOL_KIND_KERNEL)?
            .ok_or_else(|| self.no_such_symbol("kernel", name, GpuImage::functions))?;
        // liboffload does not know the symbol of clang 16 and 17, and takes their kernels for bare.
        let environment = KernelEnvironment::read(self.image(), name)?
            .filter(|environment| environment.generation != Generation::Clang16);
        Ok(Kernel { handle, environment, program: self.clone() })
    }
}

/// A function of a [`Program`] that can be launched.
#[derive(Clone, Debug)]
pub struct Kernel {
    handle: Handle<sys::ol_symbol_impl_t>,
    environment: Option<KernelEnvironment>,
    program: Program,
}

impl Kernel {
    /// The number of threads in a team that keeps the device busiest, with this much dynamic shared
    /// memory.
    ///
    /// # Errors
    /// If the plugin cannot tell.
    #[doc(alias = "olCalculateOptimalOccupancy")]
    pub fn optimal_team_size(&self, shared_memory: u32) -> Result<usize> {
        let (device, mut size) = (self.program.device(), 0);
        let locked = device.enter()?;
        // SAFETY: the symbol is a kernel of this device.
        unsafe {
            ol!(
                locked,
                olCalculateOptimalOccupancy(
                    device.state().handle.0,
                    self.handle.0,
                    shared_memory as usize,
                    &raw mut size
                )
            )
        }?;
        Ok(size)
    }

    /// What to ask for to get `grid`. For an OpenMP kernel, liboffload adds a warp in generic mode
    /// and then cuts the sizes to its limits.
    fn threads_to_request(&self, grid: Grid) -> Result<Dim3> {
        let (device, mut threads) = (self.program.device(), grid.threads());
        let Some(environment) = self.environment else {
            return device
                .limits()
                .check(grid)
                .map(|()| threads)
                .map_err(Error::cannot_launch(grid));
        };
        device.check_openmp_limits(grid)?;
        environment.check(grid)?;
        if environment.mode == ExecutionMode::Generic && environment.max_threads != Some(threads.x)
        {
            let warp = device.warp_size().ok_or_else(|| {
                device.unsupported(
                    "launch a generic-mode kernel exactly, as its warp size is unknown",
                )
            })?;
            threads.x = threads.x.checked_sub(warp).filter(|&workers| workers > 0).ok_or_else(|| {
                Error::bad_geometry(format!("cannot launch {grid}: a generic-mode kernel needs more threads than its main warp of {warp}"))
            })?;
        }
        Ok(threads)
    }
}

impl Queue {
    /// Launches a kernel on exactly this grid. An OpenMP kernel's team includes its main warp.
    ///
    /// # Safety
    /// The arguments are those that the kernel declares, and it is sound for them and for this
    /// grid. It only accesses memory that is live now, and none that Rust can see meanwhile.
    ///
    /// # Errors
    /// If the grid is empty or too large, the arguments are too short, or the kernel is another
    /// device's.
    #[doc(alias = "olLaunchKernel")]
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: &Args) -> Result<()> {
        // SAFETY: the caller vouches for the kernel with these arguments and this grid.
        unsafe { self.launch_packed(kernel, grid, args.as_bytes()) }
    }

    /// # Safety
    /// As for [`launch`](Self::launch).
    pub(crate) unsafe fn launch_packed(
        &self,
        kernel: &Kernel,
        grid: Grid,
        args: &[u8],
    ) -> Result<()> {
        self.device().check_owns("kernel", kernel.program.device())?;
        let raw = |Dim3 { x, y, z }| sys::ol_dimensions_t { x, y, z };
        let sizes = sys::ol_kernel_launch_size_args_t {
            Dimensions: 3,
            NumGroups: raw(grid.teams()),
            GroupSize: raw(kernel.threads_to_request(grid)?),
            DynSharedMemory: grid.shared_memory() as usize,
        };
        let (device, data) = (
            self.device().state().handle.0,
            if args.is_empty() { ptr::null() } else { args.as_ptr() },
        );
        // SAFETY: the caller vouches for the kernel, whose program's release waits for it. The
        // arguments are copied during the call.
        self.turn()?.submit(|locked, queue| unsafe {
            ol!(
                locked,
                olLaunchKernel(
                    queue,
                    device,
                    kernel.handle.0,
                    data.cast(),
                    args.len(),
                    &raw const sizes
                )
            )
        })
    }
}
