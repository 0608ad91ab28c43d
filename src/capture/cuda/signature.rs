//! The types of a kernel's parameters, as its C++ symbol spells them.

use std::sync::Arc;

use crate::image::{Demangled, SpelledType};
use crate::model::{DataType, Parameter, Passing};

/// `None` for a name that is not mangled, as with `extern "C"` and Triton.
pub(super) fn parameters_of(symbol: &str) -> Option<Vec<Parameter>> {
    Some(Demangled::signature(symbol)?.parameter_types()?.into_iter().map(parameter).collect())
}

fn parameter(spelling: &str) -> Parameter {
    let spelled = SpelledType::parse(spelling);
    let number = spelled.number();
    // An array of pairs is an array of numbers, but one pair is no number.
    let element =
        if spelled.passing == Passing::Pointer { number.or(spelled.pair()) } else { number };
    Parameter {
        name: String::new(),
        passing: spelled.passing,
        base_name: Some(number.map_or_else(|| spelled.base.to_owned(), |it| it.to_string())),
        definition: element.map(|it| Arc::new(DataType::Number(it))),
        position: None,
        fortran: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ValueType;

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
