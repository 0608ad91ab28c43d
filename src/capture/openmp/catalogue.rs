//! Giving each allocation a name and a type, which are kept from launch to launch.
//!
//! The type comes from the kernel's parameters and the globals, and from the pointers in what those lead to.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::naming::{Name, Naming, variable_of};
use crate::capture::conversation::Conversation;
use crate::error::Result;
use crate::image::Declarations;
use crate::model::{AddrRange, DataType, DeviceAddr, Dimension, Layout, Passing, ValueType};
use crate::openmp::{ArrayDescriptor, MapName};
use crate::recording::Allocation;
use crate::shared::protocol::{self, Label, Span};
use crate::support::bytes::{self, to_usize};

/// How much of an allocation is searched for pointers.
const MAX_SEARCHED: u64 = 1 << 20;

/// The nodes of a list would get ever longer names. Beyond this, the last member's will do.
const MAX_NAME_LEN: usize = 48;

/// The bytes that follow the dimensions in some of Fortran's descriptors.
const ADDENDUM_LEN: u64 = 16;

/// What is known of one process's memory on one device, as of its last recorded launch.
#[derive(Default)]
pub(in crate::capture) struct Catalogue {
    /// By their numbers.
    allocations: HashMap<u64, Known>,
    /// Those whose types are known.
    globals: Vec<(AddrRange, Layout)>,
}

#[derive(Default)]
struct Known {
    name: Option<Name>,
    layout: Option<Layout>,
    /// See [`Allocation::byte_layout`].
    byte_layout: Option<Layout>,
    /// Pointers of different types lead into it, as into a pool.
    is_mixed: bool,
}

/// A variable or a member that leads to device memory.
pub(in crate::capture) struct Lead {
    pub(in crate::capture) name: String,
    /// Its value, which for a section lies before the data.
    pub(in crate::capture) origin: DeviceAddr,
    /// An address in the allocation.
    pub(in crate::capture) inside: DeviceAddr,
    /// Whether it was found in memory, so that `inside` is only a guess.
    pub(in crate::capture) is_stored: bool,
    pub(in crate::capture) passing: Passing,
    pub(in crate::capture) data_type: Option<Arc<DataType>>,
    /// `None` unless it is Fortran's, and empty if it is no array or its bounds are not known.
    pub(in crate::capture) dimensions: Option<Vec<Dimension>>,
}

impl Lead {
    pub(super) fn is_descriptor_at(&self, addr: DeviceAddr) -> bool {
        self.inside == addr && self.data_type.as_ref().is_some_and(|it| it.is_descriptor())
    }

    /// The layout that this gives `allocation`, if it accounts for all of that.
    fn layout_of(&self, allocation: AddrRange, declarations: &Declarations) -> Option<Layout> {
        let data_type = self.data_type.as_ref()?;
        let (size, is_pointer) = (data_type.size(), self.passing == Passing::Pointer);
        if matches!(**data_type, DataType::Bytes(_)) {
            return None;
        }
        let array = |start| Layout { start, ..Layout::of_array(Arc::clone(data_type)) };
        let Some(start) =
            allocation.start().get().checked_sub(self.origin.get()).filter(|&it| it < 1 << 46)
        else {
            // A pointer into the middle of an array of numbers, as to the inside of a halo.
            let is_aligned = allocation.offset_of(self.origin)?.is_multiple_of(size)
                && allocation.len().is_multiple_of(size);
            return (is_pointer && is_aligned && data_type.value_type().is_some())
                .then(|| array(0));
        };
        // The descriptor of an array of a derived type goes on with that type's own.
        if data_type.is_descriptor() && start == 0 && allocation.len() == size + ADDENDUM_LEN {
            return Some(Layout::of_variable(&data_type.with_more_bytes(ADDENDUM_LEN).into()));
        }
        // A pointer to a class with virtual functions, like `this`, may lead to a larger class.
        let is_one_object = !is_pointer || self.name == "this" || has_virtual_table(data_type);
        match (start + allocation.len() <= size, is_one_object) {
            (true, _) if declarations.is_base(&data_type.name()) => Some(Layout {
                element: data_type.with_used_tail().into(),
                is_array: false,
                ..array(start)
            }),
            (true, true) => Some(Layout { start, ..Layout::of_variable(data_type) }),
            (true, false) => {
                Some(Layout { is_array: data_type.value_type().is_some(), ..array(start) })
            }
            (false, false)
                if start.is_multiple_of(size) && allocation.len().is_multiple_of(size) =>
            {
                Some(array(start))
            }
            (false, _) => None,
        }
    }

    /// Whether it takes the bytes that it leads to for something else than `layout` does.
    fn contradicts(&self, layout: &Layout, allocation: AddrRange) -> bool {
        let (Some(data_type), Some(offset)) = (&self.data_type, allocation.offset_of(self.origin))
        else {
            return false;
        };
        let own = Layout::of_variable(data_type);
        // flang's debug information has one type for both 16-bit floats.
        let as_declared = |part: &DataType| match part.value_type() {
            Some(ValueType::Bf16) if layout.fortran.is_some() => Some(ValueType::F16),
            other => other,
        };
        let [ours, theirs] = [own.part_at(0), layout.part_at(offset)]
            .map(|it| it.map(|(part, inner)| (as_declared(part), inner)));
        ours.is_some_and(|(it, _)| it.is_some_and(|it| it.size() > 1)) && ours != theirs
    }
}

fn has_virtual_table(class: &DataType) -> bool {
    matches!(class, DataType::Structure { members, .. } if members.first().is_some_and(|it| it.name.starts_with("_vptr")))
}

impl Catalogue {
    /// Describes the `live` allocations, which ascend. `leads` are the kernel's parameters, and `globals` the
    /// variables whose types are known.
    pub(in crate::capture) fn describe(
        &mut self,
        live: &[protocol::Allocation],
        leads: Vec<Lead>,
        globals: &[(&str, AddrRange, Layout)],
        declarations: &Declarations,
        conversation: &mut Conversation<'_>,
    ) -> Result<Vec<Allocation>> {
        let ranges = live.iter().map(|it| it.span.range()).collect::<Result<Vec<_>>>()?;
        let mut known: Vec<Known> =
            live.iter().map(|it| self.allocations.remove(&it.number).unwrap_or_default()).collect();
        let earlier_names = known.iter_mut().map(|it| it.name.take()).collect();
        let mut naming = Naming::new(live, earlier_names, &leads);

        let is_fortran = leads.iter().any(|lead| lead.dimensions.is_some());
        let descriptors =
            if is_fortran { descriptors_in(live, &leads, conversation)? } else { Vec::new() };
        let mut search = |name: &str, range, layout: &Layout| {
            pointers_in(name, range, layout, declarations, conversation)
        };
        let mut leads = VecDeque::from(leads);
        for (name, range, layout) in globals {
            leads.extend(search(name, *range, layout)?);
        }
        let (mut searched, mut followed) = (HashSet::new(), Vec::new());
        while let Some(lead) = leads.pop_front() {
            let index = ranges.partition_point(|range| range.end() <= lead.inside);
            let Some(&range) = ranges.get(index).filter(|range| range.start() <= lead.inside)
            else {
                continue;
            };
            // A stored pointer to a section lies before its own data, and so in any other allocation.
            if lead.is_stored && lead.origin != range.start() {
                followed.push((index, lead));
                continue;
            }
            let entry = &mut known[index];
            naming.offer(index, &lead);
            // A Fortran array may be passed in another shape each time.
            let may_be_reshaped = !lead.is_stored
                && lead.dimensions.as_ref().is_some_and(|it| !it.is_empty())
                && naming.variable(index) == lead.name;
            if entry.layout.is_none() || may_be_reshaped {
                let array =
                    FortranArray { range, label: &live[index].label, name: naming.variable(index) };
                let layout = lead
                    .layout_of(range, declarations)
                    .map(|layout| array.with_bounds(layout, &lead, &descriptors, declarations));
                match (layout, &entry.layout) {
                    (Some(layout), _) if layout.is_of_bytes() => {
                        entry.byte_layout.get_or_insert(layout);
                    }
                    (Some(layout), Some(earlier)) if layout.element == earlier.element => {
                        entry.layout = Some(layout);
                    }
                    (_, Some(_)) => {}
                    (layout, None) => entry.layout = layout,
                }
            }
            if let Some(layout) = entry.layout.as_ref().filter(|_| searched.insert(index)) {
                leads.extend(search(naming.variable(index), range, layout)?);
            }
            followed.push((index, lead));
        }
        for (entry, name) in known.iter_mut().zip(naming.finish()) {
            entry.name = name;
        }
        for (index, lead) in followed {
            let entry = &mut known[index];
            entry.is_mixed |=
                entry.layout.as_ref().is_some_and(|layout| lead.contradicts(layout, ranges[index]));
        }

        let allocations = live.iter().zip(ranges).zip(known).map(|((live, range), known)| {
            let parts = |spans: &[Span]| -> Result<Vec<AddrRange>> {
                let ranges = spans.iter().map(|span| span.range()).collect::<Result<Vec<_>>>()?;
                Ok(range.parts_in(&AddrRange::merge(ranges)).collect())
            };
            let allocation = Allocation {
                range,
                name: known.name.as_ref().map(|it| it.text().to_owned()),
                layout: known.layout.clone().filter(|_| !known.is_mixed),
                byte_layout: known.byte_layout.clone().filter(|_| known.layout.is_none()),
                undefined: parts(&live.undefined)?,
                copied: parts(&live.copied)?,
            };
            Ok((allocation, (live.number, known)))
        });
        let described;
        (described, self.allocations) = allocations.collect::<Result<(Vec<_>, HashMap<_, _>)>>()?;
        self.globals = globals.iter().map(|(_, range, layout)| (*range, layout.clone())).collect();
        Ok(described)
    }

    /// That of the memory from `addr` on. Unless it is a global's, it is at this offset of the allocation with this number.
    pub(in crate::capture) fn layout_at(
        &self,
        allocation: Option<(u64, usize)>,
        addr: usize,
    ) -> Option<Layout> {
        let (layout, offset) = if let Some((number, offset)) = allocation {
            let known = self.allocations.get(&number).filter(|it| !it.is_mixed)?;
            (known.layout.as_ref()?, offset as u64)
        } else {
            let addr = DeviceAddr::new(addr as u64);
            let (range, layout) = self.globals.iter().find(|(range, _)| range.contains(addr))?;
            (layout, range.offset_of(addr)?)
        };
        Some(Layout { start: layout.start.checked_add(offset)?, ..layout.clone() })
    }
}

/// An allocation that may hold a Fortran array.
struct FortranArray<'a> {
    range: AddrRange,
    label: &'a Label,
    name: &'a str,
}

impl FortranArray<'_> {
    /// Adds the bounds of the variable that the allocation is named after, if `lead` is Fortran's. A dummy
    /// argument may have others than the array that it stands for.
    fn with_bounds(
        &self,
        mut layout: Layout,
        lead: &Lead,
        descriptors: &[ArrayDescriptor],
        declarations: &Declarations,
    ) -> Layout {
        let Some(of_lead) = &lead.dimensions else { return layout };
        let origin = self.range.start().get().wrapping_sub(layout.start);
        let descriptor = descriptors.iter().find(|it| it.data.get() == origin);
        if descriptor.is_some_and(|it| it.is_bfloat) && layout.value_type() == ValueType::F16 {
            layout.element = DataType::Number(ValueType::Bf16).into();
        }
        let is_named_by_lead = lead.origin.get() == origin && self.name == lead.name;
        let dimensions = descriptor
            .map(|it| it.dimensions.clone())
            .or_else(|| self.declared_dimensions(&layout, of_lead, declarations))
            .or_else(|| is_named_by_lead.then(|| of_lead.clone()));
        let is_kind_known = descriptor.is_some() && layout.value_type().is_half();
        let mut layout = declarations.in_fortran(layout, dimensions.unwrap_or_default());
        if let Some(shape) = &mut layout.fortran {
            Arc::make_mut(shape).is_kind_known = is_kind_known;
        }
        layout
    }

    /// Those of the variable that a `map` clause has named, if the allocation holds all of it. Unless they are constants, they are
    /// taken from a dummy argument that is declared alike.
    fn declared_dimensions(
        &self,
        layout: &Layout,
        of_dummy: &[Dimension],
        declarations: &Declarations,
    ) -> Option<Vec<Dimension>> {
        let Label::Whole { name } = self.label else { return None };
        let name = MapName::parse(name)?;
        let array = declarations
            .arrays_in_line(name.file, name.position.0)
            .find(|it| it.name == name.expression)?;
        let is_whole = |dimensions: &&[Dimension]| {
            let elements = Dimension::elements(dimensions);
            elements.and_then(|it| it.checked_mul(layout.element.size())) == Some(self.range.len())
        };
        let is_alike = of_dummy.len() == array.bounds.len()
            && array.bounds.iter().zip(of_dummy).all(|(bounds, it)| {
                bounds.lower == Some(it.lower)
                    && bounds.extent.is_none_or(|extent| extent == it.extent)
            });
        let mut candidates =
            [&array.dimensions[..]].into_iter().chain(is_alike.then_some(of_dummy));
        candidates.find(is_whole).map(<[_]>::to_vec)
    }
}

/// The descriptors on the device that `map` clauses have named, or that `leads` lead to, the oldest first.
fn descriptors_in(
    live: &[protocol::Allocation],
    leads: &[Lead],
    conversation: &mut Conversation<'_>,
) -> Result<Vec<ArrayDescriptor>> {
    let is_descriptor = |it: &&protocol::Allocation| {
        let addr = DeviceAddr::new(it.span.addr as u64);
        matches!(it.label, Label::Descriptor { .. })
            || leads.iter().any(|lead| lead.is_descriptor_at(addr))
    };
    let mut holders: Vec<_> = live.iter().filter(is_descriptor).collect();
    holders.sort_by_key(|it| it.number);
    let mut descriptors = Vec::new();
    for holder in holders {
        let content = read_start(holder.span.range()?, ArrayDescriptor::MAX_LEN, conversation)?;
        descriptors.extend(ArrayDescriptor::parse(&content));
    }
    Ok(descriptors)
}

/// Up to `limit` bytes of the device's memory at `range`.
fn read_start(
    range: AddrRange,
    limit: u64,
    conversation: &mut Conversation<'_>,
) -> Result<Vec<u8>> {
    let start = range.try_slice(0, range.len().min(limit))?;
    let mut content = bytes::zeroed_vec(to_usize(start.len()))?;
    conversation.request([start]);
    conversation.read(&mut content)?;
    Ok(content)
}

/// The pointers in the device's memory at `range`, which is called `name`.
fn pointers_in(
    name: &str,
    range: AddrRange,
    layout: &Layout,
    declarations: &Declarations,
    conversation: &mut Conversation<'_>,
) -> Result<Vec<Lead>> {
    if !layout.element.contains(&|part| matches!(part, DataType::Pointer(_))) {
        return Ok(Vec::new());
    }
    let content = read_start(range, MAX_SEARCHED, conversation)?;
    // Names have no subscripts, and only those in square brackets are removed.
    let in_brackets =
        Layout { fortran: layout.fortran.as_ref().map(|_| Arc::default()), ..layout.clone() };
    let first = layout.start.wrapping_neg() % 8;
    let words = content.get(to_usize(first)..).unwrap_or_default().as_chunks::<8>().0;
    let lead = |(offset, word): (u64, &[u8; 8])| {
        let (DataType::Pointer(pointee), 0) = layout.part_at(offset)? else { return None };
        let origin = Some(DeviceAddr::new(u64::from_le_bytes(*word))).filter(|it| it.get() != 0)?;
        let path = variable_of(&in_brackets.path(name, offset));
        let name = if path.len() > MAX_NAME_LEN {
            path.rsplit(['.', '%']).next()?.to_owned()
        } else {
            path
        };
        let described =
            || ArrayDescriptor::parse(&content[to_usize(offset)..]).map(|it| it.dimensions);
        Some(Lead {
            dimensions: layout.fortran.as_ref().map(|_| described().unwrap_or_default()),
            name,
            origin,
            inside: origin,
            is_stored: true,
            passing: Passing::Pointer,
            data_type: declarations.pointee(pointee).cloned(),
        })
    };
    Ok((first..).step_by(8).zip(words).filter_map(lead).collect())
}
