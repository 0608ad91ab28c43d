//! The images that the program has loaded, and the functions that it has taken from them.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr, c_char};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::{fs, ptr, slice};

use crate::common::choosing::Answers;
use crate::shared::cuda::constants::CU_JIT_INPUT_FATBINARY;
use crate::shared::cuda::{Driver, Handle};
use crate::shared::loaded;
use crate::shared::protocol::{Kernel, Span};

const WRAPPER_MAGIC: u32 = 0x4662_43b1;
const FAT_BINARY_MAGIC: usize = 0xba55_ed50;
const ELF_MAGIC: usize = 0x464c_457f;

/// `__fatBinC_Wrapper_t`, which the CUDA runtime passes.
#[repr(C)]
struct Wrapper {
    magic: u32,
    version: u32,
    fat_binary: *const u8,
    /// In the version for linked code, the fat binaries that went into it, up to a null pointer.
    parts: *const *const u8,
}

impl Wrapper {
    const FOR_LINKED_CODE: u32 = 2;
}

pub(super) struct Image {
    content: Content,
    /// What `nvcc -rdc=true` has linked it from. Only these have PTX, which the driver links if no cubin fits.
    parts: Vec<Content>,
    hash: OnceLock<u64>,
}

enum Content {
    /// Libraries hold gigabytes of these, which stay as they are while the library is loaded.
    InLibrary {
        span: Span,
        path: PathBuf,
        offset: usize,
    },
    Copied(Vec<u8>),
}

/// # Safety
/// `path` is a C string.
pub(super) unsafe fn in_file(path: *const c_char) -> Option<Image> {
    // SAFETY: the caller vouches for the string.
    let bytes = fs::read(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes())).ok()?;
    Some(Image::new(Content::Copied(bytes), Vec::new()))
}

/// # Safety
/// The driver has accepted `image`, which is therefore whole: a fat binary or its wrapper, an ELF file, or a C string.
pub(super) unsafe fn in_memory(image: *const u8) -> Image {
    // SAFETY: each kind of image has at least 4 bytes, and a wrapper leads to whole fat binaries.
    unsafe {
        if image.cast::<u32>().read_unaligned() != WRAPPER_MAGIC {
            return Image::new(content_at(image), Vec::new());
        }
        let Wrapper { version, fat_binary, parts, .. } = image.cast::<Wrapper>().read_unaligned();
        if version != Wrapper::FOR_LINKED_CODE || parts.is_null() {
            return Image::new(content_at(fat_binary), Vec::new());
        }
        let listed = (0..).map(|index| *parts.add(index));
        let parts = listed.take_while(|part| !part.is_null()).map(|part| content_at(part));
        Image::new(content_at(fat_binary), parts.collect())
    }
}

/// # Safety
/// `image` is a whole fat binary, ELF file or C string.
unsafe fn content_at(image: *const u8) -> Content {
    // SAFETY: each kind of image is as long as its header says.
    unsafe {
        let field = |offset: usize, len: usize| {
            slice::from_raw_parts(image.add(offset), len)
                .iter()
                .rev()
                .fold(0, |number, &byte| number << 8 | usize::from(byte))
        };
        let len = match field(0, 4) {
            FAT_BINARY_MAGIC => field(6, 2) + field(8, 8),
            // It ends with its table of sections or of segments.
            ELF_MAGIC => (field(40, 8) + field(58, 2) * field(60, 2))
                .max(field(32, 8) + field(54, 2) * field(56, 2)),
            _ => CStr::from_ptr(image.cast()).count_bytes(),
        };
        let span = Span { addr: image.expose_provenance(), len };
        in_library(span)
            .unwrap_or_else(|| Content::Copied(slice::from_raw_parts(image, len).to_vec()))
    }
}

/// If `span` lies in a segment that cannot be written to.
fn in_library(span: Span) -> Option<Content> {
    const PT_LOAD: u32 = 1;
    const PF_W: u32 = 2;
    let mut found = None;
    loaded::for_each_object(&mut |object| {
        let offset = span.addr.wrapping_sub(object.bias);
        let mut constant =
            object.segments().iter().filter(|it| it.kind == PT_LOAD && it.flags & PF_W == 0);
        if constant
            .any(|it| offset >= it.addr && offset.saturating_add(span.len) <= it.addr + it.len)
        {
            found = Some(Content::InLibrary { span, path: object.path().into(), offset });
        }
    });
    found
}

impl Content {
    /// Where its bytes are, unless their library has been closed.
    fn span(&self) -> Option<Span> {
        match self {
            Content::Copied(bytes) => Some(Span { addr: bytes.as_ptr().expose_provenance(), len: bytes.len() }),
            Content::InLibrary { span, path, offset } => {
                matches!(in_library(*span)?, Content::InLibrary { path: now, offset: at, .. } if (&now, &at) == (path, offset)).then_some(*span)
            }
        }
    }
}

impl Image {
    fn new(content: Content, parts: Vec<Content>) -> Self {
        Self { content, parts, hash: OnceLock::new() }
    }

    /// Where its bytes are, unless their library has been closed.
    pub(super) fn span(&self) -> Option<Span> {
        self.content.span()
    }

    /// The cubin that the driver links from its parts for the current context, if it has any.
    pub(super) fn link_parts(&self) -> Option<Vec<u8>> {
        let bytes_of = |part: &Content| {
            let Span { addr, len } = part.span()?;
            // SAFETY: the bytes are a copy of ours, or constants of a library that is loaded, and whose kernel is being launched.
            Some(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(addr), len) })
        };
        let parts = self
            .parts
            .iter()
            .map(bytes_of)
            .collect::<Option<Vec<_>>>()
            .filter(|it| !it.is_empty())?;
        Driver::found().link(CU_JIT_INPUT_FATBINARY, &parts, &mut [0]).ok()
    }

    /// It is the same in each of the program's processes.
    fn hash(&self) -> u64 {
        *self.hash.get_or_init(|| {
            let mut hasher = DefaultHasher::new();
            match &self.content {
                Content::InLibrary { span, path, offset } => {
                    (path, offset, span.len).hash(&mut hasher);
                }
                Content::Copied(bytes) => bytes.hash(&mut hasher),
            }
            hasher.finish()
        })
    }
}

/// What a handle that can be launched stands for.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) name: Arc<str>,
    /// `None` if its loading was not seen.
    pub(super) image: Option<Arc<Image>>,
    /// Whether it is a `CUkernel`, which belongs to no context.
    pub(super) is_kernel: bool,
}

impl Entry {
    pub(super) fn kernel(&self) -> Kernel {
        Kernel {
            symbol: self.name.to_string(),
            images_hash: self.image.as_deref().map_or(0, Image::hash),
        }
    }

    fn is_of(&self, image: Option<&Arc<Image>>) -> bool {
        self.image.as_ref().map(Arc::as_ptr) == image.map(Arc::as_ptr)
    }
}

#[derive(Default)]
pub(super) struct Images {
    /// By module or library.
    loaded: HashMap<Handle, Arc<Image>>,
    /// With the recorder's answers about each, by device.
    functions: HashMap<Handle, (Entry, HashMap<u32, Answers>)>,
    /// What the recorder knows each module by, or that it has no use for it.
    pub(super) numbers: HashMap<Handle, (Arc<Image>, Option<usize>)>,
}

impl Images {
    pub(super) fn of(&self, owner: Handle) -> Option<&Arc<Image>> {
        self.loaded.get(&owner)
    }

    pub(super) fn add_module(&mut self, module: Handle, library: Handle) {
        if let Some(image) = self.of(library).cloned() {
            self.loaded.insert(module, image);
        }
    }

    pub(super) fn add_function(
        &mut self,
        function: Handle,
        owner: Handle,
        name: impl Into<Arc<str>>,
        is_kernel: bool,
    ) {
        self.add_entry(
            function,
            Entry { name: name.into(), image: self.of(owner).cloned(), is_kernel },
        );
    }

    /// Some programs look a function up before each launch.
    pub(super) fn add_entry(&mut self, function: Handle, entry: Entry) {
        if !self
            .functions
            .get(&function)
            .is_some_and(|(known, _)| known.name == entry.name && known.is_of(entry.image.as_ref()))
        {
            self.functions.insert(function, (entry, HashMap::new()));
        }
    }

    pub(super) fn entry(&self, function: Handle) -> Option<&Entry> {
        self.functions.get(&function).map(|(entry, _)| entry)
    }

    pub(super) fn answers_about(&mut self, function: Handle, device: u32) -> Option<&mut Answers> {
        let (_, by_device) = self.functions.get_mut(&function)?;
        Some(by_device.entry(device).or_default())
    }

    pub(super) fn add(&mut self, owner: Handle, image: Option<Image>) {
        // A module goes with its context, unnoticed.
        if self.of(owner).is_some() {
            self.remove(owner);
        }
        self.loaded.extend(image.map(|image| (owner, Arc::new(image))));
    }

    pub(super) fn forget_places(&mut self) {
        self.numbers.clear();
    }

    /// The driver will give its handles to others.
    pub(super) fn remove(&mut self, owner: Handle) {
        let image = self.loaded.remove(&owner);
        let is_other = |other: &Arc<Image>| image.as_ref().is_none_or(|it| !Arc::ptr_eq(it, other));
        self.loaded.retain(|_, it| is_other(it));
        self.numbers.retain(|_, (it, _)| is_other(it));
        self.functions.retain(|_, (it, _)| it.image.as_ref().is_some_and(is_other));
    }
}
