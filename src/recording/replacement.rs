//! Giving a launch another image than the recorded one, and taking that back.

use std::collections::BTreeSet;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SectionKind};
use serde::{Deserialize, Serialize};

use super::{ArgOrder, Content, Declaration, Image, Launch, arg_order, rebuilt};
use crate::error::{Error, Missing, Result};
use crate::image::Declarations;
use crate::model::{Convention, Parameter};
use crate::openmp::{KernelEnvironment, MapName};

/// The bytes that say what an ELF file runs on, and little else.
const ELF_HEADER_LEN: usize = 64;

/// How the launch fits a supplied image.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Replacement {
    entry: String,
    /// Whether it is other code than the recording has, and not just the same with another header.
    is_rebuilt: bool,
    arg_order: Option<Vec<usize>>,
}

impl Launch {
    /// Supplies the kernel's image, or replaces it with a rebuilt one. `file` is a device image, or a
    /// program or library that clang has put one in.
    ///
    /// An OpenMP kernel is found by its place among those of its function, and gets its arguments
    /// [by name](ArgOrder::ByName). [`args`](Self::args) stay in their recorded order. Variables are matched by name.
    ///
    /// # Errors
    /// If several images or kernels could be meant, the recorded image cannot be read, or the two
    /// compilers put OpenMP's hidden argument in different places. If a rebuilt OpenMP kernel takes a parameter that
    /// the recorded one did not, or either build lacks their names.
    pub fn set_image(&mut self, file: &[u8]) -> Result<()> {
        self.set_image_with(file, ArgOrder::ByName)
    }

    /// Like [`set_image`](Self::set_image), with another way to order the arguments.
    ///
    /// # Errors
    /// As for `set_image`.
    pub fn set_image_with(&mut self, file: &[u8], order: ArgOrder) -> Result<()> {
        let recorded = self.recorded_image()?;
        let image = rebuilt::choose_image(file, recorded.as_deref())?;
        let is_rebuilt = recorded
            .as_ref()
            .is_some_and(|it| it.get(ELF_HEADER_LEN..) != image.get(ELF_HEADER_LEN..));
        let is_openmp = is_rebuilt && self.convention() == Convention::OpenMp;
        let declarations = if is_openmp {
            rebuilt::declarations(file, image, &self.kernel)
        } else {
            Declarations::default()
        };
        let source_file = self.declaration()?.file.clone();
        let entry = rebuilt::find_kernel(
            image,
            recorded.as_deref(),
            &self.kernel,
            source_file.as_deref(),
            &declarations,
        )?;

        let mut arg_order = None;
        if let Some(recorded) = recorded.filter(|_| is_openmp) {
            if self.includes_hidden_arg() {
                KernelEnvironment::check_called_alike((&recorded, &self.kernel), (image, &entry))?;
            }
            let parameters = rebuilt_parameters(file, &declarations, &entry);
            arg_order = self.order_args(&recorded, parameters.as_deref(), order)?;
            let notes = self.note_recorded_inputs(file)?;
            self.notes.retain(|note| !notes.contains(note));
            self.notes.extend(notes);
        }
        self.replace_image(image, Replacement { entry, is_rebuilt, arg_order })
    }

    pub(crate) fn replace_image(
        &mut self,
        image: &[u8],
        Replacement { entry, is_rebuilt, arg_order }: Replacement,
    ) -> Result<()> {
        let content = Content::in_memory(image.to_vec());
        let recorded = self.images.first().and_then(Image::recorded_content).cloned();
        let is_recorded = recorded.as_ref().map_or(Ok(false), |it| it.equals(&content))?;
        if self.images.is_empty() {
            self.images.push(Image::new(content.clone()));
        }
        let first = &mut self.images[0];
        (first.content, first.is_replacement, first.replaced) = (content, !is_recorded, recorded);
        (self.entry, self.is_rebuilt, self.arg_order) = (Some(entry), is_rebuilt, arg_order);
        self.missing.retain(|missing| !matches!(missing, Missing::Image { .. }));
        Ok(())
    }

    /// The image that has been supplied, if any, and how the launch fits it.
    pub(crate) fn replacement(&self) -> Option<(&Content, Replacement)> {
        let image = self.images.first().filter(|image| image.is_replacement)?;
        Some((
            &image.content,
            Replacement {
                entry: self.entry().to_owned(),
                is_rebuilt: self.is_rebuilt,
                arg_order: self.arg_order.clone(),
            },
        ))
    }

    /// Whether it has other arguments than those that its recording has.
    pub(crate) fn has_other_args(&self) -> bool {
        self.recorded_parameters
            .as_ref()
            .is_some_and(|it| it.as_bytes() != self.parameters.as_bytes())
    }

    /// The launch with what has been supplied, and without what has been replaced.
    pub(crate) fn as_recorded(&self) -> Self {
        let mut launch = self.clone();
        launch.parameters = launch.recorded_parameters.take().unwrap_or(launch.parameters);
        if let Some(first) = launch.images.first_mut().filter(|_| self.is_rebuilt)
            && let Some(recorded) = first.replaced.take()
        {
            (first.content, first.is_replacement) = (recorded, false);
            (launch.entry, launch.is_rebuilt, launch.arg_order) = (None, false, None);
        }
        launch
    }

    /// No format says that a kernel takes its arguments in another order.
    pub(crate) fn check_args_are_in_order(&self) -> Result<()> {
        self.arg_order.as_ref().map_or(Ok(()), |_| {
            Err(Error::invalid("the rebuilt kernel takes other parameters, so the launch cannot be stored with it; convert it as it is"))
        })
    }

    pub(super) fn recorded_image(&self) -> Result<Option<Vec<u8>>> {
        self.images.first().and_then(Image::recorded_content).map(Content::to_vec).transpose()
    }

    fn order_args(
        &self,
        recorded_image: &[u8],
        rebuilt: Option<&[Parameter]>,
        order: ArgOrder,
    ) -> Result<Option<Vec<usize>>> {
        let args = self.parameters.values();
        if self.is_captured {
            return arg_order::bind(
                self.declaration()?.parameters.as_deref(),
                rebuilt,
                args,
                order,
            );
        } else if order == ArgOrder::ByName {
            return Err(arg_order::ask_for_order(
                "only a captured launch has the names of its parameters, and an edit may change their order; capture the program",
            ));
        }
        // The recorded image may still show that the caller is mistaken. Its names go with the last arguments.
        let declarations = Declarations::read(recorded_image, &|symbol| symbol == self.kernel);
        let recorded = Declaration::of(&self.kernel, &declarations).parameters;
        let Some((hidden @ (0 | 1), recorded)) =
            recorded.map(|it| (args.len().wrapping_sub(it.len()), it))
        else {
            return Ok(None);
        };
        let indices = arg_order::bind(Some(&recorded), rebuilt, &args[hidden..], order)?;
        Ok(indices.map(|indices| {
            (0..hidden).chain(indices.into_iter().map(|index| index + hidden)).collect()
        }))
    }

    /// What the host computes is part of the recording, so an edit to that has no effect.
    fn note_recorded_inputs(&self, program: &[u8]) -> Result<Vec<String>> {
        let declaration = self.declaration()?;
        let names = declaration.parameters.iter().flatten().map(Parameter::name);
        let names: Vec<_> = names
            .filter(|name| ![Parameter::ARRAY_SIZE, Parameter::CLAUSE].contains(name))
            .collect();
        let inputs = if names.is_empty() {
            "The arguments and all memory".to_owned()
        } else {
            format!("The inputs `{}`", names.join("`, `"))
        };
        let mut notes =
            vec![format!("{inputs} are the recording's, whatever the rebuilt program would pass.")];

        let Ok(program) = ElfFile64::<LittleEndian>::parse(program) else { return Ok(notes) };
        for region in &self.regions {
            let [allocation] = region.allocations() else { continue };
            let Some(name) = allocation.name().filter(|name| names.contains(name)) else {
                continue;
            };
            let constants = program.symbols().filter(|it| {
                it.size() == allocation.len() && it.name().is_ok_and(|it| is_symbol_of(it, name))
            });
            let values: Vec<&[u8]> = constants
                .filter_map(|symbol| {
                    let section = program
                        .section_by_index(symbol.section_index()?)
                        .ok()
                        .filter(|it| it.kind() == SectionKind::ReadOnlyData)?;
                    section.data_range(symbol.address(), symbol.size()).ok()?
                })
                .collect();
            if let [value] = values[..]
                && !region.snapshot().before().matches(0, value)?
            {
                notes.push(format!("The constant `{name}` has another value in the rebuilt program, and the kernel gets the recorded one."));
            }
        }
        Ok(notes)
    }
}

/// Whether this is the symbol of a file's or a function's static variable `name`, in C or in C++.
fn is_symbol_of(symbol: &str, name: &str) -> bool {
    symbol.rsplit('.').next() == Some(name)
        || symbol.starts_with("_Z")
            && symbol.trim_end_matches('E').ends_with(&format!("{}{name}", name.len()))
}

/// DWARF has only the line of a clause. The program's names for its `map` entries have the column too.
fn rebuilt_parameters(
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
    if lines.len() > 1 {
        let strings = program
            .split(|&byte| byte == 0)
            .filter_map(|it| MapName::parse(str::from_utf8(it).ok()?));
        let is_in_file = |it: &MapName<'_>| {
            declarations.file_of(kernel).is_some_and(|file| rebuilt::is_same_file(file, it.file))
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
