//! What the source says about a kernel's parameter.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{DataType, FortranParameter, Value, ValueType};

/// The name and the type of a kernel's parameter, from debug information.
///
/// The parameters of an OpenMP kernel are the variables that its region uses. The compiler adds `vla` for
/// each size of a variable-length array, and `.capture_expr.` for the value of a clause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    pub(crate) name: String,
    pub(crate) passing: Passing,
    /// The name of the type that is passed, or that the pointer or the reference leads to.
    #[serde(rename = "type")]
    pub(crate) base_name: Option<String>,
    /// That type, if it is defined.
    pub(crate) definition: Option<Arc<DataType>>,
    /// The line and the column of a clause's expression, or of the declaration of a Fortran array.
    pub(crate) position: Option<(u32, u32)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) fortran: Option<FortranParameter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Passing {
    Value,
    /// The address of any number of elements.
    Pointer,
    /// The address of just one.
    Reference,
}

impl Parameter {
    /// What clang calls the size of a variable-length array.
    pub(crate) const ARRAY_SIZE: &str = "vla";
    /// What it calls the value of a clause.
    pub(crate) const CLAUSE: &str = ".capture_expr.";

    /// The name. It comes from a file: do not trust it as a path or as markup.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type, if it is known, with numbers by their Rust names: `i32`, `f64*` or `mesh&`.
    pub fn type_name(&self) -> Option<String> {
        let suffix = match self.passing {
            Passing::Value => "",
            Passing::Pointer => "*",
            Passing::Reference => "&",
        };
        self.base_name.as_ref().map(|name| format!("{name}{suffix}"))
    }

    /// The number that the kernel reads from `arg`, or `arg` itself if this is no number.
    pub fn view(&self, arg: Value) -> Value {
        match (self.passing, self.definition.as_deref()) {
            (Passing::Value, Some(&DataType::Number(number)))
                if arg.value_type() == ValueType::Raw =>
            {
                Value::from_bits(number, arg.to_bits())
            }
            _ => arg,
        }
    }
}
