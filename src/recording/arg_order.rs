//! Giving each parameter of a rebuilt OpenMP kernel its recorded argument.
//!
//! clang orders a kernel's parameters by their first use in the region, so `a - b` edited to `b - a`
//! swaps them too. By position, that edit would get the recorded result.

use crate::error::{Error, Result, Setting};
use crate::model::{Parameter, Passing, Value};

/// How a rebuilt OpenMP kernel gets the recorded arguments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ArgOrder {
    /// Each parameter gets the argument of its name. That takes debug information in both builds.
    #[default]
    ByName,
    /// The caller knows that the region uses the same variables, and first uses them in the same order.
    /// Names still count where they tell otherwise.
    Same,
}

/// For each parameter of the `rebuilt` kernel, the index of its argument, or `None` if they go by position.
pub(super) fn bind(
    recorded: Option<&[Parameter]>,
    rebuilt: Option<&[Parameter]>,
    args: &[Value],
    order: ArgOrder,
) -> Result<Option<Vec<usize>>> {
    let has_types = |parameters: &&[Parameter]| parameters.iter().all(|it| it.base_name.is_some());
    let lacking = match (recorded.filter(has_types), rebuilt, order) {
        (Some(recorded), Some(rebuilt), _) => {
            return match by_name(recorded, rebuilt, args) {
                Ok(indices) => Ok((!indices.iter().copied().eq(0..args.len())).then_some(indices)),
                Err(_) if order == ArgOrder::Same && may_be_renamed(recorded, rebuilt) => Ok(None),
                Err(reason) if may_be_renamed(recorded, rebuilt) => {
                    Err(ask_for_order(&format!("{reason}; record the rebuilt program")))
                }
                Err(reason) => {
                    Err(Error::bad_image(format!("{reason}; record the rebuilt program")))
                }
            };
        }
        (.., ArgOrder::Same) => return Ok(None),
        (None, ..) => "the recording does not have the names and types of the kernel's parameters",
        (_, None, _) => "it does not have the names and types of the kernel's parameters",
    };
    Err(ask_for_order(&format!(
        "{lacking}, and an edit may change their order; build both C or C++ programs with -g, without -gz or -gsplit-dwarf, and name the whole program"
    )))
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
) -> Result<Vec<usize>, String> {
    let (old_identities, new_identities) = (identities(recorded), identities(rebuilt));
    let index_of = |(parameter, identity): (&Parameter, &Option<String>)| {
        let name = &parameter.name;
        let namesakes: Vec<usize> =
            (0..recorded.len()).filter(|&index| recorded[index].name == *name).collect();
        let value = |index: usize| recorded[index].view(args[index]).to_bits();
        let identified =
            identity.as_ref().and_then(|_| old_identities.iter().position(|old| old == identity));
        let index = match (identified, &namesakes[..]) {
            (Some(index), _) => index,
            (None, []) => {
                return Err(format!("its kernel takes `{name}`, which the recorded one did not"));
            }
            // Among equal values, the order does not matter.
            (None, [first, rest @ ..])
                if rebuilt.iter().filter(|it| it.name == *name).count() == namesakes.len()
                    && rest.iter().all(|&other| value(other) == value(*first)) =>
            {
                *first
            }
            (None, _) => {
                return Err(format!(
                    "the compiler has given several parameters the name `{name}`, and nothing tells which is which"
                ));
            }
        };
        if has_same_type(&recorded[index], parameter) {
            return Ok(index);
        }
        let [old, new] = [&recorded[index], parameter].map(|it| it.type_name().unwrap_or_default());
        Err(if old == new {
            format!(
                "the type of the parameter `{name}`, `{new}`, has other members than when it was recorded"
            )
        } else {
            format!("the parameter `{name}` has the type `{new}`, and was recorded as `{old}`")
        })
    };
    rebuilt.iter().zip(&new_identities).map(index_of).collect()
}

/// Whether the types are in the same order, and no name has moved.
fn may_be_renamed(recorded: &[Parameter], rebuilt: &[Parameter]) -> bool {
    let has = |all: &[Parameter], name: &str| all.iter().any(|it| it.name == name);
    recorded.len() == rebuilt.len()
        && recorded.iter().zip(rebuilt).all(|(old, new)| {
            has_same_type(old, new)
                && (old.name == new.name || !has(recorded, &new.name) && !has(rebuilt, &old.name))
        })
}

/// A build may only declare a class that another defines.
fn has_same_type(old: &Parameter, new: &Parameter) -> bool {
    old.type_name() == new.type_name()
        && old.definition.as_ref().zip(new.definition.as_ref()).is_none_or(|(old, new)| old == new)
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
fn spacing_of_clauses(parameters: &[Parameter]) -> Option<Vec<(u32, u32)>> {
    let positions: Vec<_> =
        parameters.iter().filter(|it| it.name == Parameter::CLAUSE).map(|it| it.position).collect();
    if positions.len() == 1 {
        return Some(Vec::new());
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
