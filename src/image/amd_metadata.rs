//! What an AMD code object's metadata note says about its kernels.

use std::ops::Range;

use object::LittleEndian as LE;
use object::read::elf::SectionHeader;
use serde::Deserialize;

use super::GpuImage;

const OWNER: &[u8] = b"AMDGPU";

/// The note is a map in MessagePack.
#[derive(Deserialize)]
struct Metadata {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<Kernel>,
}

#[derive(Deserialize)]
struct Kernel {
    #[serde(rename = ".name")]
    name: String,
    #[serde(rename = ".args", default)]
    args: Vec<Argument>,
    #[serde(rename = ".uses_dynamic_stack", default)]
    uses_dynamic_stack: bool,
}

#[derive(Deserialize)]
struct Argument {
    #[serde(rename = ".offset")]
    offset: u32,
    #[serde(rename = ".size")]
    size: u32,
    #[serde(rename = ".value_kind")]
    kind: String,
}

impl GpuImage<'_> {
    /// The kernels of a code object whose stack the compiler could not bound, as with recursion or a call through a pointer.
    pub(crate) fn kernels_with_dynamic_stack(&self) -> Vec<String> {
        self.amd_kernels().filter(|it| it.uses_dynamic_stack).map(|it| it.name).collect()
    }

    /// Where a kernel's parameters are, without those that the runtime adds, if this is a code object that tells.
    pub(super) fn parameters_in_code_object(&self, kernel: &str) -> Option<Vec<Range<usize>>> {
        let kernel = self.amd_kernels().find(|it| it.name == kernel)?;
        let declared = kernel.args.iter().filter(|it| !it.kind.starts_with("hidden_"));
        Some(declared.map(|it| it.offset as usize..it.offset as usize + it.size as usize).collect())
    }

    /// A code object that was linked from several has a note for each.
    fn amd_kernels(&self) -> impl Iterator<Item = Kernel> {
        let sections = self.0.elf_section_table().iter();
        let notes = sections
            .filter_map(|it| it.notes(LE, self.0.data()).ok()?)
            .flat_map(|notes| notes.map_while(Result::ok));
        let ours = notes.filter(|note| note.name() == OWNER);
        let all = ours.filter_map(|note| rmp_serde::from_slice::<Metadata>(note.desc()).ok());
        all.flat_map(|metadata| metadata.kernels)
    }
}
