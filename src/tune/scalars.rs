//! The arguments that are the same number in all launches, for a build to specialise its kernel on.

use serde_json::json;

use super::subject::Subject;
use crate::error::{Error, Result};
use crate::model::{DeviceAddr, Parameter, Passing, Value, ValueType};
use crate::recording::Launch;
use crate::shared::openmp_abi::version;

pub(super) struct Scalars {
    constants: Vec<Scalar>,
    /// Those that differ among the launches, with their first values.
    varying: Vec<Scalar>,
}

pub(super) struct Scalar {
    index: usize,
    name: Option<String>,
    value: Value,
}

impl Scalar {
    /// Its name, or else `arg:N`, and its value.
    pub(super) fn assignment(&self) -> (String, String) {
        let name = self.name.clone().unwrap_or_else(|| format!("arg:{}", self.index));
        (name, self.value.to_string())
    }

    fn goes_by(&self, name_or_index: &str) -> bool {
        self.name.as_deref() == Some(name_or_index) || name_or_index.parse() == Ok(self.index)
    }
}

impl Scalars {
    pub(super) fn of(subject: &Subject) -> Result<Self> {
        let parameters = subject.first().parameters()?.unwrap_or_default();
        let mut scalars = Self { constants: Vec::new(), varying: Vec::new() };
        for index in 0..subject.first().current_parameters().len() {
            let parameter = parameters.get(index);
            let values = subject.launches.iter().map(|launch| number_at(launch, index, parameter));
            let Some(values) = values.collect::<Option<Vec<Value>>>() else { continue };
            let name = parameter.map(Parameter::name).filter(|name| !name.is_empty());
            let scalar = Scalar { index, name: name.map(str::to_owned), value: values[0] };
            if values.iter().all(|value| value.to_bits() == scalar.value.to_bits()) {
                scalars.constants.push(scalar);
            } else {
                scalars.varying.push(scalar);
            }
        }
        Ok(scalars)
    }

    pub(super) fn constants(&self) -> &[Scalar] {
        &self.constants
    }

    pub(super) fn find(&self, name_or_index: &str) -> Result<&Scalar> {
        let found: Vec<_> = self.constants.iter().filter(|it| it.goes_by(name_or_index)).collect();
        let is_varying = self.varying.iter().any(|it| it.goes_by(name_or_index));
        let cause = match (&found[..], is_varying) {
            ([only], false) => return Ok(only),
            ([], true) => {
                "differs among the chosen launches, so no one build can have it compiled in"
            }
            ([], false) => "is no number that the kernel takes by value",
            _ => "could be several arguments",
        };
        let usable: Vec<_> = self.constants.iter().map(placeholder).collect();
        let remedy = match (is_varying, &usable[..]) {
            (true, _) => "choose launches that have the same value".to_owned(),
            (false, []) => "no argument is the same number in all chosen launches".to_owned(),
            (false, _) => format!("use {}", usable.join(", ")),
        };
        Err(Error::invalid(format!("{{arg:{name_or_index}}} {cause}; {remedy}")))
    }

    /// The content of the file `{scalars}`.
    pub(super) fn to_json(&self, launch: &Launch) -> String {
        // libomptarget adds this argument, so a captured launch does not list it.
        let has_hidden_arg_first =
            launch.call.request().is_some_and(|request| request.version != version::HIDDEN_LAST);
        let describe = |scalar: &Scalar| {
            json!({
                "index": scalar.index,
                "parameter": scalar.index + usize::from(has_hidden_arg_first),
                "name": scalar.name,
                "type": scalar.value.value_type().to_string(),
                "value": scalar.value.to_string(),
                "bits": scalar.value.to_bits().to_string(),
            })
        };
        let scalars: Vec<_> = self.constants.iter().map(describe).collect();
        format!("{:#}\n", json!({ "kernel": launch.entry(), "scalars": scalars }))
    }
}

fn placeholder(scalar: &Scalar) -> String {
    match &scalar.name {
        Some(name) => format!("{{arg:{}}} for `{name}`", scalar.index),
        None => format!("{{arg:{}}}", scalar.index),
    }
}

/// `None` for a structure, and for what is or may be an address.
fn number_at(launch: &Launch, index: usize, parameter: Option<&Parameter>) -> Option<Value> {
    if launch.structure_arg(index).is_some()
        || parameter.is_some_and(|it| it.passing != Passing::Value)
    {
        return None;
    }
    let arg = *launch.current_parameters().values().get(index)?;
    let value = parameter.map_or(arg, |parameter| parameter.view(arg));
    let addr = DeviceAddr::new(value.to_bits());
    let is_address = match value.value_type() {
        ValueType::Ptr => true,
        ValueType::Raw => {
            launch.target_of_arg(index).is_some()
                || launch.is_recorded(addr)
                || launch.is_lost(addr)
        }
        _ => false,
    };
    (!is_address).then_some(value)
}
