//! Giving each parameter of a rebuilt OpenMP kernel its recorded argument.
//!
//! clang orders a kernel's parameters by their first use in the region, so `a - b` edited to `b - a`
//! swaps them too. By position, that edit would get the recorded result.

use std::collections::BTreeSet;

use super::closure;
use super::kernel::is_same_file;
use crate::error::{Error, Result, Setting};
use crate::image::Declarations;
use crate::model::{Parameter, Passing, Value};
use crate::openmp::MapName;
use crate::recording::Argument;

const CLAUSES_DIFFER: &str = "the host passes the values of clauses without their names (`.capture_expr.`), and those of this \
    directive are not where they were, so nothing tells which is which";

/// How a rebuilt OpenMP kernel gets the recorded arguments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ArgOrder {
    /// Each parameter gets the argument of its name. That takes debug information in both builds.
    #[default]
    ByName,
    /// The caller knows that the region uses the same variables, and first uses them in the same order.
    /// Names still count where they tell otherwise. It has no effect on a captured Fortran kernel, whose order nobody can foresee.
    Same,
}

/// What each parameter of the `rebuilt` kernel gets, or `None` if they go by position. `rebuilt` is an error that
/// says why the build does not describe them.
pub(super) fn bind(
    recorded: Option<&[Parameter]>,
    rebuilt: Result<&[Parameter], &str>,
    args: &[Value],
    order: ArgOrder,
) -> Result<Option<Vec<Argument>>> {
    let has_types = |parameters: &&[Parameter]| parameters.iter().all(|it| it.base_name.is_some());
    let (recorded, rebuilt) = match (recorded.filter(has_types), rebuilt) {
        (Some(recorded), Ok(rebuilt)) => (recorded, rebuilt),
        _ if order == ArgOrder::Same => return Ok(None),
        (None, _) => {
            return Err(ask_for_order(
                "an edit may change the order of the kernel's parameters, and the recording does not have their names and types; record a build with -g",
            ));
        }
        (_, Err(cause)) => {
            return Err(ask_for_order(&format!(
                "an edit may change the order of the kernel's parameters, and this file {cause}, and name the whole program"
            )));
        }
    };
    let reason = match by_name(recorded, rebuilt, args) {
        Ok(arguments) => return Ok(Some(arguments)),
        Err(reason) => format!("{reason}; record the rebuilt program"),
    };
    match order {
        _ if !may_be_renamed(recorded, rebuilt) => Err(Error::bad_image(reason)),
        ArgOrder::ByName => Err(ask_for_order(&reason)),
        ArgOrder::Same => Ok(None),
    }
}

pub(super) fn ask_for_order(reason: &str) -> Error {
    Error::BadImage {
        reason: format!(
            "{reason}, or say that the region first uses the same variables in the same order"
        ),
        setting: Some(Setting::ArgOrder),
    }
}

fn by_name(
    recorded: &[Parameter],
    rebuilt: &[Parameter],
    args: &[Value],
) -> Result<Vec<Argument>, String> {
    let (old_identities, new_identities) = (identities(recorded), identities(rebuilt));
    let argument = |(parameter, identity): (&Parameter, &Option<String>)| {
        let name = &parameter.name;
        let namesakes: Vec<usize> =
            (0..recorded.len()).filter(|&index| recorded[index].name == *name).collect();
        let value = |index: usize| recorded[index].view(args[index]).to_bits();
        let identified =
            identity.as_ref().and_then(|_| old_identities.iter().position(|old| old == identity));
        let index = match (identified, &namesakes[..]) {
            (Some(index), _) => index,
            (None, []) if name == Parameter::CLAUSE => return Err(CLAUSES_DIFFER.to_owned()),
            (None, []) => {
                return Err(format!("its kernel takes `{name}`, which the recorded one did not"));
            }
            // Among equal values, the order does not matter.
            (None, [first, rest @ ..])
                if !rest.is_empty()
                    && rebuilt.iter().filter(|it| it.name == *name).count() == namesakes.len()
                    && rest.iter().all(|&other| value(other) == value(*first)) =>
            {
                *first
            }
            (None, _) if name == Parameter::CLAUSE => return Err(CLAUSES_DIFFER.to_owned()),
            (None, _) => {
                return Err(format!(
                    "the compiler has given several parameters the name `{name}`, and nothing tells which is which"
                ));
            }
        };
        convert(index, &recorded[index], parameter)
    };
    rebuilt.iter().zip(&new_identities).map(argument).collect()
}

/// How the argument at `index`, which was recorded for the `old` parameter, becomes one for the `new`.
fn convert(index: usize, old: &Parameter, new: &Parameter) -> Result<Argument, String> {
    let name = &new.name;
    let [old_type, new_type] = [old, new].map(stable_type_name);
    if old_type != new_type {
        return Err(format!(
            "the parameter `{name}` has the type `{new_type}`, and was recorded as `{old_type}`"
        ));
    }
    // A build may only declare a class that another defines.
    let Some((before, now)) = old.definition.as_ref().zip(new.definition.as_ref()) else {
        return Ok(Argument::Recorded(index));
    };
    let pieces = closure::pieces(before, now).map_err(|reason| {
        format!("the parameter `{name}` has other members than when it was recorded: {reason}")
    })?;
    let is_in_place = pieces.iter().all(|piece| piece.from == piece.to);
    match new.passing {
        Passing::Reference if is_in_place => Ok(Argument::Recorded(index)),
        Passing::Reference => Ok(Argument::Closure { index, len: now.size(), pieces }),
        _ if is_in_place && before.size() == now.size() => Ok(Argument::Recorded(index)),
        _ => Err(format!(
            "the parameter `{name}` points to a lambda whose captures are now first used in another order, which a list of captures prevents"
        )),
    }
}

fn stable_type_name(parameter: &Parameter) -> String {
    closure::without_places(&parameter.type_name().unwrap_or_default())
}

/// Whether the types are in the same order, and no name has moved.
fn may_be_renamed(recorded: &[Parameter], rebuilt: &[Parameter]) -> bool {
    let has = |all: &[Parameter], name: &str| all.iter().any(|it| it.name == name);
    recorded.len() == rebuilt.len()
        && recorded.iter().zip(rebuilt).all(|(old, new)| {
            convert(0, old, new) == Ok(Argument::Recorded(0))
                && (old.name == new.name || !has(recorded, &new.name) && !has(rebuilt, &old.name))
        })
}

/// For each parameter, a text that is the same in every build in which it means the same, if there is one.
fn identities(parameters: &[Parameter]) -> Vec<Option<String>> {
    let named = |name: &str| parameters.iter().filter(|it| it.name == name).count();
    let identity = |(index, parameter): (usize, &Parameter)| match parameter.name.as_str() {
        // An array's sizes come just before it.
        Parameter::ARRAY_SIZE => {
            let rest = parameters[index..].iter().enumerate();
            let (distance, array) =
                rest.into_iter().find(|(_, it)| it.name != Parameter::ARRAY_SIZE)?;
            (array.passing == Passing::Pointer)
                .then(|| format!("size {distance} of {}", array.name))
        }
        // Clauses keep their order as long as the directive is spelt as it was.
        Parameter::CLAUSE => {
            let nth = parameters[..index].iter().filter(|it| it.name == Parameter::CLAUSE).count();
            Some(format!("clause {nth} of {:?}", spacing_of_clauses(parameters)?))
        }
        name => (named(name) == 1).then(|| name.to_owned()),
    };
    parameters.iter().enumerate().map(identity).collect()
}

/// The lines and columns from each clause's expression to the next, which moving the directive leaves alone.
/// A single one has only its column to go by.
fn spacing_of_clauses(parameters: &[Parameter]) -> Option<Vec<(u32, u32)>> {
    let positions: Vec<_> =
        parameters.iter().filter(|it| it.name == Parameter::CLAUSE).map(|it| it.position).collect();
    if let [only] = positions[..] {
        return Some(vec![(0, only?.1)]);
    }
    let mut positions: Vec<(u32, u32)> = positions.into_iter().collect::<Option<_>>()?;
    positions.sort_unstable();
    let step = |pair: &[(u32, u32)]| {
        if pair[0].0 == pair[1].0 {
            (0, pair[1].1 - pair[0].1)
        } else {
            (pair[1].0 - pair[0].0, pair[1].1)
        }
    };
    Some(positions.windows(2).map(step).collect())
}

/// Those of `kernel`, with the positions of clauses. DWARF has only the line of a clause. The program's names for its `map` entries have the column too.
pub(super) fn rebuilt_parameters(
    program: &[u8],
    declarations: &Declarations,
    kernel: &str,
) -> Option<Vec<Parameter>> {
    let declared = declarations.parameters_of(kernel)?;
    let lines: Vec<u32> = declared
        .iter()
        .filter(|(it, _)| it.name == Parameter::CLAUSE)
        .map(|&(_, line)| line)
        .collect();
    let mut positions = BTreeSet::new();
    if !lines.is_empty() {
        let strings = program
            .split(|&byte| byte == 0)
            .filter_map(|it| MapName::parse(str::from_utf8(it).ok()?));
        let is_in_file = |it: &MapName<'_>| {
            declarations.file_of(kernel).is_some_and(|file| is_same_file(file, it.file))
        };
        positions.extend(
            strings
                .filter(|it| {
                    it.expression == Parameter::CLAUSE
                        && lines.contains(&it.position.0)
                        && is_in_file(it)
                })
                .map(|it| it.position),
        );
    }
    let mut positions = (positions.len() == lines.len()).then_some(positions).into_iter().flatten();
    let with_position = |(parameter, _): &(Parameter, u32)| Parameter {
        position: (parameter.name == Parameter::CLAUSE).then(|| positions.next()).flatten(),
        ..parameter.clone()
    };
    Some(declared.iter().map(with_position).collect())
}
