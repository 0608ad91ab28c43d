//! Naming the allocations of one launch.
//!
//! An allocation has the name of the `map` clause that made it, or else of the first pointer that is seen to lead there. A pointer
//! also replaces a clause's name that says little, as that of an allocator's own variable does.

use std::collections::{HashMap, HashSet};

use super::catalogue::Lead;
use crate::model::{DataType, DeviceAddr};
use crate::openmp::MapName;
use crate::shared::protocol::{Allocation, Label};

const DESCRIPTOR: &str = ".descriptor";

/// What an allocation is called.
pub(super) struct Name {
    /// Other allocations may have this too.
    plain: String,
    /// The same, with a number if they do. A pointer's name gets that when all are known.
    unique: Option<String>,
    origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    Clause,
    Pointer,
    /// An earlier launch's pointer, whose name one of this launch's parameters has. That may lead elsewhere.
    Outdated,
}

impl Name {
    pub(super) fn text(&self) -> &str {
        self.unique.as_ref().unwrap_or(&self.plain)
    }
}

/// The names of the live allocations, by their indices.
pub(super) struct Naming<'a> {
    live: &'a [Allocation],
    names: Vec<Option<Name>>,
    /// How many of the allocations each clause has made, descriptors aside.
    clauses: HashMap<&'a str, usize>,
    /// Those that pointers have named in this launch, in that order.
    renamed: Vec<usize>,
}

impl<'a> Naming<'a> {
    /// Adds the clauses' names to the `names` that earlier launches gave. `parameters` are the kernel's.
    pub(super) fn new(
        live: &'a [Allocation],
        names: Vec<Option<Name>>,
        parameters: &[Lead],
    ) -> Self {
        let mut naming = Self { live, names, clauses: HashMap::new(), renamed: Vec::new() };
        for allocation in live {
            if let Label::Whole { name } = &allocation.label {
                *naming.clauses.entry(name).or_default() += 1;
            }
        }
        let mut unnamed: Vec<_> =
            (0..live.len()).filter(|&it| naming.names[it].is_none()).collect();
        unnamed.sort_by_key(|&index| live[index].number);
        for &index in &unnamed {
            let (label, start) = (&live[index].label, start_of(&live[index]));
            let is_descriptor = matches!(label, Label::Whole { .. })
                && parameters.iter().any(|it| it.is_descriptor_at(start));
            naming.names[index] = name_of(label).map(|name| Name {
                plain: if is_descriptor { name + DESCRIPTOR } else { name },
                unique: None,
                origin: Origin::Clause,
            });
        }
        naming.make_unique(&unnamed);
        for name in naming.names.iter_mut().flatten().filter(|it| it.origin == Origin::Pointer) {
            let variable = name.plain.split(['.', '%']).next();
            if parameters.iter().any(|it| Some(it.name.as_str()) == variable) {
                name.origin = Origin::Outdated;
                name.unique = None;
            }
        }
        naming
    }

    /// The variable that an allocation holds or describes, or nothing.
    pub(super) fn variable(&self, index: usize) -> &str {
        let plain = self.names[index].as_ref().map_or("", |it| &it.plain);
        plain.strip_suffix(DESCRIPTOR).unwrap_or(plain)
    }

    /// Takes the name of a `lead` into an allocation, unless that has as good a one.
    pub(super) fn offer(&mut self, index: usize, lead: &Lead) {
        if lead.name.is_empty() {
            return;
        }
        let is_descriptor = lead.is_descriptor_at(start_of(&self.live[index]));
        let offered = format!("{}{}", lead.name, if is_descriptor { DESCRIPTOR } else { "" });
        let better = match &self.names[index] {
            None | Some(Name { origin: Origin::Outdated, .. }) => Some(offered),
            Some(name) if name.origin == Origin::Clause => self.improve(index, name, lead, offered),
            Some(_) => None,
        };
        if let Some(plain) = better {
            self.names[index] = Some(Name { plain, unique: None, origin: Origin::Pointer });
            self.renamed.push(index);
        }
    }

    pub(super) fn finish(mut self) -> Vec<Option<Name>> {
        let mut renamed = std::mem::take(&mut self.renamed);
        // What no pointer has led to this time keeps its name, with a number if that is taken now.
        for (index, name) in self.names.iter_mut().enumerate() {
            if let Some(name) = name.as_mut().filter(|it| it.origin == Origin::Outdated) {
                name.origin = Origin::Pointer;
                renamed.push(index);
            }
        }
        self.make_unique(&renamed);
        self.names
    }

    /// What to call an allocation instead of its clause's `name`, now that `lead` has `offered` one.
    fn improve(&self, index: usize, name: &Name, lead: &Lead, offered: String) -> Option<String> {
        let allocation = &self.live[index];
        let is_structure = lead
            .data_type
            .as_deref()
            .is_some_and(|it| matches!(it, DataType::Structure { .. }) && !it.is_descriptor());
        let is_better = match &allocation.label {
            Label::None => false,
            // Nothing in the clause tells whether this holds all of `s`, or of `s.inner` only.
            Label::Member { name } => is_structure && is_nested(name),
            // A structure that starts with a descriptor was taken for that, and the array for the structure.
            Label::Descriptor { .. } if is_structure => {
                return Some(self.variable(index).to_owned());
            }
            Label::Whole { .. } if is_component_of(&name.plain, &lead.name) => true,
            Label::Whole { name: clause } | Label::Descriptor { name: clause } => {
                let is_one_of_many =
                    self.clauses.get(&**clause) > Some(&1) || name.text() != name.plain;
                is_one_of_many && !has_subscript(clause) && lead.inside == start_of(allocation)
            }
        };
        (is_better && offered != name.plain).then_some(offered)
    }

    /// Gives each of these the lowest number that is free. The first has none.
    fn make_unique(&mut self, indices: &[usize]) {
        let mut taken: HashSet<_> =
            self.names.iter().flatten().filter_map(|it| it.unique.clone()).collect();
        let mut last_numbers = HashMap::<String, usize>::new();
        for &index in indices {
            let Some(Name { plain, unique, .. }) = &mut self.names[index] else { continue };
            let number = last_numbers.entry(plain.clone()).or_default();
            while unique.is_none() {
                *number += 1;
                let name = if *number == 1 { plain.clone() } else { format!("{plain}#{number}") };
                *unique = taken.insert(name.clone()).then_some(name);
            }
        }
    }
}

fn start_of(allocation: &Allocation) -> DeviceAddr {
    DeviceAddr::new(allocation.span.addr as u64)
}

fn name_of(label: &Label) -> Option<String> {
    let variable = |name| MapName::parse(name).map(|it| variable_of(it.expression));
    match label {
        Label::None => None,
        Label::Whole { name } => variable(name),
        Label::Descriptor { name } => Some(variable(name)? + DESCRIPTOR),
        Label::Member { name } if name.starts_with(";this->") && !variable(name)?.contains('.') => {
            Some("this".to_owned())
        }
        Label::Member { name } => variable(name)
            .map(|it| it.rsplit_once(['.', '%']).map_or(&*it, |(whole, _)| whole).to_owned()),
    }
}

fn is_component_of(variable: &str, path: &str) -> bool {
    path.strip_prefix(variable).is_some_and(|rest| rest.starts_with('%'))
}

/// Whether a clause names a member of a member.
fn is_nested(clause: &str) -> bool {
    MapName::parse(clause).is_some_and(|it| {
        let members = variable_of(it.expression).matches(['.', '%']).count();
        members + usize::from(it.expression.starts_with("this->")) > 1
    })
}

/// Whether a clause picks one of several arrays, as `rows[k][0:n]` does. Those are well named by it.
fn has_subscript(clause: &str) -> bool {
    let is_section = |text: &str| text.split(']').next().is_some_and(|it| it.contains(':'));
    MapName::parse(clause)
        .is_some_and(|it| it.expression.split('[').nth(1).is_some_and(|first| !is_section(first)))
}

/// The variable without indices and sections, and with dots alone: `m.rho` for `m->rho[0:n]`.
pub(in crate::capture) fn variable_of(expression: &str) -> String {
    let (mut path, mut depth) = (String::new(), 0_u32);
    for letter in expression.chars() {
        // In C, a parenthesis before the name only groups.
        let is_after_name = path.ends_with(|last: char| last.is_alphanumeric() || last == '_');
        match letter {
            '[' => depth += 1,
            '(' if depth > 0 || is_after_name => depth += 1,
            ']' | ')' => depth = depth.saturating_sub(1),
            '(' | '*' | ' ' => {}
            _ if depth == 0 => path.push(letter),
            _ => {}
        }
    }
    let path = path.replace("->", ".");
    path.strip_prefix("this.").unwrap_or(&path).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_compilers_names_give_their_variables() {
        let names = [
            ";m->rho[k[0]:n / 2];a.c;6;15;;",
            ";this->e[:this->n];a.cpp;1;1;;",
            ";src/axpy.f90;x;4;14;;",
            ";a.f90;cells(k)%g(1:f(n),:);5;23;;",
            ";(*rows)[:f(n)];a.c;6;15;;",
            ";axpy.f90;unknown;9;38;;",
            ";unknown;unknown;0;0;;",
            "",
        ];
        let variables =
            names.map(|name| name_of(&Label::Whole { name: name.to_owned() }).unwrap_or_default());
        assert_eq!(variables, ["m.rho", "e", "x", "cells%g", "rows", "", "", ""]);
    }
}
