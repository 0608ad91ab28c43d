//! What a type's spelling tells, as a demangled name or AMD's metadata has it.

use crate::model::{DataType, DeclaredType, Passing, ValueType};

/// A parameter's type, split at its outermost `*` or `&`.
pub(crate) struct SpelledType<'a> {
    pub(crate) passing: Passing,
    /// The type that is passed, or that the pointer or the reference leads to, without qualifiers.
    pub(crate) base: &'a str,
}

impl<'a> SpelledType<'a> {
    pub(crate) fn parse(spelling: &'a str) -> Self {
        let spelling = unqualified(spelling);
        let (passing, base) = match spelling.strip_suffix(['*', '&']) {
            Some(pointee) if spelling.ends_with('*') => (Passing::Pointer, unqualified(pointee)),
            Some(pointee) => (Passing::Reference, unqualified(pointee)),
            None => (Passing::Value, spelling),
        };
        Self { passing, base }
    }

    /// The base type, if that is a number.
    pub(crate) fn number(&self) -> Option<ValueType> {
        number_type(self.base)
    }

    /// The type of both numbers, if the base type is one of CUDA's pairs of 16-bit floats.
    pub(crate) fn pair(&self) -> Option<ValueType> {
        match self.base {
            "__half2" | "__half2_raw" => Some(ValueType::F16),
            "__nv_bfloat162" | "__nv_bfloat162_raw" => Some(ValueType::Bf16),
            _ => None,
        }
    }

    /// The spelling does not tell a class from an enumeration, so neither has a known type.
    pub(super) fn declared_type(&self) -> DeclaredType {
        let number = self.number().map(DataType::Number);
        if self.passing == Passing::Value {
            return number.map_or(DeclaredType::Unknown, |it| DeclaredType::Value(it.into()));
        }
        let pointer = self.base.strip_suffix('*').map(|it| DataType::Pointer(it.to_owned()));
        DeclaredType::Pointer(number.or(pointer).or_else(|| self.vector()).map(Into::into))
    }

    /// The base type, if that is a short vector of CUDA, HIP, OpenCL or the compiler.
    fn vector(&self) -> Option<DataType> {
        let hip = || self.base.strip_prefix("HIP_vector_type<")?.split_once(", ");
        let builtin = || self.base.strip_suffix(')')?.split_once(" __vector(");
        // A longer one, such as `float16` or `int8`, may as well be a class that holds one number of so many bits.
        let numbered = || {
            let element = self.base.strip_suffix(['1', '2', '3', '4'])?;
            Some(self.base.split_at(element.len()))
        };
        let (element, count) = if let Some(number) = self.pair() {
            (number, 2)
        } else if let Some((element, count)) = hip() {
            (
                number_type(element)?,
                count.trim_matches(|it: char| !it.is_ascii_digit()).parse().ok()?,
            )
        } else {
            let (element, count) = builtin().or_else(numbered)?;
            (number_type(element)?, count.parse().ok()?)
        };
        let count = match count {
            // Some vectors of three have room for four, so only the element's size is certain.
            3 => 1,
            1 | 2 | 4 | 8 | 16 => count,
            _ => return None,
        };
        Some(DataType::Array { element: DataType::Number(element).into(), count })
    }
}

fn unqualified(mut spelling: &str) -> &str {
    const QUALIFIERS: [&str; 3] = [" const", " volatile", " restrict"];
    while let Some(shorter) = QUALIFIERS.iter().find_map(|it| spelling.strip_suffix(it)) {
        spelling = shorter;
    }
    spelling
}

fn number_type(spelling: &str) -> Option<ValueType> {
    Some(match spelling {
        "char" | "signed char" => ValueType::I8,
        "unsigned char" | "uchar" | "bool" => ValueType::U8,
        "short" => ValueType::I16,
        "unsigned short" | "ushort" => ValueType::U16,
        "int" => ValueType::I32,
        "unsigned int" | "uint" => ValueType::U32,
        "long" | "long long" | "longlong" => ValueType::I64,
        "unsigned long" | "unsigned long long" | "ulong" | "ulonglong" => ValueType::U64,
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
