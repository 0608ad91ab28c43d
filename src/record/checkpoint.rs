//! Copying a launch's state from a device into the native store.

use crate::arena::{Arena, LiveBuffer};
use crate::device::{Access, Kernel, Memory};
use crate::error::Result;
use crate::model::{AddrRange, Convention, Grid, Value};
use crate::recording::OpenMpSettings;
use crate::recording::native::{Tree, Writer, schema};

/// All memory that a launch may use, on a device where nothing else runs.
pub(super) struct Checkpoint<'a> {
    access: &'a Access<'a>,
    kernel: &'a Kernel,
    arena: AddrRange,
    buffers: Vec<LiveBuffer>,
}

impl<'a> Checkpoint<'a> {
    pub(super) fn new(access: &'a Access<'a>, kernel: &'a Kernel, arena: &Arena) -> Self {
        Self { access, kernel, arena: arena.memory().range(), buffers: arena.buffers(access) }
    }

    pub(super) fn store_input(
        &self,
        writer: &mut Writer,
        grid: Grid,
        args: Vec<Value>,
    ) -> Result<schema::Input> {
        let launch = writer.next_launch()?;
        let program = self.kernel.program();
        let device = self.access.device().properties();
        let is_openmp = self.kernel.convention() == Convention::OpenMp;
        let globals = program.state().map(|(name, memory)| {
            Ok(schema::Global {
                name: name.to_owned(),
                image: 0,
                addr: Some(memory.addr()),
                before: self.store(writer, &memory)?,
            })
        });
        Ok(schema::Input {
            launch,
            kernel: self.kernel.name().to_owned(),
            convention: self.kernel.convention(),
            // No runtime stands between the caller and the kernel to add anything.
            includes_hidden_arg: is_openmp,
            args,
            geometry: grid.into(),
            openmp: if is_openmp { OpenMpSettings::from_env() } else { OpenMpSettings::default() },
            device: schema::Device {
                name: Some(device.name.clone()),
                index: device.index,
                description: Some(device.description.clone()),
            },
            globals: globals.collect::<Result<_>>()?,
            address_space: vec![self.arena.into()],
            code_space: Vec::new(),
            lacks: Vec::new(),
            notes: Vec::new(),
            trace: None,
            images: vec![self.store_image(writer)?],
            regions: self
                .buffers
                .iter()
                .map(|buffer| self.store_buffer(writer, buffer))
                .collect::<Result<_>>()?,
        })
    }

    /// The content now, in the order that an output lists it.
    pub(super) fn store_output(&self, writer: &mut Writer) -> Result<Vec<Tree>> {
        let program = self.kernel.program();
        let globals = program.state().map(|(_, memory)| memory);
        let buffers = self.buffers.iter().map(|buffer| buffer.memory.clone());
        program
            .unnamed_data()
            .chain(globals)
            .chain(buffers)
            .map(|memory| self.store(writer, &memory))
            .collect()
    }

    fn store_image(&self, writer: &mut Writer) -> Result<schema::Image> {
        let program = self.kernel.program();
        let content = writer.store_bytes(program.image())?;
        let data =
            program.unnamed_data().map(|memory| self.store_region(writer, &memory, Vec::new()));
        Ok(schema::Image {
            content,
            loaded_at: program.extent().map(Into::into),
            data: data.collect::<Result<_>>()?,
            external_pointers: program.external_pointers().to_vec(),
        })
    }

    /// Each buffer is a region of its own, so its chunks start where it does, and the rest of the
    /// arena is never read.
    fn store_buffer(&self, writer: &mut Writer, buffer: &LiveBuffer) -> Result<schema::Region> {
        let LiveBuffer { memory, name, element_type, .. } = buffer.clone();
        self.store_region(
            writer,
            &memory,
            vec![schema::Allocation { offset: 0, length: memory.len(), name, element_type }],
        )
    }

    fn store_region(
        &self,
        writer: &mut Writer,
        memory: &Memory,
        allocations: Vec<schema::Allocation>,
    ) -> Result<schema::Region> {
        Ok(schema::Region { addr: memory.addr(), before: self.store(writer, memory)?, allocations })
    }

    fn store(&self, writer: &mut Writer, memory: &Memory) -> Result<Tree> {
        writer.store(memory.len(), |offset, to| self.access.read(memory, offset, to))
    }
}
