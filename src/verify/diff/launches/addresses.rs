//! Where the pointers of two launches lead.

use std::cell::OnceCell;
use std::collections::HashSet;

use super::pairing::Pairing;
use crate::image::{SharedObject, is_literal, stable_name};
use crate::model::{AddrRange, DeviceAddr};
use crate::recording::{Image, Launch};
use crate::verify::diff::comparer::{self, Facts, Words};

/// Tells the addresses that differ only because the runs had their memory in other places.
pub(super) struct Addresses<'a> {
    launches: [&'a Launch; 2],
    pairing: &'a Pairing,
    /// How far each paired part has moved.
    distances: HashSet<u64>,
    /// For each run and each of its images. They are read for the first pointer that leads there.
    files: [Vec<OnceCell<ImageFile>>; 2],
}

#[derive(Default)]
struct ImageFile {
    content: Vec<u8>,
    /// Its functions and constants.
    fixtures: Vec<(String, AddrRange)>,
}

/// What a pointer into an image leads to, in terms that hold for any build.
#[derive(PartialEq)]
enum Constant {
    /// A function, a constant or a class's table, and the offset in it.
    Named(String, u64),
    /// A string literal, from there on.
    Text(String),
}

impl<'a> Addresses<'a> {
    pub(super) fn new(launches: [&'a Launch; 2], pairing: &'a Pairing) -> Self {
        let distance = |pair: &[usize; 2]| {
            let [first, second] = [0, 1].map(|side| pairing.parts[side][pair[side]].addr);
            Some(second?.get().wrapping_sub(first?.get()))
        };
        let distances = pairing.pairs.iter().filter_map(distance).collect();
        let files = launches.map(|it| it.images().iter().map(|_| OnceCell::new()).collect());
        Self { launches, pairing, distances, files }
    }

    fn image_at(&self, side: usize, addr: DeviceAddr) -> Option<(&Image, &ImageFile, u64)> {
        let mut images = self.launches[side].images().iter().zip(&self.files[side]);
        images.find_map(|(image, file)| {
            let offset = image.extent?.offset_of(addr)?;
            Some((image, file.get_or_init(|| ImageFile::read(image).unwrap_or_default()), offset))
        })
    }

    fn constant_at(&self, side: usize, addr: DeviceAddr) -> Option<Constant> {
        let Some((_, file, offset)) = self.image_at(side, addr) else {
            let mut pointers =
                self.launches[side].images().iter().flat_map(|it| &it.external_pointers);
            return pointers.find_map(|pointer| {
                // Other sources go by offsets, which another build does not keep.
                let name = pointer.constant().or(pointer.source.strip_prefix('@'));
                let offset = pointer.range()?.offset_of(addr)?;
                Some(Constant::Named(stable_name(name.filter(|it| !is_literal(it))?), offset))
            });
        };
        let named =
            file.fixtures.iter().filter(|(name, range)| range.contains(addr) && !is_literal(name));
        match named.min() {
            Some((name, range)) => Some(Constant::Named(stable_name(name), range.offset_of(addr)?)),
            None => Some(Constant::Text(
                SharedObject::parse_any(&file.content).ok()?.text_at(offset)?.to_owned(),
            )),
        }
    }

    /// Whether both lead to the same offset of the same file.
    fn are_in_one_image(&self, addrs: [DeviceAddr; 2]) -> bool {
        let both = self.image_at(0, addrs[0]).zip(self.image_at(1, addrs[1]));
        both.is_some_and(|((_, ours, offset), (_, theirs, other_offset))| {
            offset == other_offset && !ours.content.is_empty() && ours.content == theirs.content
        })
    }
}

impl Facts for Addresses<'_> {
    fn relate(&self, _: u64, words: [u64; 2], are_pointers: bool) -> Words {
        let addrs = words.map(DeviceAddr::new);
        let unknown = comparer::relate_unknown(self.address_spaces(), words, are_pointers);
        let are_recorded = [0, 1].map(|side| self.launches[side].is_recorded(addrs[side]));
        if unknown == Words::Apart && are_recorded != [true; 2] {
            return Words::Apart;
        }
        let in_parts = [0, 1].map(|side| self.pairing.holding(side, addrs[side]).is_some());
        if in_parts == [false; 2]
            && let Some((ours, theirs)) =
                self.constant_at(0, addrs[0]).zip(self.constant_at(1, addrs[1]))
        {
            return if ours == theirs { Words::Alike } else { Words::Apart };
        }
        // The base of an array section lies outside its allocation, and moves with that.
        let is_in_image = [0, 1]
            .iter()
            .any(|&side| !in_parts[side] && self.image_at(side, addrs[side]).is_some());
        let has_moved_along =
            !is_in_image && self.distances.contains(&words[1].wrapping_sub(words[0]));
        if has_moved_along || is_in_image && self.are_in_one_image(addrs) {
            Words::Alike
        } else if self.pairing.lead_apart(addrs) {
            Words::Apart
        } else {
            Words::Unknown
        }
    }

    fn address_spaces(&self) -> [&[AddrRange]; 2] {
        self.launches.map(|it| &it.address_space[..])
    }
}

impl ImageFile {
    fn read(image: &Image) -> Option<Self> {
        let content = image.content().to_vec().ok()?;
        let fixtures = SharedObject::parse_any(&content).ok()?.fixtures(image.load_addr()?).ok()?;
        let fixtures = fixtures.into_iter().map(|(name, range)| (name.to_owned(), range)).collect();
        Some(Self { content, fixtures })
    }
}
