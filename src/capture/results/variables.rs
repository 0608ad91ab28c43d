//! The names and the types of a run's results.
//!
//! A copy has the type that a recorded launch has given its memory. Any other has that of its clause's other copies, if they
//! agree, or else the one that debug information declares.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use object::ReadCache;

use crate::capture::images::LoadedImage;
use crate::capture::openmp::variable_of;
use crate::image::{Declarations, Declared, MappedVariables};
use crate::model::{DataType, Layout, Passing};
use crate::openmp::MapName;
use crate::recording::results::{EXPLICIT, Variable};
use crate::shared::result_log::Name;

/// A clause that is a template's, or a pool's, may have any number. Further copies have no type.
const MAX_TYPES_PER_SITE: usize = 64;

/// Stands for one [`Name`].
#[derive(Clone, Copy)]
pub(super) struct SiteId(usize);

#[derive(Default)]
pub(super) struct Variables {
    ids: HashMap<Name, SiteId>,
    sites: Vec<Site>,
    count: u32,
}

struct Site {
    name: Name,
    typings: Vec<Typing>,
}

struct Typing {
    layout: Option<Layout>,
    number: u32,
    /// Whether a copy with it has brought anything new. That of a Fortran array's descriptor has the array's name, and never does.
    has_result: bool,
}

impl Variables {
    pub(super) fn site_of(&mut self, name: Name) -> SiteId {
        *self.ids.entry(name).or_insert_with_key(|name| {
            self.sites.push(Site { name: name.clone(), typings: Vec::new() });
            SiteId(self.sites.len() - 1)
        })
    }

    /// The number of the variable for a copy that begins `start` bytes into it. `layout` is that of the copy itself.
    pub(super) fn number_of(
        &mut self,
        site: SiteId,
        layout: Option<Layout>,
        start: i64,
        is_new: bool,
    ) -> u32 {
        let typings = &mut self.sites[site.0].typings;
        let mut layout = layout.map(|it| from_variable_start(it, start));
        layout.take_if(|it| {
            typings.len() >= MAX_TYPES_PER_SITE
                && typings.iter().all(|known| known.layout.as_ref() != Some(it))
        });
        let index = typings.iter().position(|it| it.layout == layout).unwrap_or_else(|| {
            typings.push(Typing { layout, number: self.count, has_result: false });
            self.count += 1;
            typings.len() - 1
        });
        typings[index].has_result |= is_new;
        typings[index].number
    }

    /// By their numbers.
    pub(super) fn complete(self, images: &[LoadedImage]) -> Vec<Variable> {
        let undeclared = self.sites.iter().filter(|it| it.lacks_type());
        let wanted: HashSet<_> = undeclared.filter_map(|it| root_of(&it.name)).collect();
        let files =
            images.iter().filter_map(|it| it.host_file.as_ref()).filter(|_| !wanted.is_empty());
        let files: Vec<_> =
            files.map(|it| MappedVariables::read(&ReadCache::new(it), &wanted)).collect();
        let mut numbered = Vec::new();
        for (declaration, site) in (0..).zip(&self.sites) {
            let usual = if site.lacks_type() {
                let of_fortran =
                    images.iter().find_map(|it| fortran_array(&site.name, &it.declarations));
                of_fortran.or_else(|| files.iter().find_map(|it| declared(&site.name, it)))
            } else {
                site.only_type()
            };
            for Typing { layout, number, .. } in &site.typings {
                let layout = layout.clone().or_else(|| usual.clone());
                numbered
                    .push((*number, Variable { name: text_of(&site.name), declaration, layout }));
            }
        }
        numbered.sort_by_key(|&(number, _)| number);
        numbered.into_iter().map(|(_, variable)| variable).collect()
    }
}

impl Site {
    /// Whether it has results, and no recorded launch has given any a type.
    fn lacks_type(&self) -> bool {
        let mut results = self.typings.iter().filter(|it| it.has_result).peekable();
        results.peek().is_some() && results.all(|it| it.layout.is_none())
    }

    /// The one that all of its typed results have. A name that is no clause's stands for any number of variables.
    fn only_type(&self) -> Option<Layout> {
        let mut seen =
            self.typings.iter().filter(|it| it.has_result).filter_map(|it| it.layout.as_ref());
        let first = seen.next().filter(|_| matches!(self.name, Name::Mapped { .. }))?;
        seen.all(|it| it.element == first.element).then(|| first.clone())
    }
}

/// The layout of a variable, given that of its section from `start` on. It may be a member, or start inside a larger array.
fn from_variable_start(section: Layout, start: i64) -> Layout {
    let shift = i128::from(section.start) - i128::from(start);
    let inside = shift.rem_euclid(section.element.size().into());
    // The bounds of a larger array would give wrong subscripts.
    let fortran = section.fortran.filter(|_| shift == inside);
    Layout { start: inside.try_into().unwrap_or_default(), fortran, ..section }
}

fn text_of(name: &Name) -> Option<String> {
    let (clause, component) = match name {
        Name::None => return None,
        Name::Explicit => return Some(EXPLICIT.to_owned()),
        Name::Mapped { clause, component } => (clause, component),
    };
    let variable = variable_of(MapName::parse(clause)?.expression);
    // A mapper has a name of its own for the variable.
    let component = MapName::parse(component).map(|it| variable_of(it.expression));
    let member = component.as_deref().and_then(|it| it.find(['.', '%']).map(|at| &it[at..]));
    Some(variable + member.unwrap_or_default())
}

fn clause_of(name: &Name) -> Option<MapName<'_>> {
    let Name::Mapped { clause, .. } = name else { return None };
    MapName::parse(clause)
}

/// The variable that a clause's expression starts with. The compiler gives the clause its position.
fn root_of(name: &Name) -> Option<Declared> {
    let MapName { file, position: (line, _), .. } = clause_of(name)?;
    Some(Declared::new(text_of(name)?.split('.').next()?, file, line))
}

fn fortran_array(name: &Name, declarations: &Declarations) -> Option<Layout> {
    let MapName { file, position: (line, _), .. } = clause_of(name)?;
    let name = text_of(name)?;
    let array = declarations.arrays_in_line(file, line).find(|it| it.name == name)?;
    let layout = Some(Layout::of_variable(array.data_type.as_ref()?))
        .filter(|it| !it.element.is_descriptor())?;
    Some(declarations.in_fortran(layout, array.dimensions.clone()))
}

/// That of a variable, or of a member of it.
fn declared(name: &Name, variables: &MappedVariables) -> Option<Layout> {
    let (passing, root_type) = variables.get(&root_of(name)?)?;
    let (mut data_type, mut is_pointer) = (root_type, *passing == Passing::Pointer);
    for step in text_of(name)?.split('.').skip(1) {
        let DataType::Structure { members, .. } = &**data_type else { return None };
        data_type = &members.iter().find(|it| it.name == step)?.data_type;
        is_pointer = false;
        if let DataType::Pointer(pointee) = &**data_type {
            (data_type, is_pointer) = (variables.pointee(pointee)?, true);
        }
    }
    let layout = if is_pointer {
        Layout::of_array(Arc::clone(data_type))
    } else {
        Layout::of_variable(data_type)
    };
    // A subscript may lead through a pointer, and bytes may hold any type.
    let is_doubtful = matches!(*layout.element, DataType::Pointer(_) | DataType::Bytes(_))
        || layout.is_of_bytes();
    (!is_doubtful && !layout.element.is_descriptor()).then_some(layout)
}
