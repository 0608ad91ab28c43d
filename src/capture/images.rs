//! The images that the program's devices have loaded.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::ops::Range;
use std::path::Path;

use object::ReadCache;

use super::conversation::Conversation;
use super::cuda;
use super::mappings::parse_memory_map;
use crate::error::Result;
use crate::image::{
    Declarations, GpuImage, ImageKind, OwnLibraries, PointerScan, SharedObject, Symbols,
    VariableClass,
};
use crate::model::AddrRange;
use crate::openmp::TargetRegion;
use crate::recording::Stored;
use crate::recording::native::Writer;
use crate::shared::protocol::{HostImage, Image, ImagePlace, Span};
use crate::support::bytes;

pub(super) struct LoadedImage {
    file: ImageFile,
    pub(super) kind: ImageKind,
    /// Empty on a GPU whose driver cannot be asked.
    pub(super) symbols: Symbols,
    /// The paths of the libraries that it is linked against.
    pub(super) libraries: Vec<String>,
    /// The paths of the process's shared objects, for a host image.
    objects: Vec<String>,
    /// Its program's own libraries that it calls. Empty until a launch with this image is recorded.
    pub(super) own_libraries: Vec<(String, Stored)>,
    /// Where each kernel of a CUDA program's cubin has them.
    pub(super) parameters: HashMap<String, Vec<Range<usize>>>,
    /// Empty until a launch with this image is recorded.
    pub(super) declarations: Declarations,
    /// The program or the library that holds it, from then on too.
    pub(super) host_file: Option<File>,
}

/// An image that no recorded launch needs stays out of the recording.
enum ImageFile {
    InMemory(Vec<u8>),
    Stored(Stored),
}

impl LoadedImage {
    /// Reads an image that has just been loaded.
    pub(super) fn receive(
        conversation: &mut Conversation<'_>,
        file: Span,
        place: &ImagePlace,
    ) -> Result<Self> {
        let mut content = bytes::zeroed_vec(file.len)?;
        conversation.request([file.range()?]);
        conversation.read(&mut content)?;
        let mut parameters = HashMap::new();
        if let &ImagePlace::Cuda { capability, allows_cubins } = place {
            content = cuda::cubin_of(content, capability, allows_cubins, conversation)?;
            parameters = GpuImage::parse(&content)?.parameters_by_kernel();
        }
        let (symbols, libraries) = match place {
            ImagePlace::Host { image: on_host } => {
                let object = SharedObject::parse(&content)?;
                (
                    read_symbols(conversation, &object, on_host)?,
                    find_libraries(&object, &on_host.objects),
                )
            }
            // The runtime compiles bitcode before it loads it.
            ImagePlace::Module | ImagePlace::Cuda { .. }
                if ImageKind::of(&content) == ImageKind::Cuda =>
            {
                let image = GpuImage::parse(&content)?;
                let mut symbols = image.symbols(&[], |name| conversation.locate(name))?;
                image.add_loader_pointers(&mut symbols, |word| {
                    conversation.read_pointer(word.start())
                })?;
                (symbols, Vec::new())
            }
            ImagePlace::Gpu { code_object: Some(span) }
                if ImageKind::of(&content) == ImageKind::AmdGpu =>
            {
                (GpuImage::parse(&content)?.symbols(&[span.range()?], |_| Ok(None))?, Vec::new())
            }
            ImagePlace::Module | ImagePlace::Cuda { .. } | ImagePlace::Gpu { .. } => {
                Default::default()
            }
        };
        let objects =
            if let ImagePlace::Host { image } = place { image.objects.clone() } else { Vec::new() };
        Ok(Self {
            objects,
            own_libraries: Vec::new(),
            kind: ImageKind::of(&content),
            file: ImageFile::InMemory(content),
            symbols,
            libraries,
            parameters,
            declarations: Declarations::default(),
            host_file: None,
        })
    }

    /// Whether a kernel of another image may depend on it, through a pointer.
    pub(super) fn has_state(&self) -> bool {
        let Symbols { variables, external_pointers, extent, .. } = &self.symbols;
        variables.iter().any(|variable| variable.class == VariableClass::State)
            || external_pointers.iter().any(|pointer| pointer.length.is_none())
            // Memory may point to any function or constant of a code object.
            || extent.is_some()
    }

    /// Reads those of an OpenMP program's image, unless it has been stored. `image` is what the program says of it.
    pub(super) fn read_declarations(&mut self, image: &Image) {
        let ImageFile::InMemory(content) = &self.file else { return };
        let variables = self.symbols.variables.iter().map(|it| it.name.as_str());
        let variables: HashSet<&str> =
            variables.chain(image.globals.iter().map(|(name, _)| name.as_str())).collect();
        let is_wanted =
            |symbol: &str| variables.contains(symbol) || TargetRegion::of_symbol(symbol).is_some();
        // The program defines the classes that the image only declares, and a GPU's image has no types.
        self.host_file = image.host_file.as_ref().and_then(|path| File::open(path).ok());
        let of_host = self
            .host_file
            .as_ref()
            .map(|file| Declarations::read(&ReadCache::new(file), &is_wanted));
        self.declarations =
            of_host.unwrap_or_default().or(Declarations::read(&content[..], &is_wanted));
    }

    /// Stores it and its own libraries, unless that has been done.
    pub(super) fn store(&mut self, writer: &mut Writer) -> Result<Stored> {
        let stored = match &self.file {
            ImageFile::InMemory(content) => {
                for library in OwnLibraries::of_process(content, &self.objects).used_by(content) {
                    let path = library.path.display().to_string();
                    self.own_libraries.push((path, writer.store_bytes(&library.content)?));
                }
                writer.store_bytes(content)?
            }
            ImageFile::Stored(stored) => *stored,
        };
        self.file = ImageFile::Stored(stored);
        Ok(stored)
    }
}

fn read_symbols(
    conversation: &mut Conversation<'_>,
    object: &SharedObject<'_>,
    on_host: &HostImage,
) -> Result<Symbols> {
    let mut symbols = object.symbols(on_host.bias)?;
    let scan = PointerScan::new(&symbols, object.imports(on_host.bias)?);
    let mapped = parse_memory_map(&on_host.memory_map);
    let is_mapped = |addr| AddrRange::find(&mapped, addr).is_some();
    conversation.request(scan.ranges());
    symbols.external_pointers = scan.run(|_, to| conversation.read(to), is_mapped)?;
    Ok(symbols)
}

fn find_libraries(object: &SharedObject<'_>, loaded: &[String]) -> Vec<String> {
    let path_of = |name: &Path| {
        loaded.iter().find(|path| Path::new(path).file_name() == name.file_name()).cloned()
    };
    object.dependencies().into_iter().filter_map(path_of).collect()
}
