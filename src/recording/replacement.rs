//! Giving a launch another image than the recorded one, and taking that back.

use serde::{Deserialize, Serialize};

use super::{
    ArgOrder, Content, Declaration, Global, Image, Launch, arg_order, rebuilt, rebuilt_cuda,
};
use crate::error::{Error, Missing, Result};
use crate::image::Architecture;
use crate::image::{Declarations, FatBinary, GpuImage};
use crate::model::{Convention, DataType, Layout, Parameter};
use crate::openmp::Generation;
use crate::shared::openmp_abi::version;

/// The bytes that say what an ELF file runs on, and little else.
const ELF_HEADER_LEN: usize = 64;

/// How the launch fits a supplied image.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Replacement {
    entry: String,
    /// Whether it is other code than the recording has, and not just the same with another header.
    is_rebuilt: bool,
    arg_order: Option<Vec<usize>>,
}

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
            .map_or_else(|| rebuilt::choose_image(file, recorded.as_deref()), Ok)?;
        let is_rebuilt = recorded
            .as_ref()
            .is_some_and(|it| it.get(ELF_HEADER_LEN..) != image.get(ELF_HEADER_LEN..));
        let declarations = if is_openmp && is_rebuilt {
            let globals = self.globals.iter().map(Global::name).collect();
            rebuilt::declarations(file, image, &self.kernel, &globals)
        } else {
            Declarations::default()
        };
        let source_file = self.declaration()?.file.clone();
        let entry = rebuilt::find_kernel(
            image,
            recorded.as_deref(),
            &self.kernel,
            source_file.as_deref(),
            &declarations,
        )?;

        if self.attributes().is_some() {
            rebuilt_cuda::check_signature_is_kept(&entry, &rebuilt::functions(image))?;
            let parameters = GpuImage::parse(image).ok().and_then(|it| it.parameters_of(&entry));
            let sizes =
                parameters.map(|all| all.iter().map(ExactSizeIterator::len).collect::<Vec<_>>());
            sizes.map(|it| self.check_parameter_sizes(&it)).transpose()?;
        }

        let (mut replacement, mut rivals) =
            (Replacement { entry, is_rebuilt, arg_order: None }, Vec::new());
        if let Some(recorded) = recorded.filter(|_| is_openmp && is_rebuilt) {
            let fit = |entry: String| {
                if self.includes_hidden_arg() || self.is_captured {
                    Generation::check_is_kept(self.generation_of(&recorded), image, &entry)?;
                }
                let parameters = arg_order::rebuilt_parameters(file, &declarations, &entry);
                let arg_order = self.order_args(&recorded, parameters.as_deref(), order)?;
                Ok::<_, Error>(Replacement { entry, is_rebuilt, arg_order })
            };
            let similar = rebuilt::similar_kernels(image, &replacement.entry)?;
            replacement = fit(replacement.entry)?;
            self.check_types_are_as_recorded(&declarations)?;
            let is_declared = |entry: &String| declarations.parameters_of(entry).is_some();
            rivals.extend(
                similar.into_iter().filter(is_declared).filter_map(|entry| fit(entry).ok()),
            );
        }
        if is_openmp && (is_rebuilt || self.is_captured) {
            let mut notes = self.note_recorded_inputs(file)?;
            notes.extend((!is_rebuilt).then(|| "The image's code is the recorded one.".to_owned()));
            self.notes.retain(|note| !notes.contains(note));
            self.notes.extend(notes);
        }
        self.replace_image(image, replacement).map(|()| self.rivals = rivals)
    }

    /// `None` if `file` holds no fat binary.
    fn choose_cuda_image(&self, file: &[u8], recorded: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
        let fat_binaries = FatBinary::all_in(file)?;
        let gpu = self
            .call
            .driver_request()
            .map(|it| Architecture::of_nvidia_gpu(it.capability / 10, it.capability % 10));
        (!fat_binaries.is_empty())
            .then(|| rebuilt_cuda::choose_image(&fat_binaries, recorded, gpu, &self.kernel))
            .transpose()
    }

    /// Which compilers the kernel in `image` is from. A captured request tells, too, if the image does not.
    pub(super) fn generation_of(&self, image: &[u8]) -> Option<Generation> {
        let is_from_23 = self.call.request().is_some_and(|it| it.version == version::HIDDEN_LAST);
        Generation::of(image, self.entry()).or(is_from_23.then_some(Generation::Clang23))
    }

    /// This launch with each other kernel of the supplied image that could be meant.
    pub(crate) fn with_rivals(&self) -> Vec<Self> {
        let with = |Replacement { entry, arg_order, .. }| Self {
            entry: Some(entry),
            arg_order,
            rivals: Vec::new(),
            ..self.clone()
        };
        self.rivals.iter().cloned().map(with).collect()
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

    pub(crate) fn replace_image(
        &mut self,
        image: &[u8],
        Replacement { entry, is_rebuilt, arg_order }: Replacement,
    ) -> Result<()> {
        let content = Content::in_memory(image.to_vec());
        let recorded = self.images.first().and_then(Image::recorded_content).cloned();
        let is_recorded = recorded.as_ref().map_or(Ok(false), |it| it.equals(&content))?;
        if self.images.is_empty() {
            self.images.push(Image::new(content.clone()));
        }
        let first = &mut self.images[0];
        (first.content, first.is_replacement, first.replaced) = (content, !is_recorded, recorded);
        (self.entry, self.is_rebuilt, self.arg_order) = (Some(entry), is_rebuilt, arg_order);
        self.missing.retain(|missing| !matches!(missing, Missing::Image { .. }));
        Ok(())
    }

    /// The image that has been supplied, if any, and how the launch fits it.
    pub(crate) fn replacement(&self) -> Option<(&Content, Replacement)> {
        let image = self.images.first().filter(|image| image.is_replacement)?;
        Some((
            &image.content,
            Replacement {
                entry: self.entry().to_owned(),
                is_rebuilt: self.is_rebuilt,
                arg_order: self.arg_order.clone(),
            },
        ))
    }

    /// Whether it has other arguments than those that its recording has.
    pub(crate) fn has_other_args(&self) -> bool {
        self.recorded_parameters
            .as_ref()
            .is_some_and(|it| it.as_bytes() != self.parameters.as_bytes())
    }

    /// The launch with its recorded image and arguments. What its files lack stays as it was supplied.
    pub(crate) fn as_recorded(&self) -> Self {
        let mut launch = self.clone();
        launch.parameters = launch.recorded_parameters.take().unwrap_or(launch.parameters);
        if let Some(first) = launch.images.first_mut().filter(|_| self.is_rebuilt)
            && let Some(recorded) = first.replaced.take()
        {
            (first.content, first.is_replacement) = (recorded, false);
            (launch.entry, launch.is_rebuilt, launch.arg_order) = (None, false, None);
            launch.rivals.clear();
        }
        launch
    }

    /// No format can store the order in which a rebuilt kernel takes the arguments.
    pub(crate) fn check_args_are_in_order(&self) -> Result<()> {
        self.arg_order.as_ref().map_or(Ok(()), |_| {
            Err(Error::invalid("the rebuilt kernel takes other parameters, so the launch cannot be stored with it; convert it as it is"))
        })
    }

    pub(super) fn recorded_image(&self) -> Result<Option<Vec<u8>>> {
        self.images.first().and_then(Image::recorded_content).map(Content::to_vec).transpose()
    }

    fn order_args(
        &self,
        recorded_image: &[u8],
        rebuilt: Option<&[Parameter]>,
        order: ArgOrder,
    ) -> Result<Option<Vec<usize>>> {
        let args = self.parameters.values();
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
