//! The types of a kernel's parameters, as its C++ symbol spells them.

use std::sync::Arc;

use cpp_demangle::{DemangleOptions, Symbol};

use crate::model::{DataType, Parameter, Passing, ValueType};

/// `None` for a name that is not mangled, as with `extern "C"` and Triton.
pub(super) fn parameters_of(symbol: &str) -> Option<Vec<Parameter>> {
    // A C function named `f` would be taken for the type `float`.
    let symbol = Symbol::new(symbol.starts_with("_Z").then_some(symbol)?).ok()?;
    let text = symbol.demangle(&DemangleOptions::new().no_return_type()).ok()?;
    Some(split_parameters(&text)?.into_iter().map(parameter).collect())
}

/// What stands between the commas of the last pair of brackets.
fn split_parameters(function: &str) -> Option<Vec<&str>> {
    let text = function.strip_suffix(')')?;
    let (mut types, mut end, mut depth) = (Vec::new(), text.len(), 0_u32);
    for (at, letter) in text.char_indices().rev() {
        match (letter, depth) {
            (',' | '(', 0) => {
                types.extend(Some(text[at + 1..end].trim()).filter(|it| !it.is_empty()));
                end = at;
                if letter == '(' {
                    types.reverse();
                    return Some(types);
                }
            }
            (')' | '>' | ']' | '}', _) => depth += 1,
            ('(' | '<' | '[' | '{', _) => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

fn parameter(spelling: &str) -> Parameter {
    let spelling = unqualified(spelling);
    let (passing, base) = match spelling.strip_suffix(['*', '&']) {
        Some(pointee) if spelling.ends_with('*') => (Passing::Pointer, unqualified(pointee)),
        Some(pointee) => (Passing::Reference, unqualified(pointee)),
        None => (Passing::Value, spelling),
    };
    let number = number_type(base);
    Parameter {
        name: String::new(),
        passing,
        base_name: Some(number.map_or_else(|| base.to_owned(), |it| it.to_string())),
        definition: number.map(|it| Arc::new(DataType::Number(it))),
        position: None,
    }
}

fn unqualified(spelling: &str) -> &str {
    let shorter =
        [" const", " volatile", " restrict"].iter().find_map(|it| spelling.strip_suffix(it));
    shorter.map_or(spelling, unqualified)
}

fn number_type(spelling: &str) -> Option<ValueType> {
    Some(match spelling {
        "char" | "signed char" => ValueType::I8,
        "unsigned char" | "bool" => ValueType::U8,
        "short" => ValueType::I16,
        "unsigned short" => ValueType::U16,
        "int" => ValueType::I32,
        "unsigned int" => ValueType::U32,
        "long" | "long long" => ValueType::I64,
        "unsigned long" | "unsigned long long" => ValueType::U64,
        "float" => ValueType::F32,
        "double" => ValueType::F64,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn types(symbol: &str) -> Option<String> {
        Some(
            parameters_of(symbol)?
                .iter()
                .filter_map(Parameter::type_name)
                .collect::<Vec<_>>()
                .join("; "),
        )
    }

    #[test]
    fn a_symbol_gives_the_types_of_its_parameters() {
        assert_eq!(types("_Z5typedcdsPKfPyb").unwrap(), "i8; f64; i16; f32*; u64*; u8");
        assert_eq!(types("_Z7nothingv").unwrap(), "");
        assert_eq!(
            types("_Z1fIdLi4EEvPT_St5arrayIPcLm2EEPFviiE").unwrap(),
            "f64*; std::array<char*, (unsigned long)2>; void (*)(int, int)"
        );
        assert_eq!(types("_ZN12_GLOBAL__N_11kEPP4Node").unwrap(), "Node**");
        assert_eq!([types("f"), types("_Z"), types("_Z1x")], [None, None, None]);
    }
}
