//! Kernels, and what their images say about them.

use std::sync::{Arc, OnceLock};

use super::Program;
use crate::backend::KernelHandle;
use crate::error::Result;
use crate::image::{GpuImage, check_has_kernel, signature_of};
use crate::model::{Convention, Grid, Signature};
use crate::openmp::KernelEnvironment;
use crate::support::guard;

impl Program {
    /// Looks up a kernel by its symbol name.
    ///
    /// A name that starts with `__omp_offloading_` gets [`Convention::OpenMp`], and any other
    /// [`Convention::Grid`].
    ///
    /// # Errors
    /// [`Error::NoSuchSymbol`](crate::Error::NoSuchSymbol), which lists the kernels that there are.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        self.kernel_with(name, Convention::of_symbol(name))
    }

    pub(crate) fn kernel_with(&self, name: &str, convention: Convention) -> Result<Kernel> {
        check_has_kernel(&self.symbols().kernels, name)?;
        guard::check_outside_callback()?;
        let handle = self.module().kernel(name)?;
        let environment = if convention == Convention::OpenMp {
            KernelEnvironment::read(self.image(), name)?
        } else {
            None
        };
        Ok(Kernel {
            handle,
            program: self.clone(),
            name: name.into(),
            convention,
            environment,
            signature: Arc::default(),
        })
    }
}

/// A function of a [`Program`] that can be launched.
#[derive(Clone, Debug)]
pub struct Kernel {
    // Declared first, since it must not outlive the program.
    pub(crate) handle: KernelHandle,
    program: Program,
    name: Arc<str>,
    convention: Convention,
    environment: Option<KernelEnvironment>,
    /// Read when it is first needed, which on most devices a replay never does.
    signature: Arc<OnceLock<Option<Signature>>>,
}

impl Kernel {
    /// The symbol name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How the kernel is called.
    pub fn convention(&self) -> Convention {
        self.convention
    }

    /// The parameters that a launch's arguments are checked against, as a text for people: `(a: float, x: const float *)`,
    /// or `(4 bytes, 8 bytes)` if the image tells no more. They come from DWARF, a cubin's table, AMD's metadata and a
    /// mangled name.
    ///
    /// `None` if the image says nothing, so that nothing is checked. A C kernel for the host has to be built with `-g`.
    pub fn declaration(&self) -> Option<String> {
        self.signature().map(Signature::to_string)
    }

    pub(super) fn signature(&self) -> Option<&Signature> {
        let program = &self.program;
        let read = || signature_of(program.image(), &self.name, program.debug_signatures());
        self.signature.get_or_init(read).as_ref()
    }

    /// What the compiler has stored about an OpenMP kernel for a GPU.
    pub(crate) fn environment(&self) -> Option<KernelEnvironment> {
        self.environment
    }

    /// The size of each parameter, if the driver or the image tells.
    pub(crate) fn parameter_sizes(&self) -> Option<Vec<usize>> {
        self.program.module().parameter_sizes(&self.handle).or_else(|| {
            let parameters =
                GpuImage::parse(self.program.image()).ok()?.parameters_of(&self.name)?;
            Some(parameters.iter().map(ExactSizeIterator::len).collect())
        })
    }

    /// Whether it may use one of its program's [unreachable variables](Program::unreachable_variables).
    pub(crate) fn may_use_unreachable_variable(&self) -> bool {
        let unreachable = self.program.unreachable_variables();
        !unreachable.is_empty()
            && GpuImage::parse(self.program.image()).is_ok_and(|image| {
                let reach = image.reaches()(&self.name);
                unreachable.iter().any(|name| reach.uses(name) != Some(false))
            })
    }

    /// Refuses a grid that is too large for the device, or for what the kernel was compiled for.
    pub(crate) fn check_grid(&self, grid: Grid) -> Result<()> {
        let properties = self.program.device().properties();
        properties.check_grid(grid)?;
        self.environment.filter(|_| properties.gpu.is_some()).map_or(Ok(()), |it| it.check(grid))
    }

    pub(crate) fn program(&self) -> &Program {
        &self.program
    }
}
