//! Reading and changing a replay's memory, arguments and geometry between its steps.

use bytemuck::Pod;

use super::{Replay, Stage};
use crate::device::{Memory, Program};
use crate::error::{Error, Result};
use crate::model::{Geometry, Structure, Value};
use crate::recording::{Allocation, Changes, Resolved};
use crate::support::bytes;
use crate::verify::{Location, Patches};

impl Replay {
    /// Reads `len` elements from a recorded address, an allocation or a global. Pointers among them are as the kernel
    /// sees them, and so may have been [moved](Self::moved_pointers).
    ///
    /// # Errors
    /// If memory has not been restored, the elements do not stay inside their [`Location`], or their buffer was
    /// recorded with another type of number. [`Error::NoSuchName`] lists the names that there are.
    pub fn read<T: Pod>(&self, at: impl Into<Location>, len: usize) -> Result<Vec<T>> {
        self.read_resolved(&at.into().resolve::<T>(&self.launch, len)?, len)
    }

    pub(in crate::replay) fn read_resolved<T: Pod>(
        &self,
        at: &Resolved,
        len: usize,
    ) -> Result<Vec<T>> {
        let memory = self.locate(at, bytes::size_of_array::<T>(len)?)?;
        let mut elements = bytes::zeroed_vec(len)?;
        self.session.device().shared()?.read(
            &memory,
            0,
            bytemuck::cast_slice_mut(&mut elements),
        )?;
        Ok(elements)
    }

    /// Overwrites elements until the next [`restore`](Self::restore). Pointers among them are not moved, so
    /// take those from [`read`](Self::read). Where the recorded kernel left its input alone, [`verify`](Self::verify) expects the patch.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn write<T: Pod>(&mut self, at: impl Into<Location>, elements: &[T]) -> Result<()> {
        self.write_resolved(
            &at.into().resolve::<T>(&self.launch, elements.len())?,
            bytemuck::cast_slice(elements),
        )
    }

    pub(in crate::replay) fn write_resolved(&mut self, at: &Resolved, bytes: &[u8]) -> Result<()> {
        let memory = self.locate(at, bytes.len() as u64)?;
        self.session.device().shared()?.write(&memory, 0, bytes)?;
        self.has_unused_patch = true;
        if self.stage == Stage::Input {
            self.launch.changes.patches.push((at.clone(), bytes.to_vec()));
        }
        Ok(())
    }

    /// The arguments that the next run gets, as [`Launch::args`](crate::Launch::args) shows them.
    pub fn args(&self) -> &[Value] {
        self.launch.current_parameters().values()
    }

    /// The argument at `index` as the next run gets it, if that is a structure.
    pub fn structure_arg(&self, index: usize) -> Option<Structure> {
        self.launch.structure_arg(index)
    }

    /// Replaces one argument for all later runs.
    ///
    /// # Errors
    /// If there is no such argument, or it was recorded with another type.
    pub fn set_arg(&mut self, index: usize, value: impl Into<Value>) -> Result<()> {
        // A tolerance may be for what the argument points to.
        self.comparison.take();
        self.launch.set_arg(index, value.into())
    }

    /// Replaces an argument that is a structure, for all later runs. Pointers in it are recorded
    /// addresses, as in [`structure_arg`](Self::structure_arg), and are moved as those are.
    ///
    /// # Errors
    /// If there is no such argument, or it is no structure of the size of `T`.
    pub fn set_structure_arg<T: Pod>(&mut self, index: usize, value: T) -> Result<()> {
        self.launch.set_structure_arg(index, bytemuck::bytes_of(&value))?;
        self.comparison.take();
        Ok(())
    }

    /// Takes over the arguments and the geometry of `changes`.
    pub(in crate::replay) fn change(&mut self, changes: Changes) -> Result<()> {
        if let Some(geometry) = changes.geometry {
            self.set_geometry(geometry)?;
        }
        if let Some(parameters) = changes.parameters
            && parameters.as_bytes() != self.launch.current_parameters().as_bytes()
        {
            self.launch.set_parameters(parameters);
            self.comparison.take();
        }
        Ok(())
    }

    /// Replaces the geometry for all later runs.
    ///
    /// # Errors
    /// If the image is not loaded yet, the device cannot launch that, or the change would have no effect, as for an OpenMP kernel on the host
    /// that was not captured. For one that was, [`run`](Self::run) tells if the kernel has no use for it.
    pub fn set_geometry(&mut self, geometry: impl Into<Geometry>) -> Result<()> {
        let geometry = geometry.into();
        self.session.launcher.check_geometry(&self.run_with(geometry)?)?;
        self.launch.changes.geometry = Some(geometry);
        Ok(())
    }

    /// The patches to the input, by where they are now.
    pub(super) fn patches(&self) -> Result<Patches<'_>> {
        let mut patches = Patches::default();
        for (at, bytes) in &self.launch.changes.patches {
            patches.add(self.locate(at, bytes.len() as u64)?.range(), bytes);
        }
        Ok(patches)
    }

    fn locate(&self, at: &Resolved, len: u64) -> Result<Memory> {
        self.require(
            &[Stage::Input, Stage::Output],
            "call `restore` before reading or writing memory",
        )?;
        match at {
            Resolved::Memory(addr) => self.session.regions.find(*addr, len),
            Resolved::Global { name, image_index: None, offset } => {
                self.unrecorded_global(name)?.slice(*offset, len)
            }
            Resolved::Global { name, image_index: Some(index), offset } => {
                let bound = self.loaded()?.bindings.global(name, *index).cloned();
                bound
                    .map_or_else(|| self.session.programs[*index].global_memory(name), Ok)?
                    .slice(*offset, len)
            }
        }
    }

    /// A variable that only an image knows of.
    fn unrecorded_global(&self, name: &str) -> Result<Memory> {
        let variables = || self.session.programs.iter().flat_map(Program::variables);
        let mut namesakes = variables().filter(|(other, ..)| *other == name);
        match (namesakes.next(), namesakes.next()) {
            (Some((.., memory)), None) => Ok(memory),
            (Some(_), Some(_)) => Err(Error::invalid(format!(
                "several images have a global `{name}`, and none of those is recorded; give them different names"
            ))),
            (None, _) => {
                let allocations = self.launch.allocations().filter_map(Allocation::name);
                let available = allocations
                    .chain(variables().map(|(name, ..)| name))
                    .map(str::to_owned)
                    .collect();
                Err(Error::NoSuchName { name: name.to_owned(), available })
            }
        }
    }
}
