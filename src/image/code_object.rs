//! Locating all that an AMD code object holds.
//!
//! Its loader keeps it in one piece, like a shared object on the host. So one address gives those of all its variables,
//! constants and functions, although the runtimes look up exported variables only.

use std::collections::HashSet;

use object::{Object, ObjectSymbol, SymbolKind};

use super::symbols::is_kernel_descriptor;
use super::{GpuImage, SharedObject, Symbols, VariableClass};
use crate::error::Result;
use crate::model::{AddrRange, DeviceAddr};

impl<'data> GpuImage<'data> {
    /// Whether it has a variable that the runtimes can look up, and so tells where it is.
    pub(crate) fn has_exported_variable(&self) -> bool {
        self.variables().iter().any(|variable| variable.is_exported)
    }

    /// All symbols, if this is a code object and its place is known. `found` has those that the runtime has looked up. If it
    /// has none, the code object is taken to be the last of `loaded` that has its size.
    pub(super) fn symbols_from_base(
        &self,
        found: &Symbols,
        loaded: &[AddrRange],
    ) -> Result<Option<Symbols>> {
        let Some(object) = self.as_code_object() else { return Ok(None) };
        let Some(base) = object.base(found, loaded)? else { return Ok(None) };
        let in_file = object.symbols(base)?;
        let exported: HashSet<&str> = object.exported_symbols().collect();
        let mut variables = in_file.variables;
        variables.retain(|variable| !is_kernel_descriptor(&variable.name));
        for variable in &mut variables {
            // The host can write to an exported constant, as it is meant to for `__constant__`.
            if variable.class != VariableClass::ReadOnly || exported.contains(&*variable.name) {
                variable.class = VariableClass::on_gpu(&variable.name);
            }
        }
        variables.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(Some(Symbols {
            kernels: self.functions(),
            variables,
            unnamed_data: in_file.unnamed_data,
            extent: in_file.extent,
            ..Symbols::default()
        }))
    }

    /// The ascending addresses of a code object's functions other than kernels, once it starts at `start`.
    pub(crate) fn device_functions(&self, start: DeviceAddr) -> Vec<DeviceAddr> {
        if !self.is_code_object() {
            return Vec::new();
        }
        let kernels: HashSet<&str> =
            self.0.symbols().filter_map(|it| it.name().ok()?.strip_suffix(".kd")).collect();
        let functions = self.0.symbols().filter(|symbol| {
            symbol.kind() == SymbolKind::Text
                && symbol.name().is_ok_and(|name| !kernels.contains(name))
        });
        let mut addrs: Vec<_> =
            functions.filter_map(|it| start.checked_add(it.address())).collect();
        addrs.sort_unstable();
        addrs
    }

    fn as_code_object(&self) -> Option<SharedObject<'data>> {
        self.is_code_object().then(|| SharedObject::parse_any(self.0.data()).ok())?
    }
}

impl SharedObject<'_> {
    /// What the loader has added to the addresses in the file.
    fn base(&self, found: &Symbols, loaded: &[AddrRange]) -> Result<Option<u64>> {
        let by_variable = found.variables.iter().find_map(|variable| {
            let symbol = self.file.dynamic_symbols().find(|it| it.name() == Ok(&variable.name))?;
            variable.range.start().get().checked_sub(symbol.address())
        });
        if by_variable.is_some() {
            return Ok(by_variable);
        }
        let linked_at = self.extent_in_file()?;
        let by_size = loaded.iter().rfind(|it| it.len() == linked_at.end().get());
        Ok(by_size.and_then(|it| it.start().get().checked_sub(linked_at.start().get())))
    }
}
