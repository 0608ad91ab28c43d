//! What a Rust kernel on the host depends on, and its recording cannot bring back: the heap, and state that has lost its name.
//!
//! Only its value suggests that a word points to the heap. So that may refuse a launch or explain a difference, and never excuses one.

use std::ops::Range;

use super::gaps::{Gap, Prevents};
use crate::error::Result;
use crate::image::{SharedObject, is_of_rust_runtime};
use crate::model::DeviceAddr;
use crate::recording::{Content, Global, Image, Launch};
use crate::support::bytes;

/// Larger statics are arrays of data, in which some word would look like a pointer by chance.
const MAX_SCANNED: u64 = 64 * 1024;

/// Where Linux puts the heap of a position-independent program, and the mappings that `malloc` makes.
const HEAP_AREAS: [Range<u64>; 2] = if cfg!(target_arch = "aarch64") {
    [0xaaaa_0000_0000..0xab00_0000_0000, 0xf000_0000_0000..1 << 48]
} else {
    [0x5555_0000_0000..0x6600_0000_0000, 0x7000_0000_0000..1 << 47]
};

const MALLOC_ALIGNMENT: u64 = 16;

impl Gap {
    /// There are none unless `image`, which is the recorded one, has Rust's standard library.
    pub(super) fn of_rust_image(launch: &Launch, image: &Image) -> Result<Vec<Self>> {
        // No compiler of OpenMP links Rust, and a long run has many launches to read the image for.
        if launch.is_captured() {
            return Ok(Vec::new());
        }
        let file = image.content().to_vec()?;
        let object = match SharedObject::parse(&file) {
            Ok(object) if object.has_rust_std() => object,
            // Loading reports a bad image.
            _ => return Ok(Vec::new()),
        };
        let mut gaps = Vec::new();
        if !object.names_rust_std_statics() {
            gaps.push(Self::of_stripped_image(launch, image)?);
        }
        for global in launch.globals().iter().filter(|it| !is_of_rust_runtime(it.name())) {
            gaps.extend(Self::of_static(launch, image, global)?);
        }
        Ok(gaps)
    }

    /// All unnamed data is restored and compared, the standard library's included. That is right for as long as the kernel leaves it alone.
    fn of_stripped_image(launch: &Launch, image: &Image) -> Result<Self> {
        let mut prevents = Prevents::Blaming;
        for region in image.data() {
            let Some(addr) = region.addr() else { continue };
            if points_to_heap(launch, image, addr, region.snapshot().before())? {
                prevents = Prevents::Running;
            }
        }
        let reason = "the image is stripped, so the state of Rust's standard library, such as standard output's buffer on the \
                      heap, cannot be told from the kernel's own statics; keep its symbols, as `strip = \"debuginfo\"` does, and record again";
        Ok(Self { prevents, reason: reason.to_owned() })
    }

    /// Two counters side by side can look like a pointer, so the launch may still run, and verifies if it matches.
    fn of_static(launch: &Launch, image: &Image, global: &Global) -> Result<Option<Self>> {
        let snapshot = global.snapshot();
        let Some(addr) = global.addr() else { return Ok(None) };
        if snapshot.len() > MAX_SCANNED {
            return Ok(None);
        }
        let holds_pointer = |content| points_to_heap(launch, image, addr, content);
        if !holds_pointer(snapshot.before())?
            && !snapshot.after().map_or(Ok(false), holds_pointer)?
        {
            return Ok(None);
        }
        let reason = format!(
            "the static `{}` seems to point to the heap, as a `Vec`, a `String` or a `Box` does, and the heap is not recorded; \
             keep that data in an array or in a buffer, and record again",
            global.name()
        );
        Ok(Some(Self { prevents: Prevents::Blaming, reason }))
    }
}

/// Whether an aligned word of `content`, which was at `addr`, looks like a result of `malloc` that a replay has no counterpart for.
fn points_to_heap(
    launch: &Launch,
    image: &Image,
    addr: DeviceAddr,
    content: &Content,
) -> Result<bool> {
    let is_on_heap = |word: u64| {
        let target = DeviceAddr::new(word);
        word.is_multiple_of(MALLOC_ALIGNMENT)
            && HEAP_AREAS.iter().any(|area| area.contains(&word))
            && !launch.is_recorded(target)
            && !image.external_pointers.iter().any(|it| it.addr == target)
    };
    let found = content.search_words(content.stored_ranges()?, |offset, bytes| {
        let unaligned = bytes::to_usize(addr.get().wrapping_add(offset).wrapping_neg() % 8);
        let words = bytes.get(unaligned..)?.as_chunks().0;
        words.iter().any(|&word| is_on_heap(u64::from_le_bytes(word))).then_some(())
    })?;
    Ok(found.is_some())
}
