//! The store's JSON documents, field by field.
//!
//! Recordings must keep opening: a new field needs a default, and any other change a new version.

use serde::{Deserialize, Serialize};

use super::Tree;
use crate::model::{
    AddrRange, Convention, DeviceAddr, ExternalPointer, Geometry, Value, ValueType, encoding,
};
use crate::recording::OpenMpSettings;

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
}

/// `launches/N.input.json`
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Input {
    pub(crate) launch: usize,
    pub(crate) kernel: String,
    pub(crate) convention: Convention,
    pub(crate) args: Vec<Value>,
    pub(crate) includes_hidden_arg: bool,
    pub(crate) geometry: Geometry,
    pub(crate) openmp: OpenMpSettings,
    pub(crate) device: Device,
    pub(crate) images: Vec<Image>,
    pub(crate) globals: Vec<Global>,
    pub(crate) regions: Vec<Region>,
    /// All addresses that the program could use, recorded or not, as far as the recorder knows them.
    pub(crate) address_space: Vec<Extent>,
    /// Those of them at which a GPU's code may have been.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) code_space: Vec<Extent>,
    /// What has to be supplied, in a launch that was converted from LLVM's files.
    pub(crate) lacks: Vec<Lack>,
    /// What the recorder knows to be missing.
    pub(crate) notes: Vec<String>,
    /// The allocations and frees since the launch before, or `None` if the trace has ended. The writer
    /// fills it in.
    #[serde(with = "encoding::nullable")]
    pub(crate) trace: Option<Tree>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Lack {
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
pub(crate) struct Device {
    #[serde(with = "encoding::nullable")]
    pub(crate) name: Option<String>,
    pub(crate) index: u32,
    #[serde(with = "encoding::nullable")]
    pub(crate) description: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Image {
    pub(crate) content: Tree,
    #[serde(with = "encoding::nullable")]
    pub(crate) loaded_at: Option<Extent>,
    pub(crate) data: Vec<Region>,
    pub(crate) external_pointers: Vec<ExternalPointer>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(crate) addr: DeviceAddr,
    pub(crate) length: u64,
}

impl From<AddrRange> for Extent {
    fn from(range: AddrRange) -> Self {
        Self { addr: range.start(), length: range.len() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Global {
    pub(crate) name: String,
    pub(crate) image: usize,
    #[serde(with = "encoding::nullable")]
    pub(crate) addr: Option<DeviceAddr>,
    pub(crate) before: Tree,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Region {
    pub(crate) addr: DeviceAddr,
    pub(crate) before: Tree,
    pub(crate) allocations: Vec<Allocation>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Allocation {
    pub(crate) offset: u64,
    pub(crate) length: u64,
    #[serde(with = "encoding::nullable")]
    pub(crate) name: Option<String>,
    #[serde(rename = "type")]
    pub(crate) element_type: ValueType,
}
