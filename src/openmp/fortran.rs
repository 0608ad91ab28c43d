//! Working out which variable each parameter of a Fortran kernel stands for.
//!
//! The host's tables list all parameters, and name only those in a `map` clause. The debug information has the other
//! names, in order but with gaps. A parameter gets a name only if those facts leave it no other.

use std::path::Path;

use memchr::memmem;

use super::{MapName, TargetRegion};
use crate::image::{Declarations, FortranKernel, FortranVariable, MapEntry, Storage};
use crate::model::{DataType, FortranParameter, Parameter, Passing, Role};
use crate::shared::openmp_abi::map;

/// Whether flang has compiled `kernel`, which is in `image`. It does not take debug information.
pub(crate) fn is_fortran(kernel: &str, image: &[u8], declarations: &Declarations) -> bool {
    let function = TargetRegion::of_symbol(kernel).map_or("", TargetRegion::function);
    let has = |text: &str| memmem::find(image, text.as_bytes()).is_some();
    declarations.fortran_kernel(kernel).is_some()
        || function.starts_with("_Q")
        || function.ends_with('_') && has("flang version")
        || has(&format!(";FIRModule;{kernel};"))
}

/// The parameters of a Fortran `kernel`, or `None` if its program's tables or debug information are missing or disagree.
pub(crate) fn fortran_parameters(
    kernel: &str,
    declarations: &Declarations,
) -> Option<Vec<Parameter>> {
    let described = declarations.fortran_kernel(kernel)?;
    let region = TargetRegion::of_symbol(kernel)?;
    let table = table_of(described, declarations.file_of(kernel)?, region.line())?;
    let slots = slots(table, described, declarations)?;
    let variables = identify(&slots, described)?;
    let parameter = |(slot, variable): (&Slot<'_>, Option<&FortranVariable>)| {
        let name = slot.mapped_as.map(without_section).or(variable.map(|it| it.name.as_str()));
        let variable = variable.filter(|it| name == Some(&it.name));
        let passing = match (slot.role, variable.map(|it| it.storage)) {
            (Role::Value | Role::Bound, _) => Passing::Value,
            (_, Some(Storage::ExplicitShape)) => Passing::Pointer,
            _ => Passing::Reference,
        };
        let declared_with: Vec<_> = slot
            .declaration
            .iter()
            .flat_map(|it| declarations.arrays_in_line(it.file, it.position.0))
            .collect();
        let definition = match (name, slot.role) {
            // The arrays of one declaration have the same elements, and the descriptor with the most dimensions covers the others.
            (None, Role::Descriptor) => {
                let descriptors =
                    declared_with.iter().filter(|it| it.storage == Storage::Descriptor);
                descriptors.filter_map(|it| it.data_type.clone()).max_by_key(|it| it.size())
            }
            _ => variable.and_then(|it| it.data_type.clone()),
        };

        Parameter {
            name: name.unwrap_or_default().to_owned(),
            passing,
            base_name: definition.as_deref().map(DataType::name),
            definition,
            position: slot.declaration.map(|it| it.position),
            fortran: Some(FortranParameter {
                role: slot.role,
                variable: name.map(str::to_owned),
                declared_with: declared_with.iter().map(|it| it.name.clone()).collect(),
            }),
        }
    };
    Some(slots.iter().zip(variables).map(parameter).collect())
}

/// `a` for `a(1:n)`. A path through an element, like `cells(k)%g`, stays as it is.
fn without_section(expression: &str) -> &str {
    match expression.split_once('(') {
        Some((variable, subscripts)) if !subscripts.contains(")%") => variable,
        _ => expression,
    }
}

/// What the host's tables say about one parameter.
struct Slot<'a> {
    role: Role,
    /// The variable or the component, if a clause maps it.
    mapped_as: Option<&'a str>,
    /// Where an allocatable array is declared, or the array that this is a bound of.
    declaration: Option<MapName<'a>>,
}

impl Slot<'_> {
    fn is_mapped_from(&self, variable: &FortranVariable) -> bool {
        self.mapped_as.and_then(|name| name.split(['%', '(']).next()) == Some(&variable.name)
    }

    fn can_hold(&self, variable: &FortranVariable) -> bool {
        let is_possible = match self.role {
            Role::Value => variable.storage == Storage::Scalar,
            Role::Address => variable.storage != Storage::Descriptor,
            Role::Descriptor => matches!(variable.storage, Storage::Descriptor | Storage::Other),
            Role::Bound => false,
        };
        is_possible && self.mapped_as.is_none()
    }
}

/// flang gives all variables that it maps implicitly one place: that of the statement before the construct.
fn implicit_place(table: &[MapEntry]) -> Option<MapName<'_>> {
    MapName::parse_flang(&table.iter().find(|entry| entry.bits & map::IMPLICIT != 0)?.name)
}

/// Among the tables that may be the kernel's, the one whose place comes last before the construct in `line`.
fn table_of<'a>(kernel: &'a FortranKernel, file: &str, line: u32) -> Option<&'a [MapEntry]> {
    let nearest = kernel.map_tables.first()?;
    if implicit_place(nearest).is_none() {
        return Some(nearest);
    }
    let distance = |table: &'a Vec<MapEntry>| {
        let place = implicit_place(table)
            .filter(|it| Path::new(it.file).file_name() == Path::new(file).file_name())?;
        Some((line.checked_sub(place.position.0)?, table))
    };
    let closest =
        kernel.map_tables.iter().filter_map(distance).min_by_key(|&(distance, _)| distance);
    Some(closest.map_or(nearest, |(_, table)| table))
}

fn slots<'a>(
    table: &'a [MapEntry],
    kernel: &FortranKernel,
    declarations: &Declarations,
) -> Option<Vec<Slot<'a>>> {
    let names: Vec<_> =
        table.iter().map(|it| MapName::parse_flang(&it.name)).collect::<Option<_>>()?;
    // If clauses map all variables, the implicit entries are bounds, which have their arrays' places.
    let is_implicit =
        |variable: &FortranVariable| names.iter().all(|it| it.expression != variable.name);
    let has_implicit_variable = kernel.variables.iter().any(is_implicit);
    let declares_array = |place: &MapName<'_>| {
        declarations.arrays_in_line(place.file, place.position.0).next().is_some()
    };
    let implicit_place =
        implicit_place(table).filter(|it| has_implicit_variable || !declares_array(it));
    let is_declaration = |name: &MapName<'_>| Some(*name) != implicit_place;

    let mut slots = Vec::new();
    for (index, (entry, name)) in table.iter().zip(&names).enumerate() {
        if entry.bits & map::TARGET_PARAM == 0 {
            continue;
        }
        let is_member = |other: &MapEntry| other.bits >> map::MEMBER_OF_SHIFT == index as u64 + 1;
        let last_member = table.iter().rposition(is_member).map(|member| names[member]);
        let mapped_as = name.is_known().then_some(name.expression);
        let (role, declaration) = match last_member {
            Some(member) => (Role::Descriptor, Some(member).filter(is_declaration)),
            None if entry.bits & map::LITERAL == 0 => (Role::Address, None),
            None if mapped_as.is_none() && is_declaration(name) => (Role::Bound, Some(*name)),
            None => (Role::Value, None),
        };
        slots.push(Slot { role, mapped_as, declaration });
    }
    Some(slots)
}

/// The variable of each slot, where only one is possible. `None` if the kernel's variables do not fit these slots.
fn identify<'a>(
    slots: &[Slot<'_>],
    kernel: &'a FortranKernel,
) -> Option<Vec<Option<&'a FortranVariable>>> {
    let mut candidates = Candidates::new(slots, kernel);
    let indices = |order: &[String]| -> Vec<usize> {
        order
            .iter()
            .filter_map(|name| kernel.variables.iter().position(|it| it.name == *name))
            .collect()
    };
    let mut orders: Vec<_> = kernel.orders.iter().map(|order| indices(order)).collect();

    // The device's kernel, which has the most scalars, leaves out none that are passed by value, if it has enough of them.
    let scalars = |order: &&Vec<usize>| {
        order.iter().filter(|&&it| kernel.variables[it].storage == Storage::Scalar).count()
    };
    if let Some(fullest) = orders.iter().max_by_key(scalars) {
        let mut narrowed = candidates.clone();
        narrowed.keep_in_order(fullest, |slot| slots[slot].role != Role::Value);
        candidates = narrowed.settled(&orders).unwrap_or(candidates);
    }
    candidates = candidates.settled(&orders)?;
    orders.push(indices(&kernel.order_of_bounds));
    candidates = candidates.clone().settled(&orders).unwrap_or(candidates);

    let variable_in = |slot: usize| candidates.slots.iter().position(|it| *it == [slot]);
    Some((0..slots.len()).map(|slot| Some(&kernel.variables[variable_in(slot)?])).collect())
}

/// The slots that each variable may have.
#[derive(Clone, PartialEq)]
struct Candidates {
    /// For each variable, ascending.
    slots: Vec<Vec<usize>>,
    slot_count: usize,
}

impl Candidates {
    fn new(slots: &[Slot<'_>], kernel: &FortranKernel) -> Self {
        let of_variable = |variable: &FortranVariable| {
            let is_mapped = slots.iter().any(|slot| slot.is_mapped_from(variable));
            let fits = if is_mapped { Slot::is_mapped_from } else { Slot::can_hold };
            (0..slots.len()).filter(|&slot| fits(&slots[slot], variable)).collect()
        };
        Self { slots: kernel.variables.iter().map(of_variable).collect(), slot_count: slots.len() }
    }

    /// Removes all slots that the `orders` or other variables rule out. `None` if a variable has none left.
    fn settled(mut self, orders: &[Vec<usize>]) -> Option<Self> {
        loop {
            let before = self.clone();
            for order in orders {
                self.keep_in_order(order, |_| true);
            }
            for owner in 0..self.slots.len() {
                let [taken] = self.slots[owner][..] else { continue };
                for (variable, slots) in self.slots.iter_mut().enumerate() {
                    slots.retain(|&slot| slot != taken || variable == owner);
                }
            }
            if self == before {
                return self.slots.iter().all(|slots| !slots.is_empty()).then_some(self);
            }
        }
    }

    /// Keeps the slots with which the variables can be in this `order`, with only slots between them that it `may_skip`.
    fn keep_in_order(&mut self, order: &[usize], may_skip: impl Fn(usize) -> bool) {
        let forwards: Vec<usize> = (0..self.slot_count).collect();
        let backwards: Vec<usize> = (0..self.slot_count).rev().collect();
        self.keep_reachable(order.iter().copied(), &forwards, &may_skip);
        self.keep_reachable(order.iter().rev().copied(), &backwards, &may_skip);
    }

    /// Keeps each variable's slots that can follow one of the variable before it, on this `path` through all slots.
    fn keep_reachable(
        &mut self,
        variables: impl Iterator<Item = usize>,
        path: &[usize],
        may_skip: &impl Fn(usize) -> bool,
    ) {
        let mut previous: Option<usize> = None;
        for variable in variables {
            let mut is_reachable = previous.is_none();
            for &slot in path {
                let may_follow = previous.is_some_and(|it| self.slots[it].contains(&slot));
                if !is_reachable {
                    self.slots[variable].retain(|&it| it != slot);
                }
                is_reachable = may_follow || is_reachable && may_skip(slot);
            }
            previous = Some(variable);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Slots are `v` for a value and `a` for an address. Scalars have lower-case names, and arrays upper-case ones.
    fn names(slots: &str, variables: &str, orders: &[&str]) -> Option<String> {
        let slot = |letter| Slot {
            role: if letter == 'v' { Role::Value } else { Role::Address },
            mapped_as: None,
            declaration: None,
        };
        let variable = |name: char| FortranVariable {
            name: name.into(),
            storage: if name.is_lowercase() { Storage::Scalar } else { Storage::ExplicitShape },
            data_type: None,
            dimensions: Vec::new(),
            bounds: Vec::new(),
        };
        let kernel = FortranKernel {
            variables: variables.chars().map(variable).collect(),
            orders: orders.iter().map(|order| order.chars().map(String::from).collect()).collect(),
            ..FortranKernel::default()
        };
        let found = identify(&slots.chars().map(slot).collect::<Vec<_>>(), &kernel)?;
        Some(found.into_iter().map(|it| it.map_or("?", |it| &it.name)).collect())
    }

    #[test]
    fn a_parameter_is_named_only_if_nothing_else_fits() {
        assert_eq!(names("vvaav", "intAB", &["int", "BA"]).unwrap(), "inBAt");
        assert_eq!(names("vavav", "intAB", &["inAt"]).unwrap(), "iBnAt");
        assert_eq!(names("vvaav", "intAB", &["inAt"]).unwrap(), "in??t");
        // A reduction passes a scalar by its address.
        assert_eq!(names("avva", "sinA", &["sin", "sA"]).unwrap(), "sinA");
        assert_eq!(names("vava", "iAB", &["iA"]).unwrap(), "????");
        assert_eq!(names("vaa", "iAB", &["iAB", "BA"]), None);
    }
}
