//! What outlives a launch: the device, the placed memory and the loaded images.
#![expect(unsafe_code, reason = "loading a recorded image runs foreign code")]

use libloading::os::unix::Library;

use super::explanations::STATEFUL;
use super::launcher::{self, ImageRole, Launcher};
use super::regions::Regions;
use super::spans;
use crate::device::Memory;
use crate::device::{Buffer, Device, Program, Queue};
use crate::error::{Error, Result};
use crate::image::{GpuImage, ImageKind, SharedObject};
use crate::model::AddrRange;
use crate::model::PlacementStep;
use crate::os::pages::Reservation;
use crate::placement::Steps;
use crate::recording::Region;
use crate::recording::{Global, Image, Launch};
use crate::shared::loaded;

pub(super) struct Session {
    pub(super) queue: Queue,
    /// What is written to push the input out of a GPU's caches, once that has been asked for.
    pub(super) cache_filler: Option<Buffer<u8>>,
    /// One for each of the launch's images, or none before they are loaded.
    pub(super) programs: Vec<Program>,
    pub(super) regions: Regions,
    pub(super) launcher: Box<dyn Launcher>,
    /// They keep the images' addresses free until those are loaded.
    image_reservations: Vec<Reservation>,
    steps: Steps,
    /// Whether a kernel may leave state in a library, on which the next one could depend unnoticed.
    uses_library_state: bool,
    /// Whether a kernel may have changed variables that nothing can reach. Only loading the images again sets those back.
    pub(super) has_spent_images: bool,
}

impl Session {
    /// Places the memory of the first launch, and takes over the `reservations` for that and its images.
    pub(super) fn new(
        device: &Device,
        launch: &Launch,
        steps: &Steps,
        reservations: Vec<Reservation>,
    ) -> Result<Self> {
        let launcher = launcher::choose(device, launch);
        let (image_reservations, for_regions) = reservations.into_iter().partition(|reservation| {
            device.is_host()
                && spans::image_extents(launch).any(|extent| extent.overlaps(reservation.range()))
        });
        let regions = Regions::place(launcher.device(), launch, steps, for_regions)?;
        check_tensor_maps(launch, &regions)?;
        Ok(Self {
            regions,
            queue: launcher.device().queue()?,
            cache_filler: None,
            programs: Vec::new(),
            launcher,
            image_reservations,
            steps: steps.clone(),
            uses_library_state: false,
            has_spent_images: false,
        })
    }

    pub(super) fn device(&self) -> &Device {
        self.launcher.device()
    }

    /// Loads the launch's images, unless the session has them and they are not spent.
    ///
    /// # Safety
    /// The initialisers of the images, and of any library that the launch names, are sound to run.
    pub(super) unsafe fn load(&mut self, launch: &Launch) -> Result<()> {
        if !self.programs.is_empty() && !self.has_spent_images {
            return Ok(());
        }
        self.programs.clear();
        self.has_spent_images = false;
        self.image_reservations.clear();
        let keeps_addresses = self.steps.allowed().contains(&PlacementStep::VaMap);
        let programs = launch.images().iter().enumerate().map(|(index, image)| {
            let globals = launch.globals().iter().filter(|global| global.image_index() == index);
            let role = ImageRole {
                addr: image.load_addr().filter(|_| keeps_addresses && !image.is_replacement),
                kernel: (index == 0).then(|| launch.entry()),
                globals: globals.map(Global::name).collect(),
                libraries: &image.libraries,
            };
            let bytes = image.content().to_vec()?;
            // SAFETY: the caller vouches for the initialisers of each image and of its libraries.
            unsafe { self.launcher.load(&bytes, &role) }
                .map_err(|error| self.name_file(error, image, &bytes))
        });
        self.programs = programs.collect::<Result<_>>()?;
        self.uses_library_state =
            self.programs.iter().any(|program| calls_stateful_library(program.image()));
        Ok(())
    }

    /// Whether `next` is made in the same way as the `current` launch, with the same images.
    pub(super) fn can_move(&self, current: &Launch, next: &Launch) -> Result<bool> {
        let globals = |launch| {
            Launch::globals(launch)
                .iter()
                .map(|it| (it.name(), it.image_index(), it.addr(), it.snapshot().len()))
        };
        if !self.launcher.can_run(next)
            || self.uses_library_state
            || current.images().len() != next.images().len()
            || !globals(current).eq(globals(next))
        {
            return Ok(false);
        }
        for (ours, theirs) in current.images().iter().zip(next.images()) {
            if ours.is_replacement != theirs.is_replacement
                || ours.is_replacement && !have_same_libraries(ours, theirs)?
                || ours.extent != theirs.extent
                || !ours.content().equals(theirs.content())?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Places the memory of a launch that the session [can move](Self::can_move) to.
    pub(super) fn move_to(&mut self, next: &Launch) -> Result<()> {
        self.regions.move_to(self.launcher.device(), next, &self.steps)?;
        check_tensor_maps(next, &self.regions)
    }

    /// Adds the file to the error for an image that was refused, if it is one of LLVM's.
    fn name_file(&self, error: Error, image: &Image, bytes: &[u8]) -> Error {
        let (Error::BadImage { reason, .. }, Some(file)) = (&error, image.content().file()) else {
            return error;
        };
        // An image that is whole may be refused too: for another device or architecture, or for what it uses.
        let is_damaged = match ImageKind::of(bytes) {
            ImageKind::Cuda | ImageKind::AmdGpu => GpuImage::parse(bytes).is_err(),
            kind => [ImageKind::Unknown, self.device().image_kind()].contains(&kind),
        };
        if is_damaged {
            Error::damaged(file, reason)
        } else {
            Error::bad_image(format!("{}: {reason}", file.display()))
        }
    }
}

fn have_same_libraries(ours: &Image, theirs: &Image) -> Result<bool> {
    if ours.libraries.len() != theirs.libraries.len() {
        return Ok(false);
    }
    for (ours, theirs) in ours.libraries.iter().zip(&theirs.libraries) {
        if !ours.content.equals(&theirs.content)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Refuses a launch whose tensor maps may lead to memory that has moved.
fn check_tensor_maps(launch: &Launch, regions: &Regions) -> Result<()> {
    // The host's memory may not be where it was.
    let has_moved = |(region, (range, memory)): (&Region, &(AddrRange, Memory))| {
        memory.addr() != range.start() && !launch.is_shared_with_host(region)
    };
    if launch.call.driver_request().is_some_and(|it| it.has_tensor_map)
        && launch.regions().iter().zip(regions.all()).any(has_moved)
    {
        return Err(Error::Unrecorded {
                reason: "its memory is not at the recorded addresses, and an argument may be a tensor map, whose address cannot be \
                         moved; do not force relocation, or record with fixed addresses".to_owned(),
            });
    }
    Ok(())
}

/// Whether a loaded host image imports from any library but the language's and OpenMP's, or what keeps state in those.
fn calls_stateful_library(image: &[u8]) -> bool {
    const KNOWN: [&str; 9] = [
        "libc.",
        "libm.",
        "libmvec.",
        "ld-linux",
        "linux-vdso",
        "libgcc_s.",
        "libstdc++.",
        "libc++",
        "libomp",
    ];
    let is_known = |symbol: &str| {
        // SAFETY: the symbol is only looked for.
        let addr =
            unsafe { Library::this().get::<*const ()>(symbol) }.ok().map(|found| found.addr());
        let library = addr.and_then(loaded::path_at);
        let name = library.as_ref().and_then(|path| path.file_name()?.to_str());
        !STATEFUL.contains(&symbol)
            && name.is_some_and(|name| KNOWN.iter().any(|known| name.starts_with(known)))
    };
    SharedObject::parse(image).is_ok_and(|object| !object.required_symbols().all(is_known))
}
