//! Turning what the program says of a CUDA launch into a draft for the store.

use super::block_name;
use super::signature;
use crate::capture::images::LoadedImage;
use crate::capture::mappings::Mappings;
use crate::error::{Error, Result};
use crate::image::ImageKind;
use crate::image::VariableClass;
use crate::model::{
    AddrRange, DataType, DeviceAddr, Dim3, Grid, LaunchAttributes, Layout, Parameter, Parameters,
    Passing, Structure, Value, ValueType,
};
use crate::recording::native::Writer;
use crate::recording::{
    Allocation, Call, Declaration, Draft, DriverRequest, GlobalDraft, ImageDraft, OpenMpSettings,
    RecordedDevice, RegionDraft,
};
use crate::shared::protocol::{CudaAttributes, CudaLaunch, CudaMemory, Shape, Span};
use crate::support::bytes::word;

/// Stores the launch's `image`, unless that has been done.
pub(in crate::capture) fn draft(
    launch: CudaLaunch,
    image: &mut LoadedImage,
    writer: &mut Writer,
    mappings: Mappings,
) -> Result<Draft<AddrRange>> {
    let declared =
        signature::parameters_of(&launch.kernel.symbol).filter(|it| it.len() == launch.args.len());
    let parameters = parameters(&launch.args, declared.as_deref().unwrap_or_default());
    parameters
        .check()
        .map_err(|reason| Error::not_captured(format!("a launch was not recorded: {reason}")))?;

    let variables = &image.symbols.variables;
    let mut blocks =
        launch.blocks.iter().map(|it| Ok((it, it.span.range()?))).collect::<Result<Vec<_>>>()?;
    blocks.retain(|(_, range)| !variables.iter().any(|it| it.range.overlaps(*range)));
    let is_variable = |addr| variables.iter().any(|it| it.range.offset_of(addr).is_some());
    let request = DriverRequest {
        attributes: attributes(&launch.attributes),
        has_tensor_map: has_tensor_map(&launch, declared.as_deref().unwrap_or_default()),
        shared_with_host: blocks
            .iter()
            .filter(|(it, _)| [CudaMemory::Managed, CudaMemory::Pinned].contains(&it.kind))
            .filter(|(_, range)| {
                !launch
                    .mapped_tensors
                    .iter()
                    .any(|&it| range.offset_of(DeviceAddr::new(it as u64)).is_some())
            })
            .map(|(_, range)| range.start())
            .collect(),
        is_altered: false,
        capability: launch.capability,
        lacks: lacks(&launch, &parameters, is_variable),
    };
    let undefined = merged(&launch.undefined)?;
    let copied = merged(&launch.copied)?;
    let regions = blocks.iter().map(|&(block, range)| {
        let mut layout = element_type(range, &parameters, declared.as_deref().unwrap_or_default())
            .and_then(Layout::of_values);
        let byte_layout = layout.take_if(|it| it.is_of_bytes());
        let allocation = Allocation {
            range,
            name: Some(block_name(block.kind, block.number)),
            layout,
            byte_layout,
            undefined: range.parts_in(&undefined).collect(),
            copied: range.parts_in(&copied).collect(),
        };
        RegionDraft { addr: range.start(), memory: range, allocations: vec![allocation] }
    });
    let regions = regions.collect();
    let globals =
        variables.iter().filter(|it| it.class == VariableClass::State).map(|it| GlobalDraft {
            name: it.name.clone(),
            image: 0,
            addr: Some(it.range.start()),
            layout: None,
            memory: it.range,
        });
    let globals = globals.collect();
    let notes = (!launch.textures.is_empty() && request.lacks.is_empty())
        .then(|| "The program had textures or surfaces, which are not recorded. If this kernel uses one, it cannot be replayed.".to_owned());
    Ok(Draft {
        call: Call::Driver(grid(launch.shape), request.into()),
        parameters,
        occurrence: None,
        history: None,
        buffer_args: Vec::new(),
        declaration: Some(Declaration { parameters: declared, ..Declaration::default() }),
        openmp: OpenMpSettings::default(),
        device: RecordedDevice {
            name: Some(format!("cuda:{}", launch.device)),
            index: launch.device,
            description: Some(launch.device_name),
        },
        images: vec![ImageDraft {
            file: image.store(writer)?,
            kind: ImageKind::Cuda,
            extent: None,
            data: Vec::new(),
            external_pointers: image.symbols.external_pointers.clone(),
            libraries: Vec::new(),
        }],
        globals,
        regions,
        address_space: mappings.address_space,
        code_space: mappings.code_space,
        reservations: Vec::new(),
        missing: Vec::new(),
        notes: Vec::from_iter(notes),
        kernel: launch.kernel.symbol,
    })
}

fn merged(spans: &[Span]) -> Result<Vec<AddrRange>> {
    let ranges = spans.iter().map(|span| span.range()).collect::<Result<Vec<_>>>()?;
    Ok(AddrRange::merge(ranges))
}

fn grid(Shape { teams, threads, dynamic_memory }: Shape) -> Grid {
    let [teams, threads] =
        [teams, threads].map(|sizes| <(u32, u32, u32)>::from(sizes.map(i32::cast_unsigned)));
    Grid::new(teams, threads).with_shared_memory(dynamic_memory)
}

fn attributes(theirs: &CudaAttributes) -> LaunchAttributes {
    let cluster = |[x, y, z]: [u32; 3]| (x > 0).then_some(Dim3 { x, y, z });
    LaunchAttributes {
        cooperative: theirs.cooperative,
        cluster: cluster(theirs.cluster),
        preferred_cluster: cluster(theirs.preferred_cluster),
        cluster_policy: theirs.cluster_policy,
        large_clusters: theirs.large_clusters,
        shared_memory_carveout: theirs.shared_memory_carveout,
        stack_size: theirs.stack_size,
        heap_size: theirs.heap_size,
    }
}

fn parameters(args: &[Vec<u8>], declared: &[Parameter]) -> Parameters {
    let mut parameters = Parameters::default();
    for (index, bytes) in args.iter().enumerate() {
        let declared = declared.get(index).and_then(|it| match it.passing {
            Passing::Value => number_of(it),
            Passing::Pointer | Passing::Reference => Some(ValueType::Ptr),
        });
        let scalar = match (declared.filter(|it| it.size() == bytes.len()), bytes.len()) {
            // Programs pass addresses and handles as 64-bit integers too.
            (Some(ValueType::I64 | ValueType::U64) | None, 8) => ValueType::Raw,
            (Some(declared), _) => declared,
            (None, 4) => ValueType::U32,
            (None, 2) => ValueType::U16,
            (None, 1) => ValueType::U8,
            (None, _) => {
                parameters.push_structure(&Structure::of_bytes(bytes));
                continue;
            }
        };
        parameters.push(Value::from_bits(scalar, word(bytes)));
    }
    parameters
}

fn number_of(parameter: &Parameter) -> Option<ValueType> {
    let DataType::Number(number) = **parameter.definition.as_ref()? else { return None };
    Some(number)
}

/// The type of numbers that all arguments which lead into `range` agree on.
fn element_type(
    range: AddrRange,
    parameters: &Parameters,
    declared: &[Parameter],
) -> Option<ValueType> {
    let mut types = parameters.possible_pointers().filter_map(|(index, _, arg)| {
        let offset =
            range.offset_of(DeviceAddr::new(arg.to_bits())).filter(|&it| it < range.len())?;
        let number =
            declared.get(index).filter(|it| it.passing == Passing::Pointer).and_then(number_of);
        Some(number.filter(|it| {
            [offset, range.len()].iter().all(|len| len.is_multiple_of(it.size() as u64))
        }))
    });
    let first = types.next()?;
    first.filter(|_| types.all(|it| it == first))
}

/// A library may also build one without the driver, and then only the parameter's type can tell.
fn has_tensor_map(launch: &CudaLaunch, declared: &[Parameter]) -> bool {
    !launch.mapped_tensors.is_empty()
        || declared.iter().filter_map(Parameter::type_name).any(|it| it.contains("CUtensorMap"))
}

fn lacks(
    launch: &CudaLaunch,
    parameters: &Parameters,
    is_variable: impl Fn(DeviceAddr) -> bool,
) -> Vec<String> {
    let lack = |(index, _, arg): (usize, usize, Value)| {
        let addr = DeviceAddr::new(arg.to_bits());
        if launch.unseen.iter().any(|&it| it as u64 == addr.get()) && !is_variable(addr) {
            return Some(format!(
                "argument {index} leads to {addr}, memory that was not recorded, as it is another GPU's, another process's or a graph's; \
                 let the kernel use a copy of it"
            ));
        }
        (launch.textures.contains(&addr.get()) && arg.value_type() == ValueType::Raw).then(|| {
            format!("argument {index} may be a texture or a surface, and those are not recorded; let the kernel read plain memory")
        })
    };
    let mut lacks: Vec<_> = parameters.possible_pointers().filter_map(lack).collect();
    lacks.dedup();
    lacks
}
