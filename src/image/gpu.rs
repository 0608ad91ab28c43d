//! The symbols of a cubin or an AMD code object. Drivers look symbols up, but cannot list them.

use std::collections::BTreeMap;

use object::read::elf::{ElfFile64, ElfSymbol64, Sym};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol, SectionKind, elf};

use super::symbols::is_kernel_descriptor;
use super::{VariableClass, is_literal};
use crate::error::{Error, Result};
use crate::image::ImageKind;

/// What recent CUDA toolkits give variables in place of `STT_OBJECT`.
const STT_CUDA_OBJECT: u8 = 13;

/// The bit of `st_other` that marks a cubin's kernels. `static` ones are local symbols.
const STO_CUDA_ENTRY: u8 = 0x10;

/// The sections of a cubin whose content lasts for one launch only. The first bank holds parameters.
const TRANSIENT_SECTIONS: [&str; 3] = [".nv.shared", ".nv.local", ".nv.constant0"];

/// How to get each vendor's image, for errors.
pub(crate) const CUBIN: &str =
    "a cubin (nvcc -cubin -arch=native), a fat binary or, for cuda:N, PTX";
pub(crate) const CODE_OBJECT: &str = "a bare code object (hipcc --genco --no-gpu-bundle-output --offload-arch=native) and not a bundle";

pub(crate) struct GpuImage<'data>(pub(super) ElfFile64<'data, LE>);

/// A variable as the image's file describes it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GpuVariable<'data> {
    pub(crate) name: &'data str,
    pub(crate) class: VariableClass,
    /// Whether every runtime can find it. Only some find local symbols.
    pub(crate) is_exported: bool,
    /// Whether it is the program's own, and a kernel can change it.
    pub(crate) is_kernels_state: bool,
    /// Whether another one has its name, so that a driver can find one of them at most.
    pub(crate) has_namesake: bool,
}

impl<'data> GpuImage<'data> {
    /// Checks that this is a whole ELF file of the `expected` kind. Drivers get no length with an
    /// image, and would read past the end of a truncated one.
    pub(crate) fn parse_for(expected: ImageKind, image: &'data [u8]) -> Result<Self> {
        let remedy = match expected {
            ImageKind::Cuda => CUBIN,
            _ => CODE_OBJECT,
        };
        match ImageKind::of(image) {
            kind if kind == expected => Self::parse(image),
            kind => Err(Error::bad_image(format!(
                "it is {kind}, and this device runs {expected}; supply {remedy}"
            ))),
        }
    }

    pub(crate) fn parse(image: &'data [u8]) -> Result<Self> {
        let malformed = |error| Error::bad_image(format!("it is truncated or malformed ({error})"));
        let file = ElfFile64::parse(image).map_err(malformed)?;
        // CUDA's shared and uninitialised memory have types of their own, and no bytes in the file.
        let mut in_file = file
            .sections()
            .filter(|section| !section.name().is_ok_and(|name| name.starts_with(".nv.")));
        in_file.try_for_each(|section| section.data().map(drop)).map_err(malformed)?;
        Ok(Self(file))
    }

    pub(crate) fn is_code_object(&self) -> bool {
        ImageKind::of(self.0.data()) == ImageKind::AmdGpu
    }

    /// The functions that may be kernels, by name.
    pub(crate) fn functions(&self) -> Vec<String> {
        let functions = self.definitions().filter(|symbol| {
            let raw = symbol.elf_symbol();
            raw.st_type() == elf::STT_FUNC
                && (symbol.is_global() || raw.st_other().0 & STO_CUDA_ENTRY != 0)
        });
        let mut names: Vec<_> =
            functions.filter_map(|symbol| Some(symbol.name().ok()?.to_owned())).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The variables that outlast a launch, by name. The driver has the last word.
    pub(crate) fn variables(&self) -> Vec<GpuVariable<'data>> {
        let mut by_name = BTreeMap::new();
        for symbol in self.definitions().filter(is_variable) {
            let section = symbol.section_index().and_then(|it| self.0.section_by_index(it).ok());
            let (Ok(name), Some(section)) = (symbol.name(), section) else { continue };
            let section_name = section.name().unwrap_or_default();
            if is_kernel_descriptor(name)
                || TRANSIENT_SECTIONS.iter().any(|prefix| section_name.starts_with(prefix))
            {
                continue;
            }
            let class = VariableClass::on_gpu(name);
            // The loader fills in the pointers of such constants.
            let is_kernels_state = class == VariableClass::State
                && !section_name.starts_with(".data.rel.ro")
                && matches!(section.kind(), SectionKind::Data | SectionKind::UninitializedData);
            // Both symbol tables list an exported one.
            let place = (section.index(), symbol.address());
            let (first_place, variable) = by_name.entry(name).or_insert((
                place,
                GpuVariable {
                    name,
                    class,
                    is_exported: symbol.is_global(),
                    is_kernels_state,
                    has_namesake: false,
                },
            ));
            variable.has_namesake |= *first_place != place;
            variable.is_kernels_state |= is_kernels_state;
        }
        by_name.into_values().map(|(_, variable)| variable).collect()
    }

    pub(crate) fn defines(&self, name: &str) -> bool {
        self.definitions().any(|symbol| symbol.name() == Ok(name))
    }

    /// The name and the content of each literal.
    pub(crate) fn literals(&self) -> impl Iterator<Item = (&'data str, &'data [u8])> {
        self.definitions().filter(is_variable).filter_map(|symbol| {
            Some((symbol.name().ok().filter(|name| is_literal(name))?, self.content_of(&symbol)?))
        })
    }

    /// The size of a variable.
    pub(crate) fn size_of(&self, name: &str) -> Option<u64> {
        self.definitions()
            .find(|symbol| symbol.name() == Ok(name))
            .map(|symbol| symbol.size())
            .filter(|&size| size > 0)
    }

    /// The initial value of a variable, if the file holds it.
    pub(crate) fn value_of(&self, name: &str) -> Option<&'data [u8]> {
        self.content_of(&self.definitions().find(|symbol| symbol.name() == Ok(name))?)
    }

    fn content_of(&self, symbol: &ElfSymbol64<'data, '_, LE>) -> Option<&'data [u8]> {
        self.0
            .section_by_index(symbol.section_index()?)
            .ok()?
            .data_range(symbol.address(), symbol.size())
            .ok()?
    }

    fn definitions(&self) -> impl Iterator<Item = ElfSymbol64<'data, '_, LE>> {
        self.0
            .dynamic_symbols()
            .chain(self.0.symbols())
            .filter(|symbol| !symbol.elf_symbol().is_undefined(LE))
    }
}

pub(super) fn is_variable(symbol: &ElfSymbol64<'_, '_, LE>) -> bool {
    let kind = symbol.elf_symbol().st_type();
    (kind == elf::STT_OBJECT || kind.0 == STT_CUDA_OBJECT) && symbol.size() > 0
}
