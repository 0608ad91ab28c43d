//! What a launch runs and what it runs on: images, globals and memory.

use std::mem;
use std::ops::Range;

use super::Content;
use super::Library;
use crate::error::Result;
use crate::image::{Bitcode, ImageKind};
use crate::model::{AddrRange, DeviceAddr, ExternalPointer, Layout, ValueType};
use crate::support::bytes::{for_each_window, to_usize};

/// The content of some memory around a launch.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub(crate) before: Content,
    /// As long as `before`.
    pub(crate) after: Option<Content>,
}

impl Snapshot {
    /// The bytes that the kernel found.
    pub fn before(&self) -> &Content {
        &self.before
    }

    /// The bytes that the kernel left, if they were recorded.
    pub fn after(&self) -> Option<&Content> {
        self.after.as_ref()
    }

    /// Whether the kernel is known to have changed the content.
    pub(crate) fn has_changed(&self) -> Result<bool> {
        Ok(self.changed_bytes()? > 0)
    }

    /// A cheaper guess, which reads none of the content.
    pub(crate) fn may_have_changed(&self) -> Result<bool> {
        let ranges = self.after.as_ref().map(|after| self.before.ranges_that_may_differ(after));
        Ok(ranges.transpose()?.is_none_or(|ranges| !ranges.is_empty()))
    }

    /// How many bytes the kernel changed, or 0 if that was not recorded. Only the parts of a native
    /// recording that differ are read.
    ///
    /// # Errors
    /// If the recording is damaged.
    pub fn changed_bytes(&self) -> Result<u64> {
        let mut changed = 0;
        self.for_each_change(|_, before, after| {
            // Counts that fit in a byte let the compiler compare whole vectors.
            let count = |(before, after): (&[u8], &[u8])| {
                before.iter().zip(after).map(|(a, b)| u8::from(a != b)).fold(0, u8::wrapping_add)
            };
            changed +=
                before.chunks(128).zip(after.chunks(128)).map(count).map(u64::from).sum::<u64>();
        })?;
        Ok(changed)
    }

    /// The ranges of offsets in which the kernel changed bytes, in order. Those less than `gap` bytes
    /// apart are joined, which bounds their number.
    ///
    /// # Errors
    /// If the recording is damaged.
    pub fn changed_ranges(&self, gap: u64) -> Result<Vec<Range<u64>>> {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        self.for_each_change(|start, before, after| {
            // Within a step that is no longer than the gap, only the first and the last change matter.
            let step = to_usize(gap.clamp(1, 4096));
            for (start, (before, after)) in
                (start..).step_by(step).zip(before.chunks(step).zip(after.chunks(step)))
            {
                let mut differences = (before != after)
                    .then(|| (0..before.len()).filter(|&index| before[index] != after[index]))
                    .into_iter()
                    .flatten();
                let Some(first) = differences.next() else { continue };
                let change = start + first as u64
                    ..start + differences.next_back().unwrap_or(first) as u64 + 1;
                let joined = ranges.pop_if(|last| change.start - last.end < gap.max(1));
                ranges.push(joined.map_or(change.start, |last| last.start)..change.end);
            }
        })?;
        Ok(ranges)
    }

    /// Calls `visit` with the offset and both contents of parts that cover all changes, in order.
    fn for_each_change(&self, mut visit: impl FnMut(u64, &[u8], &[u8])) -> Result<()> {
        let Some(after) = &self.after else { return Ok(()) };
        let mut new = Vec::new();
        for range in self.before.ranges_that_may_differ(after)? {
            for_each_window(range.end - range.start, |offset, old| {
                new.resize(old.len(), 0);
                self.before.read(range.start + offset, old)?;
                after.read(range.start + offset, &mut new)?;
                if *old != *new {
                    visit(range.start + offset, old, &new);
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    pub(crate) fn len(&self) -> u64 {
        self.before.len()
    }

    pub(crate) fn slice(&self, offset: u64, len: u64) -> Result<Self> {
        let after = self.after.as_ref().map(|after| after.slice(offset, len)).transpose()?;
        Ok(Self { before: self.before.slice(offset, len)?, after })
    }
}

/// A contiguous range of recorded memory. It may start at any address and share a page with others.
#[derive(Clone, Debug)]
pub struct Region {
    pub(crate) addr: Option<DeviceAddr>,
    pub(crate) snapshot: Snapshot,
    /// In order, apart from each other, and inside the region.
    pub(crate) allocations: Vec<Allocation>,
}

impl Region {
    /// The address of the first byte. Only LLVM 16 and 17 leave it out.
    pub fn addr(&self) -> Option<DeviceAddr> {
        self.addr
    }

    /// The size in bytes.
    #[expect(clippy::len_without_is_empty, reason = "a region is never empty")]
    pub fn len(&self) -> u64 {
        self.snapshot.len()
    }

    /// The content before and after the launch.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// The allocations in the region, by address. LLVM's files do not list them.
    pub fn allocations(&self) -> &[Allocation] {
        &self.allocations
    }

    pub(crate) fn range(&self) -> Option<AddrRange> {
        AddrRange::new(self.addr?, self.len())
    }
}

/// A buffer that was live at a launch.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub(crate) range: AddrRange,
    pub(crate) name: Option<String>,
    /// `None` if the type is not known.
    pub(crate) layout: Option<Layout>,
    /// That of an array of one-byte numbers in a captured program, in place of `layout`. Programs keep any type in
    /// those, so this is only shown, and comparing does not go by it.
    pub(crate) byte_layout: Option<Layout>,
    /// The ascending parts that nothing can have written before the launch. They hold zeros.
    pub(crate) undefined: Vec<AddrRange>,
    /// The ascending parts that a captured program was seen to copy to or fill. Only a kernel may have written the others.
    pub(crate) copied: Vec<AddrRange>,
}

impl Allocation {
    /// The address of the first byte.
    pub fn addr(&self) -> DeviceAddr {
        self.range.start()
    }

    /// The size in bytes.
    #[expect(clippy::len_without_is_empty, reason = "an empty buffer is not recorded")]
    pub fn len(&self) -> u64 {
        self.range.len()
    }

    /// The name given with [`Buffer::named`](crate::Buffer::named), or that of the variable that a captured program
    /// has mapped. If several share that, the later ones end in `#2`, `#3` and so on.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The type of the elements if they are plain numbers or pointers, and else [`ValueType::Raw`].
    pub fn element_type(&self) -> ValueType {
        self.layout.as_ref().map_or(ValueType::Raw, Layout::value_type)
    }

    /// The name of the elements' type, if it is known: that of a structure, or a number's as in Rust.
    pub fn type_name(&self) -> Option<String> {
        self.declared_layout().map(|layout| layout.element.name())
    }

    /// What the source declares it as.
    pub(crate) fn declared_layout(&self) -> Option<&Layout> {
        self.layout.as_ref().or(self.byte_layout.as_ref())
    }

    /// The ascending ranges of offsets that nothing can have written before the launch, as in a
    /// fresh `map(from:)`. They hold zeros in the recording, and anything in the program.
    pub fn undefined(&self) -> impl Iterator<Item = Range<u64>> {
        self.undefined.iter().map(|&part| self.range.offsets_of(part))
    }

    /// The ascending ranges of offsets that a captured program was seen to copy to or fill before the launch, or that
    /// the host can write directly. Of bytes that are neither these nor [undefined](Self::undefined), the recording
    /// does not tell whether anything has written them.
    pub fn copied(&self) -> impl Iterator<Item = Range<u64>> {
        self.copied.iter().map(|&part| self.range.offsets_of(part))
    }
}

/// A global or static variable of an image.
#[derive(Clone, Debug)]
pub struct Global {
    pub(crate) name: String,
    pub(crate) image: usize,
    pub(crate) addr: Option<DeviceAddr>,
    pub(crate) layout: Option<Layout>,
    pub(crate) snapshot: Snapshot,
}

impl Global {
    /// The symbol name. If static variables share one, the later ones end in `#2`, `#3` and so on.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The index of its image in [`Launch::images`](crate::Launch::images).
    pub fn image_index(&self) -> usize {
        self.image
    }

    /// Where it was when it was recorded. LLVM's files do not tell.
    pub fn addr(&self) -> Option<DeviceAddr> {
        self.addr
    }

    /// The content before and after the launch.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub(crate) fn range(&self) -> Option<AddrRange> {
        AddrRange::new(self.addr?, self.snapshot.len())
    }
}

/// Device code.
#[derive(Clone, Debug)]
pub struct Image {
    pub(crate) content: Content,
    /// Where the recorded image was loaded, even if this one replaces it.
    pub(crate) extent: Option<AddrRange>,
    /// Inside `extent`.
    pub(crate) data: Vec<Region>,
    pub(crate) external_pointers: Vec<ExternalPointer>,
    /// The program's own libraries that a host image calls, each after those that it calls itself.
    pub(crate) libraries: Vec<Library>,
    /// Whether the user supplied this, and it is not the recorded image.
    pub(crate) is_replacement: bool,
    /// What was recorded, if `content` has been compiled from that.
    pub(crate) bitcode: Option<Content>,
}

impl Image {
    /// Far above any real image, all of which has to fit in memory.
    pub(crate) const MAX_LEN: u64 = 4 << 30;

    pub(crate) fn new(content: Content) -> Self {
        Self {
            content,
            extent: None,
            data: Vec::new(),
            external_pointers: Vec::new(),
            libraries: Vec::new(),
            is_replacement: false,
            bitcode: None,
        }
    }

    /// Puts `image` in place of the bitcode that it was compiled from.
    pub(crate) fn set_compiled(&mut self, image: &[u8]) {
        self.bitcode = Some(mem::replace(&mut self.content, Content::in_memory(image.to_vec())));
    }

    /// Its kind, or for bitcode the kind that it compiles to, if that is known.
    pub(crate) fn runs_as(&self) -> Result<ImageKind> {
        let kind = self.kind()?;
        if kind != ImageKind::Bitcode {
            return Ok(kind);
        }
        let target = Bitcode::parse(&self.content.to_vec()?).map(|bitcode| bitcode.target());
        Ok(target.filter(|&target| target != ImageKind::Unknown).unwrap_or(kind))
    }

    /// The image's file.
    pub fn content(&self) -> &Content {
        &self.content
    }

    /// What the image runs on.
    ///
    /// # Errors
    /// If its first bytes cannot be read.
    pub fn kind(&self) -> Result<ImageKind> {
        Self::kind_of(&self.content)
    }

    pub(crate) fn kind_of(content: &Content) -> Result<ImageKind> {
        let mut prefix = vec![0; ImageKind::PREFIX_LEN.min(to_usize(content.len()))];
        content.read(0, &mut prefix)?;
        Ok(ImageKind::of(&prefix))
    }

    /// Where the recorded image was loaded, if that is known.
    pub fn load_addr(&self) -> Option<DeviceAddr> {
        self.extent.map(AddrRange::start)
    }

    /// Writable data that no [`Global`] covers, such as padding and the static variables of a
    /// stripped image.
    pub fn data(&self) -> &[Region] {
        &self.data
    }
}
