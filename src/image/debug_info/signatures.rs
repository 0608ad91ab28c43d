//! The parameters of an image's kernels in C, C++ and Rust, for checking launches.

use std::collections::{HashMap, HashSet};

use gimli::{AttributeValue, constants as dw};
use object::read::elf::ElfFile64;

use super::{
    Entry, KERNEL_PREFIX, Place, Sections, TWIN_SUFFIX, Types, Units, insert_unless_contradicted,
    number,
};
use crate::model::{DataType, DeclaredParameter, DeclaredType, Passing};

/// What an image's DWARF declares about the parameters of its kernels. It is empty if there is none that can be read.
#[derive(Debug, Default)]
pub(crate) struct DebugSignatures {
    /// A symbol has `None` if its definitions differ, or if its parameters do not tell how it is called.
    by_symbol: HashMap<String, Option<Vec<DeclaredParameter>>>,
}

impl DebugSignatures {
    /// Reads those of all these `kernels` in one pass.
    pub(crate) fn read(image: &[u8], kernels: &[impl AsRef<str>]) -> Self {
        let read = || {
            let sections = Sections::of(&ElfFile64::parse(image).ok()?).ok()?;
            let wanted = kernels.iter().map(AsRef::as_ref).collect();
            Units::new(sections.dwarf()).and_then(|units| units.signatures(&wanted)).ok()
        };
        read().unwrap_or_default()
    }

    /// They include an OpenMP kernel's hidden parameter, and a host kernel's pointer to its thread.
    pub(in crate::image) fn parameters_of(&self, kernel: &str) -> Option<Vec<DeclaredParameter>> {
        self.by_symbol.get(kernel)?.clone()
    }

    /// Whether the kernel is described, and its parameters do not tell how it is called.
    pub(in crate::image) fn is_in_doubt(&self, kernel: &str) -> bool {
        matches!(self.by_symbol.get(kernel), Some(None))
    }
}

/// The languages whose DWARF gives parameters the types that they are passed as. Fortran's does not.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Language {
    C,
    Cpp,
    Rust,
}

/// What one pass over a unit finds.
#[derive(Default)]
struct Functions {
    places: Vec<Place>,
    /// A build for line tables only, such as with `-g1`, lists functions as if they had no parameters.
    describes_parameters: bool,
}

impl<'a> Units<'a> {
    fn signatures(&self, kernels: &HashSet<&str>) -> gimli::Result<DebugSignatures> {
        // A class that a unit only declares stays undefined, and so is not checked.
        let classes = HashMap::new();
        let mut types = Types::new(self, &classes);
        let mut found = DebugSignatures::default();
        for unit in 0..self.units.len() {
            let Some(language) = self.language_of_kernels(unit) else { continue };
            let functions = self.functions(unit)?;
            for place in functions.places {
                let Some(entry) = self.entry(place) else { continue };
                let Some(kernel) = self.kernel_defined_by(unit, &entry) else { continue };
                // The arguments of a C function without a prototype are promoted.
                let is_described = match language {
                    Language::C => entry.has_attr(dw::DW_AT_prototyped),
                    Language::Cpp | Language::Rust => functions.describes_parameters,
                };
                if is_described && kernels.contains(kernel.as_str()) {
                    let parameters = self.declared_parameters(place, &mut types);
                    insert_unless_contradicted(&mut found.by_symbol, kernel, parameters);
                }
            }
        }
        Ok(found)
    }

    fn language_of_kernels(&self, unit: usize) -> Option<Language> {
        match self.language(unit)?.strip_prefix("DW_LANG_")? {
            "C" | "C89" | "C99" | "C11" | "C17" | "C23" => Some(Language::C),
            "Rust" => Some(Language::Rust),
            other => (other == "HIP" || other.starts_with("C_plus_plus")).then_some(Language::Cpp),
        }
    }

    /// This skips all attributes, since an image in Rust has the debug information of the whole standard library.
    fn functions(&self, unit: usize) -> gimli::Result<Functions> {
        let mut functions = Functions::default();
        let mut entries = self.units[unit].entries_raw(None)?;
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            match abbreviation.tag() {
                dw::DW_TAG_subprogram => functions.places.push((unit, offset)),
                dw::DW_TAG_formal_parameter => functions.describes_parameters = true,
                _ => {}
            }
            entries.skip_attributes(abbreviation.attributes())?;
        }
        Ok(functions)
    }

    /// The symbol of the exported function or the OpenMP kernel whose parameters `function` lists.
    ///
    /// Its address would not do: a linker may fold functions of other types into one.
    fn kernel_defined_by(&self, unit: usize, function: &Entry<'a>) -> Option<String> {
        // An optimised copy may lack parameters, and its origin has them all.
        if function.has_attr(dw::DW_AT_declaration) || function.has_attr(dw::DW_AT_abstract_origin)
        {
            return None;
        }
        let declaration = match function.attr_value(dw::DW_AT_specification) {
            Some(AttributeValue::UnitRef(offset)) => self.entry((unit, offset)),
            _ => None,
        };
        let entries = || [function].into_iter().chain(&declaration);
        let symbol = [dw::DW_AT_linkage_name, dw::DW_AT_MIPS_linkage_name, dw::DW_AT_name]
            .into_iter()
            .find_map(|attribute| entries().find_map(|it| self.text(unit, it, attribute)))?;
        if symbol.starts_with(KERNEL_PREFIX) {
            return symbol.strip_suffix(TWIN_SUFFIX).map(str::to_owned);
        }
        entries().any(|it| it.has_attr(dw::DW_AT_external)).then_some(symbol)
    }

    fn declared_parameters(
        &self,
        function: Place,
        types: &mut Types<'_, 'a>,
    ) -> Option<Vec<DeclaredParameter>> {
        let unit = function.0;
        let mut parameters = Vec::new();
        for entry in self.parameter_entries(function)? {
            let place = self.type_of(unit, &entry);
            let declared_type = match place {
                Some(place) => self.declared_type(place, types)?,
                None => DeclaredType::Unknown,
            };
            parameters.push(DeclaredParameter {
                name: self.text(unit, &entry, dw::DW_AT_name).filter(|name| !name.is_empty()),
                spelling: place.map(|place| self.spelling(place)),
                declared_type,
                place: None,
            });
        }
        Some(parameters)
    }

    /// `None` if the function takes a variable number of arguments.
    fn parameter_entries(&self, function: Place) -> Option<Vec<Entry<'a>>> {
        let mut entries = Vec::new();
        for child in self.children(function)? {
            match child.tag() {
                dw::DW_TAG_formal_parameter => entries.push(child),
                dw::DW_TAG_GNU_formal_parameter_pack => {
                    entries.extend(self.children((function.0, child.offset()))?);
                }
                dw::DW_TAG_unspecified_parameters => return None,
                _ => {}
            }
        }
        Some(entries)
    }

    /// `None` for a type without data, which takes an argument under some calling conventions only.
    fn declared_type(&self, place: Place, types: &mut Types<'_, 'a>) -> Option<DeclaredType> {
        if let Some(pointee) = self.pointee_of_rust_wrapper(place, types) {
            return Some(DeclaredType::Pointer(types.define(pointee)));
        }
        let Some((passing, base)) = types.split_indirection(place) else {
            return Some(DeclaredType::Unknown);
        };
        let definition = base.and_then(|base| types.define(base));
        if passing != Passing::Value {
            return Some(DeclaredType::Pointer(definition));
        }
        let (unit, entry, _) = types.unalias(place)?;
        let size = number(&entry, dw::DW_AT_byte_size);
        if size == Some(0) {
            return None;
        }
        let is_class = matches!(entry.tag(), dw::DW_TAG_structure_type | dw::DW_TAG_class_type);
        if !is_class {
            return Some(definition.map_or(DeclaredType::Unknown, DeclaredType::Value));
        }
        let Some(size) = size else { return Some(DeclaredType::Unknown) };
        let members = self.children((unit, entry.offset()))?;
        if self.is_passed_by_address(unit, &entry, &members) {
            return Some(DeclaredType::Unknown);
        }
        let has_data = |member: &Entry<'a>| {
            matches!(
                member.tag(),
                dw::DW_TAG_member | dw::DW_TAG_inheritance | dw::DW_TAG_variant_part
            )
        };
        if !members.iter().any(has_data) {
            return None;
        }
        // A class that wraps a 16-bit float is defined as that number, and yet is not passed like it.
        let structure = definition.filter(|it| matches!(**it, DataType::Structure { .. }));
        Some(DeclaredType::Value(structure.unwrap_or_else(|| DataType::Bytes(size).into())))
    }

    /// The `T` of a `NonNull<T>`, an `Option<&T>` or an `Option<NonNull<T>>`, which are passed as pointers.
    fn pointee_of_rust_wrapper(&self, place: Place, types: &Types<'_, 'a>) -> Option<Place> {
        let Some(option) = self.rust_wrapper(place, "Option<") else {
            return self.type_argument(self.rust_wrapper(place, "NonNull<")?);
        };
        let variants = self.children(option)?;
        let inner = variants.iter().find_map(|it| self.type_argument((option.0, it.offset())))?;
        match types.split_indirection(inner)? {
            (Passing::Value, _) => self.type_argument(self.rust_wrapper(inner, "NonNull<")?),
            (_, pointee) => pointee,
        }
    }

    /// The type at `place`, if it is one of Rust's whose name has this `start`, and is as large as a pointer.
    fn rust_wrapper(&self, place: Place, start: &str) -> Option<Place> {
        let entry = self.entry(place)?;
        let is_wrapper = self.language_of_kernels(place.0) == Some(Language::Rust)
            && number(&entry, dw::DW_AT_byte_size) == Some(8)
            && self.text(place.0, &entry, dw::DW_AT_name)?.starts_with(start);
        is_wrapper.then_some(place)
    }

    /// The first of a generic type's arguments.
    fn type_argument(&self, generic: Place) -> Option<Place> {
        let children = self.children(generic)?;
        let argument = children.iter().find(|it| it.tag() == dw::DW_TAG_template_type_parameter)?;
        self.type_of(generic.0, argument)
    }

    /// Whether C++ passes the address of a copy for a class with these `members`. gcc does not say so, but lists the destructor.
    fn is_passed_by_address(&self, unit: usize, class: &Entry<'a>, members: &[Entry<'a>]) -> bool {
        let is_destructor = |member: &Entry<'a>| {
            self.text(unit, member, dw::DW_AT_name).is_some_and(|name| name.starts_with('~'))
        };
        match class.attr_value(dw::DW_AT_calling_convention) {
            Some(AttributeValue::CallingConvention(it)) => it == dw::DW_CC_pass_by_reference,
            _ => members.iter().any(is_destructor),
        }
    }
}
