//! Describing a launch that is about to run on a device, for the store.

use crate::arena::LiveBuffer;
use crate::device::{Access, Arguments, Kernel, Memory};
use crate::error::Result;
use crate::model::{AddrRange, Convention, Grid, Layout};
use crate::recording::native::Writer;
use crate::recording::{Allocation, Call, Draft, OpenMpSettings, RecordedDevice, RegionDraft};
use crate::replay::draft_program;

/// The launch with all memory that it may use: an arena's buffers, and some from elsewhere. Only its image is stored yet.
pub(super) fn draft(
    writer: &mut Writer,
    access: &Access<'_>,
    arena: AddrRange,
    mut buffers_now: Vec<LiveBuffer>,
    kernel: &Kernel,
    grid: Grid,
    Arguments { parameters, buffers, .. }: Arguments,
) -> Result<Draft<Memory>> {
    let (program, device) = (kernel.program(), access.device().properties());
    let (call, openmp) = match kernel.convention() {
        Convention::Grid => (Call::Direct(grid), OpenMpSettings::default()),
        // No runtime stands between the caller and the kernel to add an argument.
        Convention::OpenMp => (
            Call::OpenMp { geometry: grid.into(), includes_hidden_arg: true },
            OpenMpSettings::from_env(),
        ),
    };
    let (image, globals) = draft_program(writer, program, program.image(), 0)?;
    // Each buffer is a region of its own, so its chunks start where it does, and the rest of the
    // arena is never read.
    buffers_now.sort_by_key(|it| it.memory.addr());
    let regions =
        buffers_now.into_iter().map(|LiveBuffer { memory, name, element_type, .. }| {
            let whole = Allocation {
                range: memory.range(),
                name,
                layout: Layout::of_values(element_type),
                byte_layout: None,
                undefined: Vec::new(),
                copied: Vec::new(),
            };
            RegionDraft { addr: memory.addr(), memory, allocations: vec![whole] }
        });
    Ok(Draft {
        kernel: kernel.name().to_owned(),
        call,
        parameters,
        occurrence: None,
        history: None,
        buffer_args: buffers
            .iter()
            .filter(|(_, memory)| memory.len() > 0)
            .map(|&(index, _)| index)
            .collect(),
        declaration: None,
        openmp,
        device: RecordedDevice {
            name: Some(device.name.clone()),
            index: device.index,
            description: Some(device.description.clone()),
        },
        images: vec![image],
        globals,
        regions: regions.collect(),
        address_space: vec![arena],
        code_space: Vec::new(),
        reservations: Vec::new(),
        missing: Vec::new(),
        notes: Vec::new(),
    })
}
