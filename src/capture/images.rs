//! The images that the program's devices have loaded.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use object::ReadCache;

use super::conversation::Conversation;
use super::protocol::{FIXED_RANGE, HostImage, Image, ImagePlace, Span};
use crate::error::Result;
use crate::image::{
    Declarations, GpuImage, ImageKind, PointerScan, SharedObject, Symbols, VariableClass,
};
use crate::model::{AddrRange, DeviceAddr};
use crate::openmp::TargetRegion;
use crate::recording::Stored;
use crate::recording::native::Writer;
use crate::support::bytes;

pub(super) struct LoadedImage {
    file: ImageFile,
    pub(super) kind: ImageKind,
    /// Empty on a GPU whose driver cannot be asked.
    pub(super) symbols: Symbols,
    /// The paths of the libraries that it is linked against.
    pub(super) libraries: Vec<String>,
    /// Empty until a launch with this image is recorded.
    pub(super) declarations: Declarations,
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
            declarations: Declarations::default(),
        })
    }

    /// Whether a kernel of another image may depend on it, through a pointer.
    pub(super) fn has_state(&self) -> bool {
        let Symbols { variables, external_pointers, .. } = &self.symbols;
        variables.iter().any(|variable| variable.class == VariableClass::State)
            || external_pointers.iter().any(|pointer| pointer.length.is_none())
    }

    /// Stores it and reads its declarations, unless that has been done. `image` is what the program says of it.
    pub(super) fn store(&mut self, writer: &mut Writer, image: &Image) -> Result<Stored> {
        let stored = match &self.file {
            ImageFile::InMemory(content) => {
                let variables = self.symbols.variables.iter().map(|it| it.name.as_str());
                let variables: HashSet<&str> =
                    variables.chain(image.globals.iter().map(|(name, _)| name.as_str())).collect();
                let is_wanted = |symbol: &str| {
                    variables.contains(symbol) || TargetRegion::of_symbol(symbol).is_some()
                };
                // The program defines the classes that the image only declares, and a GPU's image has no types.
                let host_file = image.host_file.as_ref().and_then(|path| File::open(path).ok());
                let of_host =
                    host_file.map(|file| Declarations::read(&ReadCache::new(file), &is_wanted));
                self.declarations = of_host
                    .filter(Declarations::has_kernels)
                    .unwrap_or_else(|| Declarations::read(&content[..], &is_wanted));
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

/// The addresses that start the lines of `/proc/self/maps`, merged.
pub(super) fn parse_memory_map(text: &str) -> Vec<AddrRange> {
    ranges_of(text.lines())
}

/// Those of them at which a GPU's code may be: all but the host's data and files, and the fixed range. A
/// driver keeps the addresses of device memory to itself by mappings that cannot be accessed, or that
/// are of its device's files.
pub(super) fn parse_code_space(text: &str) -> Vec<AddrRange> {
    let candidates = ranges_of(text.lines().filter(|line| {
        let rights = line.split(' ').nth(1).unwrap_or_default();
        let is_data = rights.starts_with('r') && !rights.contains('x');
        let is_file = line.contains(" /") && !line.ends_with(" (deleted)");
        !(is_data || is_file) || line.contains(" /dev/nvidia")
    }));
    let fixed = Span { addr: FIXED_RANGE.start, len: FIXED_RANGE.len() }.range().ok();
    candidates.into_iter().flat_map(|range| range.without(fixed)).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpus_code_is_not_looked_for_in_the_hosts_data_or_files() {
        let map = "\
            200400000-200600000 rw-s 00000000 00:05 9 /dev/nvidia0\n\
            2fff00000000-310000000000 ---p 00000000 00:00 0\n\
            55d0c000-55d0e000 r-xp 00000000 fe:00 12 /bin/app\n\
            55d1c000-55d1e000 rw-p 00000000 00:00 0 [heap]\n\
            7f0000000000-7f0002000000 ---p 00000000 00:00 0\n";
        assert_eq!(
            parse_code_space(map).iter().map(ToString::to_string).collect::<Vec<_>>(),
            [
                "0x200400000..0x200600000",
                "0x2fff00000000..0x300000000000",
                "0x7f0000000000..0x7f0002000000"
            ]
        );
    }
}
