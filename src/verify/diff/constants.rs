//! What the addresses in one run's images stand for, in terms that hold for any build.

use std::cell::OnceCell;
use std::collections::HashSet;

use super::comparer::Words;
use crate::image::{SharedObject, is_literal, stable_name};
use crate::model::{AddrRange, DeviceAddr};
use crate::recording::{Image, Launch};

/// A run with more processes and devices than this has no names for the addresses of the later ones.
const MAX_IMAGES: usize = 1024;

/// What all recorded launches of a run tell of its addresses.
#[derive(Default)]
pub(super) struct RunAddresses {
    /// All memory that its processes had.
    pub(super) space: Vec<AddrRange>,
    pub(super) constants: Constants,
}

/// The images of all recorded launches, each once for each place that it was loaded at.
#[derive(Default)]
pub(super) struct Constants {
    images: Vec<Loaded>,
    known: HashSet<(Option<AddrRange>, Option<DeviceAddr>, u64)>,
}

struct Loaded {
    image: Image,
    globals: Vec<(String, AddrRange)>,
    /// It is read for the first pointer that leads there.
    file: OnceCell<Option<ImageFile>>,
}

struct ImageFile {
    content: Vec<u8>,
    /// Its functions and constants.
    fixtures: Vec<(String, AddrRange)>,
}

#[derive(PartialEq)]
enum Constant {
    /// A function, a variable or a class's table, and the offset in it.
    Named(String, u64),
    /// A string literal, from there on.
    Text(String),
}

impl Constants {
    pub(super) fn add(&mut self, launch: &Launch) {
        for (index, image) in launch.images().iter().enumerate() {
            let first_pointer = image.external_pointers.first().map(|it| it.addr);
            let key = (image.extent, first_pointer, image.content().len());
            if self.images.len() < MAX_IMAGES && self.known.insert(key) {
                let globals = launch.globals().iter().filter(|it| it.image_index() == index);
                let globals = globals.filter_map(|it| Some((it.name().to_owned(), it.range()?)));
                self.images.push(Loaded {
                    image: image.clone(),
                    globals: globals.collect(),
                    file: OnceCell::new(),
                });
            }
        }
    }

    /// For an address of each run. Returns `None` unless both are known to lead into images.
    pub(super) fn relate([ours, theirs]: [&Self; 2], addrs: [DeviceAddr; 2]) -> Option<Words> {
        let (first, second) = (ours.holding(addrs[0])?, theirs.holding(addrs[1])?);
        Some(match first.constant_at(addrs[0]).zip(second.constant_at(addrs[1])) {
            Some((ours, theirs)) if ours == theirs => Words::Alike,
            Some(_) => Words::Apart,
            None if first
                .place_of(addrs[0])
                .is_some_and(|it| Some(it) == second.place_of(addrs[1])) =>
            {
                Words::Alike
            }
            None => Words::Unknown,
        })
    }

    /// The image that `addr` lies in, or that has imported it. Where two have had it in turn, nothing tells which is meant.
    fn holding(&self, addr: DeviceAddr) -> Option<&Loaded> {
        let mut holders = self.images.iter().filter(|it| it.offset_of(addr).is_some());
        match (holders.next(), holders.next()) {
            (None, _) => self.images.iter().find(|it| it.listed_at(addr).is_some()),
            (only, None) => only,
            (Some(_), Some(_)) => None,
        }
    }
}

impl Loaded {
    fn offset_of(&self, addr: DeviceAddr) -> Option<u64> {
        self.image.extent?.offset_of(addr)
    }

    /// The file, and the offset in what is loaded of it.
    fn place_of(&self, addr: DeviceAddr) -> Option<(&[u8], u64)> {
        Some((&self.file()?.content, self.offset_of(addr)?))
    }

    /// A variable, an import or a GPU's constant, which the recording lists itself.
    fn listed_at(&self, addr: DeviceAddr) -> Option<Constant> {
        let imports = self.image.external_pointers.iter().filter_map(|pointer| {
            // Other sources go by offsets, which another build does not keep.
            let name = pointer.constant().or(pointer.source.strip_prefix('@'))?;
            Some((name, pointer.range()?))
                .filter(|(_, range)| range.start() == addr || range.contains(addr))
        });
        named(containing(&self.globals, addr).chain(imports), addr)
    }

    fn constant_at(&self, addr: DeviceAddr) -> Option<Constant> {
        let in_file = || {
            let file = self.file()?;
            let text =
                || SharedObject::parse_any(&file.content).ok()?.text_at(self.offset_of(addr)?);
            named(containing(&file.fixtures, addr), addr)
                .or_else(|| Some(Constant::Text(text()?.to_owned())))
        };
        self.listed_at(addr).or_else(in_file)
    }

    fn file(&self) -> Option<&ImageFile> {
        let read = || {
            let content = self.image.content().to_vec().ok()?;
            let fixtures =
                SharedObject::parse_any(&content).ok()?.fixtures(self.image.load_addr()?).ok()?;
            let fixtures =
                fixtures.into_iter().map(|(name, range)| (name.to_owned(), range)).collect();
            Some(ImageFile { content, fixtures })
        };
        self.file.get_or_init(read).as_ref()
    }
}

fn containing(
    all: &[(String, AddrRange)],
    addr: DeviceAddr,
) -> impl Iterator<Item = (&str, AddrRange)> {
    all.iter()
        .filter(move |(_, range)| range.contains(addr))
        .map(|(name, range)| (name.as_str(), *range))
}

/// The first of several `symbols` for one address by its name. A literal's name says nothing about another build.
fn named<'a>(
    symbols: impl Iterator<Item = (&'a str, AddrRange)>,
    addr: DeviceAddr,
) -> Option<Constant> {
    let (name, range) = symbols.filter(|(name, _)| !is_literal(name)).min()?;
    Some(Constant::Named(stable_name(name), range.offset_of(addr)?))
}
