//! What an AMD code object's metadata note says about its kernels.

use object::LittleEndian as LE;
use object::read::elf::SectionHeader;
use serde::Deserialize;

use super::{GpuImage, SpelledType};
use crate::model::{DeclaredParameter, DeclaredType};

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
    #[serde(rename = ".name", default)]
    name: Option<String>,
    /// Only OpenCL's kernels have it.
    #[serde(rename = ".type_name", default)]
    type_name: Option<String>,
}

impl Argument {
    fn into_parameter(self) -> DeclaredParameter {
        let start = self.offset as usize;
        let size = self.size as usize;
        let by_name = self.type_name.as_deref().map(|it| SpelledType::parse(it).declared_type());
        let by_kind = (self.kind == "global_buffer").then_some(DeclaredType::Pointer(None));
        // A pointer to shared memory has 4 bytes, and is passed as a number.
        let declared_type = by_name.into_iter().chain(by_kind).find(|it| it.size() == Some(size));
        DeclaredParameter {
            name: self.name,
            spelling: self.type_name,
            declared_type: declared_type.unwrap_or_default(),
            place: Some(start..start + size),
        }
    }
}

impl GpuImage<'_> {
    /// The kernels of a code object whose stack the compiler could not bound, as with recursion or a call through a pointer.
    pub(crate) fn kernels_with_dynamic_stack(&self) -> Vec<String> {
        self.amd_kernels().filter(|it| it.uses_dynamic_stack).map(|it| it.name).collect()
    }

    /// A kernel's parameters, without those that the runtime adds, if this is a code object that tells.
    pub(super) fn parameters_in_code_object(&self, kernel: &str) -> Option<Vec<DeclaredParameter>> {
        let kernel = self.amd_kernels().find(|it| it.name == kernel)?;
        let declared = kernel.args.into_iter().filter(|it| !it.kind.starts_with("hidden_"));
        Some(declared.map(Argument::into_parameter).collect())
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
