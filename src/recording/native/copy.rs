//! Writing launches that have been read from anywhere into a new store.

use std::path::Path;

use super::schema::{self, Lack};
use super::{PendingSteps, Tree, Writer};
use crate::error::{Error, Missing, Result};
use crate::recording::{Content, Launch, Region};

/// Leaves the directory empty if it fails.
pub(in crate::recording) fn write_launches(
    launches: impl IntoIterator<Item = Result<Launch>>,
    path: &Path,
) -> Result<()> {
    let mut writer = Writer::create(path, false, PendingSteps::ended())?;
    if let Err(error) = launches.into_iter().try_for_each(|launch| copy(&mut writer, &launch?)) {
        writer.abandon();
        return Err(error);
    }
    writer.release().inspect_err(|_| {
        // The error that led here matters more.
        super::remove(path).ok();
    })
}

fn copy(writer: &mut Writer, launch: &Launch) -> Result<()> {
    if launch.images.iter().any(|image| image.is_replacement && image.extent.is_some()) {
        return Err(Error::invalid(
            "a launch's state holds addresses of its recorded image, so it cannot be stored with another; convert it as it is",
        ));
    }
    let lacks = launch.missing.iter().map(|missing| match missing {
        Missing::Image { .. } => Lack::Image,
        Missing::Base => Lack::Base,
        Missing::Args { .. } => Lack::Args,
    });
    let mut input = schema::Input {
        launch: writer.next_launch()?,
        kernel: launch.entry().to_owned(),
        convention: launch.convention,
        args: launch.args.clone(),
        includes_hidden_arg: launch.includes_hidden_arg,
        geometry: launch.geometry,
        openmp: launch.openmp.clone(),
        device: schema::Device {
            name: launch.recorded_on.clone(),
            index: launch.device_index,
            description: launch.device_description.clone(),
        },
        images: Vec::new(),
        globals: Vec::new(),
        regions: regions(writer, &launch.regions)?,
        address_space: launch.address_space.iter().copied().map(Into::into).collect(),
        code_space: launch.code_space.iter().copied().map(Into::into).collect(),
        lacks: lacks.collect(),
        notes: launch.notes.clone(),
        trace: None,
    };
    for image in &launch.images {
        input.images.push(schema::Image {
            content: store(writer, &image.content)?,
            loaded_at: image.extent.map(Into::into),
            data: regions(writer, &image.data)?,
            external_pointers: image.external_pointers.clone(),
        });
    }
    for global in &launch.globals {
        let before = store(writer, &global.snapshot.before)?;
        input.globals.push(schema::Global {
            name: global.name.clone(),
            image: global.image,
            addr: global.addr,
            before,
        });
    }
    let begun = writer.publish_input(input)?;
    if !launch.has_output() {
        return Ok(());
    }
    let data = launch.images.iter().flat_map(|image| &image.data).map(Region::snapshot);
    let snapshots = data
        .chain(launch.globals.iter().map(|global| &global.snapshot))
        .chain(launch.regions.iter().map(Region::snapshot));
    let after = snapshots
        .map(|snapshot| snapshot.after().map(|after| store(writer, after)).transpose())
        .collect::<Result<Vec<_>>>()?;
    writer.publish_output(begun, launch.time, after)
}

fn regions(writer: &mut Writer, regions: &[Region]) -> Result<Vec<schema::Region>> {
    let region = |region: &Region| {
        let addr = region.addr.unwrap_or_default();
        let allocations = region.allocations.iter().map(|allocation| schema::Allocation {
            offset: allocation.addr().get() - addr.get(),
            length: allocation.len(),
            name: allocation.name.clone(),
            element_type: allocation.element_type,
        });
        Ok(schema::Region {
            addr,
            before: store(writer, &region.snapshot.before)?,
            allocations: allocations.collect(),
        })
    };
    regions.iter().map(region).collect()
}

fn store(writer: &mut Writer, content: &Content) -> Result<Tree> {
    writer.store_changes(Tree::zeros(content.len()), &content.stored_ranges()?, |offset, to| {
        content.read(offset, to)
    })
}
