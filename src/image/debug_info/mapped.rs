//! The types of the variables that `map` clauses name, which need not be any kernel's parameters.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use gimli::constants as dw;
use object::ReadRef;
use object::read::elf::ElfFile64;

use super::{Index, Sections, Types, Units, declaration_line, insert_unless_contradicted};
use crate::model::{DataType, Passing};

/// What a variable or a member is known by: its name, and the name of the file and the line that declare it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Declared {
    name: String,
    file: OsString,
    line: u32,
}

impl Declared {
    pub(crate) fn new(name: &str, path: &str, line: u32) -> Self {
        let file = Path::new(path).file_name().unwrap_or_default().to_owned();
        Self { name: name.to_owned(), file, line }
    }
}

/// It is empty if the file has no debug information that can be read.
#[derive(Default)]
pub(crate) struct MappedVariables {
    /// One of a template, which has several types, has `None`.
    variables: HashMap<Declared, Option<(Passing, Arc<DataType>)>>,
    pointees: HashMap<String, Option<Arc<DataType>>>,
}

impl MappedVariables {
    pub(crate) fn read<'a>(file: impl ReadRef<'a>, wanted: &HashSet<Declared>) -> Self {
        let read = || {
            let sections = Sections::of(&ElfFile64::parse(file).ok()?).ok()?;
            Units::new(sections.dwarf()).and_then(|it| it.mapped_variables(wanted)).ok()
        };
        read().unwrap_or_default()
    }

    /// The type that it has or leads to.
    pub(crate) fn get(&self, variable: &Declared) -> Option<&(Passing, Arc<DataType>)> {
        self.variables.get(variable)?.as_ref()
    }

    /// The type that a [`DataType::Pointer`] names.
    pub(crate) fn pointee(&self, name: &str) -> Option<&Arc<DataType>> {
        self.pointees.get(name)?.as_ref()
    }
}

impl Units<'_> {
    fn mapped_variables(&self, wanted: &HashSet<Declared>) -> gimli::Result<MappedVariables> {
        const TAGS: [gimli::DwTag; 3] =
            [dw::DW_TAG_variable, dw::DW_TAG_formal_parameter, dw::DW_TAG_member];
        let mut index = Index::default();
        (0..self.units.len()).try_for_each(|unit| self.scan(unit, &|_| false, &mut index))?;
        let mut types = Types::new(self, &index.classes);
        let lines: HashSet<_> = wanted.iter().map(|it| it.line).collect();
        let mut variables = HashMap::new();
        for unit in 0..self.units.len() {
            // The copies of a variable in the functions that the compiler has outlined have its line, and other types.
            let (mut entries, mut outlined_depth) = (self.units[unit].entries(), None);
            while let Some(entry) = entries.next_dfs()? {
                outlined_depth.take_if(|depth| entry.depth() <= *depth);
                if entry.tag() == dw::DW_TAG_subprogram && entry.has_attr(dw::DW_AT_artificial) {
                    outlined_depth.get_or_insert(entry.depth());
                }
                let is_candidate = TAGS.contains(&entry.tag()) && outlined_depth.is_none();
                let line = declaration_line(entry).filter(|it| is_candidate && lines.contains(it));
                let declared = line.and_then(|line| {
                    let name = self.text(unit, entry, dw::DW_AT_name)?;
                    Some(Declared::new(&name, &self.declared_in((unit, entry.offset()))?, line))
                });
                if let Some(declared) = declared.filter(|it| wanted.contains(it)) {
                    let split =
                        self.type_of(unit, entry).and_then(|it| types.split_indirection(it));
                    let defined =
                        split.and_then(|(passing, base)| Some((passing, types.define(base?)?)));
                    insert_unless_contradicted(&mut variables, declared, defined);
                }
            }
        }
        Ok(MappedVariables { variables, pointees: types.define_pointees() })
    }
}
