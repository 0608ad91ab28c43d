//! The names and types of kernels' parameters and of variables, from DWARF.
//!
//! clang describes each OpenMP kernel twice. Only the twin whose name ends in `_debug__` has the types of the
//! source, and for a GPU only the host's program has that twin.

mod fortran;
mod lambdas;
#[cfg(feature = "capture")]
mod mapped;
mod sections;
mod signatures;
mod spelling;
mod types;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;
use std::path::Path;
use std::sync::Arc;

use gimli::{AttributeValue, EndianSlice, LittleEndian, UnitOffset, constants as dw};
use object::ReadRef;
use object::read::elf::ElfFile64;

use super::map_tables::MapTables;
use crate::model::{DataType, Dimension, Parameter, Passing};
#[cfg(feature = "capture")]
use crate::model::{FortranShape, Layout};
#[cfg(feature = "capture")]
pub(crate) use fortran::Bounds;
pub(crate) use fortran::{FortranKernel, FortranVariable, Storage};
pub(crate) use lambdas::{LAMBDA, SourceLine};
#[cfg(feature = "capture")]
pub(crate) use mapped::{Declared, MappedVariables};
pub(super) use sections::Sections;
pub(crate) use signatures::DebugSignatures;
use types::Types;

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = gimli::DebuggingInformationEntry<Slice<'a>>;

const KERNEL_PREFIX: &str = "__omp_offloading_";
const TWIN_SUFFIX: &str = "_debug__";

/// What flang adds to a kernel's symbol for the functions that it outlines from it.
const OUTLINED_MARK: &str = "..omp_par";
const HIDDEN_PARAMETER: &str = "dyn_ptr";

/// Why a file's debug information, or some of it, cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unreadable {
    Split,
    TooLarge,
    Damaged,
}

/// What one file's debug information declares. It is empty if there is none that can be read.
#[derive(Debug, Default)]
pub(crate) struct Declarations {
    kernels: HashMap<String, KernelDeclaration>,
    /// By the symbols of their function and their own. A name that has several types has `None`.
    variables: HashMap<(String, String), Option<Arc<DataType>>>,
    /// The types that pointers lead to, by name. A name that several types share has `None`.
    pointees: HashMap<String, Option<Arc<DataType>>>,
    /// The source file of each variable that has an address.
    variable_files: HashMap<u64, String>,
    /// The names of the classes that others derive from.
    bases: HashSet<String>,
    /// Fortran's arrays, each with the path of its file, by the line that declares them.
    arrays: HashMap<u32, Vec<(String, FortranVariable)>>,
    /// The dimensions of Fortran's globals, by their symbols.
    dimensions: HashMap<String, Vec<Dimension>>,
    /// Those of the components of its derived types.
    components: BTreeMap<String, Vec<Dimension>>,
    /// Fortran's dummy arguments, by their procedure's symbol and their name, and its globals, with an empty symbol.
    inputs: HashSet<(String, String)>,
    has_fortran: bool,
    unreadable: Option<Unreadable>,
}

#[derive(Debug, Default)]
struct KernelDeclaration {
    file: Option<String>,
    lambda: Option<SourceLine>,
    /// Each with its line. flang leaves some out, so a Fortran kernel has `None`.
    parameters: Option<Vec<(Parameter, u32)>>,
    fortran: Option<FortranKernel>,
}

impl Declarations {
    /// Reads the kernels and the globals whose symbols `is_wanted` accepts.
    pub(crate) fn read<'a>(file: impl ReadRef<'a>, is_wanted: &dyn Fn(&str) -> bool) -> Self {
        let Ok(elf) = ElfFile64::parse(file) else { return Self::default() };
        let read = |sections: Sections<'_>| {
            let units = Units::new(sections.dwarf());
            units.and_then(|units| units.declarations(is_wanted)).map_err(|_| Unreadable::Damaged)
        };
        let mut found = match Sections::of(&elf).and_then(read) {
            Ok(found) => found,
            Err(cause) => return Self { unreadable: Some(cause), ..Self::default() },
        };
        // The optimiser may have left out the host's copy of a kernel, so any kernel of a Fortran program may need its tables.
        if found.has_fortran
            && let Some(tables) = MapTables::of(&elf)
        {
            for kernel in tables.kernels().filter(|kernel| is_wanted(kernel)) {
                let declaration = found.kernels.entry(kernel.to_owned()).or_default();
                if declaration.parameters.is_none() {
                    declaration.fortran.get_or_insert_default().map_tables = tables.near(kernel);
                }
            }
        }
        found
    }

    /// Those of a program, completed by those of its device image. The optimiser may leave out the host's copy of a kernel.
    pub(crate) fn or(mut self, of_image: Self) -> Self {
        self.unreadable = self.unreadable.or(of_image.unreadable);
        if self.kernels.is_empty() {
            return Self { unreadable: self.unreadable, ..of_image };
        }
        for (symbol, kernel) in of_image.kernels {
            let known = self.kernels.entry(symbol).or_default();
            known.file = known.file.take().or(kernel.file);
            known.lambda = known.lambda.take().or(kernel.lambda);
            known.parameters = known.parameters.take().or(kernel.parameters);
            if let Some(fortran) = kernel.fortran {
                known.fortran.get_or_insert_default().merge(fortran);
            }
        }
        for (line, arrays) in of_image.arrays {
            for (file, array) in arrays {
                self.add_array(file, line, array);
            }
        }
        self.dimensions.extend(of_image.dimensions);
        self.components.extend(of_image.components);
        for (name, pointee) in of_image.pointees {
            self.pointees.entry(name).or_insert(pointee);
        }
        self
    }

    /// The path of the kernel's source file.
    pub(crate) fn file_of(&self, kernel: &str) -> Option<&str> {
        self.kernels.get(kernel)?.file.as_deref()
    }

    /// Where the outermost lambda among the kernel's parameters is written.
    pub(crate) fn lambda_of(&self, kernel: &str) -> Option<&SourceLine> {
        self.kernels.get(kernel)?.lambda.as_ref()
    }

    /// The kernel's parameters without the hidden one, each with the line that it is declared in.
    pub(crate) fn parameters_of(&self, kernel: &str) -> Option<&[(Parameter, u32)]> {
        self.kernels.get(kernel)?.parameters.as_deref()
    }

    /// What the build tells about the kernel, if that is Fortran's.
    pub(crate) fn fortran_kernel(&self, kernel: &str) -> Option<&FortranKernel> {
        self.kernels.get(kernel)?.fortran.as_ref().filter(|it| !it.variables.is_empty())
    }

    /// Why the build does not describe the kernel's parameters, with the remedy. `None` if it does.
    pub(crate) fn why_undeclared(&self, kernel: &str) -> Option<&'static str> {
        if self.parameters_of(kernel).is_some() || self.fortran_kernel(kernel).is_some() {
            return None;
        }
        Some(match self.unreadable {
            None => "has no debug information on the kernel's variables; build it with -g",
            Some(Unreadable::Split) => {
                "has its debug information in other files, which are not read; build it without -gsplit-dwarf"
            }
            Some(Unreadable::TooLarge) => {
                "has more compressed debug information than is read; build it without -gz"
            }
            Some(Unreadable::Damaged) => {
                "has debug information that is damaged, or in an unknown form; build it again, with plain -g"
            }
        })
    }

    /// The Fortran arrays that are declared in this line.
    pub(crate) fn arrays_in_line(
        &self,
        file: &str,
        line: u32,
    ) -> impl Iterator<Item = &FortranVariable> {
        let is_in_file =
            move |path: &str| Path::new(path).file_name() == Path::new(file).file_name();
        let arrays = self.arrays.get(&line).into_iter().flatten();
        arrays.filter(move |(path, _)| is_in_file(path)).map(|(_, array)| array)
    }

    /// Whether `name` is a dummy argument of this Fortran procedure, or a global.
    pub(crate) fn is_input(&self, procedure: &str, name: &str) -> bool {
        [procedure, ""]
            .iter()
            .any(|&scope| self.inputs.contains(&(scope.to_owned(), name.to_owned())))
    }

    /// The layout of the global with this symbol, if its type has `len` bytes.
    #[cfg(feature = "capture")]
    pub(crate) fn layout_of_global(&self, symbol: &str, len: u64) -> Option<Layout> {
        let layout = Layout::of_variable(self.variable("", symbol).filter(|it| it.size() == len)?);
        Some(match self.dimensions.get(symbol) {
            Some(dimensions) => self.in_fortran(layout, dimensions.clone()),
            None => layout,
        })
    }

    /// `layout` as that of a Fortran variable with these `dimensions`.
    #[cfg(feature = "capture")]
    pub(crate) fn in_fortran(&self, layout: Layout, dimensions: Vec<Dimension>) -> Layout {
        let mut components = self.components.clone();
        components.retain(|key, _| {
            let derived_type = key.split('%').next();
            layout.element.contains(&|part| matches!(part, DataType::Structure { name, .. } if Some(&**name) == derived_type))
        });
        Layout {
            fortran: Some(FortranShape { dimensions, components, is_kind_known: false }.into()),
            ..layout
        }
    }

    /// The type of a global if `function` is empty, and else of a variable of that Fortran procedure.
    pub(crate) fn variable(&self, function: &str, name: &str) -> Option<&Arc<DataType>> {
        self.variables.get(&(function.to_owned(), name.to_owned()))?.as_ref()
    }

    /// The type that a [`DataType::Pointer`] names.
    pub(crate) fn pointee(&self, name: &str) -> Option<&Arc<DataType>> {
        self.pointees.get(name)?.as_ref()
    }

    /// Whether another class derives from the one of this name.
    #[cfg(feature = "capture")]
    pub(crate) fn is_base(&self, class: &str) -> bool {
        self.bases.contains(class)
    }

    /// The source file whose translation unit defines the variable at this address of the file.
    pub(crate) fn unit_of_variable(&self, address: u64) -> Option<&str> {
        self.variable_files.get(&address).map(String::as_str)
    }

    /// Each function that an array is passed on to describes it again.
    fn add_array(&mut self, file: String, line: u32, array: FortranVariable) {
        if self.arrays_in_line(&file, line).all(|known| known.name != array.name) {
            self.arrays.entry(line).or_default().push((file, array));
        }
    }
}

/// Keeps `value` for `key`, unless that has another.
fn insert_unless_contradicted<K: Eq + Hash, V: PartialEq>(
    map: &mut HashMap<K, Option<V>>,
    key: K,
    value: Option<V>,
) {
    let known = map.remove(&key);
    map.insert(key, value.filter(|value| known.is_none_or(|known| known.as_ref() == Some(value))));
}

/// Where an entry is: the index of its unit, and its offset there.
type Place = (usize, UnitOffset);

struct Units<'a> {
    dwarf: gimli::Dwarf<Slice<'a>>,
    units: Vec<gimli::Unit<Slice<'a>>>,
}

/// The entries of interest, from one pass over all.
#[derive(Default)]
struct Index {
    /// With their symbols, and whether they are the twins that have the source's types.
    kernels: Vec<(String, bool, Place)>,
    /// The functions that flang has outlined from kernels, each with the symbol of its kernel.
    outlined: Vec<(String, Place)>,
    variables: Vec<((String, String), Place)>,
    inputs: HashSet<(String, String)>,
    variable_files: HashMap<u64, String>,
    bases: Vec<Place>,
    /// The size and the place of each class. A unit that only declares one has to look here.
    classes: HashMap<String, Option<(u64, Place)>>,
}

impl<'a> Units<'a> {
    fn new(dwarf: gimli::Dwarf<Slice<'a>>) -> gimli::Result<Self> {
        let (mut units, mut headers) = (Vec::new(), dwarf.units());
        while let Some(header) = headers.next()? {
            units.push(dwarf.unit(header)?);
        }
        Ok(Self { dwarf, units })
    }

    fn declarations(&self, is_wanted: &dyn Fn(&str) -> bool) -> gimli::Result<Declarations> {
        let mut index = Index::default();
        (0..self.units.len()).try_for_each(|unit| self.scan(unit, is_wanted, &mut index))?;
        let mut types = Types::new(self, &index.classes);
        let is_split = self.units.iter().any(|unit| unit.dwo_id.is_some());
        let mut found = Declarations {
            variable_files: index.variable_files,
            inputs: index.inputs,
            has_fortran: (0..self.units.len()).any(|unit| self.is_fortran(unit)),
            unreadable: is_split.then_some(Unreadable::Split),
            ..Declarations::default()
        };
        for (symbol, is_twin, place) in index.kernels {
            let kernel = found.kernels.entry(symbol).or_default();
            kernel.file = kernel.file.take().or_else(|| self.declared_in(place));
            if is_twin && kernel.parameters.is_none() {
                kernel.parameters = self.parameters(place, &mut types);
                kernel.lambda = self.lambda_of(place);
            }
            if self.is_fortran(place.0) {
                self.read_fortran_kernel(place, &mut types, kernel.fortran.get_or_insert_default());
            }
        }
        for (symbol, place) in index.outlined {
            let kernel = found.kernels.entry(symbol).or_default();
            self.read_outlined_function(place, &mut types, kernel.fortran.get_or_insert_default());
        }
        for (key, (unit, offset)) in index.variables {
            let data_type = self
                .entry((unit, offset))
                .and_then(|entry| types.define(self.type_of(unit, &entry)?));
            if self.is_fortran(unit) {
                self.add_fortran_variable(&key, (unit, offset), &mut types, &mut found);
            }
            insert_unless_contradicted(&mut found.variables, key, data_type);
        }
        found.bases = index.bases.into_iter().map(|base| types.name(Some(base))).collect();
        found.pointees = types.define_pointees();
        found.components = types.components;
        Ok(found)
    }

    /// Keeps the bounds of the variable at `place`, and the line that declares it.
    fn add_fortran_variable(
        &self,
        (function, name): &(String, String),
        place: Place,
        types: &mut Types<'_, 'a>,
        found: &mut Declarations,
    ) {
        let Some(entry) = self.entry(place) else { return };
        let Some(variable) = self.fortran_variable(place.0, &entry, types) else { return };
        if function.is_empty() {
            found.dimensions.insert(name.clone(), variable.dimensions.clone());
        }
        if variable.storage != Storage::Scalar
            && let Some(line) = declaration_line(&entry)
            && let Some(file) = self.declared_in(place)
        {
            found.add_array(file, line, variable);
        }
    }

    fn scan(
        &self,
        unit: usize,
        is_wanted: &dyn Fn(&str) -> bool,
        index: &mut Index,
    ) -> gimli::Result<()> {
        // The enclosing functions, each with its depth.
        let (mut functions, is_fortran) = (Vec::<(isize, String)>::new(), self.is_fortran(unit));
        let mut entries = self.units[unit].entries();
        while let Some(entry) = entries.next_dfs()? {
            functions.truncate(functions.partition_point(|(depth, _)| *depth < entry.depth()));
            let (place, function) =
                ((unit, entry.offset()), functions.last().map(|(_, symbol)| symbol));
            let name = || self.text(unit, entry, dw::DW_AT_name);
            let linked_name = || self.text(unit, entry, dw::DW_AT_linkage_name);
            match entry.tag() {
                dw::DW_TAG_subprogram => {
                    let symbol = linked_name().or_else(name).unwrap_or_default();
                    let kernel = symbol.strip_suffix(TWIN_SUFFIX).unwrap_or(&symbol);
                    if let Some((kernel, _)) = symbol.split_once(OUTLINED_MARK) {
                        if is_wanted(kernel) {
                            index.outlined.push((kernel.to_owned(), place));
                        }
                    } else if kernel.starts_with(KERNEL_PREFIX) && is_wanted(kernel) {
                        index.kernels.push((kernel.to_owned(), kernel != symbol, place));
                    }
                    functions.push((entry.depth(), symbol));
                }
                dw::DW_TAG_variable | dw::DW_TAG_formal_parameter => {
                    if let Some(name) = is_fortran.then(name).flatten() {
                        let key = (function.cloned().unwrap_or_default(), name);
                        if function.is_none() || entry.tag() == dw::DW_TAG_formal_parameter {
                            index.inputs.insert(key.clone());
                        }
                        index.variables.push((key, place));
                    }
                    let Some(address) = self.address_of(unit, entry) else { continue };
                    index.variable_files.extend(
                        self.units[unit]
                            .name
                            .map(|it| (address, it.to_string_lossy().into_owned())),
                    );
                    // clang gives a C function's static variable the symbol `function.variable`.
                    let symbol = linked_name().or_else(|| {
                        Some(
                            function
                                .into_iter()
                                .cloned()
                                .chain([name()?])
                                .collect::<Vec<_>>()
                                .join("."),
                        )
                    });
                    index.variables.extend(
                        symbol
                            .filter(|it| is_wanted(it))
                            .map(|symbol| ((String::new(), symbol), place)),
                    );
                }
                dw::DW_TAG_inheritance => index.bases.extend(self.type_of(unit, entry)),
                dw::DW_TAG_structure_type | dw::DW_TAG_class_type => {
                    let Some((size, name)) = number(entry, dw::DW_AT_byte_size).zip(name()) else {
                        continue;
                    };
                    index
                        .classes
                        .entry(name)
                        .or_insert(Some((size, place)))
                        .take_if(|(known, _)| *known != size);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn parameters(
        &self,
        kernel: Place,
        types: &mut Types<'_, 'a>,
    ) -> Option<Vec<(Parameter, u32)>> {
        let mut parameters = Vec::<(Parameter, u32)>::new();
        for entry in
            self.children(kernel)?.iter().filter(|it| it.tag() == dw::DW_TAG_formal_parameter)
        {
            let name = self.text(kernel.0, entry, dw::DW_AT_name)?;
            if name == HIDDEN_PARAMETER && entry.has_attr(dw::DW_AT_artificial) {
                continue;
            }
            let (mut passing, base) = types.split_indirection(self.type_of(kernel.0, entry)?)?;
            // A variable-length array shows as a reference to its first element, after its sizes.
            if passing == Passing::Reference
                && parameters.last().is_some_and(|(it, _)| it.name == Parameter::ARRAY_SIZE)
            {
                passing = Passing::Pointer;
            }
            let (base_name, definition) =
                (Some(types.name(base)), base.and_then(|base| types.define(base)));
            parameters.push((
                Parameter { name, passing, base_name, definition, position: None, fortran: None },
                declaration_line(entry).unwrap_or(0),
            ));
        }
        Some(parameters)
    }

    fn is_fortran(&self, unit: usize) -> bool {
        self.language(unit).is_some_and(|language| language.contains("Fortran"))
    }

    /// DWARF's name for a unit's language, such as `DW_LANG_C11`.
    fn language(&self, unit: usize) -> Option<&'static str> {
        let root = self.entry((unit, self.units[unit].header.root_offset()))?;
        let AttributeValue::Language(language) = root.attr_value(dw::DW_AT_language)? else {
            return None;
        };
        language.static_string()
    }

    fn entry(&self, (unit, offset): Place) -> Option<Entry<'a>> {
        self.units[unit].entry(offset).ok()
    }

    fn children(&self, (unit, offset): Place) -> Option<Vec<Entry<'a>>> {
        let mut tree = self.units[unit].entries_tree(Some(offset)).ok()?;
        let (mut children, mut found) = (tree.root().ok()?.children(), Vec::new());
        while let Some(child) = children.next().ok()? {
            found.push(child.entry().clone());
        }
        Some(found)
    }

    /// `None` stands for `void`.
    fn type_of(&self, unit: usize, entry: &Entry<'a>) -> Option<Place> {
        match entry.attr_value(dw::DW_AT_type)? {
            AttributeValue::UnitRef(offset) => Some((unit, offset)),
            AttributeValue::DebugInfoRef(offset) => self
                .units
                .iter()
                .enumerate()
                .find_map(|(index, unit)| Some((index, offset.to_unit_offset(&unit.header)?))),
            _ => None,
        }
    }

    fn text(&self, unit: usize, entry: &Entry<'a>, attribute: gimli::DwAt) -> Option<String> {
        self.string(unit, entry.attr_value(attribute)?)
    }

    fn string(&self, unit: usize, value: AttributeValue<Slice<'a>>) -> Option<String> {
        Some(self.dwarf.attr_string(&self.units[unit], value).ok()?.to_string_lossy().into_owned())
    }

    fn address_of(&self, unit: usize, variable: &Entry<'a>) -> Option<u64> {
        let (location, unit) =
            (variable.attr_value(dw::DW_AT_location)?.exprloc_value()?, &self.units[unit]);
        match location.operations(unit.encoding()).next().ok()?? {
            gimli::Operation::Address { address } => Some(address),
            gimli::Operation::AddressIndex { index } => self.dwarf.address(unit, index).ok(),
            _ => None,
        }
    }

    /// The file that an entry is declared in, or else that of its unit.
    fn declared_in(&self, place: Place) -> Option<String> {
        let unit = &self.units[place.0];
        let of_entry = || {
            let AttributeValue::FileIndex(index) =
                self.entry(place)?.attr_value(dw::DW_AT_decl_file)?
            else {
                return None;
            };
            let header = unit.line_program.as_ref()?.header();
            let file = header.file(index)?;
            // Directory 0 is the compiler's own, which the command line left out too.
            let directory = file.directory(header).filter(|_| file.directory_index() != 0);
            let directory = directory.and_then(|it| self.string(place.0, it)).unwrap_or_default();
            Some(
                Path::new(&directory)
                    .join(self.string(place.0, file.path_name())?)
                    .display()
                    .to_string(),
            )
        };
        of_entry().or_else(|| Some(unit.name?.to_string_lossy().into_owned()))
    }
}

fn declaration_line(entry: &Entry<'_>) -> Option<u32> {
    number(entry, dw::DW_AT_decl_line)?.try_into().ok()
}

fn number(entry: &Entry<'_>, attribute: gimli::DwAt) -> Option<u64> {
    entry.attr(attribute)?.udata_value()
}
