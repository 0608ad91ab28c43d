//! What is being tried on a launch, as opposed to what was recorded.

use serde::{Deserialize, Serialize};

use super::{Argument, Content, Image, Launch, SuppliedLibrary};
use crate::error::{Error, Missing, Result};
use crate::model::{DeviceAddr, Geometry, Parameters};
use crate::openmp::Generation;
use crate::shared::openmp_abi::version;

/// How a run differs from the recorded one. The default changes nothing.
///
/// The bytes of the image and of the patches are not serialised. They reach a worker as payloads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Changes {
    pub(crate) image: Option<SuppliedImage>,
    pub(crate) geometry: Option<Geometry>,
    pub(crate) parameters: Option<Parameters>,
    /// Whether the input holds what earlier launches of a sequence have left, in place of some recorded bytes.
    pub(crate) has_carried_input: bool,
    /// What has been written to the input since the last restore, in order.
    #[serde(skip)]
    pub(crate) patches: Vec<(Resolved, Vec<u8>)>,
}

impl Changes {
    /// Whether nothing has been set, not even to what it was.
    pub(crate) fn is_empty(&self) -> bool {
        let Self { image, geometry, parameters, has_carried_input, patches } = self;
        image.is_none()
            && geometry.is_none()
            && parameters.is_none()
            && !has_carried_input
            && patches.is_empty()
    }
}

/// An image that takes the place of the recorded one, or that the recording lacks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SuppliedImage {
    pub(crate) kernel: SuppliedKernel,
    /// The image's other kernels that could be the recorded one's counterpart.
    pub(crate) alternatives: Vec<SuppliedKernel>,
    /// The libraries of its program that it calls.
    libraries: Box<[SuppliedLibrary]>,
    /// Whether it is other code than the recording has, and not just the same with another header.
    pub(crate) is_rebuilt: bool,
    /// All of the launch's images, with the supplied one first.
    #[serde(skip)]
    images: Vec<Image>,
}

/// A kernel of a supplied image, and how it takes the recorded arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SuppliedKernel {
    pub(crate) symbol: String,
    /// What each parameter gets, unless those are the recorded arguments in their order.
    pub(crate) arg_order: Option<Box<[Argument]>>,
    /// The value of the [unpaired](Argument::Unpaired) parameters.
    stand_in: u64,
}

/// What a [`Location`](crate::Location) means in one launch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Resolved {
    /// A recorded address, which has to be in a region.
    Memory(DeviceAddr),
    /// The image is not known if the recording lacks the variable, as it does a constant.
    Global { name: String, image_index: Option<usize>, offset: u64 },
}

impl SuppliedKernel {
    pub(crate) fn new(symbol: String, arg_order: Option<Vec<Argument>>) -> Self {
        Self { symbol, arg_order: arg_order.map(Vec::into), stand_in: Argument::STAND_INS[0] }
    }
}

impl SuppliedImage {
    /// It has no content until a launch [takes](Launch::supply_image) it.
    pub(crate) fn new(
        kernel: SuppliedKernel,
        libraries: Vec<SuppliedLibrary>,
        is_rebuilt: bool,
    ) -> Self {
        Self {
            kernel,
            alternatives: Vec::new(),
            libraries: libraries.into(),
            is_rebuilt,
            images: Vec::new(),
        }
    }
}

impl Launch {
    /// The images. The first holds the kernel; there is none if the recording lacks it.
    pub fn images(&self) -> &[Image] {
        self.changes.image.as_ref().map_or(&self.recorded_images, |supplied| &supplied.images)
    }

    /// The arguments that a run gets, in their recorded order.
    pub(crate) fn current_parameters(&self) -> &Parameters {
        self.changes.parameters.as_ref().unwrap_or(&self.recorded_parameters)
    }

    /// The geometry that a run gets.
    pub(crate) fn current_geometry(&self) -> Geometry {
        self.changes.geometry.unwrap_or_else(|| self.geometry())
    }

    /// The symbol that a run launches.
    pub(crate) fn entry(&self) -> &str {
        self.changes.image.as_ref().map_or(&self.kernel, |supplied| &supplied.kernel.symbol)
    }

    /// See [`SuppliedKernel::arg_order`].
    pub(crate) fn arg_order(&self) -> Option<&[Argument]> {
        self.changes.image.as_ref()?.kernel.arg_order.as_deref()
    }

    /// The value that the [unpaired](Argument::Unpaired) parameters get.
    pub(crate) fn stand_in(&self) -> u64 {
        self.changes.image.as_ref().map_or(0, |supplied| supplied.kernel.stand_in)
    }

    /// Whether the supplied image is other code than the recorded one.
    pub(crate) fn is_rebuilt(&self) -> bool {
        self.changes.image.as_ref().is_some_and(|supplied| supplied.is_rebuilt)
    }

    /// Whether the image or the geometry is not the recorded one.
    pub(crate) fn has_other_code(&self) -> bool {
        self.is_rebuilt() || self.current_geometry() != self.geometry()
    }

    /// Whether the arguments are not the recorded ones.
    pub(crate) fn has_other_args(&self) -> bool {
        self.current_parameters().as_bytes() != self.recorded_parameters.as_bytes()
    }

    /// Whether anything that a run gets is not what was recorded.
    pub(crate) fn is_changed(&self) -> bool {
        self.has_other_code()
            || self.has_other_args()
            || !self.changes.patches.is_empty()
            || self.changes.has_carried_input
    }

    /// The launch without its changes. What its files lack stays as it was supplied.
    pub(crate) fn as_recorded(&self) -> Self {
        let image = self.changes.image.clone().filter(|supplied| !supplied.is_rebuilt);
        Self { changes: Changes { image, ..Changes::default() }, ..self.clone() }
    }

    /// This launch with each other kernel of the supplied image that could be meant.
    pub(crate) fn alternatives(&self) -> Vec<Self> {
        let Some(supplied) = &self.changes.image else { return Vec::new() };
        supplied.alternatives.iter().map(|kernel| self.with_kernel(kernel.clone())).collect()
    }

    /// This launch with each other value for its unpaired parameters, if it has any. A verdict stands only if all of
    /// these run, and give the same result.
    pub(crate) fn with_other_stand_ins(&self) -> Vec<Self> {
        let Some(SuppliedImage { kernel, .. }) = &self.changes.image else { return Vec::new() };
        if kernel.arg_order.iter().flatten().all(|argument| argument.index().is_some()) {
            return Vec::new();
        }
        let others = Argument::STAND_INS.into_iter().filter(|&value| value != kernel.stand_in);
        others
            .map(|stand_in| self.with_kernel(SuppliedKernel { stand_in, ..kernel.clone() }))
            .collect()
    }

    fn with_kernel(&self, kernel: SuppliedKernel) -> Self {
        let mut launch = self.clone();
        if let Some(supplied) = &mut launch.changes.image {
            supplied.kernel = kernel;
            supplied.alternatives.clear();
        }
        launch
    }

    /// Supplies the arguments that the recording lacks, or replaces the recorded ones.
    pub(crate) fn set_parameters(&mut self, parameters: Parameters) {
        if self.args().is_some() {
            self.changes.parameters = Some(parameters);
        } else {
            self.recorded_parameters = parameters;
            self.missing.retain(|missing| !matches!(missing, Missing::Args { .. }));
        }
    }

    /// Makes `bytes` the kernel's image.
    pub(crate) fn supply_image(&mut self, bytes: &[u8], supplied: SuppliedImage) -> Result<()> {
        let content = Content::in_memory(bytes.to_vec());
        let mut images = self.recorded_images.clone();
        if let Some(first) = images.first_mut() {
            first.is_replacement = !first.content.equals(&content)?;
            first.content = content;
            first.libraries =
                supplied.libraries.iter().map(SuppliedLibrary::read).collect::<Result<_>>()?;
        } else {
            images.push(Image { is_replacement: true, ..Image::new(content) });
        }
        self.changes.image = Some(SuppliedImage { images, ..supplied });
        self.missing.retain(|missing| !matches!(missing, Missing::Image { .. }));
        Ok(())
    }

    /// The bytes of the recorded kernel's image, if the recording has that.
    pub(crate) fn recorded_image(&self) -> Result<Option<Vec<u8>>> {
        self.recorded_images.first().map(|image| image.content.to_vec()).transpose()
    }

    /// Which compilers the kernel in `image` is from. A captured request tells, too, if the image does not.
    pub(crate) fn generation_of(&self, image: &[u8]) -> Option<Generation> {
        let is_from_23 = self.call.request().is_some_and(|it| it.version == version::HIDDEN_LAST);
        Generation::of(image, self.entry()).or(is_from_23.then_some(Generation::Clang23))
    }

    /// A run can be saved only if it gets nothing but recorded arguments.
    pub(crate) fn check_args_are_recorded(&self) -> Result<()> {
        if self.arg_order().into_iter().flatten().all(|it| matches!(it, Argument::Recorded(_))) {
            return Ok(());
        }
        Err(Error::invalid(
            "the rebuilt kernel takes a new variable, or a lambda with other captures, so its run cannot be saved; record the rebuilt program",
        ))
    }

    /// No format can store the order in which a rebuilt kernel takes the arguments.
    pub(crate) fn check_args_are_in_order(&self) -> Result<()> {
        if self.arg_order().is_none() {
            return Ok(());
        }
        Err(Error::invalid(
            "the rebuilt kernel takes other parameters, so the launch cannot be stored with it; convert it as it is",
        ))
    }
}
