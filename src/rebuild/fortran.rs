//! Pairing the parameters of two builds of a Fortran kernel.
//!
//! flang passes every variable that a construct mentions, private ones too, in the order of their first
//! mention. Nobody can foresee that order, so it is never taken on trust.

use crate::error::{Error, Result};
use crate::model::{FortranParameter, Parameter, Passing, Role};
use crate::recording::Argument;

const REMEDY: &str = "judge the edit with `offload-rr diff`, which runs the rebuilt program";

/// For each parameter of the `rebuilt` kernel, its argument. `is_input` tells the variables that get their values elsewhere.
pub(super) fn pair(
    recorded: Option<&[Parameter]>,
    rebuilt: Option<&[Parameter]>,
    is_input: impl Fn(&str) -> bool,
) -> Result<Vec<Argument>> {
    let recorded = recorded.and_then(described).ok_or_else(|| {
        unconfirmed("the recording does not say which variables the Fortran kernel takes; build the program with -g, and record it again")
    })?;
    let rebuilt = rebuilt.and_then(described).ok_or_else(|| {
        unconfirmed("nothing in it says which variables its Fortran kernel takes; build it with -g, and name the whole program, with its symbols")
    })?;
    let argument = |(index, new): (usize, &Described<'_>)| {
        let found = match new.fortran.role {
            Role::Bound => bound(&recorded, &rebuilt, index),
            _ => variable(&recorded, new),
        };
        // A private scalar or a private array of fixed size needs no value. Only running the kernel shows whether this is one.
        let may_be_private = matches!(new.fortran.role, Role::Value | Role::Address)
            && new.parameter.passing != Passing::Pointer
            && !new.name().is_some_and(&is_input);
        match found {
            Ok(index) => Ok(Argument::Recorded(index)),
            Err(reason) if may_be_private => Ok(Argument::Unpaired { reason }),
            Err(reason) => Err(unconfirmed(&reason)),
        }
    };
    rebuilt.iter().enumerate().map(argument).collect()
}

/// The error for a kernel whose arguments are in doubt.
pub(super) fn unconfirmed(reason: &str) -> Error {
    Error::bad_image(format!("{reason}; or {REMEDY}"))
}

/// A parameter with what flang has kept about it.
struct Described<'a> {
    parameter: &'a Parameter,
    fortran: &'a FortranParameter,
}

fn described(parameters: &[Parameter]) -> Option<Vec<Described<'_>>> {
    let described = |parameter| Some(Described { parameter, fortran: parameter.fortran.as_ref()? });
    parameters.iter().map(described).collect()
}

impl Described<'_> {
    fn name(&self) -> Option<&str> {
        self.fortran.variable.as_deref()
    }

    /// Whether both go back to one declaration. Its line may have moved, and is then known by the arrays that it declares.
    fn is_declared_as(&self, other: &Self) -> bool {
        let Some((ours, theirs)) = self.parameter.position.zip(other.parameter.position) else {
            return false;
        };
        let is_same_line = match (&self.fortran.declared_with[..], &other.fortran.declared_with[..])
        {
            ([], _) | (_, []) => ours.0 == theirs.0,
            (our_arrays, their_arrays) => our_arrays.iter().any(|it| their_arrays.contains(it)),
        };
        is_same_line && ours.1 == theirs.1 && self.fortran.role == other.fortran.role
    }
}

/// The index of the recorded parameter for the same variable, or the reason why there is none.
fn variable(recorded: &[Described<'_>], new: &Described<'_>) -> Result<usize, String> {
    let is_same = |old: &Described<'_>| match old.name().zip(new.name()) {
        Some((old_name, new_name)) => old_name == new_name,
        None => old.is_declared_as(new),
    };
    let found: Vec<usize> =
        (0..recorded.len()).filter(|&index| is_same(&recorded[index])).collect();
    let has_unnamed =
        recorded.iter().any(|old| old.fortran.role == new.fortran.role && old.name().is_none());
    match (&found[..], new.name()) {
        (&[index], None) => Ok(index),
        (&[index], Some(name)) => check_is_passed_alike(&recorded[index], new, name).map(|()| index),
        (_, None) => Err("the optimiser has dropped the name of one of its Fortran kernel's variables; build it with -O0".to_owned()),
        ([], Some(name)) if !has_unnamed => {
            Err(format!("its kernel takes `{name}`, which the recorded one did not; record the rebuilt program"))
        }
        (_, Some(name)) => Err(format!(
            "nothing tells which recorded argument is `{name}`, if any, as the optimiser has dropped some of their names; record a build with -O0"
        )),
    }
}

fn check_is_passed_alike(
    old: &Described<'_>,
    new: &Described<'_>,
    name: &str,
) -> Result<(), String> {
    if old.fortran.role != new.fortran.role {
        return Err(format!(
            "`{name}` is mapped in another way than when it was recorded; record the rebuilt program"
        ));
    }
    // Without a variable, a recorded type is that of whatever was mapped at the argument's address.
    let types =
        old.name().and(old.parameter.definition.as_ref()).zip(new.parameter.definition.as_ref());
    if types.is_some_and(|(old, new)| old != new) {
        return Err(format!(
            "`{name}` has another type or size than when it was recorded; record the rebuilt program"
        ));
    }
    Ok(())
}

/// The same for the bound at `index`. Those of one array keep their order.
fn bound(
    recorded: &[Described<'_>],
    rebuilt: &[Described<'_>],
    index: usize,
) -> Result<usize, String> {
    let new = &rebuilt[index];
    let of_array = |all: &[Described<'_>]| -> Vec<usize> {
        (0..all.len()).filter(|&other| all[other].is_declared_as(new)).collect()
    };
    let before = of_array(recorded);
    let now = of_array(rebuilt);
    match now.iter().position(|&other| other == index) {
        Some(nth) if before.len() == now.len() => Ok(before[nth]),
        _ => {
            let (line, column) = new.parameter.position.unwrap_or_default();
            Err(format!(
                "its kernel takes the bounds of the array at line {line}, column {column}, and the recorded one took none \
                 for a declaration like that; keep the array's declaration as it was, or record the rebuilt program"
            ))
        }
    }
}
