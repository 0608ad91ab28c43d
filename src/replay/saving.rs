//! Describing a replay as it stands, with its patches, as a launch of its own.

use super::bindings::Bindings;
use super::device_memory::draft_program;
use super::session::Session;
use crate::device::Memory;
use crate::error::{Error, Result};
use crate::model::{DeviceAddr, Geometry, Parameters};
use crate::recording::native::Writer;
use crate::recording::{
    Allocation, Argument, Call, Declaration, Draft, ImageDraft, Launch, RegionDraft,
};

/// What the next run would get.
pub(super) struct NextRun<'a> {
    pub(super) launch: &'a Launch,
    pub(super) session: &'a Session,
    pub(super) bindings: &'a Bindings,
    /// With their pointers moved, and in the kernel's order.
    pub(super) parameters: Parameters,
}

impl NextRun<'_> {
    /// Fails unless a recording can say all of it.
    pub(super) fn check_can_be_saved(&self) -> Result<()> {
        if self.session.regions.is_relocated() {
            return Err(Error::invalid(
                "the replay's memory was relocated, with pointers that were guessed, so it cannot be saved; replay it in a worker",
            ));
        }
        self.launch.check_args_are_recorded()?;
        self.call().map(drop)
    }

    /// Only the images are stored yet.
    pub(super) fn draft(self, writer: &mut Writer) -> Result<Draft<Memory>> {
        let Self { launch, session, bindings, .. } = self;
        let (mut images, mut globals) = (Vec::new(), Vec::new());
        for (index, (image, program)) in launch.images().iter().zip(&session.programs).enumerate() {
            let (draft, variables) =
                draft_program(writer, program, &image.content().to_vec()?, index)?;
            images
                .push(ImageDraft { libraries: writer.store_libraries(&image.libraries)?, ..draft });
            globals.extend(variables);
        }
        for global in &mut globals {
            let recorded = bindings.recorded[bindings.in_regions..]
                .iter()
                .find(|it| it.memory.range() == global.memory.range());
            global.layout = recorded.and_then(|it| it.part.layout.clone());
        }
        let regions =
            launch.regions().iter().zip(session.regions.all()).map(|(region, (_, memory))| {
                let as_now = |it: &Allocation| Allocation {
                    undefined: if launch.changes.patches.is_empty() {
                        it.undefined.clone()
                    } else {
                        Vec::new()
                    },
                    ..it.clone()
                };
                RegionDraft {
                    addr: memory.addr(),
                    memory: memory.clone(),
                    allocations: region.allocations().iter().map(as_now).collect(),
                }
            });
        let declaration = launch.declaration.as_ref().map(|it| Declaration {
            // The image may be another build's.
            program: None,
            parameters: it.parameters.as_deref().map(|all| self.in_order(all)),
            ..it.clone()
        });
        let keeps_args = !launch.has_other_args() && launch.arg_order().is_none();
        Ok(Draft {
            kernel: launch.entry().to_owned(),
            call: self.call()?,
            occurrence: launch.occurrence,
            history: None,
            buffer_args: if keeps_args { launch.buffer_args.clone() } else { Vec::new() },
            declaration,
            openmp: launch.openmp.clone(),
            device: launch.device.clone(),
            images,
            globals,
            regions: regions.collect(),
            address_space: launch.address_space.clone(),
            code_space: launch.code_space.clone(),
            reservations: launch.reservations.clone(),
            missing: Vec::new(),
            notes: Vec::new(),
            parameters: self.parameters,
        })
    }

    fn call(&self) -> Result<Call> {
        match (&self.launch.call, self.launch.current_geometry()) {
            (Call::Direct(_), Geometry::Grid(grid)) => Ok(Call::Direct(grid)),
            (Call::Driver(_, request), Geometry::Grid(grid)) => {
                Ok(Call::Driver(grid, request.clone()))
            }
            (&Call::OpenMp { includes_hidden_arg, .. }, geometry) => {
                Ok(Call::OpenMp { geometry, includes_hidden_arg })
            }
            (Call::Libomptarget(request), geometry) if geometry == self.launch.geometry() => {
                let mut request = request.clone();
                let recorded = &self.launch.recorded_parameters;
                let args = recorded.values().iter().zip(self.launch.current_parameters().values());
                for (section, (was, is)) in request.sections.iter_mut().zip(args) {
                    let moved = section
                        .filter(|_| was == is)
                        .map(|it| self.bindings.relocation.translate(it.get()));
                    *section = moved.transpose()?.map(DeviceAddr::new);
                }
                request.sections = self.in_order(&request.sections);
                Ok(Call::Libomptarget(request))
            }
            _ => Err(Error::invalid(
                "a recording cannot say that a kernel's own clauses are overridden; write the numbers into its directive, and save it with that image",
            )),
        }
    }

    /// From one for each recorded argument to one for each parameter of the kernel.
    fn in_order<T: Clone>(&self, recorded: &[T]) -> Vec<T> {
        let reordered = |order: &[Argument]| {
            order.iter().filter_map(|it| recorded.get(it.index()?).cloned()).collect()
        };
        self.launch.arg_order().map_or_else(|| recorded.to_vec(), reordered)
    }
}
