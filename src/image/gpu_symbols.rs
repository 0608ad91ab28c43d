//! Where a driver has put the symbols of a GPU image.

use std::collections::{BTreeMap, HashMap};

use object::{Object, ObjectSymbol};

use super::gpu::{GpuVariable, is_variable};
use super::loader_pointers::LoaderPointers;
use super::{GpuImage, Symbols, Variable, VariableClass};
use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr, ExternalPointer};

/// A word of a variable that the loader fills with an address.
pub(super) struct FilledWord<'data> {
    variable: &'data str,
    offset: u64,
    /// The names of what it points to.
    pub(super) targets: Vec<&'data str>,
}

impl FilledWord<'_> {
    /// What an [`ExternalPointer`] knows it by.
    pub(super) fn source(&self) -> String {
        format!("{}+{}", self.variable, self.offset)
    }
}

impl<'data> GpuImage<'data> {
    /// `locate` asks the driver for a variable, which it may not know. `loaded` has the addresses of code objects, of which this
    /// may be one.
    pub(crate) fn symbols(
        &self,
        loaded: &[AddrRange],
        locate: impl FnMut(&str) -> Result<Option<AddrRange>>,
    ) -> Result<Symbols> {
        let by_name = self.symbols_by_name(locate)?;
        let mut symbols = self.symbols_from_base(&by_name, loaded)?.unwrap_or(by_name);
        // A constant is not restored, but pointers to it have to follow it.
        let constants = symbols.variables.iter().filter(|it| it.class == VariableClass::ReadOnly);
        symbols.external_pointers = constants
            .map(|Variable { name, range, .. }| ExternalPointer {
                source: format!("&{name}"),
                addr: range.start(),
                length: Some(range.len()),
            })
            .collect();
        symbols.external_pointers.sort_by_key(|pointer| pointer.addr);
        Ok(symbols)
    }

    fn symbols_by_name(
        &self,
        mut locate: impl FnMut(&str) -> Result<Option<AddrRange>>,
    ) -> Result<Symbols> {
        let mut symbols = Symbols { kernels: self.functions(), ..Symbols::default() };
        for variable in self.variables() {
            let GpuVariable { name, class, .. } = variable;
            let found = locate(name)?;
            if variable.is_kernels_state && (found.is_none() || variable.has_namesake) {
                symbols.unreachable.push(name.to_owned());
            }
            symbols.variables.extend(found.map(|range| Variable {
                name: name.to_owned(),
                range,
                class,
            }));
        }
        Ok(symbols)
    }

    /// Adds the addresses that no driver tells, but that the loader has stored in a variable: those of
    /// the functions in a virtual table, above all. `read` gets 8 bytes inside one of the variables.
    pub(crate) fn add_loader_pointers(
        &self,
        symbols: &mut Symbols,
        mut read: impl FnMut(AddrRange) -> Result<DeviceAddr>,
    ) -> Result<()> {
        let found: HashMap<&str, &Variable> =
            symbols.variables.iter().map(|variable| (variable.name.as_str(), variable)).collect();
        for word in self.filled_words() {
            let place = found
                .get(word.variable)
                .filter(|variable| variable.class != VariableClass::ProcessLocal)
                .and_then(|variable| variable.range.slice(word.offset, 8));
            let pointers = match (
                word.targets.iter().any(|target| found.contains_key(target)),
                symbols.extent,
            ) {
                (false, _) => &mut symbols.external_pointers,
                (true, Some(_)) => &mut symbols.internal_pointers,
                (true, None) => continue,
            };
            let addr = place.map(&mut read).transpose()?.filter(|addr| addr.is_plausible());
            pointers.extend(addr.map(|addr| ExternalPointer {
                source: word.source(),
                addr,
                length: None,
            }));
        }
        symbols.external_pointers.sort_by_key(|pointer| pointer.addr);
        Ok(())
    }

    /// Whether [`add_loader_pointers`](Self::add_loader_pointers) has anything to read.
    pub(crate) fn has_loader_pointers(&self) -> bool {
        !self.filled_words().is_empty()
    }

    pub(super) fn filled_words(&self) -> Vec<FilledWord<'data>> {
        let (pointers, mut words) = (LoaderPointers::of(&self.0), BTreeMap::new());
        for symbol in self.0.dynamic_symbols().chain(self.0.symbols()).filter(is_variable) {
            let Ok(variable) = symbol.name() else { continue };
            for (offset, targets) in pointers.inside(&symbol) {
                let targets = targets.iter().map(|&(name, _)| name).collect();
                words.entry((variable, offset)).or_insert(FilledWord { variable, offset, targets });
            }
        }
        words.into_values().collect()
    }
}
