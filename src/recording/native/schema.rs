//! The store's JSON documents, field by field.
//!
//! Recordings must keep opening: a new field needs a default, and any other change a new version.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Tree;
use crate::error::Missing;
use crate::image::ImageKind;
use crate::model::{
    AddrRange, Convention, DataType, DeviceAddr, ExternalPointer, FortranShape, Geometry, Layout,
    ParameterType, Parameters, ValueType, encoding,
};
use crate::openmp::TargetRequest;
use crate::recording::{
    Call, Declaration, Draft, DriverRequest, GlobalDraft, History, OpenMpSettings, RecordedDevice,
    RegionDraft,
};
use crate::recording::{KernelTotal, Run};
use crate::shared::openmp_abi::version;

/// The most memory that a launch may have. Zeros cost nothing to store, so no file bounds a length.
pub(super) const MAX_MEMORY: u64 = 64 << 40;

/// `recording.json`
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Header {
    pub(super) written_by: String,
}

/// `finished.json`
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Finished {
    pub(super) launches: usize,
    /// In ascending order.
    pub(super) without_output: Vec<usize>,
    /// The size of each pack.
    pub(super) packs: Vec<u64>,
    /// The allocations and frees after the last launch.
    #[serde(with = "encoding::nullable")]
    pub(super) trace: Option<Tree>,
    /// The launches that readers pass over, ascending. Only released recorders write any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) withdrawn: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) totals: Vec<KernelTotal>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) run: Option<Box<Run>>,
}

/// `launches/N.input.json`
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Input {
    pub(super) launch: usize,
    pub(super) kernel: String,
    pub(super) convention: Convention,
    pub(super) args: Parameters,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) buffer_args: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) occurrence: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) history: Option<History>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) declaration: Option<Declaration>,
    /// Those that layouts refer to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) types: Vec<Arc<DataType>>,
    pub(super) includes_hidden_arg: bool,
    pub(super) geometry: Geometry,
    pub(super) openmp: OpenMp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) driver: Option<DriverRequest>,
    pub(super) device: RecordedDevice,
    pub(super) images: Vec<Image>,
    pub(super) globals: Vec<Global>,
    pub(super) regions: Vec<Region>,
    /// All addresses that the program could use, recorded or not, as far as the recorder knows them.
    pub(super) address_space: Vec<Extent>,
    /// Those of them at which a GPU's code may have been.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) code_space: Vec<Extent>,
    /// The reservations that were followed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) reservations: Vec<Extent>,
    /// What has to be supplied, in a launch that was converted from LLVM's files.
    pub(super) lacks: Vec<Lack>,
    /// What the recorder knows to be missing.
    pub(super) notes: Vec<String>,
    /// The allocations and frees since the launch before, or `None` if the trace has ended.
    #[serde(with = "encoding::nullable")]
    pub(super) trace: Option<Tree>,
}

impl Input {
    /// `contents` has what each of the draft's pieces was stored as.
    pub(super) fn new<P>(
        launch: usize,
        draft: Draft<P>,
        contents: Vec<Tree>,
        trace: Option<Tree>,
    ) -> Self {
        let mut contents = contents.into_iter();
        let mut next = || contents.next().expect("there is content for each piece");
        let mut types = TypeTable::default();
        let images = draft.images.into_iter().map(|image| Image {
            content: image.file.0,
            is_placed_code_object: image.kind == ImageKind::AmdGpu && image.extent.is_some(),
            loaded_at: image.extent.map(Into::into),
            data: image
                .data
                .into_iter()
                .map(|data| Region::new(data, next(), &mut types))
                .collect(),
            external_pointers: image.external_pointers,
            libraries: image
                .libraries
                .into_iter()
                .map(|(path, file)| Library { path, content: file.0 })
                .collect(),
        });
        let images = images.collect();
        let globals =
            draft.globals.into_iter().map(|GlobalDraft { name, image, addr, layout, .. }| Global {
                name,
                image,
                addr,
                layout: layout.map(|it| types.store(it)),
                before: next(),
            });
        let globals = globals.collect();
        let lacks = draft.missing.iter().map(|missing| match missing {
            Missing::Image { .. } => Lack::Image,
            Missing::Base => Lack::Base,
            Missing::Args { .. } => Lack::Args,
        });
        let OpenMpSettings { trip_count, teams_limits, threads_limits, environment } = draft.openmp;
        let captured = draft.call.request().cloned();
        Self {
            launch,
            kernel: draft.kernel,
            convention: draft.call.convention(),
            args: draft.parameters,
            occurrence: draft.occurrence,
            history: draft.history,
            buffer_args: draft.buffer_args,
            includes_hidden_arg: draft.call.includes_hidden_arg(),
            geometry: draft.call.geometry(),
            openmp: OpenMp { trip_count, teams_limits, threads_limits, environment, captured },
            driver: draft.call.driver_request().cloned(),
            device: draft.device,
            images,
            globals,
            regions: draft
                .regions
                .into_iter()
                .map(|region| Region::new(region, next(), &mut types))
                .collect(),
            types: types.0,
            declaration: draft.declaration,
            address_space: draft.address_space.into_iter().map(Into::into).collect(),
            code_space: draft.code_space.into_iter().map(Into::into).collect(),
            reservations: draft.reservations.into_iter().map(Into::into).collect(),
            lacks: lacks.collect(),
            notes: draft.notes,
            trace,
        }
    }

    /// The lowest format whose readers replay this launch rightly.
    pub(super) fn format(&self) -> u64 {
        let mut allocations = self.regions.iter().flat_map(|region| &region.allocations);
        let has_later_request =
            self.openmp.captured.as_ref().is_some_and(|it| it.version != version::HIDDEN_FIRST);
        if self.images.iter().any(|it| it.is_placed_code_object) || self.has_16_bit_floats() {
            3
        } else if has_later_request
            || self.driver.is_some()
            || self.args.has_structures()
            || allocations.any(|it| !it.undefined.is_empty())
        {
            2
        } else {
            1
        }
    }

    fn has_16_bit_floats(&self) -> bool {
        let is_short = |number: &ValueType| matches!(number, ValueType::F16 | ValueType::Bf16);
        let is_in_argument = |(argument, _): (&ParameterType, _)| match argument {
            ParameterType::Scalar(number) => is_short(number),
            ParameterType::Structure { fields, .. } => fields.iter().any(is_short),
        };
        let parameters = self.declaration.iter().flat_map(|it| it.parameters.iter().flatten());
        let mut types = self.types.iter().chain(parameters.filter_map(|it| it.definition.as_ref()));
        let mut allocations = self.regions.iter().flat_map(|region| &region.allocations);
        self.args.iter().any(is_in_argument)
            || allocations.any(|it| is_short(&it.element_type))
            || types.any(|it| {
                it.contains(&|part| matches!(part, DataType::Number(number) if is_short(number)))
            })
    }

    /// What the keys on how to call the kernel say, unless they contradict each other.
    pub(super) fn call(&self) -> Option<Call> {
        let Self { convention, geometry, includes_hidden_arg, .. } = *self;
        let call = match (&self.openmp.captured, convention, geometry) {
            (Some(request), ..) => Call::Libomptarget(request.clone().into()),
            (None, Convention::Grid, Geometry::Grid(grid)) => {
                self.driver.clone().map_or(Call::Direct(grid), |it| Call::Driver(grid, it.into()))
            }
            (None, ..) => Call::OpenMp { geometry, includes_hidden_arg },
        };
        let agree = (call.convention(), call.geometry(), call.includes_hidden_arg())
            == (convention, geometry, includes_hidden_arg)
            && call.driver_request() == self.driver.as_ref();
        (agree && (convention == Convention::Grid || !self.args.has_structures())).then_some(call)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct OpenMp {
    #[serde(with = "encoding::nullable")]
    pub(super) trip_count: Option<u64>,
    #[serde(with = "encoding::nullable")]
    pub(super) teams_limits: Option<(u32, u32)>,
    #[serde(with = "encoding::nullable")]
    pub(super) threads_limits: Option<(u32, u32)>,
    pub(super) environment: BTreeMap<String, String>,
    #[serde(with = "encoding::nullable")]
    pub(super) captured: Option<TargetRequest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Lack {
    /// There is none.
    Image,
    /// The one region's address is 0.
    Base,
    /// They are zeros.
    Args,
}

/// `launches/N.output.json`
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Output {
    #[serde(with = "encoding::hex")]
    pub(super) input_checksum: u128,
    #[serde(with = "encoding::nullable")]
    pub(super) time_ns: Option<u64>,
    /// The content afterwards of each image's data, each global and each region, in that order.
    /// `None` is for what was not recorded.
    pub(super) after: Vec<Option<Tree>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Image {
    pub(super) content: Tree,
    /// Only known to a writer, which chooses the format by it.
    #[serde(skip)]
    is_placed_code_object: bool,
    #[serde(with = "encoding::nullable")]
    pub(super) loaded_at: Option<Extent>,
    pub(super) data: Vec<Region>,
    pub(super) external_pointers: Vec<ExternalPointer>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) libraries: Vec<Library>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Library {
    pub(super) path: String,
    pub(super) content: Tree,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Extent {
    pub(super) addr: DeviceAddr,
    pub(super) length: u64,
}

impl From<AddrRange> for Extent {
    fn from(range: AddrRange) -> Self {
        Self { addr: range.start(), length: range.len() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Global {
    pub(super) name: String,
    pub(super) image: usize,
    #[serde(with = "encoding::nullable")]
    pub(super) addr: Option<DeviceAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) layout: Option<StoredLayout>,
    pub(super) before: Tree,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Region {
    pub(super) addr: DeviceAddr,
    pub(super) before: Tree,
    pub(super) allocations: Vec<Allocation>,
}

impl Region {
    fn new<P>(
        RegionDraft { addr, allocations, .. }: RegionDraft<P>,
        before: Tree,
        types: &mut TypeTable,
    ) -> Self {
        let allocations = allocations.into_iter().map(|allocation| Allocation {
            offset: allocation.addr().get() - addr.get(),
            length: allocation.len(),
            element_type: allocation.element_type(),
            undefined: offsets_and_lengths(allocation.range, &allocation.undefined),
            copied: offsets_and_lengths(allocation.range, &allocation.copied),
            // An array of numbers is told by its `type` alone.
            layout: allocation
                .layout
                .filter(|it| Some(it) != Layout::of_values(it.value_type()).as_ref())
                .map(|it| types.store(it)),
            byte_layout: allocation.byte_layout.map(|it| types.store(it)),
            name: allocation.name,
        });
        Self { addr, before, allocations: allocations.collect() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Allocation {
    pub(super) offset: u64,
    pub(super) length: u64,
    #[serde(with = "encoding::nullable")]
    pub(super) name: Option<String>,
    #[serde(rename = "type")]
    pub(super) element_type: ValueType,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) layout: Option<StoredLayout>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) byte_layout: Option<StoredLayout>,
    /// Each as an offset and a length.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) undefined: Vec<(u64, u64)>,
    /// Each as an offset and a length.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) copied: Vec<(u64, u64)>,
}

fn offsets_and_lengths(whole: AddrRange, parts: &[AddrRange]) -> Vec<(u64, u64)> {
    parts.iter().map(|&part| (whole.offsets_of(part).start, part.len())).collect()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct StoredLayout {
    /// An index into the document's `types`.
    pub(super) element: usize,
    pub(super) start: u64,
    pub(super) is_array: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) fortran: Option<Arc<FortranShape>>,
}

impl StoredLayout {
    /// Returns `None` if it has no type, or an absurd start.
    pub(super) fn resolve(&self, types: &[Arc<DataType>]) -> Option<Layout> {
        let &Self { element, start, is_array, ref fortran } = self;
        let element = types.get(element).filter(|_| start <= MAX_MEMORY)?;
        Some(Layout { element: Arc::clone(element), start, is_array, fortran: fortran.clone() })
    }
}

/// Each type once, as thousands of allocations may have the same.
#[derive(Default)]
pub(super) struct TypeTable(pub(super) Vec<Arc<DataType>>);

impl TypeTable {
    pub(super) fn store(
        &mut self,
        Layout { element, start, is_array, fortran }: Layout,
    ) -> StoredLayout {
        let index = self.0.iter().position(|known| *known == element).unwrap_or_else(|| {
            self.0.push(element);
            self.0.len() - 1
        });
        StoredLayout { element: index, start, is_array, fortran }
    }
}
