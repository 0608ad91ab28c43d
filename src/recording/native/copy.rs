//! Writing launches that have been read from anywhere into a new store.

use std::path::Path;

use super::{PendingSteps, Tree, Writer};
use crate::error::{Error, Result};
use crate::image::ImageKind;
use crate::recording::Call;
use crate::recording::{
    Content, Draft, GlobalDraft, ImageDraft, Launch, Library, MemorySource, Reading, Region,
    RegionDraft, Snapshot, Stored,
};

pub(in crate::recording) fn write_launches(
    launches: impl IntoIterator<Item = Result<Launch>>,
    path: &Path,
) -> Result<()> {
    let mut writer = Writer::create(path, false, PendingSteps::ended())?;
    if let Err(error) = launches.into_iter().try_for_each(|launch| copy(&mut writer, &launch?)) {
        writer.abandon();
        return Err(error);
    }
    writer.release()
}

fn copy(writer: &mut Writer, launch: &Launch) -> Result<()> {
    if launch.images().iter().any(|image| image.is_replacement && image.extent.is_some()) {
        return Err(Error::invalid(
            "a launch's state holds addresses of its recorded image, so it cannot be stored with another; convert it as it is",
        ));
    }
    launch.check_args_are_in_order()?;
    let images = launch.images().iter().map(|image| {
        let file = image.content.to_vec()?;
        Ok(ImageDraft {
            file: writer.store_bytes(&file)?,
            kind: ImageKind::of(&file),
            extent: image.extent,
            data: regions(&image.data),
            external_pointers: image.external_pointers.clone(),
            libraries: writer.store_libraries(&image.libraries)?,
        })
    });
    let globals = launch.globals.iter().map(|global| GlobalDraft {
        name: global.name.clone(),
        image: global.image,
        addr: global.addr,
        layout: global.layout.clone(),
        memory: global.snapshot.clone(),
    });
    let mut call = launch.call.clone();
    if let Call::Driver(_, request) = &mut call {
        request.is_altered |= launch.is_rebuilt() || launch.has_other_args();
    }
    let draft = Draft {
        kernel: launch.entry().to_owned(),
        call,
        declaration: launch.declaration.clone(),
        parameters: launch.current_parameters().clone(),
        occurrence: launch.occurrence,
        history: launch.history.clone(),
        buffer_args: launch.buffer_args.clone(),
        openmp: launch.openmp.clone(),
        device: launch.device.clone(),
        images: images.collect::<Result<_>>()?,
        globals: globals.collect(),
        regions: regions(&launch.regions),
        address_space: launch.address_space.clone(),
        code_space: launch.code_space.clone(),
        reservations: launch.reservations.clone(),
        missing: launch.missing.clone(),
        notes: launch.notes.clone(),
    };
    let begun =
        writer.publish_input(draft, &mut SnapshotSide(|snapshot| Some(snapshot.before())))?;
    if !launch.has_output() {
        return Ok(());
    }
    writer.publish_output(&begun, launch.time, &mut SnapshotSide(Snapshot::after))
}

impl Writer {
    /// Returns the path of each, and what it is stored as.
    pub(crate) fn store_libraries(
        &mut self,
        libraries: &[Library],
    ) -> Result<Vec<(String, Stored)>> {
        let store = |Library { path, content }: &Library| {
            Ok((path.display().to_string(), self.store_bytes(&content.to_vec()?)?))
        };
        libraries.iter().map(store).collect()
    }
}

fn regions(regions: &[Region]) -> Vec<RegionDraft<Snapshot>> {
    let draft = |region: &Region| RegionDraft {
        addr: region.addr.unwrap_or_default(),
        memory: region.snapshot.clone(),
        allocations: region.allocations.clone(),
    };
    regions.iter().map(draft).collect()
}

/// A recording as a source of memory: the side of each snapshot that this function picks.
struct SnapshotSide(fn(&Snapshot) -> Option<&Content>);

impl MemorySource for SnapshotSide {
    type Piece = Snapshot;

    fn plan(&mut self, pieces: &[Snapshot]) -> Result<Vec<Reading>> {
        let reading = |snapshot| {
            let Some(content) = self.0(snapshot) else { return Ok(Reading::Unknown) };
            let since = Stored(Tree::zeros(content.len()));
            Ok(Reading::Changes { since, ranges: content.stored_ranges()? })
        };
        pieces.iter().map(reading).collect()
    }

    fn read(&self, snapshot: &Snapshot, offset: u64, to: &mut [u8]) -> Result<()> {
        self.0(snapshot).expect("only what the plan lists is read").read(offset, to)
    }
}
