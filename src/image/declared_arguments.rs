//! A kernel's signature, put together from all that its image says: a GPU's table of parameters, DWARF and the mangled name.

use std::ops::Range;

use super::thread_parameter::ThreadParameter;
use super::{DebugSignatures, Demangled, GpuImage, ImageKind, SpelledType};
use crate::model::{Abi, Convention, DeclaredParameter, DeclaredType, Signature};

impl GpuImage<'_> {
    /// Where each of a kernel's parameters is, if the image tells.
    pub(crate) fn parameters_of(&self, kernel: &str) -> Option<Vec<Range<usize>>> {
        self.parameter_table(kernel)?.into_iter().map(|it| it.place).collect()
    }

    /// A kernel's signature as far as the table of a cubin or a code object tells, which is enough to check sizes.
    pub(crate) fn signature_in_table(&self, kernel: &str) -> Option<Signature> {
        let parameters = self.parameter_table(kernel)?;
        Some(Signature { parameters, is_last_optional: false, abi: abi_of(self.0.data(), kernel) })
    }

    fn parameter_table(&self, kernel: &str) -> Option<Vec<DeclaredParameter>> {
        let at = |place| DeclaredParameter { place: Some(place), ..DeclaredParameter::default() };
        match self.parameters_in_cubin(kernel) {
            Some(places) => Some(places.into_iter().map(at).collect()),
            None => self.parameters_in_code_object(kernel),
        }
    }
}

/// `None` if the image says nothing about the kernel's parameters.
pub(crate) fn signature_of(
    image: &[u8],
    kernel: &str,
    dwarf: &DebugSignatures,
) -> Option<Signature> {
    let in_symbol = parameters_in_symbol(kernel);
    let in_dwarf = dwarf.parameters_of(kernel);
    let in_table = GpuImage::parse(image).ok().and_then(|it| it.signature_in_table(kernel));
    if let Some(mut signature) = in_table {
        for description in [in_symbol, in_dwarf].into_iter().flatten() {
            // The table is what the driver goes by, so a description that contradicts it has been misread.
            if agrees_with(&signature, &description) {
                for (listed, described) in signature.parameters.iter_mut().zip(description) {
                    add_description(listed, described);
                }
            }
        }
        return Some(signature);
    }
    // A mangled name would not show the reason, such as a class without data.
    if dwarf.is_in_doubt(kernel) {
        return None;
    }
    let mut parameters = in_dwarf.or(in_symbol)?;
    let abi = abi_of(image, kernel);
    let last = match parameters.last() {
        Some(last) if abi != Abi::Words => ThreadParameter::of(last),
        _ => ThreadParameter::No,
    };
    if last == ThreadParameter::Yes {
        parameters.pop();
    }
    Some(Signature { parameters, is_last_optional: last == ThreadParameter::Maybe, abi })
}

fn abi_of(image: &[u8], kernel: &str) -> Abi {
    match (Convention::of_symbol(kernel), ImageKind::of(image)) {
        (Convention::OpenMp, _) => Abi::Words,
        (Convention::Grid, ImageKind::X86_64 | ImageKind::Aarch64) => Abi::HostCall,
        (Convention::Grid, _) => Abi::Packed,
    }
}

/// `None` for a name that is not mangled, and for a function with a variable number of arguments.
fn parameters_in_symbol(symbol: &str) -> Option<Vec<DeclaredParameter>> {
    // The demangler applies what surrounds a parameter pack, such as the `*` of `Ts *...`, to its last type only.
    let has_pack = symbol.contains('J');
    if has_pack && symbol.split("Dp").skip(1).any(|pattern| !pattern.starts_with('T')) {
        return None;
    }
    let demangled = Demangled::signature(symbol)?;
    let spellings = demangled.parameter_types().filter(|it| !it.contains(&"..."))?;
    let parameter = |spelling: &str| DeclaredParameter {
        spelling: Some(spelling.to_owned()),
        declared_type: SpelledType::parse(spelling).declared_type(),
        ..DeclaredParameter::default()
    };
    Some(spellings.into_iter().map(parameter).collect())
}

fn agrees_with(table: &Signature, described: &[DeclaredParameter]) -> bool {
    let has_listed_size = |(listed, described): (&DeclaredParameter, &DeclaredParameter)| {
        let listed_size = listed.place.as_ref().map(Range::len);
        described.declared_type.size().is_none_or(|size| listed_size == Some(size))
    };
    table.parameters.len() == described.len()
        && (table.abi == Abi::Words || table.parameters.iter().zip(described).all(has_listed_size))
}

fn add_description(listed: &mut DeclaredParameter, described: DeclaredParameter) {
    listed.name = described.name.or(listed.name.take());
    listed.spelling = described.spelling.or(listed.spelling.take());
    match (&listed.declared_type, described.declared_type) {
        (_, DeclaredType::Unknown) | (DeclaredType::Pointer(_), DeclaredType::Pointer(None)) => {}
        (_, better) => listed.declared_type = better,
    }
}
