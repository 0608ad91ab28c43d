//! Joining a launch's arguments with what the program's debug information declares.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use super::catalogue::Lead;
use super::naming::variable_of;
use crate::image::{Declarations, FortranKernel, FortranVariable};
use crate::model::{
    DataType, DeviceAddr, Dimension, FortranShape, Layout, Parameter, Passing, Role,
};
use crate::openmp::{MapName, TargetRegion, explicit_shape, fortran_parameters, has_plain_bounds};
use crate::recording::Declaration;
use crate::shared::protocol::{Argument, ArgumentKind, Label, Launch};

pub(in crate::capture) fn declaration(launch: &Launch, declarations: &Declarations) -> Declaration {
    let mut declaration = Declaration::of(&launch.kernel.symbol, declarations);
    let names = launch.args.iter().map(|argument| MapName::parse(&argument.name));
    if let Some(parameters) =
        declaration.parameters.as_mut().filter(|it| it.len() == launch.args.len())
    {
        for (parameter, name) in
            parameters.iter_mut().zip(names).filter(|(it, _)| it.name == Parameter::CLAUSE)
        {
            parameter.position = name.map(|it| it.position);
        }
    } else if let Some(parameters) =
        fortran_parameters(&launch.kernel.symbol, declarations).filter(|it| is_for(it, launch))
    {
        let complete = |(parameter, argument)| complete(parameter, argument, launch, declarations);
        declaration.parameters =
            Some(parameters.into_iter().zip(&launch.args).map(complete).collect());
    } else if launch.args.iter().any(|argument| !name_of(argument, launch).is_empty()) {
        declaration.parameters =
            Some(launch.args.iter().map(|it| by_map_name(it, launch, declarations)).collect());
    } else {
        declaration.parameters = None;
    }
    declaration
}

/// The launch's note on why its variables have no types, if they have none.
pub(in crate::capture) fn note(launch: &Launch, declarations: &Declarations) -> Option<String> {
    if launch.args.is_empty() {
        return None;
    }
    let cause = declarations.why_undeclared(&launch.kernel.symbol)?;
    Some(format!("{} {cause}.", Declaration::NOTE_ON_TYPES))
}

/// Whether these `parameters`, which were read from the program's file, are what it has launched with.
fn is_for(parameters: &[Parameter], launch: &Launch) -> bool {
    let agree = |(parameter, argument): (&Parameter, &Argument)| {
        (parameter.passing == Passing::Value) == (argument.origin == ArgumentKind::Literal)
    };
    parameters.len() == launch.args.len() && parameters.iter().zip(&launch.args).all(agree)
}

/// Fills in the name and the type of a Fortran parameter that the kernel's debug information leaves out.
fn complete(
    parameter: Parameter,
    argument: &Argument,
    launch: &Launch,
    declarations: &Declarations,
) -> Parameter {
    if parameter.passing == Passing::Value {
        return parameter;
    }
    let mapped = by_map_name(argument, launch, declarations);
    let name = if parameter.name.is_empty() { mapped.name.clone() } else { parameter.name };
    if parameter.definition.is_none() && name == mapped.name {
        return Parameter { position: parameter.position, fortran: parameter.fortran, ..mapped };
    }
    Parameter { name, ..parameter }
}

/// For a build whose debug information does not describe the parameter.
fn by_map_name(argument: &Argument, launch: &Launch, declarations: &Declarations) -> Parameter {
    let (name, kernel) = (name_of(argument, launch), launch.kernel.symbol.as_str());
    let scopes = [kernel, TargetRegion::of_symbol(kernel).map_or("", TargetRegion::function), ""];
    let definition =
        scopes.into_iter().find_map(|scope| declarations.variable(scope, &name)).cloned();
    let passing =
        if argument.origin == ArgumentKind::Literal { Passing::Value } else { Passing::Reference };
    Parameter {
        name,
        passing,
        base_name: definition.as_deref().map(DataType::name),
        definition,
        position: None,
        fortran: None,
    }
}

/// flang names no entry for what is on the device already, but the clause that put it there did.
fn name_of(argument: &Argument, launch: &Launch) -> String {
    let of_allocation = || {
        let allocation = launch.allocations.iter().find(|it| it.span.addr == argument.word)?;
        let (Label::Whole { name } | Label::Descriptor { name }) = &allocation.label else {
            return None;
        };
        MapName::parse(name)
    };
    MapName::parse(&argument.name)
        .or_else(of_allocation)
        .map(|it| variable_of(it.expression))
        .unwrap_or_default()
}

/// The arguments that lead to device memory.
pub(in crate::capture) fn leads(
    launch: &Launch,
    declaration: &Declaration,
    declarations: &Declarations,
) -> Vec<Lead> {
    let fortran = declarations.fortran_kernel(&launch.kernel.symbol);
    let lead = |(argument, parameter): (&Argument, &Parameter)| {
        let inside = match (argument.origin, parameter.passing) {
            (ArgumentKind::Mapped { begin }, _) => begin,
            // `is_device_ptr` and `has_device_addr` pass an address as it is.
            (
                ArgumentKind::Literal | ArgumentKind::Unmapped,
                Passing::Pointer | Passing::Reference,
            ) => argument.word,
            (_, Passing::Value) => return None,
        };
        let lead = Lead {
            name: parameter.name.clone(),
            origin: DeviceAddr::new(argument.word as u64),
            inside: DeviceAddr::new(inside as u64),
            is_stored: false,
            passing: parameter.passing,
            data_type: parameter.definition.clone(),
            dimensions: fortran.map(|kernel| {
                let array = kernel.variable(&parameter.name);
                let dimensions = array.map(|array| {
                    passed_dimensions(array, argument, launch, declaration)
                        .unwrap_or_else(|| array.dimensions.clone())
                });
                dimensions.unwrap_or_default()
            }),
        };
        Some(fortran.and_then(|kernel| to_component(&lead, kernel, declarations)).unwrap_or(lead))
    };
    launch.args.iter().zip(declaration.parameters.iter().flatten()).filter_map(lead).collect()
}

/// Those of an explicit-shape `array`, by the values that the kernel gets for its bounds.
fn passed_dimensions(
    array: &FortranVariable,
    argument: &Argument,
    launch: &Launch,
    declaration: &Declaration,
) -> Option<Vec<Dimension>> {
    let allocation = launch.allocations.iter().find(|it| it.span.addr == argument.word)?;
    let elements = (allocation.span.len as u64).checked_div(array.data_type.as_ref()?.size())?;
    // flang gives each value the position of the array whose bound it is for.
    let mut by_position = BTreeMap::<_, Vec<&Argument>>::new();
    for (parameter, bound) in declaration.parameters.iter().flatten().zip(&launch.args) {
        let may_be_its = parameter
            .fortran
            .as_ref()
            .is_some_and(|it| it.role == Role::Bound && it.declared_with.contains(&array.name));
        if let Some(name) = MapName::parse_flang(&bound.name).filter(|_| may_be_its) {
            by_position.entry((name.file, name.position)).or_default().push(bound);
        }
    }
    let (_, bounds) = by_position.into_iter().find(|&((file, position), _)| {
        fs::read(file).is_ok_and(|source| {
            has_plain_bounds(&String::from_utf8_lossy(&source), position, &array.name)
        })
    })?;
    // Integers of different kinds are passed in another order.
    if bounds.iter().any(|it| it.used_bits != bounds[0].used_bits) {
        return None;
    }
    let value = |it: &&Argument| i64::try_from(it.word & it.used_bits).ok();
    let values = bounds.iter().map(value).collect::<Option<Vec<_>>>()?;
    explicit_shape(&array.bounds, &values, elements)
}

/// A kernel that maps just one component, such as `m%fields%salt`, is passed the address of the whole variable.
fn to_component(lead: &Lead, kernel: &FortranKernel, declarations: &Declarations) -> Option<Lead> {
    let (variable, path) = lead.name.split_once('%').filter(|_| lead.data_type.is_none())?;
    let mut data_type = kernel.variable(variable)?.data_type.as_ref()?;
    let shape = declarations.in_fortran(Layout::of_variable(data_type), Vec::new()).fortran?;
    let (mut origin, mut dimensions) = (lead.origin.get(), None);
    for component in path.split('%') {
        let DataType::Structure { name, members, .. } = &**data_type else { return None };
        let member = members.iter().find(|it| it.name == component)?;
        dimensions = shape.components.get(&FortranShape::component_key(name, component));
        origin = origin.checked_add(member.offset)?;
        data_type = &member.data_type;
    }
    Some(Lead {
        name: lead.name.clone(),
        origin: DeviceAddr::new(origin),
        data_type: Some(Arc::clone(data_type)),
        dimensions: Some(dimensions.cloned().unwrap_or_default()),
        ..*lead
    })
}
