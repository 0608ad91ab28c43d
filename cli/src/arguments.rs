//! A launch's arguments as they are shown.

use std::fmt;

use offload_rr::{Launch, Parameter, Value};

use crate::print;

pub(crate) struct Argument {
    /// What the recording knows it as, and its value in that type. A structure's is its bytes in hex.
    pub(crate) kind: String,
    pub(crate) value: String,
    /// What the source knows it as, and its value in that type.
    pub(crate) declared: Option<(Parameter, Value)>,
}

/// `None` if the recording lacks their values. A damaged image has no names to give.
pub(crate) fn of(launch: &Launch) -> Option<Vec<Argument>> {
    let parameters = launch.parameters().ok().flatten().unwrap_or_default();
    let argument = |(index, &arg): (usize, &Value)| {
        let (kind, value) = match launch.structure_arg(index) {
            Some(structure) => ("structure".to_owned(), structure.to_string()),
            None => (arg.value_type().to_string(), arg.to_string()),
        };
        let parameter = parameters
            .get(index)
            .filter(|it| !it.name().is_empty() || launch.attributes().is_some());
        Argument { kind, value, declared: parameter.map(|it| (it.clone(), it.view(arg))) }
    };
    Some(launch.args()?.iter().enumerate().map(argument).collect())
}

impl fmt::Display for Argument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.declared {
            Some((parameter, value)) if parameter.name().is_empty() => {
                let value =
                    if self.kind == "structure" { self.value.clone() } else { value.to_string() };
                write!(
                    f,
                    "{} {value}",
                    print::name(parameter.type_name().as_ref().unwrap_or(&self.kind))
                )
            }
            Some((parameter, value)) => write!(
                f,
                "{} {} = {value}",
                print::name(parameter.type_name().as_ref().unwrap_or(&self.kind)),
                parameter.name()
            ),
            None => write!(f, "{} {}", self.kind, self.value),
        }
    }
}
