//! One recorded launch.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Allocation, Call, Changes, Declaration, Format, Global, History, Image, OpenMpSettings, Region,
};
use crate::error::{Error, Missing, Result, Setting};
use crate::image::{CODE_OBJECT, CUBIN, ImageKind};
use crate::model::{
    AddrRange, Convention, DeviceAddr, Geometry, Grid, Parameters, Structure, Value, ValueType,
    encoding,
};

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

/// The device that a launch ran on. LLVM's files have only its index.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RecordedDevice {
    #[serde(with = "encoding::nullable")]
    pub(crate) name: Option<String>,
    pub(crate) index: u32,
    #[serde(with = "encoding::nullable")]
    pub(crate) description: Option<String>,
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
    pub(crate) call: Call,
    /// Whether it comes from an unmodified program, which says nothing about how it is made.
    pub(crate) is_captured: bool,
    /// Zeros while [`Missing::Args`] is listed.
    pub(crate) recorded_parameters: Parameters,
    /// The indices of those that were given as buffers, and so point into theirs and not past the one before.
    pub(crate) buffer_args: Vec<usize>,
    pub(crate) occurrence: Option<u64>,
    /// `None` for LLVM's files, for the recordings of earlier releases, and for a saved run.
    pub(crate) history: Option<History>,
    /// `None` if the recorder has not looked for it.
    pub(crate) declaration: Option<Declaration>,
    pub(crate) openmp: OpenMpSettings,
    pub(crate) device: RecordedDevice,
    pub(crate) recorded_images: Vec<Image>,
    pub(crate) globals: Vec<Global>,
    pub(crate) regions: Vec<Region>,
    /// All addresses that the program could use, ascending, or none if they are not known.
    pub(crate) address_space: Vec<AddrRange>,
    /// The parts of those in which a GPU's code may have been, or none if they are not known.
    pub(crate) code_space: Vec<AddrRange>,
    /// The reservations that were followed. The regions in one have to keep their distances from its start.
    pub(crate) reservations: Vec<AddrRange>,
    pub(crate) time: Option<Duration>,
    /// Why there is no output, if there is none.
    pub(crate) no_output: Option<String>,
    pub(crate) missing: Vec<Missing>,
    pub(crate) notes: Vec<String>,
    pub(crate) changes: Changes,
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

    /// How many launches of its kernel the captured program had made before, as `skip` counts them. Recordings of release 0.1 do not tell.
    pub fn occurrence(&self) -> Option<u64> {
        self.occurrence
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
        self.call.convention()
    }

    /// Whether it was captured from an unmodified program. An OpenMP program's is then replayed through
    /// libomptarget, which adds the hidden argument and derives the grid. A CUDA program's has [attributes](Self::attributes).
    pub fn is_captured(&self) -> bool {
        self.is_captured
    }

    /// The arguments, unless the recording lacks their values. A [structure](Self::structure_arg) shows
    /// as its first eight bytes, in a [`Value::Raw`].
    pub fn args(&self) -> Option<&[Value]> {
        (!self.missing.iter().any(|missing| matches!(missing, Missing::Args { .. })))
            .then_some(self.current_parameters().values())
    }

    /// The argument at `index`, if that is a structure.
    pub fn structure_arg(&self, index: usize) -> Option<Structure> {
        self.current_parameters().structure(index)
    }

    /// Whether OpenMP's hidden argument, the launch environment, is among the arguments if the kernel
    /// takes one.
    pub fn includes_hidden_arg(&self) -> bool {
        self.call.includes_hidden_arg()
    }

    /// The shape of the launch.
    pub fn geometry(&self) -> Geometry {
        self.call.geometry()
    }

    /// The teams and threads that a captured launch asked for, if it did so in more than one dimension. Its
    /// [`geometry`](Self::geometry) has only the first of each.
    pub fn requested_grid(&self) -> Option<Grid> {
        let request = self.call.request()?;
        let [teams, threads] = [request.teams, request.threads]
            .map(|sizes| sizes.map(|size| size.max(1).unsigned_abs()));
        let is_flat = teams[1..] == [1, 1] && threads[1..] == [1, 1];
        (!is_flat)
            .then(|| Grid::new(<(u32, u32, u32)>::from(teams), <(u32, u32, u32)>::from(threads)))
    }

    /// The OpenMP settings.
    pub fn openmp(&self) -> &OpenMpSettings {
        &self.openmp
    }

    /// The number of the device that it was recorded on, within that device's back end.
    pub fn device_index(&self) -> u32 {
        self.device.index
    }

    /// The name of the device that the launch ran on. LLVM's files do not have it.
    pub fn recorded_on(&self) -> Option<&str> {
        self.device.name.as_deref()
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

    /// The allocation that the argument at `index` points into or just past, and the offset in bytes. That is
    /// negative for the base of a captured array section, such as `a[40:10]`.
    pub fn target_of_arg(&self, index: usize) -> Option<(&Allocation, i64)> {
        let arg = self
            .args()?
            .get(index)
            .filter(|it| matches!(it, Value::Ptr(_) | Value::Raw(_)))?
            .to_bits();
        let is_recorded = self.recorded_parameters.values()[index].to_bits() == arg;
        let data = self.section_of(index).filter(|_| is_recorded).unwrap_or(DeviceAddr::new(arg));
        let allocation = self
            .region_at(data)?
            .allocations()
            .iter()
            .rfind(|it| it.range.offset_of(data).is_some())?;
        Some((allocation, arg.wrapping_sub(allocation.addr().get()).cast_signed()))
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

    /// Supplies or replaces all arguments, the hidden one included. A structure stays as it is, and
    /// has to be given as [`args`](Self::args) shows it.
    ///
    /// # Errors
    /// If their number is not the recorded one, or a type is not where the recording has types.
    pub fn set_args(&mut self, args: &[Value]) -> Result<()> {
        let (given, count) = (args.len(), self.current_parameters().len());
        if given != count {
            let hidden = if self.includes_hidden_arg() { ", the hidden one included" } else { "" };
            return Err(Error::invalid(format!(
                "{given} arguments were given, and the kernel takes {count}{hidden}"
            )));
        }
        let mut parameters = self.current_parameters().clone();
        for (index, &arg) in args.iter().enumerate() {
            set_scalar(&mut parameters, index, arg)?;
        }
        self.set_parameters(parameters);
        Ok(())
    }

    /// Checks a geometry against the limits that the program stated, which LLVM 23 records. The
    /// recorded counts themselves always pass.
    ///
    /// # Errors
    /// If the number of teams or of threads is outside them.
    pub fn validate_geometry(&self, geometry: Geometry) -> Result<()> {
        self.openmp.validate_geometry(self.geometry(), geometry)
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
        let image = self.images().first().ok_or_else(|| self.incomplete())?;
        let kind = image.runs_as()?;
        if let (ImageKind::Unknown, Some(file)) = (kind, image.content.file()) {
            return Err(Error::damaged(file, "it is no device image"));
        }
        match (kind, index) {
            (ImageKind::X86_64 | ImageKind::Aarch64, None | Some(0)) => Ok("host".to_owned()),
            (ImageKind::X86_64 | ImageKind::Aarch64, Some(index)) => Err(Error::invalid(format!(
                "the image is for the host, which is device 0 and has no device {index}"
            ))),
            (ImageKind::Ptx, _) => Ok(format!("cuda:{}", index.unwrap_or(self.device.index))),
            (ImageKind::Cuda | ImageKind::AmdGpu, _) => {
                let backend = match kind {
                    _ if self.recorded_on().is_some_and(|name| name.starts_with("offload:")) => {
                        "offload"
                    }
                    ImageKind::Cuda if cfg!(feature = "cuda") => "cuda",
                    ImageKind::AmdGpu if cfg!(feature = "hip") => "hip",
                    _ => "offload",
                };
                Ok(format!("{backend}:{}", index.unwrap_or(self.device.index)))
            }
            (ImageKind::Unknown, _) => Err(Error::bad_image(format!(
                "it is {kind}; supply one ELF file: a shared object, {CUBIN}, or {CODE_OBJECT}"
            ))),
            (ImageKind::Bitcode, _) => Err(Error::BadImage {
                reason: format!(
                    "it is {kind} that is damaged or for no known device; supply another"
                ),
                setting: Some(Setting::Image),
            }),
        }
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
        let images = self.images().iter().filter_map(|image| image.extent);
        self.region_at(addr).is_some()
            || images.chain(globals).any(|range| range.offset_of(addr).is_some())
    }

    /// Whether the program had memory at `addr` that a replay lacks.
    pub(crate) fn is_lost(&self, addr: DeviceAddr) -> bool {
        let is_imported = || {
            self.images()
                .iter()
                .flat_map(|image| &image.external_pointers)
                .any(|pointer| pointer.range().is_some_and(|range| range.offset_of(addr).is_some()))
        };
        AddrRange::find(&self.address_space, addr).is_some()
            && !self.is_recorded(addr)
            && !is_imported()
    }

    pub(crate) fn set_arg(&mut self, index: usize, value: Value) -> Result<()> {
        let mut parameters = self.current_parameters().clone();
        set_scalar(&mut parameters, index, value).map(|()| self.set_parameters(parameters))
    }

    pub(crate) fn set_structure_arg(&mut self, index: usize, bytes: &[u8]) -> Result<()> {
        let scalar = arg_at(self.current_parameters(), index)?.value_type();
        let reason = match self.structure_arg(index).map(|recorded| recorded.as_bytes().len()) {
            Some(size) if size == bytes.len() => {
                let mut parameters = self.current_parameters().clone();
                parameters.overwrite(index, bytes);
                self.set_parameters(parameters);
                return Ok(());
            }
            Some(size) => format!(
                "is a structure of {size} bytes, not of {}; use the type that the kernel declares",
                bytes.len()
            ),
            None => format!("has the type {scalar}, and is no structure; use `set_arg`"),
        };
        Err(Error::invalid(format!("argument {index} {reason}")))
    }

    /// The arguments, each pointing at its own data even if that is a section of an array.
    pub(crate) fn args_at_their_data(&self) -> Vec<Value> {
        let mut args = self.current_parameters().values().to_vec();
        let sections = self.call.request().into_iter().flat_map(|request| &request.sections);
        for (arg, section) in args.iter_mut().zip(sections) {
            *arg = section.map_or(*arg, Value::Ptr);
        }
        args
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

fn arg_at(parameters: &Parameters, index: usize) -> Result<Value> {
    parameters.values().get(index).copied().ok_or_else(|| {
        let count = parameters.len();
        Error::invalid(format!(
            "there is no argument {index}: the kernel takes {count}, counted from 0"
        ))
    })
}

/// An argument keeps its recorded type, and one without a type takes the bits of any value.
fn set_scalar(parameters: &mut Parameters, index: usize, value: Value) -> Result<()> {
    let recorded = arg_at(parameters, index)?;
    let reason = match (parameters.structure(index), recorded.value_type()) {
        (Some(_), _) if value == recorded => return Ok(()),
        (Some(_), _) => {
            "is a structure, which a number cannot replace; leave it as it is".to_owned()
        }
        (None, scalar) if scalar == ValueType::Raw || scalar == value.value_type() => {
            parameters.overwrite(index, &value.to_bits().to_le_bytes());
            return Ok(());
        }
        (None, scalar) => format!("has the type {scalar}, not {}", value.value_type()),
    };
    Err(Error::invalid(format!("argument {index} {reason}")))
}
