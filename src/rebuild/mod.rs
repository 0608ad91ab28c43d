//! Matching another build to a launch: its image, its kernel, and that kernel's parameters.

mod arg_order;
pub(crate) mod bitcode;
mod closure;
mod cuda;
mod fortran;
mod image_file;
pub(crate) mod kernel;
mod libraries;
mod pairing;
mod recorded_inputs;

use std::path::Path;

pub use arg_order::ArgOrder;
pub use image_file::ImageFile;

use crate::error::{Error, Result};
use crate::image::{Architecture, Declarations, FatBinary, GpuImage, ImageKind};
use crate::model::{Convention, DataType, Layout};
use crate::openmp::Generation;
use crate::recording::{Global, Launch, SuppliedImage, SuppliedKernel};
use bitcode::Passes;

/// The bytes that say what an ELF file runs on, and little else.
const ELF_HEADER_LEN: usize = 64;

const STAND_INS: &str = "The kernel has parameters that no recorded argument is known to be for, such as new private variables. \
    They get stand-in values, and there is a verdict only if the result does not depend on those.";

/// A supplied file, with the device image that was chosen from it.
struct Build<'a> {
    file: &'a [u8],
    image: &'a [u8],
    declarations: Declarations,
}

impl Launch {
    /// Supplies the kernel's image, or replaces it with a rebuilt one. `file` is a device image, or a
    /// program or library that clang, flang or nvcc has put one in. LLVM bitcode is compiled as it is, without optimising it further,
    /// by the clang that `OFFLOAD_RR_CLANG` names, or else by the one of its release, or by `clang`.
    ///
    /// An OpenMP kernel is found by its place among those of its function, and gets its arguments
    /// [by name](ArgOrder::ByName). [`args`](Self::args) stay in their recorded order. Variables are matched by name.
    ///
    /// # Errors
    /// If several images or kernels could be meant, the recorded image cannot be read, or the two
    /// compilers put OpenMP's hidden argument in different places. If a rebuilt OpenMP kernel takes a parameter that
    /// the recorded one did not, or either build lacks their names. If a captured CUDA kernel has other parameters now.
    /// If the kernel calls a library of its program that cannot be found, as one next to the program can only be with
    /// [`set_image_file`](Self::set_image_file).
    pub fn set_image(&mut self, file: &[u8]) -> Result<()> {
        self.set_image_with(file, ArgOrder::ByName)
    }

    /// Like [`set_image`](Self::set_image), with another way to order the arguments.
    ///
    /// # Errors
    /// As for `set_image`.
    pub fn set_image_with(&mut self, file: &[u8], order: ArgOrder) -> Result<()> {
        self.set_build(file, None, order)
    }

    /// Like [`set_image_with`](Self::set_image_with), for the file at `path`. A kernel on the host calls the shared
    /// libraries that the loader would find for that file.
    ///
    /// # Errors
    /// As for `set_image`, and if the file cannot be read.
    pub fn set_image_file(&mut self, path: impl AsRef<Path>, order: ArgOrder) -> Result<()> {
        ImageFile::read(path)?.arg_order(order).supply_to(self)
    }

    /// `origin` is the directory of the real file, if there is one.
    fn set_build(&mut self, file: &[u8], origin: Option<&Path>, order: ArgOrder) -> Result<()> {
        // A supplied image runs without the recorded one. A verdict that needs that as its control says why it has none.
        self.compile_recorded_image().ok();
        let recorded = self.recorded_image()?;
        let is_openmp = self.convention() == Convention::OpenMp;
        let from_nvcc =
            if is_openmp { None } else { self.choose_cuda_image(file, recorded.as_deref())? };
        let image = from_nvcc
            .as_deref()
            .map_or_else(|| kernel::choose_image(file, recorded.as_deref()), Ok)?;
        // Swapping two operands may leave the image as it was, and only change what its program passes.
        let is_captured_program = self.is_captured && file.len() != image.len();
        let compiled = (ImageKind::of(image) == ImageKind::Bitcode)
            .then(|| {
                // A program's bitcode is what its runtime would optimise.
                let passes = if file.len() == image.len() { Passes::None } else { Passes::O3 };
                bitcode::compile_once(image, passes)
            })
            .transpose()?;
        let image = compiled.as_deref().unwrap_or(image);
        let has_other_image = recorded
            .as_ref()
            .is_some_and(|it| it.get(ELF_HEADER_LEN..) != image.get(ELF_HEADER_LEN..));
        // What is no image at all is refused as such when it is loaded.
        let is_image = ImageKind::of(image) != ImageKind::Unknown;
        let needs_pairing = is_openmp && is_image && (has_other_image || is_captured_program);
        let declarations = if needs_pairing {
            let globals = self.globals.iter().map(Global::name).collect();
            kernel::declarations(file, image, &self.kernel, &globals)
        } else {
            Declarations::default()
        };
        let source_file = self.declaration()?.file.clone();
        let entry = kernel::find_kernel(
            image,
            recorded.as_deref(),
            &self.kernel,
            source_file.as_deref(),
            &declarations,
        )?;
        if self.attributes().is_some() {
            self.check_cuda_parameters(image, &entry)?;
        }

        let build = Build { file, image, declarations };
        let (kernel, alternatives) = match recorded {
            Some(recorded) if needs_pairing => self.fit_kernels(&recorded, &build, entry, order)?,
            _ => (SuppliedKernel::new(entry, None), Vec::new()),
        };
        let libraries = self.rebuilt_libraries(file, origin, image)?;
        let is_rebuilt =
            has_other_image || kernel.arg_order.is_some() || !self.has_libraries(&libraries)?;
        if is_openmp && (is_rebuilt || self.is_captured) {
            let mut notes = self.note_recorded_inputs(file)?;
            notes.extend((!is_rebuilt).then(|| "The image's code is the recorded one.".to_owned()));
            if kernel.arg_order.iter().flatten().any(|argument| argument.index().is_none()) {
                notes.push(STAND_INS.to_owned());
            }
            self.notes.retain(|note| !notes.contains(note));
            self.notes.extend(notes);
        }
        let mut supplied = SuppliedImage::new(kernel, libraries, is_rebuilt);
        supplied.alternatives = alternatives;
        self.supply_image(image, supplied)
    }

    /// The OpenMP kernel `entry` with its arguments, and the other kernels of the build that could be meant.
    fn fit_kernels(
        &self,
        recorded: &[u8],
        build: &Build<'_>,
        entry: String,
        order: ArgOrder,
    ) -> Result<(SuppliedKernel, Vec<SuppliedKernel>)> {
        let fit = |symbol: String| {
            if self.includes_hidden_arg() || self.is_captured {
                Generation::check_is_kept(self.generation_of(recorded), build.image, &symbol)?;
            }
            let arg_order = self.pair_arguments(recorded, build, &symbol, order)?;
            Ok::<_, Error>(SuppliedKernel::new(symbol, arg_order))
        };
        let mut similar = kernel::similar_kernels(build.image, &entry)?;
        similar.retain(|symbol| build.declarations.why_undeclared(symbol).is_none());
        let kernel = fit(entry)?;
        self.check_types_are_as_recorded(&build.declarations)?;
        Ok((kernel, similar.into_iter().filter_map(|symbol| fit(symbol).ok()).collect()))
    }

    fn check_cuda_parameters(&self, image: &[u8], entry: &str) -> Result<()> {
        cuda::check_signature_is_kept(entry, &kernel::functions(image))?;
        let Some(parameters) = GpuImage::parse(image).ok().and_then(|it| it.parameters_of(entry))
        else {
            return Ok(());
        };
        self.check_parameter_sizes(
            &parameters.iter().map(ExactSizeIterator::len).collect::<Vec<_>>(),
        )
    }

    /// `None` if `file` holds no fat binary.
    fn choose_cuda_image(&self, file: &[u8], recorded: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
        let fat_binaries = FatBinary::all_in(file)?;
        let gpu = self
            .call
            .driver_request()
            .map(|it| Architecture::of_nvidia_gpu(it.capability / 10, it.capability % 10));
        (!fat_binaries.is_empty())
            .then(|| cuda::choose_image(&fat_binaries, recorded, gpu, &self.kernel))
            .transpose()
    }

    /// Memory keeps its recorded bytes, so a rebuilt kernel must not take them for something else.
    fn check_types_are_as_recorded(&self, rebuilt: &Declarations) -> Result<()> {
        let refuse = |what: String| {
            Err(Error::bad_image(format!(
                "{what} than when it was recorded; record the rebuilt program"
            )))
        };
        for Global { name, layout, .. } in self.globals.iter().filter(|it| it.image == 0) {
            let declared = rebuilt.variable("", name).map(Layout::of_variable);
            if layout.as_ref().zip(declared).is_some_and(|(old, new)| old.element != new.element) {
                return refuse(format!("the global `{name}` has another type, or other members,"));
            }
        }
        for Layout { element, .. } in self.allocations().filter_map(|it| it.layout.as_ref()) {
            let DataType::Structure { name, .. } = &**element else { continue };
            if rebuilt
                .pointee(name)
                .is_some_and(|new| new != element && new.with_used_tail() != **element)
            {
                return refuse(format!("the type `{name}` has other members"));
            }
        }
        Ok(())
    }
}
