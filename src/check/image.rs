//! Whether an image fits a device, and has what a launch needs.

use std::collections::HashMap;

use super::{Finding, Severity, libraries};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::image::{GpuImage, ImageKind, SharedObject, VariableClass, check_has_kernel, ptx};
use crate::openmp::TargetRequest;
use crate::recording::{Image, Launch};

/// What holds for all launches of one image on one device.
#[derive(Debug, Default)]
pub(super) struct ImageFacts {
    finding: Option<Finding>,
    /// In order. `None` if the image is for another kind of device.
    kernels: Option<Vec<String>>,
    /// The size of each of a host image's variables.
    sizes: Vec<(String, u64)>,
}

impl ImageFacts {
    pub(super) fn read(
        image: &Image,
        request: Option<&TargetRequest>,
        device: &Device,
    ) -> Result<Self> {
        let (kind, wanted) = (image.kind()?, device.image_kind());
        if kind == ImageKind::Bitcode && image.runs_as()? == wanted {
            let message = "the image is LLVM bitcode, which a replay has clang compile; nothing in it has been checked";
            let finding = Some(Finding::new(Severity::Doubt, message.to_owned()));
            return Ok(Self { finding, ..Self::default() });
        } else if (kind, wanted) == (ImageKind::Ptx, ImageKind::Cuda) {
            return Ok(Self {
                kernels: Some(ptx::kernels(&image.content().to_vec()?)),
                ..Self::default()
            });
        } else if kind != wanted {
            let message = format!(
                "the image is {kind}, and {} runs {wanted}; name another device, or supply an image for this one",
                device.name()
            );
            return Ok(Self {
                finding: Some(Finding::new(Severity::Unavailable, message)),
                ..Self::default()
            });
        }
        let content = image.content().to_vec()?;
        if kind != ImageKind::NATIVE {
            let unfit = device.properties().check_architecture_of(&content).err();
            let mut kernels = GpuImage::parse(&content)?.functions();
            kernels.sort();
            return Ok(Self {
                finding: unfit.map(|it| Finding::new(Severity::Unavailable, it.to_string())),
                kernels: Some(kernels),
                sizes: Vec::new(),
            });
        }
        let object = SharedObject::parse(&content)?;
        let stored = image.libraries.iter().map(|it| it.content.to_vec()).collect::<Result<_>>()?;
        let symbols = object.symbols(0)?;
        let state = symbols.variables.into_iter().filter(|it| it.class == VariableClass::State);
        Ok(Self {
            finding: libraries::check_dependencies(request, &object, stored),
            kernels: Some(symbols.kernels),
            sizes: state.map(|it| (it.name, it.range.len())).collect(),
        })
    }

    /// For a launch that has this image at `index`.
    pub(super) fn check(&self, launch: &Launch, index: usize) -> Result<Vec<Finding>> {
        if let Some(kernels) = self.kernels.as_ref().filter(|_| index == 0)
            && kernels.binary_search_by(|it| it.as_str().cmp(launch.entry())).is_err()
        {
            check_has_kernel(kernels, launch.entry())?;
        }
        Ok(self
            .finding
            .iter()
            .cloned()
            .chain(self.find_resized_global(launch, index).map(Finding::from))
            .collect())
    }

    /// LLVM lists the globals of all images together, so one of each name has to fit.
    fn find_resized_global(&self, launch: &Launch, image: usize) -> Option<Error> {
        let mut recorded = HashMap::<&str, Vec<u64>>::new();
        for global in launch.globals().iter().filter(|global| global.image_index() == image) {
            recorded.entry(global.name()).or_default().push(global.snapshot().len());
        }
        self.sizes.iter().find_map(|(name, size)| {
            let sizes = recorded.get(name.as_str()).filter(|sizes| !sizes.contains(size))?;
            Some(Error::resized_global(name, *size, sizes[0]))
        })
    }
}
