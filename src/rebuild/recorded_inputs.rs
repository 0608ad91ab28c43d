//! Saying which edits to a rebuilt program have no effect on a replay: all that the host computes is the recording's.

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SectionKind};

use crate::error::Result;
use crate::model::Parameter;
use crate::recording::Launch;

impl Launch {
    pub(super) fn note_recorded_inputs(&self, program: &[u8]) -> Result<Vec<String>> {
        let declaration = self.declaration()?;
        let names = declaration.parameters.iter().flatten().map(Parameter::name);
        let names: Vec<_> = names
            .filter(|name| !["", Parameter::ARRAY_SIZE, Parameter::CLAUSE].contains(name))
            .collect();
        let inputs = if names.is_empty() {
            "The arguments and all memory".to_owned()
        } else {
            format!("The inputs `{}`", names.join("`, `"))
        };
        let mut notes = vec![format!(
            "{inputs} are the recording's, whatever the rebuilt program would pass or map."
        )];
        let args = declaration.parameters.iter().flatten().zip(self.current_parameters().values());
        notes
            .extend(args.filter(|(it, _)| it.name() == Parameter::CLAUSE).map(|(clause, &arg)| {
            let place = clause
                .position
                .map(|(line, column)| format!(" that was at line {line}, column {column}"))
                .unwrap_or_default();
            format!(
                "The clause{place} keeps its recorded value, {}, whatever its expression is now.",
                clause.view(arg)
            )
        }));

        let Ok(program) = ElfFile64::<LittleEndian>::parse(program) else { return Ok(notes) };
        for region in &self.regions {
            let [allocation] = region.allocations() else { continue };
            let Some(name) = allocation.name().filter(|name| names.contains(name)) else {
                continue;
            };
            let constants = program.symbols().filter(|it| {
                it.size() == allocation.len() && it.name().is_ok_and(|it| is_symbol_of(it, name))
            });
            let values: Vec<&[u8]> = constants
                .filter_map(|symbol| {
                    let section = program
                        .section_by_index(symbol.section_index()?)
                        .ok()
                        .filter(|it| it.kind() == SectionKind::ReadOnlyData)?;
                    section.data_range(symbol.address(), symbol.size()).ok()?
                })
                .collect();
            if let [value] = values[..]
                && !region.snapshot().before().matches(0, value)?
            {
                notes.push(format!("The constant `{name}` has another value in the rebuilt program, and the kernel gets the recorded one."));
            }
        }
        Ok(notes)
    }
}

/// Whether this is the symbol of a file's or a function's static variable `name`, in C or in C++.
fn is_symbol_of(symbol: &str, name: &str) -> bool {
    symbol.rsplit('.').next() == Some(name)
        || symbol.starts_with("_Z")
            && symbol.trim_end_matches('E').ends_with(&format!("{}{name}", name.len()))
}
