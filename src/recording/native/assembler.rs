//! From one launch's documents to the model.

use std::sync::Arc;
use std::time::Duration;
use std::{mem, vec};

use super::schema::{self, Input, Lack, MAX_MEMORY, Output};
use super::{PackReader, Tree};
use crate::error::Missing;
use crate::model::{AddrRange, DataType, DeviceAddr, Layout};
use crate::recording::{
    Allocation, Changes, Content, Format, Global, Image, Launch, Library, OpenMpSettings, Origin,
    Region, Snapshot,
};

/// Joins an input with its output, and checks all that the model promises. A checksum only shows
/// that a file is as some program wrote it.
pub(super) fn assemble(
    packs: &Arc<PackReader>,
    origin: Origin,
    mut input: Input,
    output: Option<Output>,
) -> Result<Launch, String> {
    let time = output.as_ref().and_then(|output| output.time_ns).map(Duration::from_nanos);
    let after = output.map(|output| output.after.into_iter());
    let types = mem::take(&mut input.types);
    require(types.iter().all(|it| it.is_valid()), || {
        "one of its `types` has no size, or members that do not fit".to_owned()
    })?;
    Assembler { packs, types, after, memory: 0 }.launch(origin, input, time)
}

struct Assembler<'a> {
    packs: &'a Arc<PackReader>,
    types: Vec<Arc<DataType>>,
    after: Option<vec::IntoIter<Option<Tree>>>,
    /// The bytes in all snapshots so far.
    memory: u64,
}

impl Assembler<'_> {
    fn launch(
        mut self,
        origin: Origin,
        input: Input,
        time: Option<Duration>,
    ) -> Result<Launch, String> {
        require(input.launch == origin.index, || format!("it describes launch {}", input.launch))?;
        let lacks = |lack| input.lacks.contains(&lack);
        require(input.images.is_empty() == lacks(Lack::Image), || {
            "it has no image, or one that it says it lacks".to_owned()
        })?;
        require(!lacks(Lack::Base) || input.regions.len() == 1, || {
            "it lacks a base address, and has not just one region".to_owned()
        })?;

        let call = input.call().ok_or("its `convention`, `args`, `includes_hidden_arg`, `geometry` and `captured` contradict each other")?;
        let declared = input.declaration.as_ref().and_then(|it| it.parameters.as_deref());
        require(declared.is_none_or(|it| it.len() == input.args.len()), || {
            "its `declaration` does not have one parameter for each argument".to_owned()
        })?;
        let schema::OpenMp { trip_count, teams_limits, threads_limits, environment, captured } =
            input.openmp;

        let images = input
            .images
            .into_iter()
            .map(|image| self.image(image))
            .collect::<Result<Vec<_>, _>>()?;
        let globals = input
            .globals
            .into_iter()
            .map(|global| self.global(global, images.len().max(1)))
            .collect::<Result<_, _>>()?;
        let mut regions = self.regions(input.regions)?;
        if lacks(Lack::Base) {
            (regions[0].addr, regions[0].allocations) = (None, Vec::new());
        }
        let missing = input.lacks.iter().map(|lack| match lack {
            Lack::Image => Missing::Image { path: format!("{}.image", input.kernel).into() },
            Lack::Base => Missing::Base,
            Lack::Args => Missing::Args { count: input.args.len() },
        });
        let missing = missing.collect();
        require(self.after.as_ref().is_none_or(|after| after.len() == 0), || {
            "its output lists more content than it has".to_owned()
        })?;

        let no_output = "the kernel did not end, or its result was not wanted or not stored; its input can still be replayed";
        Ok(Launch {
            index: origin.index,
            rank: None,
            origin,
            format: Format::Native,
            kernel: input.kernel,
            declaration: input.declaration,
            changes: Changes::default(),
            call,
            is_captured: captured.is_some() || input.driver.is_some(),
            recorded_parameters: input.args,
            occurrence: input.occurrence,
            history: input.history,
            buffer_args: input.buffer_args,
            openmp: OpenMpSettings { trip_count, teams_limits, threads_limits, environment },
            device: input.device,
            recorded_images: images,
            globals,
            regions,
            address_space: merged(&input.address_space)?,
            code_space: merged(&input.code_space)?,
            reservations: sorted(&input.reservations)?,
            time,
            no_output: self.after.is_none().then(|| no_output.to_owned()),
            missing,
            notes: input.notes,
        })
    }

    fn image(&mut self, image: schema::Image) -> Result<Image, String> {
        let len =
            image.libraries.iter().map(|it| it.content.length).fold(image.content.length, u64::max);
        require(len <= Image::MAX_LEN, || {
            format!("an image has {len} bytes, and the limit is {}", Image::MAX_LEN)
        })?;
        let extent = image.loaded_at.map(|extent| range(extent.addr, extent.length)).transpose()?;
        let data = self.regions(image.data)?;
        let is_inside = |region: &Region| {
            extent.zip(region.range()).is_some_and(|(extent, range)| extent.encloses(range))
        };
        require(data.iter().all(is_inside), || {
            "an image has data outside its addresses".to_owned()
        })?;
        let library = |schema::Library { path, content }| Library {
            path: path.into(),
            content: Content::in_store(self.packs, content),
        };
        Ok(Image {
            libraries: image.libraries.into_iter().map(library).collect(),
            extent,
            data,
            external_pointers: image.external_pointers,
            ..Image::new(Content::in_store(self.packs, image.content))
        })
    }

    fn global(&mut self, global: schema::Global, images: usize) -> Result<Global, String> {
        let schema::Global { name, image, addr, layout, before } = global;
        require(image < images, || {
            format!("the global `{name}` belongs to image {image} of {images}")
        })?;
        addr.map(|addr| range(addr, before.length)).transpose()?;
        Ok(Global {
            name,
            image,
            addr,
            layout: self.layout(layout)?,
            snapshot: self.snapshot(before)?,
        })
    }

    fn layout(&self, stored: Option<schema::StoredLayout>) -> Result<Option<Layout>, String> {
        let layout = |stored: schema::StoredLayout| {
            stored
                .resolve(&self.types)
                .ok_or_else(|| "a layout has no type, or an absurd start".to_owned())
        };
        stored.map(layout).transpose()
    }

    fn regions(&mut self, regions: Vec<schema::Region>) -> Result<Vec<Region>, String> {
        let regions =
            regions.into_iter().map(|region| self.region(region)).collect::<Result<Vec<_>, _>>()?;
        require_ascending("regions", regions.iter().filter_map(Region::range))?;
        Ok(regions)
    }

    fn region(&mut self, region: schema::Region) -> Result<Region, String> {
        let whole = range(region.addr, region.before.length)?;
        let allocations = region.allocations.into_iter().map(
            |schema::Allocation {
                 offset,
                 length,
                 name,
                 element_type,
                 layout,
                 byte_layout,
                 undefined,
                 copied,
             }| {
                let range = whole
                    .slice(offset, length)
                    .ok_or_else(|| format!("an allocation runs out of the region {whole}"))?;
                let undefined = parts_of(range, "undefined bytes", &undefined)?;
                let copied = parts_of(range, "copied bytes", &copied)?;
                let layout = self.layout(layout)?.or_else(|| Layout::of_values(element_type));
                let byte_layout = self.layout(byte_layout)?;
                Ok(Allocation { range, name, layout, byte_layout, undefined, copied })
            },
        );
        let allocations = allocations.collect::<Result<Vec<_>, String>>()?;
        require_ascending("allocations", allocations.iter().map(|allocation| allocation.range))?;
        Ok(Region { addr: Some(region.addr), snapshot: self.snapshot(region.before)?, allocations })
    }

    fn snapshot(&mut self, before: Tree) -> Result<Snapshot, String> {
        self.memory = self.memory.saturating_add(before.length);
        require(self.memory <= MAX_MEMORY, || {
            format!(
                "it claims at least {} bytes of memory, and the limit is {MAX_MEMORY}",
                self.memory
            )
        })?;
        let after = self.after.as_mut().map(|after| {
            let after = after
                .next()
                .filter(|after| after.is_none_or(|after| after.length == before.length));
            after.ok_or_else(|| {
                format!("its output has no counterpart to {} bytes of input", before.length)
            })
        });
        let content = |tree| Content::in_store(self.packs, tree);
        Ok(Snapshot { before: content(before), after: after.transpose()?.flatten().map(content) })
    }
}

fn range(addr: DeviceAddr, len: u64) -> Result<AddrRange, String> {
    AddrRange::new(addr, len)
        .ok_or_else(|| format!("{len} bytes at {addr} run past the end of the address space"))
}

fn sorted(extents: &[schema::Extent]) -> Result<Vec<AddrRange>, String> {
    let ranges = extents.iter().map(|extent| range(extent.addr, extent.length));
    let mut ranges = ranges.collect::<Result<Vec<_>, _>>()?;
    ranges.sort_unstable();
    Ok(ranges)
}

fn merged(extents: &[schema::Extent]) -> Result<Vec<AddrRange>, String> {
    sorted(extents).map(AddrRange::merge)
}

fn parts_of(
    allocation: AddrRange,
    what: &str,
    parts: &[(u64, u64)],
) -> Result<Vec<AddrRange>, String> {
    let parts: Option<Vec<_>> =
        parts.iter().map(|&(offset, len)| allocation.slice(offset, len)).collect();
    let parts = parts.ok_or_else(|| format!("{what} run out of the allocation {allocation}"))?;
    require_ascending(what, parts.iter().copied())?;
    Ok(parts)
}

fn require_ascending(what: &str, ranges: impl Iterator<Item = AddrRange>) -> Result<(), String> {
    let mut end = DeviceAddr::default();
    for range in ranges {
        require(!range.is_empty() && range.start() >= end, || {
            format!("its {what} are empty, out of order or overlapping at {range}")
        })?;
        end = range.end();
    }
    Ok(())
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise()) }
}
