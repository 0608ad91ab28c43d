//! Matching another build to a launch: its image, its kernel, and that kernel's parameters.

mod arg_order;
mod cuda;
pub(crate) mod kernel;
mod recorded_inputs;

pub use arg_order::ArgOrder;

use crate::error::{Error, Result};
use crate::image::{Architecture, Declarations, FatBinary, GpuImage};
use crate::model::{Convention, DataType, Layout, Parameter};
use crate::openmp::Generation;
use crate::recording::{Declaration, Global, Launch, SuppliedImage, SuppliedKernel};

/// The bytes that say what an ELF file runs on, and little else.
const ELF_HEADER_LEN: usize = 64;

impl Launch {
    /// Supplies the kernel's image, or replaces it with a rebuilt one. `file` is a device image, or a
    /// program or library that clang or nvcc has put one in.
    ///
    /// An OpenMP kernel is found by its place among those of its function, and gets its arguments
    /// [by name](ArgOrder::ByName). [`args`](Self::args) stay in their recorded order. Variables are matched by name.
    ///
    /// # Errors
    /// If several images or kernels could be meant, the recorded image cannot be read, or the two
    /// compilers put OpenMP's hidden argument in different places. If a rebuilt OpenMP kernel takes a parameter that
    /// the recorded one did not, or either build lacks their names. If a captured CUDA kernel has other parameters now.
    pub fn set_image(&mut self, file: &[u8]) -> Result<()> {
        self.set_image_with(file, ArgOrder::ByName)
    }

    /// Like [`set_image`](Self::set_image), with another way to order the arguments.
    ///
    /// # Errors
    /// As for `set_image`.
    pub fn set_image_with(&mut self, file: &[u8], order: ArgOrder) -> Result<()> {
        let recorded = self.recorded_image()?;
        let is_openmp = self.convention() == Convention::OpenMp;
        let from_nvcc =
            if is_openmp { None } else { self.choose_cuda_image(file, recorded.as_deref())? };
        let image = from_nvcc
            .as_deref()
            .map_or_else(|| kernel::choose_image(file, recorded.as_deref()), Ok)?;
        let is_rebuilt = recorded
            .as_ref()
            .is_some_and(|it| it.get(ELF_HEADER_LEN..) != image.get(ELF_HEADER_LEN..));
        let declarations = if is_openmp && is_rebuilt {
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
            cuda::check_signature_is_kept(&entry, &kernel::functions(image))?;
            let parameters = GpuImage::parse(image).ok().and_then(|it| it.parameters_of(&entry));
            let sizes =
                parameters.map(|all| all.iter().map(ExactSizeIterator::len).collect::<Vec<_>>());
            sizes.map(|it| self.check_parameter_sizes(&it)).transpose()?;
        }

        let mut supplied =
            SuppliedImage::new(SuppliedKernel { symbol: entry, arg_order: None }, is_rebuilt);
        if let Some(recorded) = recorded.filter(|_| is_openmp && is_rebuilt) {
            let fit = |symbol: String| {
                if self.includes_hidden_arg() || self.is_captured {
                    Generation::check_is_kept(self.generation_of(&recorded), image, &symbol)?;
                }
                let parameters = arg_order::rebuilt_parameters(file, &declarations, &symbol);
                let arg_order = self.order_args(&recorded, parameters.as_deref(), order)?;
                Ok::<_, Error>(SuppliedKernel { symbol, arg_order })
            };
            let similar = kernel::similar_kernels(image, &supplied.kernel.symbol)?;
            supplied.kernel = fit(supplied.kernel.symbol)?;
            self.check_types_are_as_recorded(&declarations)?;
            let is_declared = |symbol: &String| declarations.parameters_of(symbol).is_some();
            supplied.alternatives =
                similar.into_iter().filter(is_declared).filter_map(|it| fit(it).ok()).collect();
        }
        if is_openmp && (is_rebuilt || self.is_captured) {
            let mut notes = self.note_recorded_inputs(file)?;
            notes.extend((!is_rebuilt).then(|| "The image's code is the recorded one.".to_owned()));
            self.notes.retain(|note| !notes.contains(note));
            self.notes.extend(notes);
        }
        self.supply_image(image, supplied)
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

    fn order_args(
        &self,
        recorded_image: &[u8],
        rebuilt: Option<&[Parameter]>,
        order: ArgOrder,
    ) -> Result<Option<Vec<usize>>> {
        let args = self.current_parameters().values();
        if self.is_captured {
            return arg_order::bind(
                self.declaration()?.parameters.as_deref(),
                rebuilt,
                args,
                order,
            );
        } else if order == ArgOrder::ByName {
            return Err(arg_order::ask_for_order(
                "only a captured launch has the names of its parameters, and an edit may change their order; capture the program",
            ));
        }
        // The recorded image may still show that the caller is mistaken. It does not declare the hidden argument.
        let declarations = Declarations::read(recorded_image, &|symbol| symbol == self.kernel);
        let recorded = Declaration::of(&self.kernel, &declarations).parameters;
        let Some((hidden @ (0 | 1), recorded)) =
            recorded.map(|it| (args.len().wrapping_sub(it.len()), it))
        else {
            return Ok(None);
        };
        let indices = arg_order::bind(Some(&recorded), rebuilt, &args[hidden..], order)?;
        Ok(indices.map(|indices| {
            (0..hidden).chain(indices.into_iter().map(|index| index + hidden)).collect()
        }))
    }
}
