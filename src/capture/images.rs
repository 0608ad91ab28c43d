//! The images that the program's devices have loaded.

use std::path::Path;

use super::conversation::Conversation;
use super::protocol::{HostImage, ImagePlace, Span};
use crate::addr::AddrRange;
use crate::image::{GpuImage, PointerScan, SharedObject, Symbols, VariableClass};
use crate::recording::native::{Tree, Writer};
use crate::{DeviceAddr, ImageKind, Result, bytes};

pub(super) struct LoadedImage {
    file: ImageFile,
    pub(super) kind: ImageKind,
    /// Empty on a GPU whose driver cannot be asked.
    pub(super) symbols: Symbols,
    /// The paths of the libraries that it is linked against.
    pub(super) libraries: Vec<String>,
}

/// An image that no recorded launch needs stays out of the recording.
enum ImageFile {
    InMemory(Vec<u8>),
    Stored(Tree),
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
        let (symbols, libraries) = match place {
            ImagePlace::Host { image: on_host } => {
                let object = SharedObject::parse(&content)?;
                (
                    read_symbols(conversation, &object, on_host)?,
                    find_libraries(&object, &on_host.objects),
                )
            }
            // The runtime compiles bitcode before it loads it.
            ImagePlace::Module if ImageKind::of(&content) == ImageKind::Cuda => {
                let image = GpuImage::parse(&content)?;
                let mut symbols = image.symbols(|name| conversation.locate(name))?;
                image.add_loader_pointers(&mut symbols, |word| {
                    conversation.read_pointer(word.start())
                })?;
                (symbols, Vec::new())
            }
            ImagePlace::Module | ImagePlace::Gpu => Default::default(),
        };
        Ok(Self {
            kind: ImageKind::of(&content),
            file: ImageFile::InMemory(content),
            symbols,
            libraries,
        })
    }

    /// Whether a kernel of another image may depend on it, through a pointer.
    pub(super) fn has_state(&self) -> bool {
        let Symbols { variables, external_pointers, .. } = &self.symbols;
        variables.iter().any(|variable| variable.class == VariableClass::State)
            || external_pointers.iter().any(|pointer| pointer.length.is_none())
    }

    pub(super) fn store(&mut self, writer: &mut Writer) -> Result<Tree> {
        let tree = match &self.file {
            ImageFile::InMemory(content) => writer.store_bytes(content)?,
            ImageFile::Stored(tree) => *tree,
        };
        self.file = ImageFile::Stored(tree);
        Ok(tree)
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

/// The addresses that start the lines of `/proc/self/maps`, merged.
pub(super) fn parse_memory_map(text: &str) -> Vec<AddrRange> {
    ranges_of(text.lines())
}

/// Those of them at which a GPU's code may be: all but the host's data. A driver keeps the addresses of
/// device memory to itself by mappings that cannot be accessed, or that are of its device's files.
pub(super) fn parse_code_space(text: &str) -> Vec<AddrRange> {
    ranges_of(text.lines().filter(|line| {
        let is_data =
            line.split(' ').nth(1).is_some_and(|it| it.starts_with('r') && !it.contains('x'));
        !is_data || line.contains(" /dev/nvidia")
    }))
}

fn ranges_of<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<AddrRange> {
    AddrRange::merge(lines.filter_map(|line| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let (start, end) =
            (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
        AddrRange::new(DeviceAddr::new(start), end.checked_sub(start)?)
    }))
}

fn find_libraries(object: &SharedObject<'_>, loaded: &[String]) -> Vec<String> {
    let path_of = |name: &Path| {
        loaded.iter().find(|path| Path::new(path).file_name() == name.file_name()).cloned()
    };
    object.dependencies().into_iter().filter_map(path_of).collect()
}
