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
    // An array of pairs is an array of numbers, but one pair is no number.
    let element = if passing == Passing::Pointer { number.or(pair_type(base)) } else { number };
    Parameter {
        name: String::new(),
        passing,
        base_name: Some(number.map_or_else(|| base.to_owned(), |it| it.to_string())),
        definition: element.map(|it| Arc::new(DataType::Number(it))),
        position: None,
        fortran: None,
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
        "_Float16" | "half" | "__half" | "__half_raw" | "c10::Half" | "cutlass::half_t" => {
            ValueType::F16
        }
        "__bf16"
        | "std::bfloat16_t"
        | "__nv_bfloat16"
        | "__nv_bfloat16_raw"
        | "c10::BFloat16"
        | "cutlass::bfloat16_t" => ValueType::Bf16,
        "float" => ValueType::F32,
        "double" => ValueType::F64,
        _ => return None,
    })
}

/// The type of both numbers in one of CUDA's pairs of 16-bit floats.
fn pair_type(spelling: &str) -> Option<ValueType> {
    match spelling {
        "__half2" | "__half2_raw" => Some(ValueType::F16),
        "__nv_bfloat162" | "__nv_bfloat162_raw" => Some(ValueType::Bf16),
        _ => None,
    }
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

    #[test]
    fn each_spelling_of_a_16_bit_float_is_known() {
        for (mangled, name) in [
            ("6__half", "f16"),
            ("N3c104HalfE", "f16"),
            ("DF16_", "f16"),
            ("Dh", "f16"),
            ("13__nv_bfloat16", "bf16"),
            ("N3c108BFloat16E", "bf16"),
            ("DF16b", "bf16"),
            ("u6__bf16", "bf16"),
        ] {
            assert_eq!(types(&format!("_Z1f{mangled}")).unwrap(), name);
            assert_eq!(types(&format!("_Z1fPK{mangled}")).unwrap(), format!("{name}*"));
        }
        assert_eq!(types("_Z1fIN3c104HalfEEvPT_S2_").unwrap(), "f16*; f16");
    }

    #[test]
    fn pairs_keep_their_names_and_give_a_type_to_arrays() {
        let symbol = "_Z1fP7__half2PK14__nv_bfloat162S_";
        assert_eq!(types(symbol).unwrap(), "__half2*; __nv_bfloat162*; __half2");
        let parameters = parameters_of(symbol).unwrap();
        let elements: Vec<_> =
            parameters.iter().map(|it| it.definition.as_ref()?.value_type()).collect();
        assert_eq!(elements, [Some(ValueType::F16), Some(ValueType::Bf16), None]);
    }
}
