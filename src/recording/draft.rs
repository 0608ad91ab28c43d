//! A launch that is about to be written.

use super::{Allocation, Call, Declaration, History, OpenMpSettings, RecordedDevice, Stored};
use crate::error::Missing;
use crate::image::ImageKind;
use crate::model::{AddrRange, DeviceAddr, ExternalPointer, Layout, Parameters};

/// All that a recording keeps of a launch, with each piece of memory as the `P` that a
/// [source](super::MemorySource) knows it by. The fields mean what they do in [`Launch`](super::Launch).
pub(crate) struct Draft<P> {
    pub(crate) kernel: String,
    pub(crate) call: Call,
    pub(crate) parameters: Parameters,
    pub(crate) buffer_args: Vec<usize>,
    pub(crate) occurrence: Option<u64>,
    pub(crate) history: Option<History>,
    pub(crate) declaration: Option<Declaration>,
    pub(crate) openmp: OpenMpSettings,
    pub(crate) device: RecordedDevice,
    pub(crate) images: Vec<ImageDraft<P>>,
    pub(crate) globals: Vec<GlobalDraft<P>>,
    pub(crate) regions: Vec<RegionDraft<P>>,
    pub(crate) address_space: Vec<AddrRange>,
    pub(crate) code_space: Vec<AddrRange>,
    /// The reservations that were followed.
    pub(crate) reservations: Vec<AddrRange>,
    pub(crate) missing: Vec<Missing>,
    pub(crate) notes: Vec<String>,
}

pub(crate) struct ImageDraft<P> {
    pub(crate) file: Stored,
    pub(crate) kind: ImageKind,
    pub(crate) extent: Option<AddrRange>,
    pub(crate) data: Vec<RegionDraft<P>>,
    pub(crate) external_pointers: Vec<ExternalPointer>,
    /// The path and the content of each.
    pub(crate) libraries: Vec<(String, Stored)>,
}

pub(crate) struct GlobalDraft<P> {
    pub(crate) name: String,
    pub(crate) image: usize,
    pub(crate) addr: Option<DeviceAddr>,
    pub(crate) layout: Option<Layout>,
    pub(crate) memory: P,
}

pub(crate) struct RegionDraft<P> {
    pub(crate) addr: DeviceAddr,
    pub(crate) memory: P,
    pub(crate) allocations: Vec<Allocation>,
}

impl<P> Draft<P> {
    /// All memory, in the order in which an output lists it.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = &P> {
        let data = self.images.iter().flat_map(|image| &image.data).map(|region| &region.memory);
        data.chain(self.globals.iter().map(|global| &global.memory))
            .chain(self.regions.iter().map(|region| &region.memory))
    }
}
