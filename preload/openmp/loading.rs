//! Telling the recorder of the images that the devices load.

use std::ffi::c_int;

use crate::common::recorder::Readable;
use crate::common::{host_memory, loader};
use crate::openmp::guest::Guest;
use crate::openmp::images::{Load, Place};
use crate::openmp::own_copy;
use crate::shared::cuda::Handle;
use crate::shared::protocol::{HostImage, Image, ImagePlace, Message, Span};
use crate::shared::rocr::Rocr;
use crate::shared::{cuda_plugin, loaded};

impl Guest {
    /// Tells the recorder at once if it can, since what constructors have left in the image matters.
    pub(crate) fn note_load(&self, device: c_int, content: &[u8]) {
        let on_host = loaded::take_new_images().pop();
        let place = match (on_host, cuda_plugin::take_last_loaded()) {
            (Some(object), _) => Place::Host { bias: object.bias },
            (None, Some(module)) => Place::Module(module),
            // The runtime loads one image at a time.
            (None, None) => {
                let newest = Rocr::get().and_then(|rocr| rocr.code_objects().pop());
                Place::Gpu { code_object: newest.map(|it| Span { addr: it.start, len: it.len() }) }
            }
        };
        if matches!(place, Place::Host { .. }) && !self.link.welcome.is_profile {
            own_copy::intercept();
        }
        let load = self.state().images.add_load(device, content, place);
        if let Some(load) = load {
            self.set_number(
                load,
                self.recorder.try_converse(load.source(), || load.message()).flatten(),
            );
        }
    }

    /// The images on a device with the kernel's first, and whether they run on the host.
    pub(crate) fn images_for(&self, device: c_int, kernel: usize) -> Option<(Vec<Image>, bool)> {
        let mut loads: Vec<_> = {
            let images = &self.state().images;
            let on_device = images.loads.iter().filter(|load| load.device == device);
            on_device
                .map(|&load| {
                    let library = &images.libraries[&load.descriptor];
                    let globals =
                        if load.is_on_host() { Vec::new() } else { library.globals.clone() };
                    (library.kernels.contains_key(&kernel), load, globals)
                })
                .collect()
        };
        loads.sort_by_key(
            |&(has_kernel, load, _)| if has_kernel { load.descriptor } else { usize::MAX },
        );
        let is_host = loads.first().filter(|(has_kernel, ..)| *has_kernel)?.1.is_on_host();
        let images = loads.into_iter().map(|(_, load, mut globals)| {
            let number =
                load.number.or_else(|| self.recorder.converse(load.source(), &load.message())?);
            self.set_number(load, number);
            for (_, span) in &mut globals {
                // SAFETY: this only looks the address up.
                span.addr = unsafe { (self.runtime.mapped_addr)(span.addr, device) };
            }
            globals.retain(|(_, span)| span.addr != 0);
            let host_file = loader::file_at(load.bytes.addr);
            Some(Image { number: number?, host_file, globals })
        });
        Some((images.collect::<Option<_>>()?, is_host))
    }

    pub(crate) fn is_host(&self, device: c_int) -> bool {
        self.state().images.is_host(device)
    }

    /// That of an NVIDIA GPU, if the loading of an image there has been seen.
    pub(crate) fn context_of(&self, device: c_int) -> Option<Handle> {
        self.state()
            .images
            .loads
            .iter()
            .filter(|load| load.device == device)
            .find_map(|load| load.module())
            .map(|module| module.context)
    }

    fn set_number(&self, of: Load, number: Option<usize>) {
        for load in &mut self.state().images.loads {
            if (load.descriptor, load.device) == (of.descriptor, of.device) {
                load.number = number;
            }
        }
    }
}

impl Load {
    fn source(self) -> Readable<'static> {
        Readable { copy: &copy_from_host, module: self.module(), ..Readable::NONE }
    }

    fn message(self) -> Message {
        let place = match self.place {
            Place::Host { bias } => {
                let paths = loaded::objects()
                    .into_iter()
                    .filter_map(|it| std::path::absolute(it.path).ok());
                let objects =
                    paths.filter_map(|it| it.into_os_string().into_string().ok()).collect();
                ImagePlace::Host {
                    image: HostImage { bias, objects, memory_map: loader::memory_map() },
                }
            }
            Place::Module(_) => ImagePlace::Module,
            Place::Gpu { code_object } => ImagePlace::Gpu { code_object },
        };
        Message::Loaded { bytes: self.bytes, place }
    }
}

fn copy_from_host(from: Span, to: usize) -> bool {
    // SAFETY: the recorder asks for the image's file and its segments, and `to` is in the ring.
    unsafe { host_memory::read(from, to) }
}
