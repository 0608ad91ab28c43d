//! What a shared object's file says about its functions and variables.

use std::collections::{HashMap, HashSet};
use std::env;
use std::ffi::CStr;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::elf::{self, ProgramHeader64};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader, Sym};
use object::{
    LittleEndian as LE, Object, ObjectSection, ObjectSymbol, RelocationTarget, SymbolKind,
};

use super::{Declarations, Symbols, Variable, VariableClass};
use crate::error::{Error, Result};
use crate::image::ImageKind;
use crate::model::{AddrRange, DeviceAddr};

/// How the C runtime's own variables start. They are of no interest by name.
const START_UP_NAMES: [&str; 2] = ["completed.", "__dso_handle"];

pub(crate) struct SharedObject<'data> {
    pub(super) file: ElfFile64<'data, LE>,
}

impl<'data> SharedObject<'data> {
    pub(crate) fn parse(image: &'data [u8]) -> Result<Self> {
        let kind = ImageKind::of(image);
        if kind != ImageKind::NATIVE {
            let native = ImageKind::NATIVE;
            return Err(Error::bad_image(format!(
                "it is {kind}, and the host runs ELF shared objects of {native}"
            )));
        }
        Self::parse_any(image)
    }

    /// A program, which need not be position-independent, or a library. Only its dependencies are of use.
    pub(super) fn parse_program(file: &'data [u8]) -> object::Result<Self> {
        ElfFile64::parse(file).map(|file| Self { file })
    }

    /// For any processor. An AMD code object has the same form.
    pub(crate) fn parse_any(image: &'data [u8]) -> Result<Self> {
        let file = ElfFile64::<LE>::parse(image)
            .map_err(|error| Error::bad_image(format!("it is truncated or malformed ({error})")))?;
        let object = Self { file };
        if object.file.elf_header().e_type(LE) != elf::ET_DYN
            || object.file.elf_dynamic_symbol_table().is_empty()
        {
            return Err(Error::bad_image(
                "it is not a shared object with section headers; build it with -shared -fPIC",
            ));
        }
        // The loader would map the missing part and die of SIGBUS.
        if object.segments(elf::PT_LOAD).any(|segment| segment.data(LE, image).is_err()) {
            return Err(Error::bad_image("it is truncated: a segment runs past its end"));
        }
        Ok(object)
    }

    /// The libraries that the image is linked against.
    pub(crate) fn dependencies(&self) -> Vec<&'data Path> {
        self.dynamic_strings(&[elf::DT_NEEDED]).into_iter().map(Path::new).collect()
    }

    /// The directories in which it asks the loader to look for them.
    pub(crate) fn run_path(&self) -> Vec<PathBuf> {
        self.dynamic_strings(&[elf::DT_RUNPATH, elf::DT_RPATH])
            .into_iter()
            .flat_map(env::split_paths)
            .collect()
    }

    pub(super) fn dynamic_strings(&self, tags: &[elf::DynamicTag]) -> Vec<&'data OsStr> {
        let Ok(table) = self.file.elf_dynamic_table() else { return Vec::new() };
        let entries = table.iter().filter(|entry| tags.contains(&entry.tag));
        entries.filter_map(|entry| table.string(entry).ok()).map(OsStr::from_bytes).collect()
    }

    /// The name and the address of each variable that `dlsym` finds in this very object.
    #[cfg(feature = "offload")]
    pub(crate) fn exported_variables(&self) -> Vec<(&'data str, u64)> {
        let symbols = self.file.dynamic_symbols().filter(|it| it.is_definition() && it.is_global());
        symbols.filter_map(|it| Some((it.name().ok()?, it.address()))).collect()
    }

    pub(crate) fn exported_symbols(&self) -> impl Iterator<Item = &'data str> {
        self.file
            .dynamic_symbols()
            .filter(|symbol| !symbol.is_undefined())
            .filter_map(|symbol| symbol.name().ok())
    }

    /// All of its addresses, before the loader adds to them.
    pub(super) fn extent_in_file(&self) -> Result<AddrRange> {
        Ok(LoadedSegments::new(self, 0)?.extent().unwrap_or_default())
    }

    /// The functions and constants whose names are unique, with their places once the image starts at `start`.
    pub(crate) fn fixtures(&self, start: DeviceAddr) -> Result<HashMap<&'data str, AddrRange>> {
        let linked_at = self.extent_in_file()?.start();
        let layout = LoadedSegments::new(self, start.get().wrapping_sub(linked_at.get()))?;
        let mut found = HashMap::new();
        for symbol in self
            .file
            .dynamic_symbols()
            .chain(self.file.symbols())
            .filter(|symbol| symbol.is_definition() && symbol.size() > 0)
        {
            if let (Ok(name), Some(range)) = (
                symbol.name(),
                layout.range(symbol.address(), symbol.size()).filter(|&it| !layout.is_writable(it)),
            ) {
                found
                    .entry(name)
                    .and_modify(|known: &mut Option<_>| {
                        *known = known.filter(|&known| known == range);
                    })
                    .or_insert(Some(range));
            }
        }
        Ok(found.into_iter().filter_map(|(name, range)| Some((name, range?))).collect())
    }

    /// The text from this distance after the loaded image's start up to the next zero, if that is constant and any text.
    pub(crate) fn text_at(&self, offset: u64) -> Option<&'data str> {
        let address = self.extent_in_file().ok()?.start().get().checked_add(offset)?;
        let mut constants =
            self.segments(elf::PT_LOAD).filter(|it| !it.p_flags(LE).contains(elf::PF_W));
        let bytes = constants.find_map(|segment| {
            let inside = usize::try_from(address.checked_sub(segment.p_vaddr(LE))?).ok()?;
            segment.data(LE, self.file.data()).ok()?.get(inside..).filter(|it| !it.is_empty())
        });
        CStr::from_bytes_until_nul(bytes?).ok()?.to_str().ok().filter(|it| !it.is_empty())
    }

    /// The symbols that other libraries have to define.
    pub(crate) fn required_symbols(&self) -> impl Iterator<Item = &'data str> {
        let required =
            self.file.dynamic_symbols().filter(|symbol| symbol.is_undefined() && !symbol.is_weak());
        required.filter_map(|symbol| symbol.name().ok()).filter(|name| !name.is_empty())
    }

    /// Those of the [required symbols](Self::required_symbols) that have no version.
    pub(crate) fn unversioned_imports(&self) -> Vec<&'data str> {
        let versions = self.file.elf_section_table().versions(LE, self.file.data()).ok().flatten();
        let has_version = |index| {
            let version =
                versions.as_ref().map(|it| it.version(it.version_index(LE, index).index()));
            matches!(version, Some(Ok(Some(_))))
        };
        let imports = self
            .file
            .dynamic_symbols()
            .filter(|it| it.is_undefined() && !it.is_weak() && !has_version(it.index()));
        imports.filter_map(|symbol| symbol.name().ok()).filter(|name| !name.is_empty()).collect()
    }

    /// The words that the loader fills with addresses in other libraries, by symbol and addend.
    pub(crate) fn imports(&self, bias: u64) -> Result<Vec<(String, AddrRange)>> {
        let (layout, symbols) =
            (LoadedSegments::new(self, bias)?, self.file.elf_dynamic_symbol_table());
        let imports = self.file.dynamic_relocations().into_iter().flatten().filter_map(
            |(address, relocation)| {
                let RelocationTarget::Symbol(index) = relocation.target() else { return None };
                let symbol = symbols.symbol(index).ok().filter(|symbol| symbol.is_undefined(LE))?;
                let name = symbols.symbol_name(LE, symbol).ok()?.escape_ascii();
                let word = layout.range(address, 8).filter(|&word| layout.is_readable(word))?;
                Some((format!("{name}{:+}", relocation.addend()), word))
            },
        );
        Ok(imports.collect())
    }

    /// What the file tells, at the addresses that it has once `bias` is added.
    pub(crate) fn symbols(&self, bias: u64) -> Result<Symbols> {
        const MAX_PADDING: u64 = 63;
        let layout = LoadedSegments::new(self, bias)?;
        let functions = self
            .file
            .dynamic_symbols()
            .filter(|symbol| !symbol.is_undefined() && symbol.kind() == SymbolKind::Text);
        let mut kernels: Vec<String> =
            functions.filter_map(|symbol| Some(symbol.name().ok()?.to_owned())).collect();
        kernels.sort();
        let variables = self.variables(&layout);
        let mut caveats = Vec::new();
        if self.has_thread_locals() && !self.has_only_rust_std_thread_locals() {
            caveats.push(
                "The image has thread-local variables, which are neither restored nor verified."
                    .to_owned(),
            );
        }
        let unnamed_data = self.unnamed_data(&layout, &variables);
        // In a stripped image, any of it may be a static variable.
        let has_statics =
            self.file.symbols().any(|it| it.is_local() && it.kind() == SymbolKind::Data);
        let padding = unnamed_data
            .iter()
            .copied()
            .filter(|it| has_statics && it.len() <= MAX_PADDING)
            .collect();
        Ok(Symbols {
            kernels,
            unnamed_data,
            padding,
            variables,
            rest_of_last_page: layout.rest_of_last_page(),
            extent: layout.extent(),
            external_pointers: Vec::new(),
            internal_pointers: Vec::new(),
            unreachable: Vec::new(),
            caveats,
        })
    }

    /// The source file of each static variable, by the name that [`symbols`](Self::symbols) gives it. Link-time
    /// optimisation leaves that in the debug information only.
    pub(crate) fn files_of_variables(&self) -> HashMap<String, String> {
        let (mut by_address, mut file) = (HashMap::new(), None);
        // A file's local symbols follow its own.
        for symbol in self.file.symbols().filter(ObjectSymbol::is_local) {
            if symbol.kind() == SymbolKind::File {
                file = symbol.name().ok().filter(|name| !["", "ld-temp.o"].contains(name));
            } else if symbol.kind() == SymbolKind::Data {
                by_address.extend(file.map(|file| (symbol.address(), file)));
            }
        }
        let declarations = Declarations::read(self.file.data(), &|_| false);
        let variables =
            LoadedSegments::new(self, 0).map(|it| self.variables(&it)).unwrap_or_default();
        let with_file = |Variable { name, range, .. }| {
            let address = range.start().get();
            Some((
                name,
                by_address
                    .get(&address)
                    .copied()
                    .or_else(|| declarations.unit_of_variable(address))?
                    .to_owned(),
            ))
        };
        variables.into_iter().filter_map(with_file).collect()
    }

    /// Nothing shows that a symbol table is complete, so all of the data sections counts as state.
    fn unnamed_data(&self, layout: &LoadedSegments, variables: &[Variable]) -> Vec<AddrRange> {
        let is_data = |name: &str| [".data", ".bss", ".ldata", ".lbss"].contains(&name);
        let sections = self.file.sections().filter(|section| section.name().is_ok_and(is_data));
        let sections =
            sections.filter_map(|section| layout.range(section.address(), section.size()));
        let holes = variables
            .iter()
            .map(|variable| variable.range)
            .chain(self.dso_handle().and_then(|address| layout.range(address, 8)));
        sections
            .filter(|&range| layout.is_writable(range))
            .flat_map(|range| range.without(holes.clone()))
            .collect()
    }

    /// The C runtime's `__dso_handle`, which opens `.data` and points to itself.
    fn dso_handle(&self) -> Option<u64> {
        let data = self.file.section_by_name(".data")?;
        let start = data.address();
        let is_relocated_so = self
            .file
            .dynamic_relocations()?
            .any(|(at, relocation)| at == start && relocation.addend().cast_unsigned() == start);
        (is_relocated_so || data.data().ok()?.starts_with(&start.to_le_bytes())).then_some(start)
    }

    /// The exported variables, then the static ones. A name that repeats gets `#2`, `#3` and so on.
    fn variables(&self, layout: &LoadedSegments) -> Vec<Variable> {
        let mut variables = Vec::new();
        let mut seen = HashSet::new();
        let mut uses = HashMap::new();
        for symbol in self.file.dynamic_symbols().chain(self.file.symbols()) {
            let Ok(name) = symbol.name() else { continue };
            let is_variable = symbol.elf_symbol().st_type() == elf::STT_OBJECT
                && symbol.section_index().is_some()
                && symbol.size() > 0;
            if !is_variable
                || START_UP_NAMES.iter().any(|prefix| name.starts_with(prefix))
                || !seen.insert((name, symbol.address()))
            {
                continue;
            }
            let Some(range) = layout.range(symbol.address(), symbol.size()) else { continue };
            let Some(class) = layout.classify(name, range) else { continue };
            let name = match uses.entry(name).and_modify(|uses| *uses += 1).or_insert(1) {
                1 => name.to_owned(),
                nth => format!("{name}#{nth}"),
            };
            variables.push(Variable { name, range, class });
        }
        variables
    }

    pub(crate) fn has_thread_locals(&self) -> bool {
        self.segments(elf::PT_TLS).next().is_some()
    }

    fn segments(&self, kind: elf::ProgramType) -> impl Iterator<Item = &'data ProgramHeader64<LE>> {
        self.file.elf_program_headers().iter().filter(move |segment| segment.p_type(LE) == kind)
    }
}

/// What may be done with each part of a loaded image. Symbols are checked against it, so that a
/// wrong one cannot lead safe code to memory that it must not touch.
struct LoadedSegments {
    bias: u64,
    readable: Vec<AddrRange>,
    writable: Vec<AddrRange>,
}

impl LoadedSegments {
    fn new(object: &SharedObject<'_>, bias: u64) -> Result<Self> {
        let mut layout = Self { bias, readable: Vec::new(), writable: Vec::new() };
        let range_of = |segment: &ProgramHeader64<LE>| {
            place(bias, segment.p_vaddr(LE), segment.p_memsz(LE))
                .ok_or_else(|| Error::bad_image("a segment runs past the end of the address space"))
        };
        let sealed =
            object.segments(elf::PT_GNU_RELRO).map(range_of).collect::<Result<Vec<_>>>()?;
        for segment in object.segments(elf::PT_LOAD) {
            let range = range_of(segment)?;
            let is_writable = segment.p_flags(LE).contains(elf::PF_W);
            // No page can be written and not read, whatever its flags say.
            if is_writable || segment.p_flags(LE).contains(elf::PF_R) {
                layout.readable.push(range);
            }
            if is_writable {
                layout.writable.extend(range.without(sealed.iter().copied()));
            }
        }
        Ok(layout)
    }

    fn range(&self, address: u64, size: u64) -> Option<AddrRange> {
        place(self.bias, address, size)
    }

    fn extent(&self) -> Option<AddrRange> {
        let start = self.readable.iter().map(|range| range.start()).min()?;
        let end = self.readable.iter().map(|range| range.end()).max()?;
        AddrRange::new(start, end.get() - start.get())
    }

    /// No system has smaller pages than this takes them to be.
    fn rest_of_last_page(&self) -> Option<AddrRange> {
        const PAGE: u64 = 4096;
        let end = self.extent()?.end();
        let is_data = self.writable.iter().any(|it| it.end() == end);
        AddrRange::new(end, end.get().wrapping_neg() % PAGE).filter(|it| is_data && !it.is_empty())
    }

    fn is_writable(&self, range: AddrRange) -> bool {
        self.writable.iter().any(|segment| segment.encloses(range))
    }

    fn is_readable(&self, range: AddrRange) -> bool {
        self.readable.iter().any(|segment| segment.encloses(range))
    }

    /// Returns `None` for a variable that is not in the loaded image.
    fn classify(&self, name: &str, range: AddrRange) -> Option<VariableClass> {
        if !self.is_writable(range) {
            return self.is_readable(range).then_some(VariableClass::ReadOnly);
        }
        Some(VariableClass::of_writable(name))
    }
}

/// Where `size` bytes at the file's `address` are. The loader's own addition wraps, too.
fn place(bias: u64, address: u64, size: u64) -> Option<AddrRange> {
    AddrRange::new(DeviceAddr::new(bias.wrapping_add(address)), size)
}
