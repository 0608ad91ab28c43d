//! One recorded launch.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Allocation, Content, Format, Global, Image, OpenMpSettings, Region};
use crate::error::{Error, Missing, Result, Setting};
use crate::image::{CODE_OBJECT, CUBIN, ImageKind};
use crate::model::{AddrRange, Convention, DeviceAddr, Geometry, Value, ValueType, encoding};
use crate::openmp::KernelEnvironment;
use crate::recording::rebuilt;

/// Where a launch can be read again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// A native store, or one of LLVM's descriptors.
    #[serde(with = "encoding::path")]
    pub(crate) path: PathBuf,
    pub(crate) index: usize,
    /// Changes when the files are written again.
    #[serde(with = "encoding::hex")]
    pub(crate) fingerprint: u128,
    pub(crate) is_native: bool,
}

/// All that is known of one kernel launch.
///
/// The setters supply what some of LLVM's files lack, or replace what was recorded. They change
/// this value only, never the recording.
#[derive(Clone, Debug)]
pub struct Launch {
    pub(crate) origin: Origin,
    /// In the recording that was opened, which may hold several stores.
    pub(crate) index: usize,
    pub(crate) rank: Option<u32>,
    pub(crate) format: Format,
    pub(crate) kernel: String,
    /// The kernel's name in an image that was supplied.
    pub(crate) entry: Option<String>,
    pub(crate) convention: Convention,
    /// Zeros while [`Missing::Args`] is listed.
    pub(crate) args: Vec<Value>,
    pub(crate) includes_hidden_arg: bool,
    pub(crate) geometry: Geometry,
    pub(crate) openmp: OpenMpSettings,
    pub(crate) device_index: u32,
    pub(crate) recorded_on: Option<String>,
    pub(crate) device_description: Option<String>,
    pub(crate) images: Vec<Image>,
    pub(crate) globals: Vec<Global>,
    pub(crate) regions: Vec<Region>,
    /// All addresses that the program could use, ascending, or none if they are not known.
    pub(crate) address_space: Vec<AddrRange>,
    /// The parts of those in which a GPU's code may have been, or none if they are not known.
    pub(crate) code_space: Vec<AddrRange>,
    pub(crate) time: Option<Duration>,
    /// Why there is no output, if there is none.
    pub(crate) no_output: Option<String>,
    pub(crate) missing: Vec<Missing>,
    pub(crate) notes: Vec<String>,
}

impl Launch {
    /// The launch's place in its recording.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The rank that made the launch, if the recording was opened as that of a whole MPI job.
    pub fn rank(&self) -> Option<u32> {
        self.rank
    }

    /// The native recording, or the LLVM descriptor, that this was read from.
    pub fn path(&self) -> &std::path::Path {
        &self.origin.path
    }

    /// Which recorder's files this was read from.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The kernel's symbol name. It comes from a file: do not trust it as a path or as markup.
    pub fn kernel_name(&self) -> &str {
        &self.kernel
    }

    /// How the kernel is called.
    pub fn convention(&self) -> Convention {
        self.convention
    }

    /// Whether it was captured from an unmodified OpenMP program. It is then replayed through
    /// libomptarget, which adds the hidden argument and derives the grid.
    pub fn is_captured(&self) -> bool {
        self.openmp.captured.is_some()
    }

    /// The arguments, unless the recording lacks their values.
    pub fn args(&self) -> Option<&[Value]> {
        (!self.missing.iter().any(|missing| matches!(missing, Missing::Args { .. })))
            .then_some(&self.args)
    }

    /// Whether OpenMP's hidden argument, the launch environment, is among the arguments if the kernel
    /// takes one.
    pub fn includes_hidden_arg(&self) -> bool {
        self.includes_hidden_arg
    }

    /// The shape of the launch.
    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    /// The OpenMP settings.
    pub fn openmp(&self) -> &OpenMpSettings {
        &self.openmp
    }

    /// The number of the device that it was recorded on, within that device's back end.
    pub fn device_index(&self) -> u32 {
        self.device_index
    }

    /// The name of the device that the launch ran on. LLVM's files do not have it.
    pub fn recorded_on(&self) -> Option<&str> {
        self.recorded_on.as_deref()
    }

    /// The images. The first holds the kernel; there is none if the recording lacks it.
    pub fn images(&self) -> &[Image] {
        &self.images
    }

    /// The globals of the images.
    pub fn globals(&self) -> &[Global] {
        &self.globals
    }

    /// The device memory, by address.
    pub fn regions(&self) -> &[Region] {
        &self.regions
    }

    /// The allocations of all regions, by address.
    pub fn allocations(&self) -> impl Iterator<Item = &Allocation> {
        self.regions.iter().flat_map(Region::allocations)
    }

    /// How long the kernel ran when it was recorded, if that is known.
    pub fn time(&self) -> Option<Duration> {
        self.time
    }

    /// Whether the result was recorded, so that a replay can be verified.
    pub fn has_output(&self) -> bool {
        self.no_output.is_none()
    }

    /// What has to be supplied before this can be replayed.
    pub fn missing(&self) -> &[Missing] {
        &self.missing
    }

    /// Sentences on what the recording leaves out, which may explain a mismatch.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Supplies the kernel's image, or replaces it with a rebuilt one. `file` is a device image, or a
    /// program or library that clang has put one in.
    ///
    /// An OpenMP kernel's symbol changes with each build. If its function has as many kernels as before,
    /// it is found by its place among them, and else by the nearest line. Variables are matched by name.
    ///
    /// # Errors
    /// If several images or kernels could be meant, the recorded image cannot be read, or the two
    /// compilers put OpenMP's hidden argument in different places.
    pub fn set_image(&mut self, file: &[u8]) -> Result<()> {
        let recorded = self
            .images
            .first()
            .and_then(Image::recorded_content)
            .map(Content::to_vec)
            .transpose()?;
        let (image, entry) = rebuilt::find_kernel(file, recorded.as_deref(), &self.kernel)?;
        if let Some(recorded) = recorded
            .as_deref()
            .filter(|_| self.includes_hidden_arg && self.convention == Convention::OpenMp)
        {
            KernelEnvironment::check_called_alike((recorded, &self.kernel), (image, &entry))?;
        }
        let content = Content::in_memory(image.to_vec());
        if self.images.is_empty() {
            self.images.push(Image::new(content.clone()));
        }
        let first = &mut self.images[0];
        first.replaced = first.recorded_content().filter(|_| recorded.is_some()).cloned();
        (first.content, first.is_replacement) = (content, recorded.as_deref() != Some(image));
        self.entry = Some(entry);
        self.missing.retain(|missing| !matches!(missing, Missing::Image { .. }));
        Ok(())
    }

    /// Supplies the address that the memory had when it was recorded.
    ///
    /// # Errors
    /// If the recording states another address, or the memory does not fit there.
    pub fn set_base(&mut self, base: DeviceAddr) -> Result<()> {
        let Some(region) = self.regions.first_mut() else { return Ok(()) };
        if let Some(recorded) = region.addr.filter(|&recorded| recorded != base) {
            return Err(Error::invalid(format!(
                "the launch has its own base address, {recorded}, not {base}; supply none"
            )));
        }
        if base.get() == 0 || AddrRange::new(base, region.len()).is_none() {
            return Err(Error::invalid(format!(
                "{} bytes cannot have been at {base}; check the base address",
                region.len()
            )));
        }
        region.addr = Some(base);
        self.missing.retain(|missing| *missing != Missing::Base);
        Ok(())
    }

    /// Supplies or replaces all arguments, the hidden one included.
    ///
    /// # Errors
    /// If their number is not the recorded one, or a type is not where the recording has types.
    pub fn set_args(&mut self, args: &[Value]) -> Result<()> {
        let (given, count) = (args.len(), self.args.len());
        if given != count {
            let hidden = if self.includes_hidden_arg { ", the hidden one included" } else { "" };
            return Err(Error::invalid(format!(
                "{given} arguments were given, and the kernel takes {count}{hidden}"
            )));
        }
        self.args = args
            .iter()
            .enumerate()
            .map(|(index, &arg)| self.conform_arg(index, arg))
            .collect::<Result<_>>()?;
        self.missing.retain(|missing| !matches!(missing, Missing::Args { .. }));
        Ok(())
    }

    /// Checks a geometry against the limits that the program stated, which LLVM 23 records. The
    /// recorded counts themselves always pass.
    ///
    /// # Errors
    /// If the number of teams or of threads is outside them.
    pub fn validate_geometry(&self, geometry: Geometry) -> Result<()> {
        self.openmp.validate_geometry(self.geometry, geometry)
    }

    /// The file in which LLVM's own tool would save the result of a replay with this geometry, if these
    /// are LLVM's files.
    pub fn llvm_output_path(&self, geometry: Geometry) -> Option<PathBuf> {
        super::llvm::replay_output_path(self, geometry)
    }

    /// The name of the device that the image calls for: the one with this `index` in its back end,
    /// or else with the recorded index. A GPU is reached through liboffload if the launch was recorded
    /// that way, or this build lacks its driver's back end.
    ///
    /// # Errors
    /// If there is no image, or no kind of device runs it.
    pub fn replay_device_name(&self, index: Option<u32>) -> Result<String> {
        let image = self.images.first().ok_or_else(|| self.incomplete())?;
        let kind = image.kind()?;
        if let (ImageKind::Unknown, Some(file)) = (kind, image.content.file()) {
            return Err(Error::damaged(file, "it is no device image"));
        }
        match (kind, index) {
            (ImageKind::X86_64 | ImageKind::Aarch64, None | Some(0)) => Ok("host".to_owned()),
            (ImageKind::X86_64 | ImageKind::Aarch64, Some(index)) => Err(Error::invalid(format!(
                "the image is for the host, which is device 0 and has no device {index}"
            ))),
            (ImageKind::Cuda | ImageKind::AmdGpu, _) => {
                let backend = match kind {
                    _ if self.recorded_on().is_some_and(|name| name.starts_with("offload:")) => {
                        "offload"
                    }
                    ImageKind::Cuda if cfg!(feature = "cuda") => "cuda",
                    ImageKind::AmdGpu if cfg!(feature = "hip") => "hip",
                    _ => "offload",
                };
                Ok(format!("{backend}:{}", index.unwrap_or(self.device_index)))
            }
            (ImageKind::Unknown, _) => Err(Error::bad_image(format!(
                "it is {kind}; supply one ELF file: a shared object, {CUBIN}, or {CODE_OBJECT}"
            ))),
            (ImageKind::Bitcode, _) => Err(Error::BadImage {
                reason: format!("it is {kind}, which no device runs; supply a compiled one"),
                setting: Some(Setting::Image),
            }),
        }
    }

    /// The symbol that a replay launches.
    pub(crate) fn entry(&self) -> &str {
        self.entry.as_deref().unwrap_or(&self.kernel)
    }

    /// The region that `addr` lies in or just past.
    pub(crate) fn region_at(&self, addr: DeviceAddr) -> Option<&Region> {
        let region = self.regions
            [..self.regions.partition_point(|region| region.addr <= Some(addr))]
            .last()?;
        region.range()?.offset_of(addr).map(|_| region)
    }

    /// Whether `addr` lies in or just past memory that a replay brings back.
    pub(crate) fn is_recorded(&self, addr: DeviceAddr) -> bool {
        let globals = self.globals.iter().filter_map(Global::range);
        let images = self.images.iter().filter_map(|image| image.extent);
        self.region_at(addr).is_some()
            || images.chain(globals).any(|range| range.offset_of(addr).is_some())
    }

    /// Whether the program had memory at `addr` that a replay lacks.
    pub(crate) fn is_lost(&self, addr: DeviceAddr) -> bool {
        let is_imported = || {
            self.images
                .iter()
                .flat_map(|image| &image.external_pointers)
                .any(|pointer| pointer.range().is_some_and(|range| range.offset_of(addr).is_some()))
        };
        AddrRange::find(&self.address_space, addr).is_some()
            && !self.is_recorded(addr)
            && !is_imported()
    }

    pub(crate) fn set_arg(&mut self, index: usize, value: Value) -> Result<()> {
        let value = self.conform_arg(index, value)?;
        self.args[index] = value;
        Ok(())
    }

    /// The arguments, each pointing at its own data even if that is a section of an array.
    pub(crate) fn args_at_their_data(&self) -> Vec<Value> {
        let mut args = self.args.clone();
        let sections = self.openmp.captured.iter().flat_map(|captured| &captured.sections);
        for (arg, section) in args.iter_mut().zip(sections) {
            *arg = section.map_or(*arg, |begin| Value::from_bits(ValueType::Ptr, begin.get()));
        }
        args
    }

    /// `value` in the form that the argument at `index` has.
    fn conform_arg(&self, index: usize, value: Value) -> Result<Value> {
        let count = self.args.len();
        match self.args.get(index).map(|recorded| recorded.value_type()) {
            None => Err(Error::invalid(format!(
                "there is no argument {index}: the kernel takes {count}, counted from 0"
            ))),
            Some(ValueType::Raw) => Ok(Value::Raw(value.to_bits())),
            Some(recorded) if recorded == value.value_type() => Ok(value),
            Some(recorded) => Err(Error::invalid(format!(
                "argument {index} has the type {recorded}, not {}",
                value.value_type()
            ))),
        }
    }

    pub(crate) fn check_complete(&self) -> Result<()> {
        if self.missing.is_empty() { Ok(()) } else { Err(self.incomplete()) }
    }

    pub(crate) fn check_has_output(&self) -> Result<()> {
        self.no_output
            .clone()
            .map_or(Ok(()), |reason| Err(Error::NoOutput { index: self.index(), reason }))
    }

    fn incomplete(&self) -> Error {
        Error::Incomplete { missing: self.missing.clone() }
    }
}
