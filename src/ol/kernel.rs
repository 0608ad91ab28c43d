//! Kernels, and the sizes that they can be launched with.

use std::sync::{Arc, OnceLock};

use offload_rr_sys as sys;

use super::call::{Handle, ol};
use super::{Args, Program};
use crate::error::{Error, Result};
use crate::image::{DebugSignatures, signature_of};
use crate::model::{Dim3, Grid, Signature};
use crate::openmp::{ExecutionMode, Generation, KernelEnvironment};
use crate::shared::cuda::ParameterLayout;

impl Program {
    /// Looks up a kernel by its symbol name.
    ///
    /// # Errors
    /// [`Error::NoSuchSymbol`], which lists the kernels that there are.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let (handle, layout) = self.kernel_symbol(name)?;
        // liboffload does not know the symbol of clang 16 and 17, and takes their kernels for bare.
        let environment = KernelEnvironment::read(self.image(), name)?
            .filter(|environment| environment.generation != Generation::Clang16);
        let signature = Arc::default();
        let name = name.into();
        Ok(Kernel { handle, name, environment, layout, signature, program: self.clone() })
    }
}

/// A function of a [`Program`] that can be launched.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub(super) handle: Handle<sys::ol_symbol_impl_t>,
    name: Arc<str>,
    /// Empty if it is not known.
    pub(super) layout: ParameterLayout,
    /// Read at the first launch through this module, so that the back end on top of it links no reader of DWARF.
    signature: Arc<OnceLock<Option<Signature>>>,
    environment: Option<KernelEnvironment>,
    pub(super) program: Program,
}

impl Kernel {
    /// The symbol name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The program that it is a function of.
    pub fn program(&self) -> &Program {
        &self.program
    }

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

    /// The most teams of this size that a [cooperative launch](super::Queue::launch_cooperative) can have.
    ///
    /// # Errors
    /// If the plugin cannot tell, and before LLVM 23.
    #[doc(alias = "olGetKernelMaxCooperativeGroupCount")]
    pub fn max_cooperative_teams(
        &self,
        threads: impl Into<Dim3>,
        shared_memory: u32,
    ) -> Result<u32> {
        let (device, mut count) = (self.program.device(), 0);
        let functions = device.since_23("launch cooperatively")?;
        let sizes =
            self.sizes_to_request(Grid::new(1, threads).with_shared_memory(shared_memory))?;
        let locked = device.enter()?;
        // SAFETY: the symbol is a kernel of this device.
        unsafe {
            let asked = functions.olGetKernelMaxCooperativeGroupCount(
                device.state().handle.0,
                self.handle.0,
                &raw const sizes,
                &raw mut count,
            );
            locked.check("olGetKernelMaxCooperativeGroupCount", asked)
        }?;
        Ok(count)
    }

    /// Refuses arguments that do not fit what the image declares.
    pub(super) fn check_arguments(&self, args: &Args) -> Result<()> {
        // The host plugin's kernels take one array, whatever their arguments are.
        if self.program.device().is_host() {
            return Ok(());
        }
        let image = self.program.image();
        let read =
            || signature_of(image, &self.name, &DebugSignatures::read(image, &[self.name()]));
        let Some(signature) = self.signature.get_or_init(read) else { return Ok(()) };
        signature.check(args.as_given()).map_err(Error::bad_arguments(&self.name))
    }

    pub(super) fn sizes_to_request(&self, grid: Grid) -> Result<sys::ol_kernel_launch_size_args_t> {
        let raw = |Dim3 { x, y, z }| sys::ol_dimensions_t { x, y, z };
        Ok(sys::ol_kernel_launch_size_args_t {
            Dimensions: 3,
            NumGroups: raw(grid.teams()),
            GroupSize: raw(self.threads_to_request(grid)?),
            DynSharedMemory: grid.shared_memory() as usize,
        })
    }

    /// What to ask for to get `grid`. For an OpenMP kernel, liboffload 22 adds a warp in generic mode
    /// and then cuts the sizes to its limits.
    fn threads_to_request(&self, grid: Grid) -> Result<Dim3> {
        let (device, mut threads) = (self.program.device(), grid.threads());
        if device.is_host() && grid != Grid::new(1, 1) {
            return Err(Error::bad_geometry(format!(
                "cannot launch {grid}: the host plugin calls a kernel once; use one team of one thread"
            )));
        }
        let Some(environment) = self.environment else {
            return device
                .limits()
                .check(grid)
                .map(|()| threads)
                .map_err(Error::cannot_launch(grid));
        };
        let is_exact = device.runtime().abi() == sys::Abi::V23;
        if is_exact {
            device.limits().check(grid).map_err(Error::cannot_launch(grid))
        } else {
            device.check_openmp_limits(grid)
        }?;
        environment.check(grid)?;
        if environment.mode == ExecutionMode::Generic && environment.max_threads != Some(threads.x)
        {
            let warp = device.warp_size().ok_or_else(|| {
                device.unsupported(
                    "launch a generic-mode kernel exactly, as its warp size is unknown",
                )
            })?;
            let workers = threads.x.checked_sub(warp).filter(|&workers| workers > 0).ok_or_else(|| {
                Error::bad_geometry(format!("cannot launch {grid}: a generic-mode kernel needs more threads than its main warp of {warp}"))
            })?;
            threads.x = if is_exact { threads.x } else { workers };
        }
        Ok(threads)
    }
}
