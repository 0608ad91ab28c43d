//! The symbols of a cubin or an AMD code object. Drivers look symbols up, but cannot list them.

use std::collections::BTreeSet;

use object::read::elf::{ElfFile64, ElfSymbol64, Sym};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol, SectionKind, elf};

use crate::{Error, ImageKind, Result};

/// What recent CUDA toolkits give variables in place of `STT_OBJECT`.
const STT_CUDA_OBJECT: u8 = 13;

/// How to get each vendor's image, for errors.
pub(crate) const CUBIN: &str = "a cubin (nvcc -cubin -arch=native) and not PTX or a fat binary";
pub(crate) const CODE_OBJECT: &str = "a bare code object (hipcc --genco --no-gpu-bundle-output --offload-arch=native) and not a bundle";

pub(crate) struct GpuImage<'data>(ElfFile64<'data, LE>);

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

    /// The functions that may be kernels, by name.
    pub(crate) fn functions(&self) -> Vec<String> {
        self.names(|symbol| symbol.elf_symbol().st_type() == elf::STT_FUNC && symbol.is_global())
    }

    /// The symbols that may be variables, by name. The driver has the last word.
    pub(crate) fn variables(&self) -> Vec<String> {
        let mut names = self.names(|symbol| {
            let symbol_type = symbol.elf_symbol().st_type();
            (symbol_type == elf::STT_OBJECT || symbol_type.0 == STT_CUDA_OBJECT)
                && symbol.size() > 0
        });
        // Those are AMD's kernel descriptors.
        names.retain(|name| name.rsplit_once('.').is_none_or(|(_, suffix)| suffix != "kd"));
        names
    }

    pub(crate) fn defines(&self, name: &str) -> bool {
        self.definitions().any(|symbol| symbol.name() == Ok(name))
    }

    /// Whether a kernel can change this variable, and it outlasts the launch.
    pub(crate) fn is_kernels_state(&self, name: &str) -> bool {
        let section = self
            .definitions()
            .find(|symbol| symbol.name() == Ok(name))
            .and_then(|symbol| self.0.section_by_index(symbol.section_index()?).ok());
        // CUDA puts string literals among the variables, under names like `$str`.
        !name.starts_with('$')
            && section.is_some_and(|section| {
                matches!(section.kind(), SectionKind::Data | SectionKind::UninitializedData)
                    && !section.name().is_ok_and(|name| name.starts_with(".nv.shared"))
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
        let symbol = self.definitions().find(|symbol| symbol.name() == Ok(name))?;
        self.0
            .section_by_index(symbol.section_index()?)
            .ok()?
            .data_range(symbol.address(), symbol.size())
            .ok()?
    }

    fn names(&self, is_wanted: impl Fn(&ElfSymbol64<'data, '_, LE>) -> bool) -> Vec<String> {
        let names: BTreeSet<&str> =
            self.definitions().filter(is_wanted).filter_map(|symbol| symbol.name().ok()).collect();
        names.into_iter().map(str::to_owned).collect()
    }

    fn definitions(&self) -> impl Iterator<Item = ElfSymbol64<'data, '_, LE>> {
        self.0
            .dynamic_symbols()
            .chain(self.0.symbols())
            .filter(|symbol| !symbol.elf_symbol().is_undefined(LE))
    }
}
