//! The names and the types of a run's results.
//!
//! A copy has the type that a recorded launch has given its memory. Any other has that of its clause's other copies, if they
//! agree, or else the one that debug information declares.

use std::collections::HashMap;
use std::sync::Arc;

use crate::capture::images::LoadedImage;
use crate::capture::openmp::variable_of;
use crate::image::Declarations;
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
        let mut numbered = Vec::new();
        for Site { name, typings } in self.sites {
            let mut seen =
                typings.iter().filter(|it| it.has_result).filter_map(|it| it.layout.clone());
            let usual = match (seen.next(), &name) {
                // These stand for any number of variables.
                (_, Name::None | Name::Explicit) => None,
                (Some(first), _) => seen.all(|it| it.element == first.element).then_some(first),
                (None, _) => images.iter().find_map(|it| declared(&name, &it.declarations)),
            };
            let name = text_of(&name);
            for Typing { layout, number, .. } in typings {
                let layout = layout.or_else(|| usual.clone());
                numbered.push((number, Variable { name: name.clone(), layout }));
            }
        }
        numbered.sort_by_key(|&(number, _)| number);
        numbered.into_iter().map(|(_, variable)| variable).collect()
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

/// That of a variable, or of a member of it, which a kernel has as a parameter.
fn declared(name: &Name, declarations: &Declarations) -> Option<Layout> {
    let Name::Mapped { clause, .. } = name else { return None };
    let MapName { file, position: (line, _), expression } = MapName::parse(clause)?;
    let path = text_of(name)?;
    if let Some(array) = declarations.arrays_in_line(file, line).find(|it| it.name == path) {
        let layout = Layout::of_variable(array.data_type.as_ref()?);
        let layout = Some(layout).filter(|it| !it.element.is_descriptor())?;
        return Some(declarations.in_fortran(layout, array.dimensions.clone()));
    }
    let mut steps = path.split('.');
    let parameter = declarations.parameter_from(file, line, steps.next()?)?;
    let mut data_type = parameter.definition.as_ref()?;
    let mut is_pointer = parameter.passing == Passing::Pointer;
    for step in steps {
        let DataType::Structure { members, .. } = &**data_type else { return None };
        data_type = &members.iter().find(|it| it.name == step)?.data_type;
        is_pointer = false;
        if let DataType::Pointer(pointee) = &**data_type {
            (data_type, is_pointer) = (declarations.pointee(pointee)?, true);
        }
    }
    // Each subscript but the last may lead through a pointer, and bytes may hold any type.
    let is_flat = expression.matches('[').count() <= 1 || data_type.value_type().is_some();
    let layout = if is_pointer {
        Layout::of_array(Arc::clone(data_type))
    } else {
        Layout::of_variable(data_type)
    };
    let holds_pointers = matches!(*layout.element, DataType::Pointer(_));
    Some(layout).filter(|it| is_flat && !holds_pointers && !it.is_of_bytes())
}
