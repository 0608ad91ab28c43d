//! What the program and its libraries have registered, and which device has loaded what.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CStr, c_int};
use std::hash::{DefaultHasher, Hasher};
use std::{ptr, slice};

use crate::shared::cuda::Module;
use crate::shared::loaded;
use crate::shared::openmp_abi::{Descriptor, Entry, VersionedEntry};
use crate::shared::protocol::{Kernel, Span};

#[derive(Default)]
pub(crate) struct Images {
    /// By the address of their descriptors. If several have a kernel's key, the runtime takes the lowest.
    pub(super) libraries: BTreeMap<usize, Library>,
    pub(super) loads: Vec<Load>,
    /// The runtime never takes this back.
    pub(crate) needs_unified_memory: bool,
}

pub(super) struct Library {
    images: Vec<Span>,
    /// The hash of those images, which is computed when a kernel first needs it.
    hash: Option<u64>,
    /// By what the host knows them by.
    pub(super) kernels: HashMap<usize, String>,
    /// With the host's memory for each.
    pub(super) globals: Vec<(String, Span)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub(super) descriptor: usize,
    pub(super) device: c_int,
    pub(super) bytes: Span,
    pub(super) place: Place,
    /// The recorder's, once it knows of this.
    pub(super) number: Option<usize>,
}

/// Where a device has put an image.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Host {
        bias: u64,
    },
    /// On an NVIDIA GPU. The runtime keeps the module loaded for as long as the image is registered.
    Module(Module),
    /// On another GPU, or one whose driver cannot be asked. Only AMD's loader tells where its code objects are.
    Gpu {
        code_object: Option<Span>,
    },
}

impl Load {
    pub(super) fn is_on_host(self) -> bool {
        matches!(self.place, Place::Host { .. })
    }

    pub(super) fn module(self) -> Option<Module> {
        let Place::Module(module) = self.place else { return None };
        Some(module)
    }
}

impl Images {
    /// # Safety
    /// The descriptor is valid, and stays so until it is unregistered.
    pub(crate) unsafe fn register(&mut self, descriptor: &Descriptor) {
        // SAFETY: the descriptor has this many images.
        let images = (0..descriptor.image_count as usize)
            .map(|index| unsafe { &*descriptor.images.add(index) });
        let images = images.map(|image| Span {
            addr: image.start.expose_provenance(),
            len: image.end.addr() - image.start.addr(),
        });
        let mut library = Library {
            images: images.collect(),
            hash: None,
            kernels: HashMap::new(),
            globals: Vec::new(),
        };
        // SAFETY: the caller keeps the descriptor, and so its entries, valid.
        for entry in unsafe { entries(descriptor) } {
            if entry.flags & Entry::REQUIRES != 0 {
                self.needs_unified_memory |= entry.data & Entry::UNIFIED_SHARED_MEMORY != 0;
            } else if entry.flags & Entry::INDIRECT == 0 && entry.addr != 0 {
                // SAFETY: kernels and globals have names.
                let name = unsafe { CStr::from_ptr(entry.name) }.to_string_lossy().into_owned();
                match entry.size {
                    0 => drop(library.kernels.insert(entry.addr, name)),
                    len => library.globals.push((name, Span { addr: entry.addr, len })),
                }
            }
        }
        self.libraries.insert(ptr::from_ref(descriptor).addr(), library);
    }

    pub(crate) fn unregister(&mut self, descriptor: usize) {
        self.libraries.remove(&descriptor);
        self.loads.retain(|load| load.descriptor != descriptor);
    }

    /// Whether the device's memory is known to be this process's own.
    pub(crate) fn is_host(&self, device: c_int) -> bool {
        self.loads.iter().any(|load| load.device == device && load.is_on_host())
    }

    /// The loader may give the regions of two libraries one key. They count apart, by the file that has the launch's `location`.
    pub(crate) fn kernel(&mut self, key: usize, location: usize) -> Option<Kernel> {
        let owners = self.libraries.iter_mut().filter(|(_, it)| it.kernels.contains_key(&key));
        let caller = loaded::path_at(location);
        let (_, Library { images, hash, kernels, .. }) =
            owners.min_by_key(|&(&descriptor, _)| loaded::path_at(descriptor) != caller)?;
        let hash = hash.get_or_insert_with(|| {
            let mut hasher = DefaultHasher::new();
            for &image in &*images {
                // SAFETY: the library is registered.
                hasher.write(unsafe { content_of(image) });
            }
            hasher.finish()
        });
        Some(Kernel { symbol: kernels[&key].clone(), images_hash: *hash })
    }

    /// Notes that a device has loaded `content`, which may be the runtime's copy of what was registered.
    pub(super) fn add_load(&mut self, device: c_int, content: &[u8], place: Place) -> Option<Load> {
        let is_new = |descriptor| {
            !self.loads.iter().any(|load| (load.descriptor, load.device) == (descriptor, device))
        };
        let candidates = || {
            let libraries = self.libraries.iter().filter(|&(&descriptor, _)| is_new(descriptor));
            libraries.flat_map(|(&descriptor, library)| {
                library.images.iter().map(move |&bytes| (descriptor, bytes))
            })
        };
        // SAFETY: the image is registered.
        let has_content = |&(_, bytes): &(usize, Span)| content == unsafe { content_of(bytes) };
        let registered = candidates().find(|(_, bytes)| bytes.addr == content.as_ptr().addr());
        let (descriptor, bytes) = registered.or_else(|| candidates().find(has_content))?;
        self.loads.push(Load { descriptor, device, bytes, place, number: None });
        self.loads.last().copied()
    }
}

/// # Safety
/// The image stays registered while the result is used.
unsafe fn content_of<'a>(image: Span) -> &'a [u8] {
    // SAFETY: a registered image is readable, and nothing writes to it.
    unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(image.addr), image.len) }
}

/// OpenMP's entries, from a table in either layout.
///
/// # Safety
/// The descriptor is valid.
unsafe fn entries(descriptor: &Descriptor) -> Vec<Entry> {
    let (start, len) =
        (descriptor.entries_start, descriptor.entries_end.addr() - descriptor.entries_start.addr());
    if len == 0 {
        return Vec::new();
    }
    // SAFETY: the table has `len` bytes, and any bits are a valid entry. Linkers need not align it.
    unsafe {
        let versioned: Vec<_> = (0..len / size_of::<VersionedEntry>())
            .map(|index| start.cast::<VersionedEntry>().add(index).read_unaligned())
            .collect();
        // An old entry for a requirement starts with 0 too, but has a pointer where the version is.
        if size_of_val(&*versioned) != len
            || !versioned.iter().all(|entry| entry.reserved == 0 && entry.version == 1)
        {
            return (0..len / size_of::<Entry>())
                .map(|index| start.add(index).read_unaligned())
                .collect();
        }
        let of_openmp = versioned.into_iter().filter(|entry| entry.kind == VersionedEntry::OPENMP);
        of_openmp
            .map(|VersionedEntry { addr, name, size, flags, data, .. }| Entry {
                addr,
                name,
                size,
                flags,
                data: data.try_into().unwrap_or(0),
            })
            .collect()
    }
}
